"""The sequence layers, against what NumPy does to one sequence at a time."""

import itertools
import tracemalloc

import numpy as np
import pytest
from support import PLACE, check_gradients, declare, evaluate, fresh, put, sequences, started

from graphcore import fluid
from graphcore.errors import ProgramError
from graphcore.fluid import layers

BATCHES = [[3, 0, 1, 21, 0, 2], [0, 0], [], [1]]
FILTER = np.random.default_rng(1).standard_normal((3, 2, 2))


def batch(lengths, *row):
    return sequences(np.random.default_rng(0).standard_normal((sum(lengths), *row)), lengths)


def nested(x, outer):
    return fluid.create_lod_tensor(np.array(x), [outer, *x.recursive_sequence_lengths()], PLACE)


def column(*numbers):
    return np.array(numbers, "int64").reshape(-1, 1)


def pieces(tensor):
    return [np.array(tensor)[start:stop] for start, stop in itertools.pairwise(tensor.lod()[-1])]


def tensors(build, **feed):
    with fresh():
        outputs = build(*declare(**feed))
        return started().run(feed=feed, fetch_list=outputs, return_numpy=False)


def shifted(x, steps):
    return np.array([x[t + steps] if 0 <= t + steps < len(x) else 0 * x[0] for t in range(len(x))]).reshape(x.shape)


def fixed(weights):
    return fluid.ParamAttr(initializer=fluid.initializer.NumpyArrayInitializer(weights))


def repadded(x):
    return layers.sequence_unpad(*layers.sequence_pad(x, layers.fill_constant([1], "float64", np.nan)))


def halves(x):
    length = layers.sequence_pad(x, layers.zeros([1], "float64"))[1] // 2
    return layers.sequence_slice(x, length, length)


# Each layer on rows of two numbers, and what it does to one sequence.
EDITS = {
    "reverse": (layers.sequence_reverse, lambda x: x[::-1]),
    "concat": (lambda x: layers.sequence_concat([x, x * 2, x]), lambda x: np.vstack([x, x * 2, x])),
    "reshape": (lambda x: layers.sequence_reshape(x, 1), lambda x: x.reshape(-1, 1)),
    "slice": (halves, lambda x: x[len(x) // 2 :][: len(x) // 2]),
    "expand_as": (lambda x: layers.sequence_expand_as(layers.sequence_pool(x, "sum"), x), lambda x: 0 * x + x.sum(0)),
    "softmax": (
        lambda x: layers.sequence_softmax(layers.reduce_sum(x, 1, keep_dim=True)),
        lambda x: np.exp(x.sum(1, keepdims=True)) / np.exp(x.sum(1)).sum(),
    ),
    "conv": (
        lambda x: layers.sequence_conv(x, 2, 3, padding_start=-3, param_attr=fixed(FILTER.reshape(6, 2))),
        lambda x: sum(shifted(x, tap - 3) @ FILTER[tap] for tap in range(3)),
    ),
    "row_conv": (
        lambda x: layers.row_conv(x, 2, fixed(FILTER[:, 0])),
        lambda x: sum(shifted(x, tap) * FILTER[tap, 0] for tap in range(3)),
    ),
}
POOLS = {
    "sum": lambda x: x.sum(0),
    "average": lambda x: x.mean(0),
    "sqrt": lambda x: x.sum(0) / len(x) ** 0.5,
    "max": lambda x: x.max(0),
    "first": lambda x: x[0],
    "last": lambda x: x[-1],
}
every_batch = pytest.mark.parametrize("lengths", BATCHES, ids=str)


@every_batch
@pytest.mark.parametrize("name", EDITS)
def test_each_sequence_is_edited_alone_and_outer_levels_stay(name, lengths):
    layer, reference = EDITS[name]
    x = nested(batch(lengths, 2), [0, len(lengths)])
    result, slope = tensors(lambda x: [y := layer(x), *fluid.gradients(y, x)], x=x)
    assert result.lod()[0] == x.lod()[0] and slope.shape() == x.shape()
    assert result.has_valid_recursive_sequence_lengths()
    for got, given in zip(pieces(result), pieces(x), strict=True):
        np.testing.assert_allclose(got, reference(given), atol=1e-12, strict=True)


@every_batch
@pytest.mark.parametrize("kind", POOLS)
def test_pooling(kind, lengths):
    x = nested(batch(lengths, 2, 3), [len(lengths), 0])
    result, slope = tensors(lambda x: [y := layers.sequence_pool(x, kind, pad_value=2), *fluid.gradients(y, x)], x=x)
    expected = [POOLS[kind](each) if len(each) else np.full((2, 3), 2.0) for each in pieces(x)]
    np.testing.assert_allclose(np.array(result), np.reshape(expected, (-1, 2, 3)), strict=True)
    assert result.lod() == x.lod()[:1] and slope.shape() == x.shape()


DIFFERENTIABLE = {
    **{name: layer for name, (layer, _) in EDITS.items()},
    **{kind: lambda x, kind=kind: layers.sequence_pool(x, kind, pad_value=1) for kind in POOLS},
    "pad and unpad": repadded,
    "expand": lambda x: layers.sequence_expand(x, x),
    "lod_reset": lambda x: layers.sequence_pool(layers.lod_reset(x, target_lod=[0, 5, 8]), "max"),
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name, order):
    check_gradients(DIFFERENTIABLE[name], order=order, x=batch([3, 0, 1, 4], 2))


def test_the_first_of_equal_maxima_takes_the_gradient_and_nan_wins():
    x = sequences(np.array([[1, -np.inf, 1], [5, -np.inf, np.nan], [5, -np.inf, np.inf]]), [3])
    top, slope = evaluate(lambda x: [y := layers.sequence_pool(x, "max"), *fluid.gradients(y, x)], x=x)
    np.testing.assert_array_equal(top, [[5, -np.inf, np.nan]])
    np.testing.assert_array_equal(slope, [[0, 1, 0], [1, 0, 1], [0, 0, 0]])


def test_softmax_takes_huge_and_masked_scores():
    x = sequences(np.array([1e30, 1e30, -np.inf, -1e30]), [3, 1])
    np.testing.assert_array_equal(evaluate(layers.sequence_softmax, x=x), [0.5, 0.5, 0, 1])


@every_batch
def test_padding_and_back(lengths):
    def build(x):
        padded, length = layers.sequence_pad(x, layers.assign(np.array([7.0, 8.0])))
        return [padded, length, layers.sequence_mask(length, dtype="bool"), repadded(x)]

    x = batch(lengths, 2)
    *arrays, back = tensors(build, x=x)
    padded, length, mask = map(np.array, arrays)
    assert padded.shape == (len(lengths), max(lengths, default=0), 2) and length.tolist() == lengths
    assert (padded[~mask] == [7, 8]).all() and back.lod() == x.lod()
    np.testing.assert_array_equal(padded[mask], np.array(x))
    np.testing.assert_array_equal(np.array(back), np.array(x))


@every_batch
def test_expanding_rows_and_sequences(lengths):
    repeats = [2, 3, 0, 1, 0, 1][: len(lengths)]
    x, rows = batch(lengths, 2), np.arange(len(lengths))[:, None]
    y = nested(batch([2] * sum(repeats), 1), repeats)
    by_sequence, by_row = tensors(
        lambda x, rows, y: [layers.sequence_expand(each, y, 0) for each in (x, rows)], x=x, rows=rows, y=y
    )
    expected = [piece.tolist() for piece, count in zip(pieces(x), repeats, strict=True) for _ in range(count)]
    assert [piece.tolist() for piece in pieces(by_sequence)] == expected
    np.testing.assert_array_equal(np.array(by_row), rows.repeat(repeats, 0))


@every_batch
def test_enumerating_and_scattering(lengths):
    ids = sequences(np.arange(sum(lengths), dtype="int32")[:, None] % 4, lengths)
    updates, table = batch(lengths, 1), np.ones((len(lengths), 4))
    grams, totals = tensors(
        lambda table, ids, updates: [
            layers.sequence_enumerate(ids, 2, -1),
            layers.sequence_scatter(table, ids, updates),
        ],
        table=table,
        ids=ids,
        updates=updates,
    )
    for gram, total, own, added in zip(pieces(grams), np.array(totals), pieces(ids), pieces(updates), strict=True):
        assert gram.tolist() == list(map(list, itertools.pairwise([*own.ravel(), -1])))
        np.testing.assert_allclose(total, 1 + np.bincount(own.ravel(), added.ravel(), 4))


def test_scatter_gradients():
    index = sequences(column(1, 1, 0), [2, 0, 1])
    check_gradients(layers.sequence_scatter, x=np.ones((3, 2)), index=index, updates=batch([2, 0, 1], 1))


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "int32"])
def test_rows_of_any_dtype_can_be_moved(dtype):
    x = sequences(np.array([[1, 0], [0, 0], [1, 1]], dtype), [2, 1])
    result = evaluate(lambda x: layers.sequence_concat([layers.sequence_reverse(x), x]), x=x)
    np.testing.assert_array_equal(result, np.array(x)[[1, 0, 0, 1, 2, 2]], strict=True)


def test_a_batch_large_enough_for_threads():
    x = batch([700] * 9, 128)
    np.testing.assert_array_equal(evaluate(layers.sequence_reverse, x=x), np.vstack([p[::-1] for p in pieces(x)]))


@pytest.mark.parametrize("count", [0, 1, 2])
def test_im2sequence_keeps_to_each_images_size(count):
    images, sizes = np.arange(count * 24.0).reshape(count, 2, 3, 4), np.array([[3.0, 6], [5, 3]])[:count]
    (result,) = tensors(lambda x, sizes: layers.im2sequence(x, 2, 1, 0, sizes, 2), x=images, sizes=sizes)
    assert result.shape()[1] == 8
    for patches, image, corners in zip(
        pieces(result), images, [[(0, 0), (0, 1)], [(0, 0), (1, 0)]][:count], strict=True
    ):
        np.testing.assert_array_equal(patches, [image[:, y : y + 2, x : x + 2].ravel() for y, x in corners])


def test_im2sequence_gradients():
    check_gradients(lambda x: layers.im2sequence(x, [2, 3], [2, 1], 1), x=np.array(batch([2], 2, 3, 4)))


def test_lod_append_takes_a_variable():
    x, donor = batch([1, 1], 1), batch([2, 0], 1)
    results = tensors(
        lambda x, *levels: [layers.lod_append(x, level) for level in levels],
        x=x,
        donor=donor,
        given=np.array([0, 2, 2]),
    )
    assert [result.lod() for result in results] == [[[0, 1, 2], [0, 2, 2]]] * 2


def test_a_lod_may_be_fed_where_none_was_declared():
    x = layers.data("x", [2], dtype="float64")
    outputs = [layers.sequence_expand(x, x, 0), layers.lod_reset(x * 2, x), layers.sequence_concat([x, x])]
    results = started().run(feed={"x": batch([2, 1], 2)}, fetch_list=outputs, return_numpy=False)
    assert [result.lod() for result in results] == [[[0, 2, 4, 5]], [[0, 2, 3]], [[0, 4, 6]]]


def test_one_plan_serves_every_batch():
    (x,) = declare(x=batch([1], 2))
    pooled, exe = fluid.nets.sequence_conv_pool(x, 1, 1, "w", None, "sum", False), started()
    put("w", np.ones((2, 1)))
    for lengths in BATCHES:
        x = batch(lengths, 2)
        (result,) = exe.run(feed={"x": x}, fetch_list=[pooled])
        np.testing.assert_allclose(result.ravel(), [piece.sum() for piece in pieces(x)])


@pytest.mark.parametrize("name", sorted({*EDITS, *POOLS} - {"slice"}))
def test_one_long_sequence_among_many_is_not_padded(name):
    x = batch([2000] + [1] * 2000, 2)
    (given,) = declare(x=x)
    fetches, exe = fluid.gradients(DIFFERENTIABLE[name](given), given), started()
    exe.run(feed={"x": batch([1], 2)}, fetch_list=fetches, return_numpy=False)
    tracemalloc.start()
    exe.run(feed={"x": x}, fetch_list=fetches, return_numpy=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2001 * 2000  # less than a byte for each cell of the padded grid


X, ZERO = batch([2, 1], 3), np.zeros(1)
MISTAKES = {
    "no LoD": (lambda x: layers.sequence_pool(x, "sum"), [np.ones((2, 2))]),
    "it needs sequences": (lambda x: layers.row_conv(x, 1), [np.ones((2, 2))]),
    "'MEDIAN' is not one of": (lambda x: layers.sequence_pool(x, "median"), [X]),
    r"expected shape \[-1, 1\]": (layers.sequence_softmax, [X]),
    "length 2 cannot be padded to 1": (lambda x, zero: layers.sequence_pad(x, zero[0], 1), [X, ZERO]),
    "one number or a row": (lambda x: layers.sequence_pad(x, layers.zeros([2], "float64")), [X]),
    r"length 3 is outside \[0, 2\]": (layers.sequence_unpad, [np.ones((1, 2, 1)), np.array([3])]),
    "offset 1 and length 1 do not fit sequence 1": (layers.sequence_slice, [X, column(1, 1), column(1, 1)]),
    "offset -1 and": (layers.sequence_slice, [X, column(-1, 0), column(1, 1)]),
    "1 lengths for 2 sequences": (layers.sequence_slice, [X, column(0, 0), column(1)]),
    "sequence 1 has 3 elements": (lambda x: layers.reduce_sum(layers.sequence_reshape(x, 2)), [X]),
    "1 sequences to join for 2": (lambda *parts: layers.sequence_concat(parts), [X, batch([3], 3)]),
    "1 repeat counts for 2": (layers.sequence_expand, [X, batch([3], 1)]),
    "ref_level is 1": (lambda x, y: layers.sequence_expand(x, y, 1), [X, X]),
    r"expected shape \[2, 3\], not \[3, 3\]": (layers.sequence_expand_as, [X, X]),
    "index 2 is outside": (layers.sequence_scatter, [np.ones((1, 2)), sequences(column(2), [1]), batch([1], 1)]),
    r"rise from 0 to the 3 rows, not \[2, 1\]": (lambda x: layers.lod_reset(x, target_lod=[2, 1]), [X]),
    "add up to 4, but there are 3": (layers.lod_reset, [X, batch([4], 1)]),
    "add up to 3, but there are 2": (lambda x: layers.lod_append(x, [0, 1, 3]), [X]),
    "does not fit an image": (lambda x: layers.im2sequence(x, 3), [np.ones((1, 1, 2, 5))]),
    "win_size must be positive": (lambda x: layers.sequence_enumerate(x, 0), [sequences(column(2), [1])]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    build, inputs = MISTAKES[message]
    with pytest.raises(ProgramError, match=message):
        evaluate(build, **{f"input{index}": each for index, each in enumerate(inputs)})


def test_a_strided_sequence_conv_is_refused():
    with pytest.raises(NotImplementedError, match="filter_stride=2"):
        layers.sequence_conv(*declare(x=X), 1, filter_stride=2)
