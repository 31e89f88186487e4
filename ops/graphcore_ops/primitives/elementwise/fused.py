"""Several elementwise primitives as one, which a device can compute in a single pass over memory."""

import dataclasses
import re
from typing import Any, NamedTuple

from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.graph import Dim, Shape, TensorType
from graphcore_ops.ir.primitive import ArrayModule, Primitive, primitive


class Input(NamedTuple):
    dtype: DType
    # For each loop, outermost first, whether this tensor varies along it. None for a number.
    varies: tuple[bool, ...] | None


class Term(NamedTuple):
    primitive: Primitive[Any]
    # Positions among the inputs followed by the earlier terms. A cast also has its dtype here.
    arguments: tuple[int | DType, ...]
    dtype: DType


@dataclasses.dataclass(frozen=True, eq=False)
class Formula:
    """What is computed for one element. It holds no sizes and no numbers, so many nodes share one."""

    inputs: tuple[Input, ...]  # the tensors, then the numbers
    terms: tuple[Term, ...]
    results: tuple[int, ...]

    def dtype(self, position: int) -> DType:
        return (*self.inputs, *self.terms)[position].dtype  # type: ignore[attr-defined, no-any-return]

    def expression(self, term: Term) -> str:
        """A term's scalar expression, in which the value at position 3 is called `t3`."""
        names = dict(zip(term.primitive.operands, term.arguments, strict=True))
        return re.sub(
            r"\b[a-z_]+\b",
            lambda word: f"t{names[word[0]]}" if word[0] in names else word[0],
            term.primitive.traits["scalar"],
        )


def _fused_types(formula: Formula, loops: tuple[Dim, ...], shape: Shape, *operands: Any) -> list[TensorType]:
    return [TensorType(shape, formula.dtype(position)) for position in formula.results]


@primitive(infer=_fused_types, several=True, abstract=True)
def fused(xp: ArrayModule, formula: Formula, loops: tuple[int, ...], shape: tuple[int, ...], *operands: Any) -> None:
    """Results of `shape`. Neighbouring axes along which the same operands vary are merged into `loops`."""
