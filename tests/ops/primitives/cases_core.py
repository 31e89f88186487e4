"""Rows for the elementwise, shaping, reducing and flagship primitives."""

import numpy as np
from table import case

from graphcore_ops.ir import sizes
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.lambda_position import lambda_position
from graphcore_ops.primitives.nn.normalization import normalize
from graphcore_ops.primitives.nn.softmax import floored, log_softmax, refined, softmax
from graphcore_ops.primitives.sequence import offsets as sequence
from graphcore_ops.primitives.sequence.crf import best_paths, crf_cost, forbid, viterbi
from graphcore_ops.primitives.tensor import barriers, random, reduction, rows, shaping
from graphcore_ops.primitives.tensor.creation import arange, from_sizes
from graphcore_ops.primitives.tensor.row_descent import descend
from graphcore_ops.primitives.tensor.runs import take_runs


def matrix(draw, n):
    return [draw.normal(n, 4)]


def cube(draw, n):
    return [draw.normal(n, 2, 4)]


for name in [
    "negative",
    "square",
    "absolute",
    "sign",
    "floor",
    "ceil",
    "exp",
    "sin",
    "cos",
    "arctan",
    "tanh",
    "sigmoid",
]:
    case(name, getattr(ew, name), matrix)
for name in ["sqrt", "log", "log1p", "arcsin", "arccos"]:
    case(name, getattr(ew, name), lambda draw, n: [draw.uniform(0.2, 0.8, n, 4)])
for name in ["add", "subtract", "multiply", "divide", "maximum", "minimum", "power", "fmod", "floor_divide"]:
    operation = getattr(ew, name)
    case(name, operation, lambda draw, n: [draw.uniform(0.5, 2, n, 1, 4), draw.uniform(0.5, 2, 2, 1)])
    case(f"{name}_numbers", lambda x, f=operation: (f(x, 1.3), f(1.3, x)), lambda draw, n: [draw.uniform(0.5, 2, n, 4)])
for name in ["less", "less_equal", "equal", "not_equal"]:
    case(name, getattr(ew, name), lambda draw, n: [draw.ints(3, n, 4), draw.ints(3, 4)], order=0)
for name in ["logical_and", "logical_or"]:
    case(name, getattr(ew, name), lambda draw, n: [draw.bools(n, 4), draw.bools(4)], order=0)
case("logical_not", ew.logical_not, lambda draw, n: [draw.bools(n, 4)], order=0)
case("select", ew.select, lambda draw, n: [draw.bools(n, 4), draw.normal(n, 1), draw.normal(4)])
case("cast", lambda x: ew.cast(ew.cast(x, np.dtype("float64")), x.dtype), matrix)
case("cast_to_integer", lambda x: ew.cast(x * 3, rows.INDEX), matrix, order=0)

case("identity", shaping.identity, matrix)
case("barrier", barriers.barrier, matrix)
case("size_barrier", lambda x: shaping.reshape(x, (barriers.size_barrier(x.shape[0]), x.shape[1])), matrix)
case("stop_gradient", shaping.stop_gradient, matrix, order=0)
case("reshape", lambda x: shaping.flatten(x, 2), cube)
case(
    "expect_shape", lambda x, y: shaping.expect_shape(x, y.shape) * y, lambda draw, n: matrix(draw, n) + matrix(draw, n)
)
case("transpose", lambda x: shaping.transpose(x, (2, 0, 1)), cube)
case("broadcast_to", lambda x: shaping.broadcast_to(x, (2, x.shape[0], 4)), lambda draw, n: [draw.normal(n, 1)])
case("sum_to", lambda x: shaping.sum_to(x, (1, 4)), cube)
case("window", lambda x: shaping.window(x, ((1, None, 1), shaping.WHOLE, (None, None, -2))), cube)
case("embed", lambda x: shaping.embed(x, (shaping.WHOLE, (1, 9, 2)), (x.shape[0], 9), fill=2), matrix)
case("concatenate_rows", lambda *xs: shaping.concatenate(xs, 0), lambda draw, n: [draw.normal(n, 4), draw.normal(2, 4)])
case("concatenate", lambda *xs: shaping.concatenate(xs, -1), lambda draw, n: [draw.normal(n, 4), draw.normal(n, 2)])

case("reduce_sum", lambda x: reduction.reduce_sum(x, (0, 2)), cube)
case(
    "reduce_sum_as_product",
    lambda x: [reduction.reduce_sum(x, (a,)) for a in (0, 1, -1)],
    lambda draw, n: [draw.normal(n, 50, 30)],
)
case("reduce_max", lambda x: reduction.reduce_max(x, (1, 2)), cube)
case("reduce_min", lambda x: reduction.reduce_min(x, (-1,)), cube)
case("matmul", lambda x, y: x @ y, lambda draw, n: [draw.normal(n, 4), draw.normal(4, 2)])
case("matmul_batched", lambda x, y: x @ y, lambda draw, n: [draw.normal(n, 1, 2, 4), draw.normal(2, 4, 3)])
case("softmax", lambda x: softmax(x, 1), cube)
case("floored", lambda x: floored(x, (1,), normalize=softmax), cube)
case("refined", lambda x: refined(x * x, x**2), cube)
case("log_softmax", lambda x: log_softmax(x, -1), cube)
case(
    "normalize",
    lambda x, scale, shift: normalize(x, scale, shift, epsilon=0.01)[0],
    lambda draw, n: [draw.normal(n, 2, 19) + 3, draw.normal(2), draw.normal(2)],
)


def measures(x, picked):
    n = x.shape[0]
    derived = (n * 3 - 1, (n + 5) // 2, sizes.larger(n, 2), sizes.smaller(n, 2), sizes.to_size(picked, 1))
    return from_sizes(derived, rows.INDEX), arange(n, rows.INDEX)


case("sizes", measures, lambda draw, n: [draw.normal(n), draw.ints(9, 2)], order=0)
case("uniform", lambda x: random.uniform((1, 2), x.shape, np.dtype("float64")), matrix, order=0)
case("normal", lambda x: random.normal((1, 2), x.shape, np.dtype("float64"), bound=1), matrix, order=0)
case("coin_flips", lambda x: random.coin_flips((1, 2), x.shape, 1), matrix, order=0)
case("entropy", lambda x: random.uniform((random.entropy(),), x.shape, x.dtype) < 1, matrix, order=0)

case("take_rows", rows.take_rows, lambda draw, n: [draw.normal(3, 2, 2), draw.ints(3, 2 * n)])
case(
    "spread_rows",
    lambda x, ids: rows.spread_rows(x, ids, 3),
    lambda draw, n: [draw.normal(2 * n, 2), draw.ints(3, 2 * n)],
)
case("take_slices", lambda x, ids: rows.take_slices(x, ids, 1), lambda draw, n: [draw.normal(n, 3, 2), draw.ints(3, 5)])
case(
    "add_to_rows",
    lambda table, ids, g, rate: descend(table, rows.Rows(ids, 2 * g, True), rate),
    lambda draw, n: [draw.normal(5, 4), draw.ints(2, n), draw.normal(n, 4), draw.normal(1)],
    order=0,
)
case("add_rows", rows.add_rows, lambda draw, n: [draw.normal(4, 2), draw.normal(2 * n, 2), draw.ints(4, 2 * n)])
case("take_runs", lambda x, starts: take_runs(x, starts, 3), lambda draw, n: [draw.normal(n, 2, 7), draw.ints(5, 6)])
case("put_rows", rows.put_rows, lambda draw, n: [draw.normal(5, 4), np.arange(n)[::-1] + 1, draw.normal(n, 4)], order=0)
case("distinct", lambda ids: rows.take_rows(*rows.distinct(ids)), lambda draw, n: [draw.ints(4, 3 * n)], order=0)
case(
    "unpadded_rows",
    lambda each: sequence.unpadded_rows(each, each.shape[0], 4),
    lambda draw, n: [draw.ints(5, n)],
    order=0,
)


def chains(draw, n):
    offsets = np.cumsum([0, *[4, 0, 2][:n]])
    return [draw.normal(offsets[-1], 3), draw.normal(5, 3), draw.ints(3, offsets[-1]), offsets, offsets.copy()]


def cost(x, w, labels, offsets, again):
    return crf_cost(x, w, labels, sequence.same_offsets(sequence.covering(offsets, x.shape[0]), again))[0]


case("crf_cost", cost, chains, order=1)
case("forbid", lambda x: softmax(forbid(x, x < -1.5), 1), lambda draw, n: [draw.normal(n, 6)])
case("crf_log_partition", lambda x, w, labels, offsets, _: crf_cost(x, w, None, offsets)[0], chains, order=1)
case("best_paths", lambda x, w, labels, offsets, _: best_paths(x, w, offsets, 3), chains, order=0)
case("unmasked_rows", sequence.unmasked_rows, lambda draw, n: [draw.bools(n, 4)], order=0)
case("viterbi", lambda x, w, labels, offsets, _: viterbi(x, w, offsets), chains, order=0)


def images(side, height, width):
    return lambda draw, n: [
        draw.normal(n, 2, 3, height, width),
        draw.normal(side, side, 3, 2),
        draw.normal(n, 3, 2, height, width),
    ]


case("lambda_position_local", lambda *operands: lambda_position(*operands, local=True), images(3, 3, 5))
case("lambda_position_global", lambda *operands: lambda_position(*operands, local=False), images(6, 2, 3))
