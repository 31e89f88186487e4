"""Comparisons and logic. Their results are bool, and take no gradient."""

import math
from collections.abc import Callable

from graphcore.optypes.elementwise.arithmetic import align
from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.reductions import any_along
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.tensor.shaping import expect_shape, flatten


def _comparison_op(op_type: str, lowering: Callable[[Value, Value], Value]) -> None:
    @fluid_op(op_type, lod="X")
    def lower(X: Value, Y: Value, *, axis: int = -1) -> Value:
        return lowering(*align(X, Y, axis))


_comparison_op("less_than", ew.less)
_comparison_op("less_equal", ew.less_equal)
_comparison_op("greater_than", lambda x, y: x > y)
_comparison_op("greater_equal", lambda x, y: x >= y)


@fluid_op("equal", lod="X")
def _equal(X: Value, Y: Value, *, axis: int = -1, tolerance: float = 0.0) -> Value:
    x, y = align(X, Y, axis)
    return ew.equal(x, y) | (ew.absolute(x - y) < tolerance) if tolerance else ew.equal(x, y)


@fluid_op("not_equal", lod="X")
def _not_equal(X: Value, Y: Value, *, axis: int = -1, tolerance: float = 0.0) -> Value:
    return (
        ew.logical_not(_equal(X, Y, axis=axis, tolerance=tolerance)) if tolerance else ew.not_equal(*align(X, Y, axis))
    )


def _everywhere(holds: Value) -> Value:
    return ew.logical_not(any_along(flatten(ew.logical_not(holds)), (0,)))


@fluid_op("isclose")
def _isclose(Input: Value, Other: Value, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Value:
    require_dtype("f", Input, Other)
    x, y = Input, expect_shape(Other, Input.shape)
    close = ew.equal(x, y) | (ew.absolute(x - y) <= atol + rtol * ew.absolute(y)) & (ew.absolute(y) < math.inf)
    return close | ew.not_equal(x, x) & ew.not_equal(y, y) if equal_nan else close


@fluid_op("allclose")
def _allclose(Input: Value, Other: Value, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Value:
    return _everywhere(_isclose(Input, Other, rtol=rtol, atol=atol, equal_nan=equal_nan))


@fluid_op("equal_all")
def _equal_all(X: Value, Y: Value, *, tolerance: float = 0.0) -> Value:
    return _everywhere(_equal(X, expect_shape(Y, X.shape), tolerance=tolerance))


def _logical_op(op_type: str, lowering: Callable[[Value, Value], Value]) -> None:
    @fluid_op(op_type, lod="X")
    def lower(X: Value, Y: Value) -> Value:
        return lowering(X, Y)


_logical_op("logical_and", ew.logical_and)
_logical_op("logical_or", ew.logical_or)
_logical_op("logical_xor", lambda x, y: ew.equal(ew.logical_not(x), y))


@fluid_op("logical_not", lod="X")
def _logical_not(X: Value) -> Value:
    return ew.logical_not(X)


@fluid_op("isnan")
def _isnan(X: Value) -> Value:
    return any_along(flatten(ew.not_equal(X, X)), (0,))


@fluid_op("isinf")
def _isinf(X: Value) -> Value:
    return any_along(flatten(ew.equal(ew.absolute(X), math.inf)), (0,))


@fluid_op("isfinite")
def _isfinite(X: Value) -> Value:
    return ew.logical_not(_isnan(X) | _isinf(X))
