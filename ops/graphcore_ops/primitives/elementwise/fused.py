"""Several elementwise primitives as one, which a device can compute in a single pass over memory."""

import dataclasses
import re
from typing import Any, NamedTuple

from graphcore_ops.ir.graph import Dim, DType, Shape, TensorType
from graphcore_ops.ir.primitive import ArrayModule, Primitive, primitive


class Input(NamedTuple):
    dtype: DType
    # For each loop, outermost first, whether this tensor varies along it. None for a number.
    varies: tuple[bool, ...] | None


class Step(NamedTuple):
    primitive: Primitive[Any]
    # Positions among the inputs followed by the earlier steps. A cast also has its dtype here.
    arguments: tuple[int | DType, ...]
    dtype: DType


@dataclasses.dataclass(frozen=True, eq=False)
class Body:
    """What is computed for one element. It holds no sizes and no numbers, so many nodes share one."""

    inputs: tuple[Input, ...]  # the tensors, then the numbers
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def dtype(self, position: int) -> DType:
        return (*self.inputs, *self.steps)[position].dtype  # type: ignore[attr-defined, no-any-return]

    def expression(self, step: Step) -> str:
        """A step's scalar expression, in which the value at position 3 is called `t3`."""
        names = dict(zip(step.primitive.operands, step.arguments, strict=True))
        return re.sub(
            r"\b[a-z_]+\b",
            lambda word: f"t{names[word[0]]}" if word[0] in names else word[0],
            step.primitive.traits["scalar"],
        )


def _fused_types(body: Body, loops: tuple[Dim, ...], shape: Shape, *operands: Any) -> list[TensorType]:
    return [TensorType(shape, body.dtype(position)) for position in body.results]


@primitive(infer=_fused_types, several=True, replayable=True)
def fused(xp: ArrayModule, body: Body, loops: tuple[int, ...], shape: tuple[int, ...], *operands: Any) -> None:
    """Results of `shape`. Neighbouring axes along which the same operands vary are merged into `loops`."""
