"""Rows for the primitives that search, and that cut tensors into pieces."""

import numpy as np
from table import case

from graphcore_ops.ir import sizes
from graphcore_ops.primitives.matmul.inverse import inverse
from graphcore_ops.primitives.sequence.offsets import chained_offsets
from graphcore_ops.primitives.tensor import integers, searching, shaping


def cube(draw, n):
    return [draw.normal(n, 2, 5)]


def tied(draw, n):
    return [draw.ints(3, n, 7).astype(float)]


def sorted_part(count, descending):
    return lambda x: searching.take_positions(x, searching.sorted_positions(x, count, descending=descending))


def reshaped_at_run_time(x, asked):
    return shaping.reshape(x, integers.resolved_shape(x.shape, (sizes.to_size(asked, 0), 5)))


case("extreme_position", lambda x: searching.extreme_position(x, 1), cube, order=0)
case("extreme_position-smallest", lambda x: searching.extreme_position(x, -1, largest=False), tied, order=0)
case("sorted_positions", sorted_part(5, False), cube)
case("sorted_positions-few", sorted_part(3, True), cube)
case("sorted_positions-one", sorted_part(1, True), cube)
case("sorted_positions-ties", lambda x: searching.sorted_positions(x, 4, descending=True), tied, order=0)
case(
    "unstable_positions",
    lambda x: searching.unstable_positions(x, 3, descending=True, algorithm="select"),
    cube,
    order=0,
)
case("inverse", inverse, lambda draw, n: [draw.normal(n, 3, 3) + 4 * np.eye(3)])
case("true_coordinates", searching.true_coordinates, lambda draw, n: [draw.bools(n, 4)], order=0)
case("greedy_matching", searching.greedy_matching, cube, order=0)
case("first_appearances", searching.first_appearances, lambda draw, n: [draw.ints(4, 3 * n)], order=0)
case("shuffled_positions", searching.shuffled_positions, lambda draw, n: [draw.uniform(0, 1, 3 * n)], order=0)
case("last_mentions", lambda ids: searching.last_mentions(ids, 5), lambda draw, n: [draw.ints(5, 2 * n)], order=0)
case("split", lambda x: shaping.split(x, 2, (2, 0, 3)), cube)
case("split-one-piece-used", lambda x: shaping.split(x, 2, (1, 2, 2))[1], cube)
case(
    "chained_offsets",
    lambda first, second: chained_offsets((first, second)),
    lambda draw, n: [np.arange(n + 1) * 2, np.array([0, 0, 3])],
    order=0,
)
case("resolved_size", reshaped_at_run_time, lambda draw, n: [*cube(draw, n), np.array([-1])])
case(
    "replace_minus_one",
    lambda x, length: shaping.narrow(x, 2, 0, integers.if_minus_one(sizes.to_size(length, 0), 3)),
    lambda draw, n: [*cube(draw, n), np.array([-1])],
)
