"""Cutting a batch of sequences into time steps and joining them again: the ops that DynamicRNN is made of.

A rank table's variable carries the LoD that it was made from, down to the level that it ranks.
"""

from graphcore.optypes.control.arrays import position, require_array
from graphcore.optypes.registry import Declared, fluid_op, offsets
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import to_size
from graphcore_ops.primitives.control import ranking
from graphcore_ops.primitives.control.lists import cut_items, item_offsets, join_items
from graphcore_ops.primitives.sequence.offsets import covering, same_offsets, sequence_count
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import from_sizes, placeholder
from graphcore_ops.primitives.tensor.shaping import flatten, narrow
from graphcore_runtime.computation import LoDValue


def lod_with_level(x: LoDValue, level: int) -> tuple[Value, ...]:
    """The LoD of `x`, which must reach `level`."""
    require(level >= 0, f"the LoD level cannot be {level}")
    if isinstance(x, Declared):
        return x.lod + tuple(placeholder((None,), INDEX) for _ in range(level + 1 - len(x.lod)))
    innermost = offsets(x)
    require(level < len(x.lod), f"there is no level {level} in a LoD of depth {len(x.lod)}")
    return (*x.lod[:-1], innermost)


def item_count(x: LoDValue) -> Dim:
    """The number of outermost sequences or, without a LoD, of rows."""
    return sequence_count(x.lod[0]) if x.lod else x.value.shape[0]


def pick_items(x: LoDValue, picks: Value, count: Dim | None = None) -> LoDValue:
    """Those outermost sequences, or rows, of `x`. If there is a `count`, `x` must have that many."""
    if count is not None:
        picks = ranking.picking_from(picks, item_count(x), count)
    lod = []
    for level in (*x.lod[:-1], covering(x.lod[-1], x.value.shape[0])) if x.lod else ():
        picks, picked = ranking.members(level, picks)
        lod.append(picked)
    return LoDValue(copy_rows(x.value, picks), tuple(lod))


def join_steps(array: LoDValue) -> tuple[LoDValue, Value]:
    """The items of an array as one batch, and the number of the first sequence, or row, of each."""
    require_array(array.value)
    joined = [ranking.join_offsets(join_items(level), item_offsets(level, 0)) for level in array.lod]
    edges = joined[0][1] if joined else item_offsets(array.value, 0)
    return LoDValue(join_items(array.value), tuple(level for level, _ in joined)), edges


def _table(table: LoDValue) -> Value:
    is_table = table.lod and table.value.shape[1:] == (2,) and table.value.dtype == INDEX
    require(is_table, "the table must come from lod_rank_table")
    return table.value


@fluid_op("lod_rank_table")
def _lod_rank_table(X: LoDValue, *, level: int = 0) -> LoDValue:
    lod = lod_with_level(X, level)[: level + 1]
    return LoDValue(ranking.rank_table(lod[-1]), lod)


@fluid_op("max_sequence_len")
def _max_sequence_len(RankTable: LoDValue) -> Value:
    return from_sizes((ranking.longest(_table(RankTable)),), INDEX)


@fluid_op("lod_tensor_to_array")
def _lod_tensor_to_array(X: LoDValue, RankTable: LoDValue) -> LoDValue:
    table, level = _table(RankTable), len(RankTable.lod) - 1
    ranked, *inner = lod_with_level(X, level)[level:]
    picks, edges = ranking.by_step(table, same_offsets(RankTable.lod[-1], ranked))
    steps, lod = pick_items(LoDValue(X.value, tuple(inner)), picks), []
    for each in steps.lod:
        pieces, starts, edges = ranking.cut_offsets(each, edges)
        lod.append(cut_items(pieces, starts, 0))
    return LoDValue(cut_items(steps.value, edges, 0), tuple(lod))


@fluid_op("array_to_lod_tensor", arrays=True)
def _array_to_lod_tensor(X: LoDValue, RankTable: LoDValue) -> LoDValue:
    steps, edges = join_steps(X)
    value, inner = pick_items(steps, ranking.by_sequence(*ranking.by_step(_table(RankTable), RankTable.lod[-1]), edges))
    return LoDValue(value, RankTable.lod + inner)


@fluid_op("reorder_lod_tensor_by_rank")
def _reorder_lod_tensor_by_rank(X: LoDValue, RankTable: LoDValue) -> LoDValue:
    table = _table(RankTable)
    return pick_items(X, flatten(narrow(table, 1, 0, 1)), table.shape[0])


@fluid_op("shrink_rnn_memory")
def _shrink_rnn_memory(X: LoDValue, I: Value, RankTable: LoDValue) -> LoDValue:  # noqa: E741
    count, lod = ranking.still_running(_table(RankTable), position(I)), []
    for level in X.lod:
        lod.append(ranking.first_rows(level, count + 1))
        count = to_size(lod[-1], -1)
    return LoDValue(ranking.first_rows(X.value, count), tuple(lod))
