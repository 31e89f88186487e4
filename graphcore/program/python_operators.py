"""What `x + y`, `x < 1` and `x[1:3]` append to the program."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcore.dtypes import DTypeSpec, var_type
from graphcore.errors import fail
from graphcore.program import names
from graphcore_ops.ir.dtypes import is_float

if TYPE_CHECKING:
    from graphcore.program.variable import Variable

_TO_THE_END = 2**31 - 1


def _append(x: Variable, op_type: str, inputs: dict[str, Any], name: str | None = None, **attrs: Any) -> Variable:
    block = x.block.program.current_block()
    out = block.create_var(name=name or names.generate("tmp"))
    block.append_op(op_type, inputs, {"Out": out}, attrs)
    return out


def cast(x: Variable, dtype: DTypeSpec) -> Variable:
    return _append(x, "cast", {"X": x}, in_dtype=x.dtype, out_dtype=var_type(dtype))


def binary_operator(op_type: str, reflected: bool = False) -> Callable[[Variable, Variable | float], Variable]:
    """A Python operator. The result has the dtype of the left variable."""

    def apply(self: Variable, other: Any) -> Variable:
        if isinstance(other, numbers.Real | np.bool_):
            return _with_number(op_type, self, np.asarray(other).item(), reflected)
        if not hasattr(other, "layout"):  # it is no Variable, whose module imports this one
            return NotImplemented  # type: ignore[no-any-return]
        left, right = (other, self) if reflected else (self, other)
        if right.dtype != left.dtype:
            right = cast(right, left.dtype)
        # A right operand that starts with the batch axis lines up from the left.
        return _append(self, op_type, {"X": left, "Y": right}, axis=0 if right.shape[:1] == (-1,) else -1)

    return apply


def _with_number(op_type: str, x: Variable, number: float, reflected: bool) -> Variable:
    if not is_float(x.layout.dtype):
        if number % 1 != 0:
            raise fail(f"{x.describe()} cannot hold {number}; cast it to a float type first")
        number = int(number)
    linear = {"elementwise_add": (1, number), "elementwise_mul": (number, 0)}
    linear["elementwise_sub"] = (-1, number) if reflected else (1, -number)
    if op_type in linear:
        scale, bias = linear[op_type]
        return _append(x, "scale", {"X": x}, scale=scale, bias=bias)
    if reflected:  # a full-sized left operand, from which the result takes x's LoD
        left = _append(x, "fill_any_like", {"X": x}, value=number)
        left.stop_gradient = True
        return _append(x, op_type, {"X": left, "Y": x}, axis=-1)
    right = _append(x, "fill_constant", {}, shape=[1], dtype=x.dtype, value=number)
    right.stop_gradient = True
    return _append(x, op_type, {"X": x, "Y": right}, axis=-1)


def subscript(x: Variable, index: Any) -> Variable:
    """Index with integers, slices and `...`. Any integer may be a one-element variable."""
    items = list(index) if isinstance(index, tuple) else [index]
    if dots := [position for position, item in enumerate(items) if item is Ellipsis]:
        items[dots[0] : dots[0] + 1] = [slice(None)] * (len(x.shape) - len(items) + 1)
    if len(items) > len(x.shape):
        raise fail(f"{len(items)} indices are too many for {x.describe()}")
    bounds: dict[str, list[Any]] = {"starts": [], "ends": [], "strides": []}
    for axis, item in enumerate(items):
        for listed, bound in zip(bounds.values(), _span(x, axis, item), strict=True):
            listed.append(bound)
    inputs: dict[str, Any] = {"Input": x}
    attrs = {"axes": list(range(len(items)))}
    attrs["decrease_axis"] = [axis for axis, item in enumerate(items) if not isinstance(item, slice)]
    strided = not all(isinstance(step, int) and step == 1 for step in bounds["strides"])
    for name in ("starts", "ends", "strides") if strided else ("starts", "ends"):
        attrs[name] = [bound if isinstance(bound, int) else -1 for bound in bounds[name]]
        if not all(isinstance(bound, int) for bound in bounds[name]):
            inputs[f"{name.capitalize()}TensorList"] = [_as_variable(x, bound) for bound in bounds[name]]
    return _append(x, "strided_slice" if strided else "slice", inputs, names.generate(x.name + "_slice"), **attrs)


def _span(x: Variable, axis: int, item: Any) -> tuple[Any, Any, Any]:
    if isinstance(item, slice):
        step = 1 if item.step is None else _integer(x, item.step)
        if not isinstance(step, int) and (item.start is None or item.stop is None):
            raise fail(f"slicing {x.describe()} by a variable step needs both a start and a stop")
        first, last = (_TO_THE_END, -_TO_THE_END) if isinstance(step, int) and step < 0 else (0, _TO_THE_END)
        start = first if item.start is None else _integer(x, item.start)
        stop = last if item.stop is None else _integer(x, item.stop)
        # Going backwards, Python stops at once at -1, where the op would run to the front.
        return start, _TO_THE_END if last < 0 and isinstance(stop, int) and stop == -1 else stop, step
    start, size = _integer(x, item), x.shape[axis]
    if not isinstance(start, int):
        return start, start + 1 + cast(start == -1, start.dtype) * _TO_THE_END, 1
    if size >= 0 and not -size <= start < size:
        raise IndexError(f"index {start} is out of range on axis {axis} of {x.describe()}")
    return start, start + 1 or _TO_THE_END, 1


def _integer(x: Variable, item: Any) -> Any:
    if isinstance(item, numbers.Integral):
        return int(item)
    if not hasattr(item, "layout"):
        raise fail(f"{x.describe()} is indexed by integers, slices and integer variables, not by {item!r}")
    return item


def _as_variable(x: Variable, bound: Any) -> Any:
    is_number = isinstance(bound, int)
    return _append(x, "fill_constant", {}, shape=[1], dtype=var_type("int64"), value=bound) if is_number else bound
