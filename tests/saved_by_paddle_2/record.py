"""Export each line of calls.txt as an inference model, and keep it with Paddle's results. Run it with Paddle 2.6."""

import io
import lzma
import pathlib
import sys
import warnings

import numpy as np
import paddle
from paddle import nn
from paddle.base.proto import framework_pb2

HERE = pathlib.Path(__file__).parent
rng = np.random.RandomState(0)


def normal(*shape):
    return rng.standard_normal(shape).astype("float32")


INPUTS = {
    "x": normal(2, 3, 4),
    "y": normal(2, 3, 4),
    "p": rng.uniform(0.1, 0.9, (2, 3, 4)).astype("float32"),
    "holes": np.resize(np.array([1, np.nan, -2, np.inf, 0.5, -np.inf, 3], "float32"), (2, 3, 4)),
    "i": rng.randint(-9, 10, (2, 3, 4)),
    "j": rng.choice([-4, -3, -2, 2, 3, 5], (2, 3, 4)),
    "b": rng.rand(2, 3, 4) < 0.5,
    "c": rng.rand(2, 3, 4) < 0.5,
    "signal": normal(2, 4, 7),
    "image": normal(2, 4, 7, 6),
    "volume": normal(2, 2, 3, 5, 4),
    "lengths": np.array([2, 3]),
    "counts": np.array([1, 2], "int32"),
    "s": np.array(0.25, "float32"),
    "v": normal(4),
    "m": normal(3, 4),
    "n": normal(4, 5),
    "ids": np.array([2, 0, 1]),
    "boxes": np.array([[0, 0, 4, 5], [1, 0.5, 4.5, 5], [3, 2, 5, 6]], "float32"),
    "ties": rng.randint(0, 4, (2, 200)).astype("float32"),
    # Rising and then falling, which gives quicksort its worst pivots.
    "hill": np.r_[:300, 300:0:-1] // 3,
    "anchors": np.sort(rng.rand(42, 2, 2) * rng.choice([20, 100, 900], (42, 1, 1)), 1).reshape(42, 4).astype("float32"),
}


def tested(layer):
    layer.eval()
    return layer


def op(op_type, inputs, dtypes, **attrs):
    """An op that has no function in Paddle. Libraries such as PaddleDetection append those by hand."""
    helper = paddle.base.layer_helper.LayerHelper(op_type)
    outputs = {slot: helper.create_variable_for_type_inference(dtype) for slot, dtype in dtypes.items()}
    helper.append_op(type=op_type, inputs=inputs, outputs=outputs, attrs=attrs)
    return list(outputs.values())


def nested_loops(x):
    """As `to_static` converts two Python loops. The inner index starts as a dummy outside both."""
    loop, zero = paddle.static.nn.while_loop, lambda: paddle.full([], 0, "int64")

    def outer(row, last, total):
        inner = loop(lambda k, *_: k < 3, lambda k, _, h: [k + 1, k * 2, h + x[row, k]], [zero(), last, total])
        return [row + 1, *inner[1:]]

    return loop(lambda row, *_: row < 2, outer, [zero(), paddle.jit.dy2static.UndefinedVar("k"), x[0, 0] * 0])[2]


def detector(x):
    """As PaddleDetection goes through a batch: with a list, and with names that only one branch gives a value."""
    kept, start = [], 0
    for image in range(paddle.shape(x)[0]):
        scores = x[image].flatten()
        if image > 0:
            scores, order = paddle.topk(scores, 3)
            start += order[:1] * 0 + 1
        kept.append(scores + start)
    return kept[0], kept[-1], paddle.concat(kept), paddle.concat(kept[1:]), paddle.concat(kept[-9:-1])


def export(call):
    main, startup = paddle.static.Program(), paddle.static.Program()
    main.random_seed = startup.random_seed = 1
    code = compile(call, "call", "eval")
    used = [
        name
        for name in INPUTS
        if name in str((code.co_names, [getattr(c, "co_names", ()) for c in code.co_consts])).split("'")
    ]
    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        names = {"P": paddle, "F": nn.functional, "nn": nn, "np": np, "tested": tested, "op": op}
        names |= {"nested_loops": nested_loops, "detector": paddle.jit.dy2static.convert_to_static(detector)}
        names["setitem"] = lambda x, index, value: paddle.static.setitem(x + 0, index, value)
        for name in used:  # a leading 2 is the batch, whose size the model does not know
            shape = [None if (axis, dim) == (0, 2) else dim for axis, dim in enumerate(INPUTS[name].shape)]
            names[name] = paddle.static.data(name, shape, INPUTS[name].dtype)
        outputs = [each for each in paddle.utils.flatten(eval(code, names)) if each is not None]
    exe, inputs = paddle.static.Executor(paddle.CPUPlace()), [names[name] for name in used]
    with paddle.static.scope_guard(scope := paddle.static.Scope()):
        exe.run(startup)
        for parameter in main.all_parameters():  # or biases would be zero, and scales one
            tensor = scope.find_var(parameter.name).get_tensor()
            tensor.set(np.array(tensor) + np.abs(normal(*parameter.shape)) / 4, paddle.CPUPlace())
        program = paddle.static.normalize_program(main, inputs, outputs)
        weights = paddle.static.io._serialize_persistables(program, exe) or b""
        _, feeds, fetches = program, program.desc.get_feed_target_names(), program.desc.get_fetch_target_names()
        results = exe.run(program, {name: INPUTS[name] for name in feeds}, fetches, return_numpy=False)
    message = framework_pb2.ProgramDesc.FromString(program.desc.serialize_to_string())
    for attr in (attr for block in message.blocks for op in block.ops for attr in op.attrs):
        if attr.name == "op_callstack":  # which would record this machine's paths
            del attr.strings[:]
    files = [np.frombuffer(data, "uint8") for data in (message.SerializeToString(), weights)]
    return [*files, *map(np.array, results)]


def main():
    paddle.enable_static()
    warnings.simplefilter("ignore")
    calls = [line for line in (HERE / "calls.txt").read_text().splitlines() if not line.startswith("#")]
    stream = io.BytesIO()
    np.savez(inputs := io.BytesIO(), **INPUTS)
    np.save(stream, np.frombuffer(inputs.getvalue(), "uint8"))
    for call in calls:
        try:
            arrays = export(call)
        except Exception as error:
            print(f"Paddle refuses {call}: {' '.join(str(error).split())[-200:]}", file=sys.stderr)
            continue
        for array in (np.array([call, str(len(arrays))]), *arrays):
            np.save(stream, array)
    (HERE / "calls.xz").write_bytes(lzma.compress(stream.getvalue()))


if __name__ == "__main__":
    main()
