"""Sending each row, or sequence, of a batch through one of two blocks."""

from graphcore.optypes.control.rank_tables import item_count, lod_with_level, pick_items
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import larger
from graphcore_ops.primitives.control.ranking import by_mask, picking_from
from graphcore_ops.primitives.sequence.offsets import chained_offsets
from graphcore_ops.primitives.sequence.segments import merge_rows
from graphcore_ops.primitives.tensor.shaping import concatenate, expect_shape, flatten, reshape
from graphcore_runtime.computation import LoDValue


def _sides(mask: Value) -> tuple[Value, ...]:
    return by_mask(flatten(expect_shape(mask, (mask.shape[0], *[1] * (mask.ndim - 1)))))


@fluid_op("split_lod_tensor")
def _split_lod_tensor(X: LoDValue, Mask: Value, *, level: int = 0) -> dict[str, LoDValue]:
    x = LoDValue(X.value, lod_with_level(X, level)[level:]) if level else X
    yes, no, _ = _sides(Mask)
    return {"OutTrue": pick_items(x, yes, Mask.shape[0]), "OutFalse": pick_items(x, no, Mask.shape[0])}


@fluid_op("merge_lod_tensor")
def _merge_lod_tensor(X: LoDValue, Mask: Value, InTrue: LoDValue, InFalse: LoDValue, *, level: int = 0) -> LoDValue:
    (yes, no, picks), parts = _sides(Mask), (InTrue.value, InFalse.value)
    require(parts[0].ndim == parts[1].ndim and len(InTrue.lod) == len(InFalse.lod), "the sides differ in rank or LoD")
    # A side that had no rows was skipped, and has zero for each size that only running it would tell.
    pairs = zip(parts[0].shape[1:], parts[1].shape[1:], strict=True)
    row = [a if isinstance(a, int) else b if isinstance(b, int) else larger(a, b) for a, b in pairs]
    sides = tuple(reshape(part, (part.shape[0], *row)) for part in parts)
    outer = lod_with_level(X, level)[:level] if level else ()
    if not InTrue.lod:
        ends = zip((yes, no), sides, strict=True)
        return LoDValue(merge_rows(sides, tuple(picking_from(t, x.shape[0], t.shape[0]) for t, x in ends)), outer)
    picks = picking_from(picks, item_count(InTrue), yes.shape[0])
    lod = tuple(map(chained_offsets, zip(InTrue.lod, InFalse.lod, strict=True)))
    value, inner = pick_items(LoDValue(concatenate(sides, 0), lod), picks, Mask.shape[0])
    return LoDValue(value, outer + inner)
