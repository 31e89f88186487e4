"""Normalization to zero mean and unit variance, of a tensor seen as [outer, channels, inner]."""

import functools
from typing import Any

from graphcore_ops.ir.autodiff import expansion_gradients
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Primitive, primitive
from graphcore_ops.ir.sizes import may_match, require_dtype
from graphcore_ops.primitives.elementwise.basic import sqrt, square
from graphcore_ops.primitives.tensor.creation import full
from graphcore_ops.primitives.tensor.reduction import reduce_mean, reduce_sum
from graphcore_ops.primitives.tensor.shaping import expand_dims, flatten, reshape

_AROUND_CHANNELS = (0, 2)


def _per_channel(vector: Value) -> Value:
    return reshape(vector, (1, vector.shape[0], 1))


def normalize_with(x: Value, scale: Value, shift: Value, mean: Value, variance: Value, epsilon: float) -> Value:
    """Normalize by the given statistics, as at test time."""
    return (x - _per_channel(mean)) * _per_channel(scale / sqrt(variance + epsilon)) + _per_channel(shift)


def _normalized(x: Value, scale: Value, shift: Value, epsilon: float) -> tuple[TensorType, ...]:
    require_dtype("f", x, scale, shift)
    for vector in (scale, shift):
        require(may_match(vector.shape, x.shape[1:2]), f"{vector} does not fit {x.shape[1]} channels")
    statistic = TensorType(x.shape[1:2], x.dtype)
    return x.type, statistic, statistic


@primitive(infer=_normalized, several=True, composite=True)
def normalize(x: Value, scale: Value, shift: Value, *, epsilon: float) -> tuple[Value, Value, Value]:
    """Normalize each channel by its own mean and biased variance, which are also returned."""
    rough = reduce_mean(x, _AROUND_CHANNELS)
    mean = rough + reduce_mean(x - rough, _AROUND_CHANNELS)  # which takes out the rounding of a large sum
    variance = flatten(reduce_mean(square(x - mean), _AROUND_CHANNELS))
    return normalize_with(x, scale, shift, flatten(mean), variance, epsilon), flatten(mean), variance


def _backward_types(g: Value, x: Value, scale: Value, *_: Value, epsilon: float) -> tuple[TensorType, ...]:
    return x.type, scale.type, scale.type


@primitive(infer=_backward_types, several=True, composite=True)
def normalize_backward(
    g: Value, x: Value, scale: Value, mean: Value, variance: Value, *, epsilon: float
) -> tuple[Value, Value, Value]:
    """The gradients of `normalize` for x, scale and shift."""
    inverse = _per_channel(1 / sqrt(variance + epsilon))
    unit = (x - _per_channel(mean)) * inverse
    d_scale, d_shift = reduce_sum(g * unit, _AROUND_CHANNELS), reduce_sum(g, _AROUND_CHANNELS)
    count = x.shape[0] * x.shape[2]
    d_x = (g - d_shift / count - unit * (d_scale / count)) * (_per_channel(scale) * inverse)
    return d_x, flatten(d_scale), flatten(d_shift)


def _rows_normalized(x: Value, scale: Value, shift: Value, epsilon: float) -> tuple[TensorType, ...]:
    statistic = TensorType(x.shape[:1], x.dtype)
    return _normalized(x, scale, shift, epsilon)[0], statistic, statistic


@primitive(infer=_rows_normalized, several=True, composite=True)
def normalize_rows(x: Value, scale: Value, shift: Value, *, epsilon: float) -> tuple[Value, Value, Value]:
    """Normalize each row of a matrix by itself, then scale and shift each column."""
    ones, zeros = (full(x.shape[:1], number, x.dtype) for number in (1, 0))
    unit, mean, variance = normalize(expand_dims(x, 0), ones, zeros, epsilon=epsilon)
    return reshape(reshape(unit, x.shape) * scale + shift, x.shape), mean, variance


@primitive(infer=_backward_types, several=True, composite=True)
def normalize_rows_backward(
    g: Value, x: Value, scale: Value, mean: Value, variance: Value, *, epsilon: float
) -> tuple[Value, Value, Value]:
    """The gradients of `normalize_rows` for x, scale and shift."""
    ones = full(x.shape[:1], 1, x.dtype)
    d_x, _, _ = normalize_backward(expand_dims(g * scale, 0), expand_dims(x, 0), ones, mean, variance, epsilon=epsilon)
    unit = (x - expand_dims(mean, 1)) * expand_dims(1 / sqrt(variance + epsilon), 1)
    d_scale, d_shift = (reshape(reduce_sum(each, (0,)), scale.shape) for each in (g * unit, g))
    return reshape(d_x, x.shape), d_scale, d_shift


def _gradient(
    backward: Primitive[Any], g: Any, results: Any, x: Value, scale: Value, shift: Value, epsilon: float
) -> Any:
    y, mean, variance = results
    if g[1] is None and g[2] is None:
        return backward(g[0], x, scale, mean, variance, epsilon=epsilon)
    # Only a second derivative reaches the statistics.
    found = dict(expansion_gradients(y.node, g))
    return [found.pop(operand, None) for operand in (x, scale, shift)]


normalize.joint_gradient(functools.partial(_gradient, normalize_backward))
normalize_rows.joint_gradient(functools.partial(_gradient, normalize_rows_backward))
