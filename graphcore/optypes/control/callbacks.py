"""Ops that run Python: a user's own function, and printing."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcore.arguments import listed
from graphcore.optypes.control.python_calls import StartOver, journaled, may_start_over
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.dtypes import is_float, is_real
from graphcore_ops.ir.errors import OperandError, require
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array
from graphcore_ops.primitives.control.callbacks import Callback, call_python
from graphcore_ops.primitives.control.ranking import VECTOR
from graphcore_runtime.computation import Layout, LoDValue
from graphcore_runtime.state.tensor import LoDTensor, from_dlpack

Function = Callable[..., Any]
# Given the gradients of the results, the results and the inputs: a gradient, or None, for each input.
Gradient = Callable[[list[LoDValue | None], list[LoDValue], Sequence[LoDValue]], Sequence[LoDValue | None]]


def _lod_of(result: Any) -> tuple[Array, ...]:
    return result.contents[1] if isinstance(result, LoDTensor) else ()


def _checked(result: Any, type_: Any, depth: int) -> list[Array]:
    """A private copy of one of a function's results, and then its offsets."""
    shape, dtype = type_
    if result is None:
        require(None not in shape and not depth, "the function returned None for a result")
        return [np.zeros(shape, dtype)]
    given, lod = np.array(from_dlpack(result), ndmin=1, copy=None), _lod_of(result)
    require(is_real(given.dtype), f"the function returned {given.dtype} data, not numbers")
    with np.errstate(all="ignore"):
        array = np.array(given, dtype, order="C")
    if given.dtype != dtype:  # as in a feed, floats may be rounded, but nothing else may change
        lost = np.isinf(array) != np.isinf(given) if is_float(dtype) else array != given
        if lost.any():
            raise OperandError(f"the function returned {given[lost][0]} for a result that is declared as {dtype}")
    if not Layout(shape, dtype, 0).admits(array.shape):
        raise OperandError(
            f"the function returned shape {list(array.shape)}, not {[-1 if n is None else n for n in shape]}"
        )
    require(len(lod) >= depth, f"the function must return a LoDTensor with {depth} LoD levels")
    return [array, *lod[len(lod) - depth :]]


def _call(
    function: Function, inputs: Sequence[LoDValue | None], results: Sequence[tuple[TensorType, int]], gradient: Gradient
) -> tuple[list[LoDValue], Value]:
    """Call a function of LoDTensors, whose results have these types and LoD depths. Also gives the call's effect."""
    starts = list(itertools.accumulate((1 + depth for _, depth in results), initial=0))

    def run(operands: Any, types: Any) -> list[Array]:
        arrays, lods = operands[: len(inputs)], operands[len(inputs) :]
        returned = function(
            *[x if x is None else LoDTensor((x.copy(), lod)) for x, lod in zip(arrays, lods, strict=True)]
        )
        returned = listed(returned) if results else []
        require(len(returned) == len(results), f"the function returned {len(returned)} results, not {len(results)}")
        wanted = [(types[start], depth) for start, (_, depth) in zip(starts, results, strict=False)]
        return [array for result, each in zip(returned, wanted, strict=True) for array in _checked(result, *each)]

    def grouped(flat: Sequence[Value]) -> list[LoDValue]:
        return [LoDValue(flat[start], tuple(flat[start + 1 : stop])) for start, stop in itertools.pairwise(starts)]

    def rule(g: Sequence[Value | None], flat: Sequence[Value], operands: Any) -> tuple[Value | None, ...]:
        outputs = grouped(flat)
        slopes = [
            None if (each := g[start]) is None else LoDValue(each, y.lod)
            for start, y in zip(starts, outputs, strict=False)
        ]
        found = gradient(slopes, outputs, list(map(LoDValue, operands, operands[len(inputs) :])))
        return (*[each and each.value for each in found], *[None] * (len(operands) - len(found)))

    operands = (*[x and x.value for x in inputs], *[x.lod if x else () for x in inputs])
    types = tuple(each for type_, depth in results for each in (type_, *[VECTOR] * depth))
    *flat, effect = call_python(Callback(run, rule), operands, types)
    return grouped(flat), effect


def _no_second_order(*_: Any) -> list[LoDValue]:
    raise OperandError("the second derivative of a Python function is not supported")


@dataclasses.dataclass(frozen=True, eq=False)
class UserCode:
    """The attribute that holds a py_func's functions. No file can hold one, so no file can ask for a call."""

    forward: Function
    backward: Function | None
    layouts: list[Layout]
    seen: list[Layout]  # the declared layouts, widened to admit what `forward` has returned
    shown_to_backward: list[bool]  # for each input, then each output

    def __deepcopy__(self, _: object) -> "UserCode":
        return self

    def _results(self, *tensors: LoDTensor) -> list[Any]:
        returned = self.forward(*tensors)
        results = listed(returned) if self.layouts else []
        # Copies, since the function may fill the same arrays again.
        return [y if y is None else LoDTensor((np.array(from_dlpack(y), ndmin=1), _lod_of(y))) for y in results]

    def run(self, planned: list[Layout], *tensors: LoDTensor) -> list[Any]:
        """The results of `forward`, for a plan that expects these layouts."""
        is_first = may_start_over(self)
        results: list[Any] = journaled(self, self._results, *tensors)
        if len(results) == len(planned) and is_first:
            wanted = list(map(_admitting, self.layouts, results))
            if wanted != planned:
                self.seen[:] = wanted
                raise StartOver
        for result, layout in zip(results, planned, strict=False):
            depth = len(_lod_of(result))
            require(depth <= layout.lod_depth, f"the function returned {depth} LoD levels, not {layout.lod_depth}")
        return results


def _admitting(declared: Layout, result: LoDTensor | None) -> Layout:
    """As in Fluid, a declared shape or LoD serves later layers while they are built, and does not bind the function."""
    if result is None:
        return declared
    array, lod = result.contents
    dims = declared.shape if len(declared.shape) == array.ndim else (None,) * array.ndim
    shape = tuple(dim if dim == actual else None for dim, actual in zip(dims, array.shape, strict=True))
    return declared._replace(shape=shape, lod_depth=max(declared.lod_depth, len(lod)))


@fluid_op("py_func", effect=True, inert=["forward_callable_id", "backward_callable_id", "backward_skip_vars"])
def _py_func(X: Sequence[LoDValue] = (), *, code: object = None) -> dict[str, Any]:
    if not isinstance(code, UserCode):
        raise OperandError("a model with py_func cannot be saved or loaded, since files hold no Python functions")

    def gradient(slopes: list[LoDValue | None], outputs: list[LoDValue], inputs: Sequence[LoDValue]) -> list[LoDValue]:
        if code.backward is None:
            return []
        shown = itertools.compress([*inputs, *outputs], code.shown_to_backward)
        backward = functools.partial(journaled, (code, "backward"), code.backward)
        return _call(backward, [*shown, *slopes], [(x.value.type, 0) for x in inputs], _no_second_order)[0]

    types = [(TensorType(layout.shape, layout.dtype), layout.lod_depth) for layout in code.seen]
    outputs, effect = _call(functools.partial(code.run, list(code.seen)), X, types, gradient)
    return {"Out": outputs, "Effect": effect}


@fluid_op("print", effect=True, inert=["is_forward"])
def _print(
    In: LoDValue,
    *,
    name: str = "",
    first_n: int = -1,
    message: str = "",
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "BOTH",
) -> dict[str, Any]:
    require(print_phase in ("FORWARD", "BACKWARD", "BOTH"), "print_phase must be 'forward', 'backward' or 'both'")

    def shown(x: LoDValue, label: str, phase: str) -> tuple[LoDValue, Value]:
        calls = itertools.count()

        def show(tensor: LoDTensor) -> LoDTensor:
            if print_phase in (phase, "BOTH") and not 0 < first_n <= next(calls):
                array = np.asarray(tensor)
                facts = [message, print_tensor_name and label, print_tensor_type and str(array.dtype)]
                facts += [
                    print_tensor_shape and f"shape={tensor.shape()}",
                    print_tensor_lod and bool(x.lod) and f"lod={tensor.lod()}",
                ]
                data = array.ravel()[: None if summarize < 0 else summarize]
                print(*filter(None, facts), np.array2string(data, separator=", ", threshold=sys.maxsize), flush=True)
            return tensor

        def gradient(slopes: Any, *_: Any) -> list[LoDValue]:
            return [shown(LoDValue(slopes[0].value, x.lod), name + "@GRAD", "BACKWARD")[0]]

        (copy,), effect = _call(
            functools.partial(journaled, (name, message, phase), show), [x], [(x.value.type, 0)], gradient
        )
        return LoDValue(copy.value, x.lod), effect

    return dict(zip(("Out", "Effect"), shown(In, name, "FORWARD"), strict=True))
