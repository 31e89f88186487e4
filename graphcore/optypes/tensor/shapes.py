"""Layers that read or change a tensor's shape."""

from collections.abc import Sequence

from graphcore.optypes.registry import Declared, fluid_op
from graphcore.optypes.tensor.runtime_integers import read_integers, read_shape
from graphcore_ops.ir.dtypes import INDEX, INT32
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import broadcast_shapes, larger, positive_axis, product, static_size
from graphcore_ops.primitives.tensor import shaping
from graphcore_ops.primitives.tensor.creation import from_sizes, placeholder
from graphcore_ops.primitives.tensor.integers import if_minus_one, resolved_shape
from graphcore_runtime.computation import LoDValue


@fluid_op("shape")
def _shape(Input: Value) -> Value:
    return from_sizes(Input.shape, INT32)


@fluid_op("size")
def _size(Input: Value) -> Value:
    return from_sizes((product(Input.shape),), INDEX)


def _reshaped(x: LoDValue, dims: Shape) -> LoDValue:
    """The LoD stays if the rows do."""
    same_rows = dims[:1] == x.value.shape[:1] or product(dims[1:]) == product(x.value.shape[1:])
    return LoDValue(shaping.reshape(x.value, dims), x.lod if same_rows else ())


@fluid_op("reshape", inert=["inplace"])
@fluid_op("reshape2", inert=["use_quantizer"])
def _reshape(
    X: LoDValue, Shape: Value | None = None, ShapeTensor: Sequence[Value] = (), *, shape: Sequence[int] = ()
) -> LoDValue:
    old, declaring = X.value.shape, isinstance(X, Declared)
    require(0 not in shape[len(old) :], f"the shape {list(shape)} has a 0 where there is no size to copy")
    wanted = read_integers(shape, None if ShapeTensor or (declaring and shape) else Shape, ShapeTensor)
    result = _reshaped(X, resolved_shape(old, wanted))
    if ShapeTensor:
        return LoDValue(result.value)
    if declaring and -1 in wanted and static_size(old) is None:  # Fluid leaves this size open
        dims = tuple(None if asked == -1 else dim for asked, dim in zip(wanted, result.value.shape, strict=True))
        return LoDValue(placeholder(dims, X.value.dtype), result.lod)
    return result


@fluid_op("squeeze", inert=["needs_exact_shapes"])
@fluid_op("squeeze2", inert=["needs_exact_shapes"])
def _squeeze(X: LoDValue, *, axes: Sequence[int] = ()) -> LoDValue:
    dims = X.value.shape
    dropped = {positive_axis(axis, len(dims)) for axis in axes} or {axis for axis, dim in enumerate(dims) if dim == 1}
    x = shaping.expect_shape(X.value, tuple(1 if axis in dropped else dim for axis, dim in enumerate(dims)))
    return _reshaped(LoDValue(x, X.lod), tuple(dim for axis, dim in enumerate(dims) if axis not in dropped))


@fluid_op("unsqueeze")
@fluid_op("unsqueeze2")
def _unsqueeze(
    X: LoDValue, AxesTensor: Value | None = None, AxesTensorList: Sequence[Value] = (), *, axes: Sequence[int] = ()
) -> LoDValue:
    require(AxesTensor is None and not AxesTensorList, "axes that are variables are not supported")
    dims = list(X.value.shape)
    for axis in axes:
        dims.insert(positive_axis(axis, len(dims) + 1), 1)
    return _reshaped(X, tuple(dims))


@fluid_op("flatten")
@fluid_op("flatten2")
def _flatten(X: LoDValue, *, axis: int = 1) -> LoDValue:
    require(0 <= axis <= X.value.ndim, f"axis {axis} is outside [0, {X.value.ndim}]")
    return _reshaped(X, shaping.flatten(X.value, axis).shape)


@fluid_op("flatten_contiguous_range")
def _flatten_range(X: LoDValue, *, start_axis: int = 1, stop_axis: int = 1) -> LoDValue:
    dims = X.value.shape or (1,)
    start, stop = positive_axis(start_axis, len(dims)), positive_axis(stop_axis, len(dims)) + 1
    return _reshaped(X, (*dims[:start], product(dims[start:stop]), *dims[stop:]))


@fluid_op("transpose", inert=["data_format", "use_quantizer"])
@fluid_op("transpose2", inert=["data_format", "use_quantizer"])
def _transpose(X: Value, *, axis: Sequence[int]) -> Value:
    return shaping.transpose(X, tuple(positive_axis(each, X.ndim) for each in axis))


def _tiled(x: Value, times: Sequence[Dim]) -> Value:
    require(len(times) == x.ndim, f"there must be one count for each axis, not {list(times)}")
    pairs = list(zip(times, x.shape, strict=True))
    spread = shaping.reshape(x, tuple(each for _, dim in pairs for each in (1, dim)))
    copies = shaping.broadcast_to(spread, tuple(each for pair in pairs for each in pair))
    return shaping.reshape(copies, tuple(count * dim for count, dim in pairs))


@fluid_op("expand")
def _expand(
    X: LoDValue,
    ExpandTimes: Value | None = None,
    expand_times_tensor: Sequence[Value] = (),
    *,
    expand_times: Sequence[int] = (),
) -> LoDValue:
    times = read_shape(expand_times, ExpandTimes, expand_times_tensor)
    return LoDValue(_tiled(X.value, times), X.lod if times[0] == 1 else ())


@fluid_op("expand_as")
def _expand_as(X: Value, target_tensor: Value) -> Value:
    require(X.ndim == target_tensor.ndim, "the target must have as many axes as X")
    times = [whole // larger(part, 1) for whole, part in zip(target_tensor.shape, X.shape, strict=True)]
    return shaping.expect_shape(_tiled(X, times), target_tensor.shape)


@fluid_op("tile")
def _tile(
    X: Value,
    RepeatTimes: Value | None = None,
    repeat_times_tensor: Sequence[Value] = (),
    *,
    repeat_times: Sequence[int] = (),
) -> Value:
    times = read_shape(repeat_times, RepeatTimes, repeat_times_tensor)
    return _tiled(shaping.reshape(X, (1,) * (len(times) - X.ndim) + X.shape), (1,) * (X.ndim - len(times)) + times)


@fluid_op("expand_v2")
def _broadcast(
    X: Value,
    Shape: Value | None = None,
    expand_shapes_tensor: Sequence[Value] = (),
    Like: Value | None = None,
    *,
    shape: Sequence[int] = (),
) -> Value:
    """A size of -1 keeps the axis as it is."""
    wanted = read_integers(shape, Shape, expand_shapes_tensor) if Like is None else Like.shape
    require(len(wanted) >= X.ndim, f"{X} cannot be broadcast to fewer axes")
    own = (1,) * (len(wanted) - X.ndim) + X.shape
    return shaping.broadcast_to(X, wanted if Like is not None else tuple(map(if_minus_one, wanted, own)))


@fluid_op("broadcast_tensors")
def _broadcast_tensors(X: list[Value]) -> list[Value]:
    return [shaping.broadcast_to(x, broadcast_shapes(*[each.shape for each in X])) for x in X]
