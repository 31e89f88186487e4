"""Box geometry, spelled in other primitives. Leading axes broadcast.

A box is `(left, top, right, bottom)` on the last axis. Unless boxes are `normalized`, those count pixels and
both ends are inside, so that a box is one wider than `right - left`.
"""

from collections.abc import Sequence

from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import broadcast_shapes, may_equal, require_dtype
from graphcore_ops.primitives.elementwise.basic import exp, log, maximum, minimum, where
from graphcore_ops.primitives.tensor.shaping import broadcast_to, concatenate, expand_dims, expect_shape, reshape, split


def columns(boxes: Value) -> tuple[Value, ...]:
    """The four numbers of each box, as four tensors without the last axis."""
    require_dtype("f", boxes)
    require(boxes.ndim and may_equal(boxes.shape[-1], 4), f"boxes have 4 numbers on their last axis, unlike {boxes}")
    leading = boxes.shape[:-1]
    return tuple(reshape(part, leading) for part in split(expect_shape(boxes, (*leading, 4)), -1, (1,) * 4))


def from_columns(parts: Sequence[Value]) -> Value:
    shape = broadcast_shapes(*(part.shape for part in parts))
    return concatenate(tuple(expand_dims(broadcast_to(part, shape), -1) for part in parts), len(shape))


def _extent(low: Value, high: Value, normalized: bool) -> Value:
    return high - low if normalized else high - low + 1


def centres_and_sizes(boxes: Value, normalized: bool) -> tuple[Value, Value, Value, Value]:
    """`(x, y, width, height)`, with the centre half a size from the top left corner."""
    left, top, right, bottom = columns(boxes)
    width, height = _extent(left, right, normalized), _extent(top, bottom, normalized)
    return left + width * 0.5, top + height * 0.5, width, height


def overlap(first: Sequence[Value], second: Sequence[Value], normalized: bool, epsilon: float = 0) -> Value:
    """Intersection over union plus `epsilon`, of boxes given as columns. It is 0 where they do not meet."""

    def area(left: Value, top: Value, right: Value, bottom: Value) -> Value:
        return _extent(left, right, normalized) * _extent(top, bottom, normalized)

    width, height = (
        maximum(_extent(maximum(first[k], second[k]), minimum(first[k + 2], second[k + 2]), normalized), 0)
        for k in (0, 1)
    )
    shared = width * height
    return shared / where(shared > 0, area(*first) + area(*second) - shared + epsilon, 1)


def encode(target: Sequence[Value], prior: Sequence[Value]) -> list[Value]:
    """How far each target's centre is from its prior's, in the prior's sizes, and the logs of their sizes' ratios.

    Both are given as centres and sizes, and the result is columns.
    """
    shifts = [(target[k] - prior[k]) / prior[k + 2] for k in (0, 1)]
    return shifts + [log(abs(target[k] / prior[k])) for k in (2, 3)]


def decode(deltas: Sequence[Value], prior: Sequence[Value], normalized: bool) -> list[Value]:
    """The columns of the boxes that `encode` turned into `deltas`."""
    centres = [deltas[k] * prior[k + 2] + prior[k] for k in (0, 1)]
    halves = [exp(deltas[k]) * prior[k] * 0.5 for k in (2, 3)]
    ends = [centre + half if normalized else centre + half - 1 for centre, half in zip(centres, halves, strict=True)]
    return [centres[0] - halves[0], centres[1] - halves[1], *ends]


def clip(corners: Sequence[Value], width: Value, height: Value) -> list[Value]:
    """The columns of boxes, held within an image of that many pixels."""
    return [maximum(minimum(x, size - 1), 0) for x, size in zip(corners, (width, height) * 2, strict=True)]
