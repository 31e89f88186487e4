"""Programs and inference models, our own and those that PaddlePaddle 1.8.5 saved."""

from pathlib import Path

import numpy as np
import pytest
from saved_by_fluid import exchange
from support import PLACE, declare, fresh, started
from support.saving import Model

from graphcore import fluid
from graphcore.fluid import io, layers
from graphcore.fluid.core import EnforceNotMet
from graphcore.formats.paddle.attributes import write_attribute
from graphcore.formats.paddle.schema import parse_message
from graphcore.formats.paddle.tensors import element_type

FIXTURES = Path(exchange.__file__).parent / "models"
every_model = pytest.mark.parametrize("model", exchange.MODELS, ids=lambda model: model.__name__)


def described(path):
    return parse_message("Program", path.read_bytes())


@every_model
def test_fluids_models_and_checkpoints_give_fluids_results(model):
    exchange.check(fluid, fluid.Executor(PLACE), model, str(FIXTURES / model.__name__))


@every_model
def test_fluids_training_programs_train_as_in_fluid(model):
    folder, exe = FIXTURES / model.__name__, fluid.Executor(PLACE)
    program = fluid.Program.parse_from_string((folder / "checkpoint.pdmodel").read_bytes())
    io.load_persistables(exe, folder, program, "persistables")
    losses = exchange.losses(fluid, exe, model, program.global_block().var("mean_0.tmp_0"), program)
    with np.load(folder / "expected.npz") as expected:
        np.testing.assert_allclose(losses, expected["losses"], rtol=2e-4)
    assert not [op for op in program.clone(for_test=True).global_block().ops if op.type == "momentum"]


def without_checksums(data):
    """Tensors without a LoD, each with the last field of its description cut off."""
    pieces = []
    while data:
        end = 20 + int.from_bytes(data[16:20], "little")
        described = parse_message("Tensor", data[20:end])
        assert described.HasField("checksum")
        size = element_type(described.data_type).itemsize * int(np.prod(described.dims))
        pieces += [data[:16], (end - 26).to_bytes(4, "little"), data[20 : end - 6], data[end : end + size]]
        data = data[end + size :]
    return b"".join(pieces)


@every_model
def test_we_write_what_fluid_writes(tmp_path, model):
    """The same tensor bytes but for checksums, and ops with the same outputs and the same types of attribute."""
    theirs, (name, combined), exe = FIXTURES / model.__name__, exchange.MODELS[model], fluid.Executor(PLACE)
    with exchange.training(fluid, model) as (prediction, _):
        fluid.load(fluid.default_main_program(), theirs / "checkpoint")
        io.save_persistables(exe, tmp_path, filename="persistables")
        outputs = io.save_inference_model(tmp_path / "inference", name, prediction, exe, params_filename=combined)
    assert outputs == ["save_infer_model/scale_0.tmp_0"]
    for path in [theirs / "persistables", *(theirs / "inference").iterdir()]:
        if path.name != "__model__":
            assert without_checksums((tmp_path / path.relative_to(theirs)).read_bytes()) == path.read_bytes()
    ours, reference = (described(folder / "inference" / "__model__").blocks[0].ops for folder in (tmp_path, theirs))
    reference = {op.type: op for op in reference}
    assert {op.type for op in ours} == set(reference)
    for op in ours:
        slots = [{slot.name for slot in each.outputs if slot.arguments} for each in (op, reference[op.type])]
        assert slots[0] == slots[1], op.type
        types = {attr.name: attr.type for attr in reference[op.type].attrs}
        assert not [attr.name for attr in op.attrs if types.get(attr.name, attr.type) != attr.type], op.type


def test_attributes_are_written_as_fluids_kernels_need_them():
    x = fluid.data("x", [4, 6])
    layers.split(x[1:], 2, -1)
    x.block.append_op("reduce_sum", {"X": x}, {"Out": x.block.create_var()}, {"dim": [0, 1]})
    (block,) = parse_message("Program", x.block.program.desc.serialize_to_string()).blocks
    sliced, split, summed = ({attr.name: attr for attr in op.attrs} for op in block.ops)
    assert (list(sliced["infer_flags"].ints), split["axis"].int, summed["reduce_all"].bool) == ([1], 1, True)


def loop(x):
    count = layers.fill_constant([1], "int64", 0)
    return layers.while_loop(
        lambda i, y: i < 3, lambda i, y: [i + 1, layers.cond(i == 1, lambda: y * y, lambda: y + 1)], [count, x]
    )[1]


BUILDERS = {
    "local lambda layer": lambda x: layers.lambda_layer(x, 8, dim_k=4, r=3, num_heads=2),
    "global lambda layer": lambda x: layers.lambda_layer(x, 8, dim_k=4, n=20, num_heads=2, dim_u=2),
    "nested blocks": loop,
    "flags": lambda x: x > 0,
    "the input itself": lambda x: x,
    "strides": lambda x: x[::-1, 1, 3:0:-2, ::2],
    "run-time shape": lambda x: layers.reshape(x, [layers.shape(x)[0], 6, 10]),
    "long integers": lambda x: layers.cast(x, "int64") + (2**53 + 1) + layers.fill_constant([1], "int64", 2**60 + 1),
    "doubles": lambda x: layers.cast(x, "float64") * layers.assign(np.linspace(0.1, 0.2, 5)),
    "log_softmax": lambda x: layers.log_softmax(100 * x, 1),
    "logsumexp": lambda x: layers.logsumexp(100 * x, [1, 3]),
    "dice_loss": lambda x: layers.dice_loss(layers.softmax(x), layers.argmin(x, -1), 0.5),
    "dice_loss of a column": lambda x: layers.dice_loss(layers.softmax(x), layers.topk(x, 1)[1]),
    "npair_loss": lambda x: layers.npair_loss(
        rows := layers.reshape(x, [-1, 5]), layers.tanh(rows), layers.argmax(rows, 1), 0.3
    ),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_inference_models_round_trip(tmp_path, build):
    feed = {"x": np.random.default_rng(0).standard_normal((2, 3, 4, 5), "float32")}
    out, exe = build(*declare(**feed)), started()
    exe.run(feed=feed)  # which moves the running statistics
    (expected,) = exe.run(fluid.default_main_program().clone(for_test=True), feed, [out])
    program, targets = fluid.default_main_program(), [out]
    for folder in (tmp_path / "once", tmp_path / "twice"):
        io.save_inference_model(folder, ["x"], targets, exe, program)
        fluid.global_scope().tensors.clear()
        program, feeds, targets = io.load_inference_model(folder, exe)
        (result,) = exe.run(program, feed, targets)
        assert {"dice_loss", "log_softmax", "npair_loss"}.isdisjoint(op.type for op in program.global_block().ops)
        assert feeds == ["x"] and result.dtype == expected.dtype
        if result.dtype == "float32":
            np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("act", ["", "leaky_relu", "elu"])
def test_inplace_abn_as_fluid_writes_it(act):
    feed = {"x": np.random.default_rng(0).standard_normal((4, 3, 2, 2), "float32")}
    (x,) = declare(**feed)
    x.stop_gradient = False
    y, z = layers.inplace_abn(x, act or None, act_alpha=0.5), x * 1.0
    ours = next(op for op in x.block.ops if op.type == "batch_norm")
    attrs = {"activation": act, "alpha": 0.5}
    x.block.append_op("inplace_abn", ours.inputs | {"X": z}, {"Y": z}, attrs)
    slopes = [fluid.gradients(layers.exp(each), x)[0] for each in (y, z)]
    z.op._set_attr("use_sync_bn", False)
    program = fluid.Program.parse_from_string(x.block.program.desc.serialize_to_string())
    results = started().run(program, feed, [each.name for each in (y, z, *slopes)])
    np.testing.assert_allclose(results[1::2], results[::2], rtol=1e-5, atol=1e-6)


def test_a_training_program_round_trips(tmp_path):
    exe = fluid.Executor(PLACE)
    with exchange.training(fluid, exchange.tagger) as (_, loss):
        exe.run(fluid.default_startup_program())
        fluid.save(fluid.default_main_program(), tmp_path / "start")
        expected = exchange.losses(fluid, exe, exchange.tagger, loss)
    program = fluid.Program.parse_from_string((tmp_path / "start.pdmodel").read_bytes())
    fluid.set_program_state(program, fluid.load_program_state(tmp_path / "start"))
    np.testing.assert_array_equal(exchange.losses(fluid, exe, exchange.tagger, loss, program), expected)


def test_saving_prunes_and_leaves_the_program_alone(tmp_path):
    model = Model()
    text, hidden = str(model.program), model.program.global_block().var("fc_0.tmp_0")
    io.save_inference_model(tmp_path, [hidden.name], [model.out], model.exe, fluid.CompiledProgram(model.program))
    assert str(model.program) == text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["__model__", "b"]


def test_a_model_that_could_not_run_is_not_saved(tmp_path):
    model = Model()
    with pytest.raises(EnforceNotMet, match="depend on 'x'"):
        io.save_inference_model(tmp_path, [], [model.out], model.exe)
    assert not list(tmp_path.iterdir())


def test_a_model_loads_from_memory():
    folder = FIXTURES / "resnet" / "inference"
    files = [(folder / name).read_bytes() for name in ("__model__", "params")]
    program, feeds, _ = io.load_inference_model(None, fluid.Executor(PLACE), *files)
    assert feeds == program.desc.get_feed_target_names() == ["image"]


def test_inputs_and_outputs_are_ordered_by_column(tmp_path):
    a, b = fluid.data("a", [1]), fluid.data("b", [1])
    io.save_inference_model(tmp_path, ["b", "a"], [a - b], started())
    message = described(tmp_path / "__model__")
    first = message.blocks[0].ops.pop(0)
    message.blocks[0].ops.insert(1, first)
    assert fluid.Program.parse_from_string(message.SerializeToString()).desc.get_feed_target_names() == ["b", "a"]


def test_every_unknown_op_type_is_listed():
    message, names = described(FIXTURES / "resnet" / "inference" / "__model__"), [f"exotic_op_{n}" for n in range(99)]
    for name in names:
        message.blocks[0].ops.add(type=name)
    with pytest.raises(EnforceNotMet) as raised:
        fluid.Program.parse_from_string(message.SerializeToString())
    assert ", ".join(sorted(names)) in str(raised.value)


@pytest.mark.parametrize(
    ("name", "attr", "cause"),
    [
        ("fuse_relu", True, "conv2d.*fuse_relu is not supported"),
        ("groups", [1], "'groups' of its op 'conv2d' is of the wrong type"),
        ("paddings", [2**20, 2], r"states the shape \[-1, 4, 12, 12\]"),
    ],
)
def test_an_attribute_that_cannot_be_honoured_is_refused(name, attr, cause):
    message = described(FIXTURES / "resnet" / "inference" / "__model__")
    next(op for op in message.blocks[0].ops if op.type == "conv2d").attrs.append(write_attribute("", name, attr))
    with pytest.raises(EnforceNotMet, match=cause):
        fluid.Program.parse_from_string(message.SerializeToString())


def test_blocks_nest_up_to_the_limit():
    def nested(depth):
        with fresh():
            flag = fluid.data("flag", [1], "bool")

            def enter(level):
                with layers.ConditionalBlock([flag], is_scalar_condition=True).block():
                    return level == 1 or enter(level - 1)

            enter(depth)
            return fluid.default_main_program().desc.serialize_to_string()

    assert fluid.Program.parse_from_string(nested(32)).num_blocks == 33
    with pytest.raises(EnforceNotMet, match="limit of 32"):
        fluid.Program.parse_from_string(nested(33))


def test_programs_may_require_the_version_that_the_files_state():
    fluid.require_version("1.6")
    fluid.require_version("1.8.5", "1.10")
    for bounds in (["2.0.0"], ["1.5", "1.8"]):
        with pytest.raises(EnforceNotMet, match=r"1\.8\.5"):
            fluid.require_version(*bounds)
