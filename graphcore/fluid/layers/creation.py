"""Creating constants, parameters and other variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.dtypes import DTypeSpec, VarType, numpy_type, var_type
from graphcore.fluid.initializer import Constant, Initializer
from graphcore.fluid.layer_helper import Layer, initialize
from graphcore.fluid.layers.runtime_integers import Integers, pass_integers, read_integers
from graphcore.fluid.param_attr import AttrSpec, ParamAttr
from graphcore.program.variable import Parameter, Variable
from graphcore.registry import fluid_op
from graphcore_ops.creation import constant, full
from graphcore_ops.elementwise import cast
from graphcore_ops.graph import Value
from graphcore_ops.shaping import broadcast_to, reshape

__all__ = ["assign", "create_global_var", "create_parameter", "fill_constant"]


@fluid_op("fill_constant")
def _fill_constant(
    ShapeTensor: Value | None = None,
    ShapeTensorList: Sequence[Value] = (),
    ValueTensor: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = VarType.FP32,
    value: float = 0.0,
) -> Value:
    dims = read_integers(shape, ShapeTensor, ShapeTensorList)
    if ValueTensor is None:
        return full(dims, value, numpy_type(dtype))
    return broadcast_to(cast(reshape(ValueTensor, ()), numpy_type(dtype)), dims)


def fill_constant(
    shape: Integers, dtype: DTypeSpec, value: float | Variable, force_cpu: bool = False, out: Variable | None = None
) -> Variable:
    """A tensor that holds `value` everywhere."""
    layer = Layer("fill_constant")
    inputs, attrs = pass_integers(layer, shape, "shape", "ShapeTensor")
    if isinstance(value, Variable):
        inputs["ValueTensor"] = value
    else:
        attrs["value"] = value
    result = layer.op("fill_constant", inputs, into=out, dtype=var_type(dtype), **attrs)
    result.stop_gradient = True
    return result


@fluid_op("fill_any_like", lod="X")
def _fill_any_like(X: Value, *, value: float = 0.0) -> Value:
    return full(X.shape, value, X.dtype)


@fluid_op("assign_value")
def _assign_value(*, shape: Sequence[int], dtype: int, values: Any) -> Value:
    return constant(np.reshape(values, shape), numpy_type(dtype))


@fluid_op("assign", lod="X")
def _assign(X: Value) -> Value:
    return X


def assign(input: Any, output: Variable | None = None) -> Variable:
    """Copy a variable or a NumPy array into `output`, or into a new variable."""
    if isinstance(input, np.ndarray):
        return Layer("assign").op(
            "assign_value", {}, into=output, shape=input.shape, dtype=var_type(input.dtype), values=input
        )
    return Layer("assign").op("assign", {"X": input}, into=output)


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeSpec,
    name: str | None = None,
    attr: AttrSpec = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    """A parameter of your own. The initializer in `attr` wins over `default_initializer`."""
    attr = ParamAttr(name=name) if attr is None else attr
    return Layer("create_parameter", name).parameter(attr, shape, dtype, default_initializer, is_bias)


def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: DTypeSpec,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Variable:
    """A variable that starts as `value`: once, at startup, if it is `persistable`, and otherwise on each run."""
    layer = Layer("global_var", name)
    block = layer.program.global_block()
    variable = block.create_var(name=layer.name, shape=shape, dtype=dtype, persistable=persistable, stop_gradient=True)
    if persistable:
        initialize(variable, Constant(value))
    else:
        Constant(value)(variable, block)
    return variable
