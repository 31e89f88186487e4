"""Sending each row, or sequence, of a batch through one of two blocks."""

import contextlib
from collections.abc import Iterator

from graphcore.errors import fail
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.layers._control.branches import ConditionalBlock
from graphcore.fluid.layers._control.nesting import adding_to
from graphcore.fluid.layers._control.rank_tables import item_count, lod_with_level, pick_items
from graphcore.fluid.layers._tensor.creation import assign
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import larger
from graphcore_ops.primitives.control.ranking import by_mask, picking_from
from graphcore_ops.primitives.sequence.segments import merge_rows
from graphcore_ops.primitives.tensor.pieces import chained_offsets
from graphcore_ops.primitives.tensor.shaping import concatenate, expect_shape, flatten, reshape
from graphcore_runtime.computation import LoDValue

__all__ = ["IfElse", "merge_lod_tensor", "split_lod_tensor"]


def _sides(mask: Value) -> tuple[Value, ...]:
    return by_mask(flatten(expect_shape(mask, (mask.shape[0], *[1] * (mask.ndim - 1)))))


@fluid_op("split_lod_tensor")
def _split_lod_tensor(X: LoDValue, Mask: Value, *, level: int = 0) -> dict[str, LoDValue]:
    x = LoDValue(X.value, lod_with_level(X, level)[level:]) if level else X
    yes, no, _ = _sides(Mask)
    return {"OutTrue": pick_items(x, yes, Mask.shape[0]), "OutFalse": pick_items(x, no, Mask.shape[0])}


def split_lod_tensor(input: Variable, mask: Variable, level: int = 0) -> tuple[Variable, Variable]:
    """The sequences on `level`, or without a LoD the rows, for which `mask` is true, and then the others."""
    inputs, outputs = {"X": input, "Mask": mask}, {"OutTrue": 1, "OutFalse": 1}
    yes, no = Layer("split_lod_tensor").multi_op("split_lod_tensor", inputs, outputs, level=level)
    return yes, no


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


def merge_lod_tensor(in_true: Variable, in_false: Variable, x: Variable, mask: Variable, level: int = 0) -> Variable:
    """The inverse of `split_lod_tensor`. The LoD levels above `level` come from `x`."""
    inputs = {"X": x, "Mask": mask, "InTrue": in_true, "InFalse": in_false}
    return Layer("merge_lod_tensor").op("merge_lod_tensor", inputs, level=level)


class IfElse:
    """`true_block()` gets the rows for which `cond`, [rows, 1], is true, and `false_block()` the others.

    A block that gets no rows is skipped.
    """

    def __init__(self, cond: Variable, name: str | None = None) -> None:
        require_variable("IfElse", cond=cond)
        self._layer, self._mask = Layer("ifelse", name), cond
        self._outer = self._layer.program.current_block()
        self._side: bool | None = None
        self._outputs: dict[bool, list[Variable]] = {}

    @contextlib.contextmanager
    def _block(self, side: bool) -> Iterator[None]:
        if self._side is not None:
            raise fail("IfElse: one of its blocks cannot be inside the other")
        self._side = side
        self._given: list[Variable] = []
        try:
            with ConditionalBlock([self._mask]).block():
                yield
                if not self._given:
                    raise fail("IfElse: each block must call output")
            self._outputs.setdefault(side, []).extend(self._given)
        finally:
            self._side = None

    def true_block(self) -> contextlib.AbstractContextManager[None]:
        return self._block(True)

    def false_block(self) -> contextlib.AbstractContextManager[None]:
        return self._block(False)

    def _outside(self, method: str) -> contextlib.AbstractContextManager[None]:
        if self._side is None:
            raise fail(f"IfElse: {method} must be called inside true_block or false_block")
        return adding_to(self._outer)

    def input(self, x: Variable) -> Variable:
        """This block's rows of `x`."""
        with self._outside("input"):
            return split_lod_tensor(x, self._mask)[not self._side]

    def output(self, *outs: Variable) -> None:
        """Give these as this block's rows of the results."""
        for each in outs:
            with self._outside("output"):
                result = self._layer.temporary()
            self._given.append(assign(each, result))

    def __call__(self) -> list[Variable]:
        """Each result, with the rows of both blocks back in their order. With one block, just its rows."""
        if self._side is not None or len({len(given) for given in self._outputs.values()}) != 1:
            raise fail("IfElse: it has results only after its blocks, which must give equally many")
        if len(self._outputs) == 1:
            return list(*self._outputs.values())
        pairs = zip(self._outputs[True], self._outputs[False], strict=True)
        return [merge_lod_tensor(yes, no, self._mask, self._mask) for yes, no in pairs]
