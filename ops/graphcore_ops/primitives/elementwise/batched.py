"""Several fused loops of one formula, as one step."""

from typing import Any

from graphcore_ops.ir.graph import TensorType
from graphcore_ops.ir.primitive import ArrayModule, primitive
from graphcore_ops.primitives.elementwise.fused import Formula, fused


def _batch_types(formula: Formula, members: tuple[tuple[Any, ...], ...]) -> list[TensorType]:
    return [type_ for member in members for type_ in fused.infer(formula, *member)]


@primitive(infer=_batch_types, several=True, abstract=True)
def fused_batch(xp: ArrayModule, formula: Formula, members: tuple[tuple[Any, ...], ...]) -> None:
    """The results of `fused(formula, *member)` for each member in turn."""
