"""The cost of connectionist temporal classification, on packed sequences.

The recursion takes one step at a time over few states, so it runs on the host whatever the place.
"""

from typing import Any

from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.sequence.offsets import row_owners, sequence_count
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.shaping import expand_dims


def require_blank(blank: int, classes: object) -> None:
    """The number of classes may be known only at run time."""
    require(
        blank >= 0 and not (isinstance(classes, int) and blank >= classes), f"blank {blank} is outside [0, {classes})"
    )


def _cost_types(scores: Value, offsets: Value, *_: Value, blank: int, per_step: bool) -> tuple[TensorType, ...]:
    require_dtype("f", scores)
    require(scores.dtype.itemsize >= 4, f"the scores must be float32 or float64, not {scores.dtype}")
    require_blank(blank, scores.shape[1])
    return TensorType((sequence_count(offsets),), scores.dtype), scores.type


@primitive(infer=_cost_types, several=True, host=True, abstract=True)
def ctc_cost(
    xp: ArrayModule,
    scores: Array,
    offsets: Array,
    labels: Array,
    label_offsets: Array,
    *,
    blank: int,
    per_step: bool,
) -> None:
    """Each sequence's cost, and its slope for each score: the softmax, less the chance that the step emits that class.

    With `per_step`, the slopes are divided by the sequence's length.
    """


@ctc_cost.joint_gradient
def _cost_gradient(
    g: tuple[Value, Value | None], results: tuple[Value, Value], scores: Value, offsets: Value, *_: Any, **__: Any
) -> tuple[Value]:
    require(g[1] is None, "the second derivative of the CTC cost is not supported")
    return (results[1] * expand_dims(copy_rows(g[0], row_owners(offsets, scores.shape[0])), 1),)
