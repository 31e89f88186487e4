"""Which elementwise nodes the CPU's fused loops can compute."""

import functools
import re
from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import is_float, is_integer
from graphcore_ops.ir.graph import Node, Value
from graphcore_ops.ir.primitive import Primitive
from graphcore_ops.primitives.elementwise.basic import cast, power

_EXACT_FUNCTIONS = {"abs", "sqrt", "floor", "ceil", "sign", "maximum", "minimum", "select"}
_INTEGER_FUNCTIONS = {"fmod", "floor_divide"}
_OWN_FUNCTIONS = {"exp", "expm1", "tanh", "erf", "log", "log1p", "atan", "asin", "acos"}
_DTYPES = {np.dtype(name) for name in ("float32", "float64", "int64", "bool")}


@functools.cache
def _functions(primitive: Primitive[Any]) -> set[str]:
    return set(re.findall(r"(\w+)\(", primitive.traits["scalar"]))


def is_costly(primitive: Primitive[Any]) -> bool:
    return not _functions(primitive) <= _EXACT_FUNCTIONS


def can_fuse(node: Node) -> bool:
    """Integers may not meet fractions or come from floats, since NumPy's rules for those are its own."""
    dtypes = [each.dtype for each in (*node.args, *node.outputs) if isinstance(each, Value)]
    if node.primitive is power:
        return dtypes[0] == np.float32
    known = _EXACT_FUNCTIONS | (_OWN_FUNCTIONS if is_float(dtypes[0]) else _INTEGER_FUNCTIONS)
    if not _functions(node.primitive) <= known or not _DTYPES.issuperset(dtypes):
        return False
    if node.primitive is cast:
        return not is_float(dtypes[0]) or not is_integer(dtypes[1])
    numbers = [each for each in node.args if not isinstance(each, Value)]
    return is_float(dtypes[0]) or not numbers or (is_integer(dtypes[0]) and all(map(_fits_int64, numbers)))


def _fits_int64(number: Any) -> bool:
    return not isinstance(number, float) and (not isinstance(number, int) or abs(number) < 2**63)
