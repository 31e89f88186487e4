"""Creating constants, parameters and other variables."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.dtypes import DTypeSpec, var_type
from graphcore.fluid._layer_call import LayerCall, initialize, no_gradient
from graphcore.fluid.initializer import Constant, Initializer
from graphcore.fluid.layers._tensor.runtime_integers import Integers, pass_integers
from graphcore.fluid.param_attr import AttrSpec, ParamAttr
from graphcore.program.program import default_main_program
from graphcore.program.variable import Parameter, Variable


def fill_constant(
    shape: Integers, dtype: DTypeSpec, value: float | Variable, force_cpu: bool = False, out: Variable | None = None
) -> Variable:
    """A tensor that holds `value` everywhere."""
    layer = LayerCall("fill_constant")
    inputs, attrs = pass_integers(layer, shape, "shape", "ShapeTensor")
    if isinstance(value, Variable):
        inputs["ValueTensor"] = value
    else:
        attrs["value"] = value
    return no_gradient(layer.op("fill_constant", inputs, into=out, dtype=var_type(dtype), **attrs))


def zeros(shape: Integers, dtype: DTypeSpec, force_cpu: bool = False) -> Variable:
    """A tensor of zeros."""
    return fill_constant(shape, dtype, 0.0)


def ones(shape: Integers, dtype: DTypeSpec, force_cpu: bool = False) -> Variable:
    """A tensor of ones."""
    return fill_constant(shape, dtype, 1.0)


def full(
    shape: Integers,
    fill_value: float | Variable,
    out: Variable | None = None,
    dtype: DTypeSpec | None = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """`fill_constant`, in float32 by default. The executor's place decides the device."""
    result = fill_constant(shape, "float32" if dtype is None else dtype, fill_value, out=out)
    result.stop_gradient = stop_gradient
    return result


def fill_constant_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: DTypeSpec,
    value: float,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    force_cpu: bool = False,
) -> Variable:
    """`fill_constant` with one size taken from `input`. The batch size of a LoD input is its number of sequences."""
    axes: dict[str, Any] = {"input_dim_idx": input_dim_idx, "output_dim_idx": output_dim_idx}
    layer, inputs = LayerCall(kind := "fill_constant_batch_size_like"), {"Input": input}
    return no_gradient(layer.op(kind, inputs, shape=shape, dtype=var_type(dtype), value=value, **axes))


def zeros_like(x: Variable, out: Variable | None = None) -> Variable:
    """Zeros with the shape, dtype and LoD of `x`."""
    return no_gradient(LayerCall("zeros_like").op("fill_zeros_like", {"X": x}, into=out))


def ones_like(x: Variable, out: Variable | None = None) -> Variable:
    """Ones with the shape, dtype and LoD of `x`."""
    return LayerCall("ones_like").op("fill_any_like", {"X": x}, into=out, value=1.0)


def full_like(
    input: Variable,
    fill_value: float,
    out: Variable | None = None,
    dtype: DTypeSpec | None = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """`fill_value` with the shape and LoD of `input`, and by default its dtype."""
    stated = None if dtype is None else var_type(dtype)
    result = LayerCall("full_like", name).op("fill_any_like", {"X": input}, into=out, value=fill_value, dtype=stated)
    result.stop_gradient = stop_gradient
    return result


def increment(x: Variable, value: float = 1.0, in_place: bool = True) -> Variable:
    """Add `value` to the counter `x`, or to a copy of it."""
    return LayerCall("increment").op("increment", {"X": x}, into=x if in_place else None, step=float(value))


def assign(input: Any, output: Variable | None = None) -> Variable:
    """Copy a variable or a NumPy array into `output`, or into a new variable."""
    if isinstance(input, np.ndarray):
        return LayerCall("assign").op(
            "assign_value", {}, into=output, shape=input.shape, dtype=var_type(input.dtype), values=input
        )
    return LayerCall("assign").op("assign", {"X": input}, into=output)


def create_tensor(dtype: DTypeSpec, name: str | None = None, persistable: bool = False) -> Variable:
    """A variable with no value yet, for `assign` or another op to write into."""
    layer = LayerCall("create_tensor", name)
    return layer.program.current_block().create_var(name=layer.name, dtype=dtype, persistable=persistable)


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
    return LayerCall("create_parameter", name).parameter(attr, shape, dtype, default_initializer, is_bias)


def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: DTypeSpec,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Variable:
    """A variable that starts as `value`: once, at startup, if it is `persistable`, and otherwise on each run."""
    layer = LayerCall("global_var", name)
    block = layer.program.global_block()
    variable = block.create_var(name=layer.name, shape=shape, dtype=dtype, persistable=persistable, stop_gradient=True)
    if persistable:
        initialize(variable, Constant(value))
    else:
        Constant(value)(variable, block)
    return variable


def named_state(name: str, start: float, dtype: DTypeSpec) -> Variable:
    """A persistable number that Fluid's checkpoints hold as `name`. A program's second one is `name@1`."""
    block = default_main_program().global_block()
    candidates = itertools.chain([name], (f"{name}@{count}" for count in itertools.count(1)))
    return create_global_var([1], start, dtype, True, name=next(itertools.filterfalse(block.has_var, candidates)))
