"""Slices of tensors."""

from collections.abc import Sequence

from graphcore.fluid.layers.runtime_integers import read_integers
from graphcore.registry import fluid_op
from graphcore_ops.errors import require
from graphcore_ops.graph import Dim, Value
from graphcore_ops.shaping import WHOLE, expect_shape, reshape, window
from graphcore_ops.sizes import positive_axis
from graphcore_runtime.computation import LoDValue

__all__: list[str] = []


@fluid_op("slice", inert=["infer_flags"])
@fluid_op("strided_slice", inert=["infer_flags"])
def _slice(
    Input: LoDValue,
    StartsTensor: Value | None = None,
    EndsTensor: Value | None = None,
    StridesTensor: Value | None = None,
    StartsTensorList: Sequence[Value] = (),
    EndsTensorList: Sequence[Value] = (),
    StridesTensorList: Sequence[Value] = (),
    *,
    axes: Sequence[int],
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    strides: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
) -> LoDValue:
    x = Input.value
    bounds = (
        read_integers(starts, StartsTensor, StartsTensorList),
        read_integers(ends, EndsTensor, EndsTensorList),
        read_integers(strides, StridesTensor, StridesTensorList) or (1,) * len(axes),
    )
    require(all(len(each) == len(axes) for each in bounds), "there must be one start, end and stride for each axis")
    spans: list[tuple[Dim | None, Dim | None, Dim]] = [WHOLE] * x.ndim
    for axis, start, end, step in zip(axes, *bounds, strict=True):
        whole = start == 0 and step == 1 and isinstance(end, int) and end >= 2**31 - 1
        spans[positive_axis(axis, x.ndim)] = WHOLE if whole else (start, end, step)
    part = window(x, tuple(spans))
    part = expect_shape(part, tuple(1 if axis in decrease_axis else dim for axis, dim in enumerate(part.shape)))
    part = reshape(part, tuple(dim for axis, dim in enumerate(part.shape) if axis not in decrease_axis))
    return LoDValue(part, Input.lod if spans[0] == WHOLE else ())
