"""Rows for lists, the loop, and the host primitives that regroup batches and trace beams."""

import numpy as np
from table import case

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.graph import TensorType
from graphcore_ops.primitives.control import beams, lists, ranking
from graphcore_ops.primitives.control.callbacks import Callback, call_python
from graphcore_ops.primitives.control.loops import LoopBuilder
from graphcore_ops.primitives.elementwise.basic import cos, sin, tanh
from graphcore_ops.primitives.tensor.creation import from_sizes


def matrix(draw, n):
    return [draw.normal(n, 4)]


def offsets(draw, n):
    return [np.array([0, 2, 2, 5])[: n + 1]]


def overwritten(x):
    items = lists.put_item(lists.list_of(x, sin(x), x * x), 0, cos(x))
    return lists.get_item(items, 1) * lists.get_item(lists.moved_items(items, 1, 2, 0), 1), lists.join_items(items, 0)


def recurrence(x, w, backwards=False):
    steps, start = lists.cut_items(x, None, 0), sin(w)
    loop = LoopBuilder()
    state = loop.carry(start, w.type)
    loop.updated[state] = new = tanh(state @ w + loop.scan(steps, TensorType(x.shape[1:], x.dtype)))
    last, collected = loop.finish(count=x.shape[0], collect=[new], backwards=backwards)
    return last[state], lists.join_items(collected[new], stack=True)


def regrouped(bounds):
    table = ranking.rank_table(bounds)
    picks, edges = ranking.by_step(table, bounds)
    sizes = from_sizes((ranking.longest(table), ranking.still_running(table, 1)), INDEX)
    return ranking.picking_from(picks, 1, 1), ranking.by_sequence(picks, edges, edges), sizes


def called(x):
    def run(operands, types):
        return [np.sin(operands[0])]

    callback = Callback(run, lambda g, results, operands: (g[0] * cos(operands[0]),))
    return call_python(callback, (x,), (x.type,))


def two_steps(draw, n):
    """One source, whose first prefix goes on in two ways."""
    return [np.array([1, 2, 0]), draw.normal(3), np.array([0, 1, 2]), np.array([0, 1, 3])]


case("list_items", overwritten, matrix)
case("loop", recurrence, lambda draw, n: [draw.normal(n, 4), draw.normal(4, 4)])
case("loop_backwards", lambda x, w: recurrence(x, w, True), lambda draw, n: [draw.normal(n, 4), draw.normal(4, 4)])
case("first_rows", lambda x: ranking.first_rows(x, x.shape[0] // 2), matrix)
case("call_python", called, matrix)

case("rank_table", regrouped, offsets, order=0)
case("by_mask", ranking.by_mask, lambda draw, n: [draw.bools(n)], order=0)
case("members", ranking.members, lambda draw, n: [*offsets(draw, 3), draw.ints(3, n)], order=0)
case(
    "cut_and_join_offsets",
    lambda bounds, edges: ranking.join_offsets(*ranking.cut_offsets(bounds, edges)[:2]),
    lambda draw, n: [*offsets(draw, n), np.array([0, n // 2, n])],
    order=0,
)
case(
    "best_candidates",
    lambda *operands: beams.best_candidates(*operands, beam=2),
    lambda draw, n: [draw.normal(n, 2), draw.bools(n), np.array([0, n // 2, n])],
    order=0,
)
case("hypothesis_rows", lambda *operands: beams.hypothesis_rows(*operands, 2, end=0), two_steps, order=0)
case("trace_beams", beams.trace_beams, lambda draw, n: [draw.ints(2, n, 3, 2)], order=0)
