"""Layers whose result in Fluid is not what its manual says.

`python quirks.py`, with Python 3.7 and PaddlePaddle 1.8.5, saves each model that `quirk_models` lacks.
"""

import os

import numpy as np

FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "quirk_models")


def _gru_unit(layers, x, **options):
    return layers.gru_unit(layers.fc(x, 12), layers.fc(x, 4, act="tanh"), 12, **options)[0]


def _lstm_cell(layers, x, **options):
    return layers.LSTMCell(4, **options)(x, [layers.fc(x, 4), layers.fc(x, 4)])[0]


def _lstmp(layers, x, **options):
    return layers.dynamic_lstmp(layers.fc(x, 12), 12, 2, **options)[0]


def _hsigmoid(layers, x):
    return layers.hsigmoid(x, layers.cast(layers.assign(np.arange(5, dtype="int32")[:, None]), "int64"), 5)


def _im2sequence(layers, x):
    image = layers.reshape(layers.fc(x, 4), [-1, 1, 5, 4])
    return layers.im2sequence(image, 2, input_image_size=layers.assign(np.float32([[3, 3]])))


def _lod_append(layers, x):
    return layers.lod_append(layers.fc(x, 2), layers.lod_reset(x, target_lod=[0, 1, 2, 3, 4, 5]))


def _cross(layers, x):
    return layers.cross(*[layers.reshape(layers.fc(x, 9), [-1, 5, 3]) for _ in range(2)])


def _static_rnn(layers, x):
    steps, rnn = layers.reshape(layers.fc(x, 4), [5, 2, 2]), layers.StaticRNN()
    with rnn.step():
        rnn.output(rnn.step_input(steps) * layers.reduce_sum(steps))
    return rnn()


def _beams(layers, x):
    def embed(ids):
        return layers.reshape(layers.embedding(layers.reshape(ids, [-1, 1]), [4, 3]), [-1, 3, 3])

    decoder = layers.BeamSearchDecoder(layers.GRUCell(6), 0, 1, 3, embed, lambda h: layers.fc(h, 4, num_flatten_dims=2))
    return layers.dynamic_decode(
        decoder, layers.fc(layers.reshape(x, [-1, 3]), 6), 5, is_test=True, return_length=True
    )[2]


# For each folder: the argument that an error must name, and the model, given `fluid.layers` and [5, 6] rows.
QUIRKS = {
    "beta": ("beta", lambda layers, x: layers.swish(layers.fc(x, 4), beta=1.7)),
    "negative_beta": ("beta", lambda layers, x: layers.fc(layers.swish(x, -0.5), 2)),
    "min": ("min", lambda layers, x: layers.clamp(layers.fc(x, 4), max=6.0)),
    "variable_max": ("min", lambda layers, x: layers.clamp(layers.fc(x, 3), max=layers.ones([1], "float32"))),
    "activation": ("activation", lambda layers, x: _gru_unit(layers, x, activation="relu")),
    "gate_activation": ("gate_activation", lambda layers, x: _gru_unit(layers, x, gate_activation="tanh")),
    "lstm_cell": ("activation", lambda layers, x: _lstm_cell(layers, x, activation=layers.relu)),
    "lstm_cell_gates": ("gate_activation", lambda layers, x: _lstm_cell(layers, x, gate_activation=layers.tanh)),
    "proj_activation": ("proj_activation", lambda layers, x: _lstmp(layers, x, proj_activation="relu")),
    "cell_activation": ("cell_activation", lambda layers, x: _lstmp(layers, x, cell_activation="relu")),
    "linear_cell": (
        "proj_activation",
        lambda layers, x: _lstmp(layers, x, cell_activation="identity", proj_activation="sigmoid", is_reverse=True),
    ),
    "one_row": (
        "axes",
        lambda layers, x: layers.softmax(layers.squeeze(layers.reshape(layers.fc(x, 2), [-1, 10]), [])),
    ),
    "trace": ("dim1", lambda layers, x: layers.trace(layers.fc(x, 4), 1, -1, 0)),
    "strides": ("strides", lambda layers, x: layers.strided_slice(layers.fc(x, 6), [1, 0], [5, 4], [-1, 1], [-2, -2])),
    "hsigmoid": ("hsigmoid", _hsigmoid),
    "im2sequence": ("input_image_size", _im2sequence),
    "cross": ("dim", _cross),
    "static_rnn": ("step_input", _static_rnn),
    "beams": ("BeamSearchDecoder", _beams),
    "lod_append": ("level", _lod_append),
}


def build(fluid, name):
    return QUIRKS[name][1](fluid.layers, fluid.data("x", [None, 6], lod_level=1))


def answer(fluid, exe, program, target):
    rows = 2 * np.random.RandomState(0).standard_normal((5, 6)).astype("float32")
    feed = {"x": fluid.create_lod_tensor(rows, [[5]], fluid.CPUPlace())}
    return exe.run(program, feed=feed, fetch_list=[target], return_numpy=False)[0]


def _drop_call_stacks(fluid, path):
    with open(path, "rb") as file:
        program = fluid.proto.framework_pb2.ProgramDesc.FromString(file.read())
    for op in [op for block in program.blocks for op in block.ops]:
        for attribute in [each for each in op.attrs if each.name == "op_callstack"]:
            op.attrs.remove(attribute)
    with open(path, "wb") as file:
        file.write(program.SerializeToString())


def _save(fluid, name, folder):
    exe, main = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
    if name == "squeeze":
        fluid.io.save_inference_model(folder, ["x"], [fluid.layers.squeeze(fluid.layers.data("x", [5, 4]), [])], exe)
    else:
        target = build(fluid, name)
        exe.run(fluid.default_startup_program())
        found = np.array(answer(fluid, exe, main, target))
        fluid.io.save_inference_model(folder, ["x"], [target], exe, params_filename="params")
        np.save(os.path.join(folder, "answer.npy"), found)
    _drop_call_stacks(fluid, os.path.join(folder, "__model__"))
    if name == "negative_beta":
        fluid.save(main, os.path.join(folder, "run"))
        os.remove(os.path.join(folder, "run.pdmodel"))
        fluid.io.save_params(exe, os.path.join(folder, "separate"))


if __name__ == "__main__":
    from paddle import fluid

    for name in {*QUIRKS, "squeeze"}.difference(os.listdir(FOLDER)):
        with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
            _save(fluid, name, os.path.join(FOLDER, name))
