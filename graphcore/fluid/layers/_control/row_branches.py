"""Sending each row, or sequence, of a batch through one of two blocks."""

import contextlib
from collections.abc import Iterator

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._control.branches import ConditionalBlock
from graphcore.fluid.layers._control.sub_blocks import adding_to
from graphcore.fluid.layers._tensor.creation import assign
from graphcore.program.variable import Variable


def split_lod_tensor(input: Variable, mask: Variable, level: int = 0) -> tuple[Variable, Variable]:
    """The sequences on `level`, or without a LoD the rows, for which `mask` is true, and then the others."""
    inputs, outputs = {"X": input, "Mask": mask}, {"OutTrue": 1, "OutFalse": 1}
    yes, no = LayerCall("split_lod_tensor").multi_op("split_lod_tensor", inputs, outputs, level=level)
    return yes, no


def merge_lod_tensor(in_true: Variable, in_false: Variable, x: Variable, mask: Variable, level: int = 0) -> Variable:
    """The inverse of `split_lod_tensor`. The LoD levels above `level` come from `x`."""
    inputs = {"X": x, "Mask": mask, "InTrue": in_true, "InFalse": in_false}
    return LayerCall("merge_lod_tensor").op("merge_lod_tensor", inputs, level=level)


class IfElse:
    """`true_block()` gets the rows for which `cond`, [rows, 1], is true, and `false_block()` the others.

    A block that gets no rows is skipped.
    """

    def __init__(self, cond: Variable, name: str | None = None) -> None:
        require_variable("IfElse", cond=cond)
        self._layer, self._mask = LayerCall("ifelse", name), cond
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
