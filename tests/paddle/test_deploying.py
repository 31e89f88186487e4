"""`paddle.inference`, `paddle.static` and `paddle.device`. What is expected of them is what Paddle 2.6 does."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from saved_by_fluid import exchange
from support import PLACE
from support.paddle_2 import recorded

from graphcore import fluid, paddle, summary
from graphcore.errors import ProgramError
from graphcore.formats.model_files import find_model
from graphcore.paddle import inference

ROWS = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.fixture
def prefix(tmp_path):
    """A model that triples its input, and also returns it flat."""
    x = fluid.data("x", [None, 3])
    outputs = [x * fluid.layers.create_global_var([1], 3.0, "float32", True), fluid.layers.reshape(x, [-1])]
    (exe := fluid.Executor()).run(fluid.default_startup_program())
    fluid.io.save_inference_model(tmp_path, ["x"], outputs, exe, None, "net.pdmodel", "net.pdiparams")
    return tmp_path / "net"


def placed(config):
    if isinstance(PLACE, fluid.CUDAPlace):
        config.enable_use_gpu(100)
    return config


@pytest.fixture
def config(prefix):
    return placed(inference.Config(f"{prefix}.pdmodel", f"{prefix}.pdiparams"))


def handles(predictor):
    return predictor.get_input_handle("x"), predictor.get_output_handle(predictor.get_output_names()[0])


def test_handles_copy_what_goes_in_and_what_comes_out(config):
    x, y = handles(predictor := inference.create_predictor(config))
    assert (x.shape(), x.type()) == ([0], inference.DataType.FLOAT32)
    x.copy_from_cpu(rows := ROWS.copy())
    rows[:] = 0
    assert predictor.run() is None
    y.copy_to_cpu()[:] = 0
    assert (y.shape(), y.lod(), y.copy_to_cpu().tolist()) == ([2, 3], [], (3 * ROWS).tolist())


def test_the_shape_of_the_data_overrides_reshape(config):
    x, _ = handles(inference.create_predictor(config))
    x.reshape([2, 3])
    assert x.shape() == [2, 3]
    x.copy_from_cpu(ROWS.ravel())
    assert x.shape() == [6]


def test_shared_data_is_read_anew_by_each_run(config):
    x, y = handles(predictor := inference.create_predictor(config))
    x.share_external_data(rows := ROWS.copy())
    for _ in range(3):
        rows += 1
        predictor.run()
        np.testing.assert_array_equal(y.copy_to_cpu(), 3 * rows)


def test_arrays_that_run_returns_are_the_callers_own(config):
    predictor = inference.create_predictor(config)
    tripled, flat = predictor.run([rows := ROWS.copy()])
    rows[:] = 7
    predictor.run([rows])
    assert (tripled.tolist(), flat.tolist()) == ((3 * ROWS).tolist(), ROWS.ravel().tolist())


def test_sequences_go_through_handles_and_through_run():
    folder = Path(exchange.__file__).parent / "models" / "tagger"
    predictor = inference.create_predictor(placed(inference.Config(folder / "inference")))
    words = exchange.batch(fluid, exchange.tagger)["words"]
    predictor.get_input_handle("words").set_lod(words.lod())
    predictor.get_input_handle("words").copy_from_cpu(np.array(words))
    predictor.run()
    handle, (tags,) = predictor.get_output_handle(predictor.get_output_names()[0]), predictor.run([words])
    with np.load(folder / "expected.npz") as recorded:
        assert handle.copy_to_cpu().tolist() == np.array(tags).tolist() == recorded["prediction"].tolist()
    assert handle.lod() == tags.lod() == words.lod()


def test_tensors_of_rank_0_keep_their_rank():
    inputs, calls = recorded()
    program, weights, (expected, *_) = calls["F.softmax(s)"]
    (config := placed(inference.Config())).set_model_buffer(program, len(program), weights, len(weights))
    predictor = inference.create_predictor(config)
    (scalar := predictor.get_input_handle("s")).copy_from_cpu(inputs["s"])
    predictor.run()
    output = predictor.get_output_handle(predictor.get_output_names()[0])
    assert scalar.shape() == output.shape() == []
    for found in (output.copy_to_cpu(), predictor.run([inputs["s"]])[0]):
        np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("text", ['{"base_code":{"magic":"pir"}}', '{\n    "base_code": {}\n}'])
@pytest.mark.parametrize(
    "load",
    [
        lambda folder: inference.create_predictor(inference.Config(folder / "m.json", folder / "m.pdiparams")),
        lambda folder: inference.create_predictor(inference.Config(folder / "m.pdmodel", folder / "m.pdiparams")),
        lambda folder: paddle.static.load_inference_model(folder / "m", fluid.Executor()),
        lambda folder: summary.summarize(find_model(folder)),
    ],
)
def test_a_program_of_paddle_3_is_named_with_the_way_round_it(tmp_path, text, load):
    (tmp_path / "m.json").write_text(text)
    (tmp_path / "m.pdiparams").touch()
    with pytest.raises(ProgramError, match=r"'m\.json'.*Paddle 3's JSON.*FLAGS_enable_pir_api=0"):
        load(tmp_path)


def test_each_predictor_of_a_pool_serves_a_thread(config):
    pool = inference.PredictorPool(config, 3)

    def serve(index):
        x, y = handles(predictor := pool.retrive(index))
        x.copy_from_cpu(ROWS + index)
        predictor.run()
        return y

    with ThreadPoolExecutor(3) as threads:
        assert [y.copy_to_cpu()[0, 0] for y in list(threads.map(serve, range(3)))] == [0, 3, 6]
    with pytest.raises(ProgramError, match="3 predictors, so none has the index 3"):
        pool.retrive(3)


@pytest.mark.parametrize("clear", ["clear_intermediate_tensor", "try_shrink_memory"])
def test_handles_are_emptied_and_can_be_used_again(config, clear):
    x, y = handles(predictor := inference.create_predictor(config))
    for rows in (ROWS, ROWS[:1]):
        x.copy_from_cpu(rows)
        predictor.run()
        np.testing.assert_array_equal(y.copy_to_cpu(), 3 * rows)
        getattr(predictor, clear)()
        with pytest.raises(ProgramError, match="has not been given a value"):
            y.copy_to_cpu()


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda predictor: predictor.run(), "'x' is needed"),
        (lambda predictor: predictor.run([ROWS, ROWS]), r"takes the inputs \['x'\], but was given 2"),
        (lambda predictor: predictor.run(ROWS[:1]), "a list with an array for each input"),
        (lambda predictor: predictor.get_input_handle("z"), "'z' is not one of"),
        (lambda predictor: predictor.get_input_handle("x").copy_from_cpu(["text"]), "'x'.*not an array of numbers"),
        (lambda predictor: predictor.get_input_handle("x").share_external_data([1.0]), "'x'.*not a list"),
    ],
)
def test_mistakes_are_named(config, use, cause):
    with pytest.raises(ProgramError, match=cause):
        use(inference.create_predictor(config))


def test_switches_are_read_back_and_a_copy_has_its_own(config):
    copy = inference.Config(config)
    config.switch_ir_optim(x=False)
    config.enable_mkldnn()
    config.set_cpu_math_library_num_threads(4)
    config.pass_builder().delete_pass("fc_fuse_pass")
    settings = [
        (each.ir_optim(), each.mkldnn_enabled(), each.cpu_math_library_num_threads()) for each in (config, copy)
    ]
    assert settings == [(False, True, 4), (True, False, 1)]
    assert "net.pdiparams" in config.summary() and not hasattr(config, "enable_nothing")


@pytest.mark.parametrize(
    "name", ["enable_mkldnn_int8", "enable_mkldnn_bfloat16", "enable_tensorrt_engine", "enable_xpu", "enable_ipu"]
)
def test_switches_that_change_results_are_refused_when_called(name):
    switch = getattr(inference.Config(), name)
    with pytest.raises(NotImplementedError, match=name):
        switch()


def test_the_rest_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="Half"):
        inference.Config().enable_use_gpu(100, 0, inference.PrecisionType.Half)
    with pytest.raises(NotImplementedError, match="convert_to_mixed_precision"):
        inference.convert_to_mixed_precision()
    with pytest.raises(NotImplementedError, match="'npu'"):
        paddle.set_device("npu")
    with pytest.raises(AttributeError, match=r"paddle\.static\.data is not supported.*API of Paddle 2"):
        paddle.static.data  # noqa: B018


def test_a_config_takes_a_folder_and_a_prefix(prefix):
    predictor = inference.create_predictor(inference.Config(prefix.parent, prefix.name))
    np.testing.assert_array_equal(predictor.run([ROWS])[0], 3 * ROWS)


@pytest.mark.parametrize("names", [None, ("net", "net"), ("net.pdmodel", "net.pdiparams")])
def test_static_loads_by_prefix_or_by_names(prefix, names):
    exe, scope = paddle.static.Executor(PLACE), paddle.static.Scope()
    files = dict(zip(["model_filename", "params_filename"], names or (), strict=False))
    with paddle.static.scope_guard(scope):
        program, feeds, targets = paddle.static.load_inference_model(prefix.parent if names else prefix, exe, **files)
        np.testing.assert_array_equal(exe.run(program, {feeds[0]: ROWS}, targets)[0], 3 * ROWS)


@pytest.mark.parametrize("name", [".", "net", "net.pdmodel", "net.pdiparams"])
def test_a_model_is_found_by_its_folder_its_prefix_or_either_file(prefix, name):
    (config := inference.Config(path := prefix.parent / name)).disable_glog_info()
    np.testing.assert_array_equal(inference.create_predictor(config).run([ROWS])[0], 3 * ROWS)
    assert not config.prog_file() and paddle.static.load_inference_model(path, fluid.Executor())[1] == ["x"]


def test_a_path_that_names_no_one_model_says_what_is_there(prefix):
    (outer := prefix.parent).joinpath("net.tar").touch()
    exe = fluid.Executor()
    program, _, targets = paddle.static.load_inference_model(prefix, exe)
    for path in (outer / "other", outer / "downloads" / "unpacked" / "net"):
        paddle.static.save_inference_model(path, program.global_block().var("x"), targets, exe, program=program)
        np.testing.assert_array_equal(inference.create_predictor(inference.Config(path)).run([ROWS])[0], 3 * ROWS)
    for name, message in {
        ".": "several programs.*net.pdmodel, other.pdmodel",
        "net.tar": "unpack it",
        "downloads": "there is one in .*unpacked",
    }.items():
        with pytest.raises(ProgramError, match=message):
            find_model(outer / name)


def test_an_executor_runs_on_the_device_that_was_set(monkeypatch):
    monkeypatch.setattr(paddle.device, "_place", paddle.CPUPlace())
    paddle.set_device(name := "gpu:0" if isinstance(PLACE, fluid.CUDAPlace) else "cpu")
    assert (paddle.get_device(), repr(paddle.static.Executor().place)) == (name, repr(PLACE))
