"""Whole programs, exported and run in ONNX Runtime; and what an export does when it cannot."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from imaging import network
from support import PLACE, get, put, sequences, started
from support.onnx_runtime import open_session

from graphcore import cli, fluid
from graphcore.errors import ProgramError
from graphcore.fluid import layers
from graphcore.onnx import export

pytestmark = pytest.mark.cpu_only

BATCHES = [[3], [5, 0, 1, 9, 2, 2, 0, 7], [0], [], [40, 1, 1]]
MODELS = Path(__file__).parents[1] / "saved_by_fluid/models"
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, "float32")


def onnx_arrays(name, value):
    lengths = value.recursive_sequence_lengths() if isinstance(value, fluid.LoDTensor) else []
    names = [f"{name}.lengths"] if len(lengths) == 1 else [f"{name}.lengths.{level}" for level in range(len(lengths))]
    return {name: np.array(value)} | {key: np.array(each, "int64") for key, each in zip(names, lengths, strict=True)}


def assert_same(session, outputs, feed, program=None):
    program = program or fluid.default_main_program().clone(for_test=True)
    ours = fluid.Executor().run(program, feed, outputs, return_numpy=False)
    expected = {key: a for x, y in zip(outputs, ours, strict=True) for key, a in onnx_arrays(x.name, y).items()}
    assert [each.name for each in session.get_outputs()] == list(expected)
    given = {key: a for item in feed.items() for key, a in onnx_arrays(*item).items()}
    found = session.run(None, given)  # an output that is an input may be a view of it
    for got, (name, want) in zip(found, expected.items(), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True, err_msg=name)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def check(path):
    """Starts the program, exports it once, and compares the two on each feed."""

    def compare(outputs, feeds, **options):
        started()
        export(path, list(feeds[0]), outputs, **options)
        session, program = open_session(path), fluid.default_main_program().clone(for_test=True)
        for feed in feeds:
            assert_same(session, outputs, feed, program)
        return session

    return compare


def rows(width, batches=BATCHES):
    return [{"x": sequences(normal(sum(lengths), width), lengths)} for lengths in batches]


def test_a_bilstm_crf_in_training_exports_its_constrained_paths_and_marginals(check):
    words, labels = (fluid.data(name, [None, 1], "int64", 1) for name in ("words", "labels"))
    x = layers.dropout(layers.embedding(words, [20, 8], padding_idx=0), 0.4)
    both = [layers.dynamic_lstm(layers.fc(x, 24), 24, is_reverse=backwards)[0] for backwards in (False, True)]
    scores = layers.fc(layers.concat(both, 1), 3) * 10
    allowed = layers.crf_allowed_transitions(["O", "B-X", "I-X"], "IOB2")
    crf = {"param_attr": fluid.ParamAttr("crf"), "allowed_transitions": allowed}
    cost = layers.linear_chain_crf(scores, labels, **crf)
    outputs = [layers.crf_decoding(scores, **crf), layers.crf_marginals(scores, **crf)]
    outputs += layers.crf_nbest(scores, k=4, **crf)
    fluid.optimizer.Adam().minimize(layers.mean(cost))
    before = str(fluid.default_main_program())
    check(outputs, [{"words": sequences(RNG.integers(0, 20, (sum(each), 1)), each)} for each in BATCHES])
    assert str(fluid.default_main_program()) == before


def test_a_padded_batch_is_decoded_up_to_its_lengths(check):
    x, length = fluid.data("x", [None, None, 4]), fluid.data("length", [None], "int64")
    layers.create_parameter([6, 4], "float32", name="crf")
    outputs = [each(x, fluid.ParamAttr("crf"), length=length) for each in (layers.crf_decoding, layers.crf_marginals)]
    check(outputs, [{"x": normal(len(n), max(n, default=0) + 1, 4), "length": np.array(n, "int64")} for n in BATCHES])


def test_marginals_survive_scores_whose_exponentials_underflow(check):
    x = fluid.data("x", [None, 3], lod_level=1)
    weights = fluid.initializer.NumpyArrayInitializer(np.array([[0] * 3] * 2 + list(2000 * np.eye(3)), "float32"))
    layers.create_parameter([5, 3], "float32", name="crf", default_initializer=weights)
    scores = np.array([[900, 0, 0], [0, 0, 0], [0, 901, 0]], "float32")
    check([layers.crf_marginals(x, fluid.ParamAttr("crf"))], [{"x": sequences(scores, [3])}])


def test_huge_scores_do_not_hide_the_transitions(check):
    x, labels = fluid.data("x", [None, 3], lod_level=1), fluid.data("labels", [None, 1], "int64", 1)
    outputs = [layers.linear_chain_crf(x, labels, "crf"), layers.crf_decoding(x, "crf"), layers.crf_marginals(x, "crf")]
    feed = {"x": np.full((5, 3), 1e30, "float32"), "labels": RNG.integers(0, 3, (5, 1))}
    check(outputs, [{name: sequences(array, [5]) for name, array in feed.items()}])


def test_a_lambda_resnet_takes_any_batch(check):
    scores = network.scores(fluid.data("x", [None, 3, 9, 9]), 10, network.MIXERS["lambda"])
    check([scores], [{"x": normal(n, 3, 9, 9)} for n in (2, 1, 5)])


def test_images_may_have_any_size(check):
    x = fluid.data("x", [None, 2, None, None])
    outputs = [
        layers.conv2d(x, 3, 3, stride=2, padding=1),
        layers.conv2d(x, 3, 4, stride=3, padding="SAME"),
        layers.conv2d_transpose(x, 3, filter_size=3, stride=2, padding=1),
        layers.pool2d(x, 3, "max", 2, ceil_mode=True),
        layers.pool2d(x, 3, "avg", 2, 1),
        layers.pool2d(x, pool_type="max", global_pooling=True),
        layers.adaptive_pool2d(x, 3, "max"),
        layers.resize_bilinear(x, scale=1.5),
        layers.lambda_layer(x, 4, dim_k=2, r=3, num_heads=2),
    ]
    check(outputs, [{"x": normal(*shape)} for shape in [(1, 2, 7, 8), (3, 2, 12, 5), (2, 2, 6, 9)]])


def test_sequences_are_pooled_and_padded(check):
    x = fluid.data("x", [None, 3], lod_level=1)
    outputs = [layers.sequence_pool(x, kind) for kind in ("sum", "average", "sqrt", "max", "first", "last")]
    outputs += layers.sequence_pad(x, layers.fill_constant([1], "float32", 7))
    check([*outputs, layers.sequence_unpad(*outputs[-2:]), layers.sequence_conv(x, 2)], rows(3))


def test_a_nested_lod_has_lengths_for_each_level(check):
    x = fluid.data("x", [None, 2], lod_level=2)
    feed = {"x": fluid.create_lod_tensor(normal(6, 2), [[2, 0, 1], [1, 3, 2]], PLACE)}
    session = check([layers.sequence_pool(x, "sum"), x], [feed])
    assert [each.name for each in session.get_inputs()] == ["x", "x.lengths.0", "x.lengths.1"]


def test_a_dynamic_rnn_becomes_a_loop(check):
    x, rnn = fluid.data("x", [None, 3], lod_level=1), layers.DynamicRNN()
    with rnn.block():
        row, state = rnn.step_input(x), rnn.memory(shape=[4])
        rnn.update_memory(state, new := layers.fc([row, state], 4, act="tanh"))
        rnn.output(new)
    check([rnn()], rows(3))


def test_loops_and_branches_follow_the_data(check):
    x, limit = fluid.data("x", [None, 2]), fluid.data("limit", [1], "int64")

    def step(i, y):
        return i + 1, layers.cond(layers.reduce_sum(y) > 0, lambda: y - 1, lambda: layers.Print(y, first_n=1) * -2)

    _, y = layers.while_loop(lambda i, y: i < limit, step, [layers.zeros([1], "int64"), x])
    check([y], [{"x": normal(n, 2), "limit": np.array([steps])} for n, steps in [(2, 5), (3, 0), (1, 8)]])


@pytest.mark.parametrize("name", ["branches", "static_rnn", "greedy_decoder", "beam_decoder", "lod_beam_search"])
def test_control_flow_that_fluid_saved(path, name):
    program, inputs, outputs = fluid.io.load_inference_model(MODELS / name, fluid.Executor(), None, "params")
    export(path, inputs, outputs)
    session = open_session(path)
    for lengths in [2, 4, 1], [3]:
        feed = {"x": normal(len(lengths), 4), "words": sequences(normal(sum(lengths), 2), lengths)}
        feed["first"] = fluid.create_lod_tensor(np.zeros((len(lengths), 1), "int64"), [[1] * len(lengths)] * 2, PLACE)
        assert_same(session, outputs, {each: feed[each] for each in inputs}, program)


def test_boxes_are_suppressed_but_polygons_refused(check, path):
    def suppressed(name, width):
        return layers.multiclass_nms(fluid.data(name, [None, 9, width]), scores, 0.3, 6, 5, 0.1, normalized=False)

    scores = fluid.data("scores", [None, 3, 9])
    boxes = np.cumsum(abs(normal(2, 9, 2, 2)) * 3, 2).reshape(2, 9, 4)
    check([suppressed("boxes", 4)], [{"boxes": boxes, "scores": normal(2, 3, 9) * scale} for scale in (1, 0)])
    with pytest.raises(ProgramError, match="polygons"):
        export(path, ["outlines", scores], suppressed("outlines", 8))


def test_forms_that_onnx_runtime_misreads_are_avoided(check):
    x, n = fluid.data("x", [None, 3, 2, 2]), fluid.data("n", [None], "int64")
    padded = layers.shuffle_channel(layers.pad2d(x, [0, 1, 0, 0], data_format="NHWC"), 2)
    outputs = [layers.ones([1], "int64") % n, -n % 3, x[:, 2:-1:-1], n[-9::-1], padded]
    check(outputs, [{"x": normal(batch, 3, 2, 2), "n": np.array([1, 2, -3, 2**60 + 1])} for batch in (2, 0)])


def test_batch_norm_folds_into_its_convolution(check, path):
    y = layers.batch_norm(layers.conv2d(fluid.data("x", [None, 2, 5, 5]), 3, 1, bias_attr=False), "relu")
    check([layers.pool2d(y, 2, pool_stride=2, ceil_mode=True)], [{"x": normal(2, 2, 5, 5)}])
    last, chain = "x", []
    for node in onnx.load(path).graph.node:
        if last in node.input:
            last, chain = node.output[0], [*chain, node.op_type]
    assert chain == ["Conv", "Add", "Mul", "Add", "Relu", "MaxPool", "Identity"]


def test_a_lod_that_was_not_declared_must_be_named(check, path):
    pooled = layers.sequence_pool(fluid.data("x", [None, 2]), "sum")
    with pytest.raises(ProgramError, match=r"sequence_pool.*lod_levels"):
        export(path, "x", pooled)
    check([pooled], rows(2), lod_levels={"x": 1})


@pytest.mark.parametrize(
    ("words", "lengths", "problem"),
    [([1, 2], [1], "add up"), ([1, 2], [3, -1], "negative"), ([1, 2], [], "add up"), ([1, -1], [2], "out of data")],
)
def test_bad_input_fails_in_the_runtime_too(path, words, lengths, problem):
    pooled = layers.sequence_pool(layers.embedding(fluid.data("x", [None, 1], "int64", 1), [4, 2]), "sum")
    started()
    export(path, "x", pooled)
    with pytest.raises(Exception, match=problem):
        open_session(path).run(None, {"x": np.array(words)[:, None], "x.lengths": np.array(lengths, "int64")})


@pytest.mark.parametrize("score", [-np.inf, np.nan])
def test_a_sequence_without_a_legal_path_fails(path, score):
    layers.create_parameter([4, 2], "float32", name="crf")
    tags = layers.crf_decoding(fluid.data("x", [None, 2], lod_level=1), fluid.ParamAttr("crf"))
    started()
    export(path, "x", tags)
    with pytest.raises(Exception, match="no legal path"):
        open_session(path).run(None, {"x": np.float32([[0, 1], [score] * 2, [0, 1]]), "x.lengths": np.array([3])})


def test_all_that_cannot_be_exported_is_listed_at_once(path):
    path.write_text("the last model")
    x = fluid.data("x", [None, 2])
    called = fluid.default_main_program().global_block().create_var(name="called", shape=[-1, 2], dtype="float32")
    layers.py_func(np.negative, x, called)
    noise = layers.uniform_random([1], seed=3)
    step = layers.increment(layers.create_global_var([1], 0, "int64", persistable=True))
    started()
    with pytest.raises(ProgramError) as caught:
        export(path, x, [called + noise, step])
    lines = str(caught.value).splitlines()
    assert [line.split(",")[0].strip() for line in lines[1:-1:2]] == ["py_func", "uniform_random", "increment"]
    assert "layers.py_func(" in lines[2] and "seeded" in lines[3] and "seed=3" in lines[4] and "state" in lines[5]
    assert os.listdir(path.parent) == [path.name] and path.read_text() == "the last model"


def test_unseeded_random_numbers_come_from_the_runtime(path):
    export(path, [], [layers.uniform_random([500], min=2, max=3) for _ in range(2)])
    first, second = open_session(path).run(None, {})
    assert 2 <= first.min() < 2.1 and 2.9 < first.max() <= 3 and (first != second).any()


@pytest.mark.parametrize("name", ["v0", "v3", "词 \n'\"/../x", "w"])
def test_names_stay_text(check, name):
    y = layers.fc(fluid.data(name, [None, 2]), 2, param_attr=fluid.ParamAttr("v1"), act="relu")
    check([y, fluid.default_main_program().global_block().var("v1")], [{name: normal(3, 2)}])


def test_mistakes_are_named(path):
    x, other = fluid.data("x", [None, 2], lod_level=1), fluid.data("x.lengths", [None, 2])
    y, lone = layers.fc(x + other, 1), fluid.data("\udc80", [1])
    with pytest.raises(ProgramError, match="startup program"):
        export(path, [x, other], y)
    started()
    for arguments, problem in [
        ((path, [x, other], y), "both a variable and"),
        ((path, x, y), "'x.lengths', which inputs must list"),
        ((path, lone, lone * 2), "Unicode"),
        ((path.parent, x, x), "not a file"),
        ((path, x, []), "at least one"),
        ((path, x, layers.array_write(x, layers.zeros([1], "int64"))), "is an array"),
        ((y, x, y), "must be a path"),
    ]:
        with pytest.raises(ProgramError, match=problem):
            export(*arguments)
    assert not os.listdir(path.parent)


def test_large_weights_go_into_a_file_of_their_own(check, path, monkeypatch):
    monkeypatch.setattr("graphcore.formats.onnx.model.LARGEST_EMBEDDED", 5000)
    check([layers.fc(layers.fc(fluid.data("x", [None, 30]), 50), 40)], [{"x": normal(2, 30)}])
    assert sorted(os.listdir(path.parent)) == ["model.onnx", "model.onnx.data"] and path.stat().st_size < 5000


def test_a_failed_write_leaves_the_old_files(path, monkeypatch):
    monkeypatch.setattr("graphcore.formats.onnx.model.LARGEST_EMBEDDED", 0)
    y = layers.fc(fluid.data("x", [None, 30]), 50)
    started()
    export(path, "x", y)
    before = {each: each.read_bytes() for each in path.parent.iterdir()}
    put("fc_0.w_0", get("fc_0.w_0") + 1)

    def full_disk(*_):
        raise OSError("no space left")

    monkeypatch.setattr(
        "graphcore.formats.onnx.model._serialized", full_disk
    )  # which comes after the weights are written
    with pytest.raises(OSError, match="no space"):
        export(path, "x", y)
    assert {each: each.read_bytes() for each in path.parent.iterdir()} == before


def test_the_command_exports_a_model_that_fluid_saved(path, monkeypatch):
    folder = MODELS / "tagger/inference"
    monkeypatch.setattr(sys, "argv", ["graphcore", "export", str(folder), str(path)])
    with pytest.raises(SystemExit) as caught:
        cli.main()
    assert not caught.value.code
    program, (name,), outputs = fluid.io.load_inference_model(folder, fluid.Executor())
    assert_same(open_session(path), outputs, {name: sequences(RNG.integers(0, 5, (9, 1)), [4, 0, 5])}, program)


def test_the_command_lists_what_it_cannot_export(tmp_path, monkeypatch):
    noisy = fluid.data("x", [None, 1]) + layers.uniform_random([1], seed=3)
    fluid.io.save_inference_model(tmp_path, ["x"], [noisy], started())
    monkeypatch.setattr(sys, "argv", ["graphcore", "export", str(tmp_path), str(tmp_path / "out.onnx")])
    with pytest.raises(SystemExit, match=r"cannot be exported to ONNX:\n  uniform_random.*seeded random numbers$"):
        cli.main()
