"""worker.py ENGINE MODEL_FOLDER OUTPUT_FOLDER [SECONDS]: run each case, or with SECONDS time the first one.

An engine is a generator: it imports its library, yields, loads the model, and yields a function of the inputs.
"""

import json
import os
import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from common import THREADS, about, files, make_inputs


def executor(folder, first):
    import paddle.fluid as fluid

    yield
    program_file, parameters = files(folder)
    exe = fluid.Executor(fluid.CPUPlace())
    program, _, targets = fluid.io.load_inference_model(
        str(folder), exe, program_file.name, parameters and parameters.name
    )

    def tensor(array, lod):
        return fluid.create_lod_tensor(array, [np.diff(lod).tolist()], fluid.CPUPlace()) if lod else array

    def run(inputs):
        feed = {name: tensor(*given) for name, given in inputs.items()}
        return [np.array(output) for output in exe.run(program, feed, targets, return_numpy=False)]

    yield run


def predictor(folder, first, old=False, passes=True, mkldnn=False):
    if old:
        from paddle.fluid.core import AnalysisConfig as Config
        from paddle.fluid.core import create_paddle_predictor as create_predictor
    else:
        from paddle.inference import Config, create_predictor

    yield
    program_file, parameters = files(folder)
    config = Config(str(program_file), str(parameters)) if parameters else Config(str(folder))
    config.disable_gpu()
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(THREADS)
    config.switch_use_feed_fetch_ops(False)
    config.switch_ir_optim(passes)
    if mkldnn:
        config.enable_mkldnn()
    elif hasattr(config, "disable_mkldnn"):  # Paddle 2.6 has it on by default
        config.disable_mkldnn()
    config.delete_pass("self_attention_fuse_pass")  # its kernel dies of an illegal instruction without AVX-512
    model = create_predictor(config)
    if old:
        input_of, output_of, compute = model.get_input_tensor, model.get_output_tensor, model.zero_copy_run
    else:
        input_of, output_of, compute = model.get_input_handle, model.get_output_handle, model.run

    def run(inputs):
        for name, (array, lod) in inputs.items():
            handle = input_of(name)
            handle.reshape(list(array.shape))
            handle.copy_from_cpu(array)
            if lod:
                handle.set_lod([lod])
        compute()
        return [output_of(name).copy_to_cpu() for name in model.get_output_names()]

    yield run


def onnx_file(folder):
    if not (folder / "model.onnx").exists():
        raise FileNotFoundError("paddle2onnx could not convert it")
    return folder / "model.onnx"


def onnxruntime(folder, first):
    import onnxruntime as ort

    ort.disable_telemetry_events()
    yield
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = ort.InferenceSession(str(onnx_file(folder)), options, ["CPUExecutionProvider"])
    yield lambda inputs: session.run(None, {name: array for name, (array, _) in inputs.items()})


def openvino(folder, first, onnx=False):
    """It is told the sizes of the inputs, which is its fastest way, and so runs only the first case."""
    sys.modules["openvino_telemetry"] = None  # setup.sh leaves it out; this holds even if it is there
    import openvino as ov

    yield
    core = ov.Core()
    model = core.read_model(str(onnx_file(folder) if onnx else files(folder)[0]))
    model.reshape({name: list(array.shape) for name, (array, _) in first.items()})
    settings = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", {**settings, "ENABLE_HYPER_THREADING": True}).create_infer_request()
    yield lambda inputs: list(request.infer({name: array for name, (array, _) in inputs.items()}).to_tuple())


ENGINES = {
    "graphcore": lambda folder, first: (executor if about(folder)["era"] == 1 else predictor)(folder, first),
    "graphcore-executor": executor,
    "fluid": executor,
    "fluid-mkldnn": lambda *given: predictor(*given, old=True, mkldnn=True),
    "paddle-plain": lambda *given: predictor(*given, passes=False),
    "paddle": predictor,
    "paddle-mkldnn": lambda *given: predictor(*given, mkldnn=True),
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "openvino-onnx": lambda *given: openvino(*given, onnx=True),
}


def peak_megabytes():
    """Not ru_maxrss, which starts from the parent's size."""
    (line,) = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM")]
    return int(line.split()[1]) / 1024


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def work(engine, folder, output, seconds=None):
    launched = float(os.environ.get("LAUNCHED_AT", time.time()))
    cases = [make_inputs(case) for case in about(folder)["cases"][: 1 if seconds else None]]
    stages = ENGINES[engine](folder, cases[0])
    next(stages)
    report = {"import_s": time.time() - launched, "import_cpu_s": cpu_seconds()}
    run = next(stages)
    for index, inputs in enumerate(cases):
        outputs = run(inputs)
        if not index:
            report.update(first_s=time.time() - launched, first_cpu_s=cpu_seconds())
        np.savez(output / f"{index}.npz", *outputs)
    if seconds:
        warm_by = time.perf_counter() + 5 * seconds
        for count in range(20):
            if count < 2 or time.perf_counter() < warm_by:
                run(cases[0])
        times, before = [], time.process_time()
        while len(times) < 3 or sum(times) < seconds:
            start = time.perf_counter()
            outputs = run(cases[0])
            times.append(time.perf_counter() - start)
        report.update(
            median_ms=1000 * statistics.median(times), cpu_ms=1000 * (time.process_time() - before) / len(times)
        )
        np.savez(output / "0.npz", *outputs)
    return {**report, "peak_mb": peak_megabytes()}


if __name__ == "__main__":
    try:
        result = work(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), *map(float, sys.argv[4:]))
    except Exception as error:
        message = str(error).split("\n  at ")[0].replace(f" from {sys.argv[2]!r}", "")
        result = {"error": f"{type(error).__name__}: {' '.join(message.split())}"}
    Path(sys.argv[3], "report.json").write_text(json.dumps(result))
