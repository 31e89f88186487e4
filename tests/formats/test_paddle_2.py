"""Models that Paddle 2.6 saved give its results, in its shapes and dtypes, or are refused by name."""

import numpy as np
import pytest
from support import PLACE, get
from support.paddle_2 import load, recorded

from graphcore import fluid, summary
from graphcore.errors import ProgramError
from graphcore.fluid import layers
from graphcore.formats.model_files import find_model
from graphcore.formats.paddle.schema import parse_message

INPUTS, CALLS = recorded()
REFUSED = {
    "P.lgamma(p)": "lgamma",
    "P.erfinv(p)": "erfinv",
    "[i & j, i | j, i ^ j, ~i]": "'bitwise_and' is not supported on integers",
    "P.logcumsumexp(x, 1)": "logcumsumexp",
    "P.cummax(x, 1)": "cummax",
    "x.squeeze(0)": r"expected shape \[1, 3, 4\]",
    "P.linalg.det(m[:, :3])": "determinant",
    "P.gather(x, ids, -1)": "negative axis",
    "P.take_along_axis(m, ids[:, None] - 1, 1)": "negative index -1",
    "P.heaviside(s, v)": "fewer axes",
    "F.affine_grid(x[:, :2, :3], [2, 1, 1, 5])": "one pixel",
}


def results(exe, program, feed, outputs):
    return [np.array(each) for each in exe.run(program, feed, outputs, return_numpy=False)]


# Only a CPU leaves ties in Paddle's order.
@pytest.mark.parametrize(
    "call",
    [pytest.param(call, marks=[pytest.mark.cpu_only] * ("ties" in call)) for call in CALLS if call not in REFUSED],
)
def test_a_call_gives_paddles_results(call):
    exe = fluid.Executor(PLACE)
    for got, wanted in zip(results(exe, *load(call, exe)), CALLS[call][2], strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize(("call", "reason"), REFUSED.items())
def test_what_we_lack_is_named(call, reason):
    exe = fluid.Executor(PLACE)
    with pytest.raises(ProgramError, match=reason):
        results(exe, *load(call, exe))


@pytest.mark.parametrize("call", ["F.softmax(P.stack([v[0], v[2]]))", "[s.sum(), s.mean(), s.max(0)]", "i % j"])
def test_an_upgraded_model_is_saved_whole(call):
    exe = fluid.Executor(PLACE)
    program, feed, _ = load(call, exe)
    again, _, outputs = fluid.io.load_inference_model(None, exe, program.desc.serialize_to_string(), b"")
    for got, wanted in zip(results(exe, again, feed, outputs), CALLS[call][2], strict=True):
        np.testing.assert_allclose(got, wanted, 1e-6, strict=True)


@pytest.mark.parametrize("replacement", [True, False])
def test_multinomial_draws_in_proportion_to_the_weights(replacement):
    block = fluid.default_main_program().global_block()
    block.program.random_seed, weights, drawn = 1, fluid.data("weights", [None, 4]), block.create_var()
    block.append_op("multinomial", {"X": weights}, {"Out": drawn}, {"num_samples": 2, "replacement": replacement})
    exe = fluid.Executor()
    (got,) = exe.run(feed={"weights": np.tile(np.float32([1, 0, 6, 3]), (4000, 1))}, fetch_list=[drawn])
    np.testing.assert_allclose(np.bincount(got[:, 0]) / 4000, [0.1, 0, 0.6, 0.3], atol=0.03)
    assert (got[:, 0] == got[:, 1]).mean() == pytest.approx(0.46 * replacement, abs=0.03)
    with pytest.raises(ProgramError, match="too few weights are positive"):
        exe.run(feed={"weights": np.zeros((1, 4), "float32")}, fetch_list=[drawn])


def test_a_slice_of_an_array_passes_gradients_to_its_own_items():
    x = layers.create_parameter([3], "float32")
    array, block = layers.create_array("float32"), x.block
    start, end = (layers.fill_constant([1], "int64", bound) for bound in (1, -1))
    for k in range(3):
        layers.array_write(x[k : k + 1] * (k + 1), layers.fill_constant([1], "int64", k), array)
    block.append_op(
        "slice_array", {"X": array, "Start": start, "End": end}, {"Out": (part := layers.create_array("float32"))}
    )
    gradient = fluid.gradients(layers.concat(part), x)
    (exe := fluid.Executor()).run(fluid.default_startup_program())
    assert exe.run(fetch_list=gradient)[0].tolist() == [0, 2, 0]


def edited(call, edit):
    message = parse_message("Program", CALLS[call][0])
    edit(message)
    return message.SerializeToString()


def test_the_files_version_decides_how_a_quotient_is_rounded():
    old = edited("i // j", lambda message: setattr(message.version, "version", 2_004_002))
    program, names, outputs = fluid.io.load_inference_model(None, exe := fluid.Executor(PLACE), old, b"")
    (got,) = exe.run(program, {name: INPUTS[name] for name in names}, outputs)
    np.testing.assert_array_equal(got, np.trunc(INPUTS["i"] / INPUTS["j"]))


def add_attribute(message):
    next(op for op in message.blocks[0].ops if op.type == "gelu").attrs.add(name="steepness", type=0, int=2)


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (lambda message: setattr(message.version, "version", 4_001_000), "Paddle 4.1 saved it"),
        (lambda message: message.op_versions.pairs.add(op_type="gelu", version={"version": 3}), "version 3 of .*gelu"),
        (add_attribute, "steepness is not supported"),
    ],
)
def test_an_unknown_version_or_attribute_is_refused(edit, problem):
    with pytest.raises(ProgramError, match=problem):
        fluid.io.load_inference_model(None, fluid.Executor(PLACE), edited("F.gelu(x, approximate=True)", edit), b"")


def test_inspect_finds_the_weights_and_lists_unknown_attributes(tmp_path):
    for suffix, data in zip(("pdmodel", "pdiparams"), CALLS["nn.Linear(4, 5)(x)"], strict=False):
        (tmp_path / f"inference.{suffix}").write_bytes(data)
    assert summary.summarize(find_model(tmp_path))[1]
    (tmp_path / "inference.pdmodel").write_bytes(edited("F.gelu(x, approximate=True)", add_attribute))
    report, loads = summary.summarize(find_model(tmp_path))
    assert not loads and "gelu 1 not supported: steepness" in " ".join(report.split())


@pytest.mark.parametrize(
    "call",
    [
        'nn.GRU(4, 3, 2, direction="bidirect")(x, sequence_length=lengths)',
        "nn.SimpleRNN(4, 3, 2)(x)",
        'tested(nn.TransformerDecoderLayer(4, 2, 8, activation="gelu", normalize_before=True))(x, y)',
        'tested(nn.BatchNorm(4, act="relu"))(image)',
    ],
)
def test_a_loaded_model_can_be_fine_tuned(call):
    exe, startup = fluid.Executor(PLACE), fluid.Program()
    program, feed, (first, *_) = load(call, exe)
    before = {each.name: get(each.name) for each in program.all_parameters()}
    with fluid.program_guard(program, startup):
        fluid.optimizer.Adam(0.02).minimize(loss := layers.mean(layers.square(first - 0.5)))
    exe.run(startup)
    losses = [exe.run(program, feed, [loss])[0] for _ in range(15)]
    assert losses[-1] < 0.7 * losses[0]
    for each in program.all_parameters():
        assert each.trainable or (get(each.name) == before[each.name]).all()
    assert sum((get(name) != old).any() for name, old in before.items()) >= len(before) / 2
