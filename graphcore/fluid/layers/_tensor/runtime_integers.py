"""Shapes and bounds that an op takes as an attribute, or at run time from tensors."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from graphcore.dtypes import VarType
from graphcore.errors import wrong_type
from graphcore.fluid._layer_call import LayerCall
from graphcore.program.variable import Variable

# A list that may mix integers with one-element variables, or one vector.
Integers = Variable | Sequence[int | Variable]


def pass_integers(
    layer: LayerCall, given: Integers, attr: str, slot: str, list_slot: str | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and attributes that hand `given` to an op: as `attr`, as `slot` or as `slot + "List"`."""
    if isinstance(given, Variable):
        return {slot: given}, {}
    if not isinstance(given, Sequence | np.ndarray) or not all(isinstance(item, Integral | Variable) for item in given):
        raise wrong_type(f"{attr} must be a list of integers, or a variable, not {given!r}")
    attrs = {attr: [-1 if isinstance(item, Variable) else item for item in given]}
    if not any(isinstance(item, Variable) for item in given):
        return {}, attrs
    constant: dict[str, Any] = {"shape": [1], "dtype": VarType.INT64}
    items = [
        item if isinstance(item, Variable) else layer.op("fill_constant", {}, value=item, **constant) for item in given
    ]
    return {list_slot or slot + "List": items}, attrs
