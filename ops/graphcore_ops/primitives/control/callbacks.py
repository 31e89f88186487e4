"""Calling a user's Python function in the middle of a run."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive


@dataclasses.dataclass(frozen=True, eq=False)
class Callback:
    """`run(operands, types)` gives new arrays of those types. `gradient(g, results, operands)` is a gradient rule."""

    run: Callable[[Any, Any], Sequence[Array]]
    gradient: Callable[[Any, Any, Any], tuple[Value | None, ...]]


def _called(callback: Callback, operands: Any, types: Sequence[TensorType]) -> list[TensorType]:
    return [*types, TensorType((1,), INDEX)]


@primitive(infer=_called, several=True, host=True, impure=True)
def call_python(xp: ArrayModule, callback: Callback, operands: Any, types: Any) -> tuple[Array, ...]:
    """The function's results, and one more whose only use is that computing it makes the call."""
    return (*callback.run(operands, types), np.zeros(1, INDEX))


@call_python.joint_gradient
def _call_gradient(g: Any, results: Any, callback: Callback, operands: Any, types: Any) -> tuple[None, Any]:
    return None, callback.gradient(g[:-1], results[:-1], operands)
