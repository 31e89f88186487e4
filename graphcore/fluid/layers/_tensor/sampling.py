"""Random tensors.

A layer's own `seed` fixes its numbers, which are then the same on every run. The program's `random_seed`
fixes a series of numbers instead.
"""

from collections.abc import Sequence
from typing import Any

from graphcore.dtypes import DTypeSpec, var_type
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.layers._tensor.runtime_integers import Integers, pass_integers
from graphcore.program.variable import Variable


def _draw(
    op_type: str,
    shape: Integers,
    dtype: DTypeSpec,
    like: Variable | None = None,
    out: Variable | None = None,
    **attrs: Any,
) -> Variable:
    layer = LayerCall(op_type)
    inputs, sizes = pass_integers(layer, shape, "shape", "ShapeTensor")
    return layer.op(op_type, {"Input": like, **inputs}, into=out, dtype=var_type(dtype), **sizes, **attrs)


def uniform_random(
    shape: Integers, dtype: DTypeSpec = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Variable:
    """Numbers drawn evenly between `min` and `max`."""
    return _draw("uniform_random", shape, dtype, min=min, max=max, seed=seed)


def uniform_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: DTypeSpec = "float32",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
) -> Variable:
    """`uniform_random` with one size taken from `input`."""
    axes: dict[str, Any] = {"input_dim_idx": input_dim_idx, "output_dim_idx": output_dim_idx}
    return _draw("uniform_random_batch_size_like", shape, dtype, input, min=min, max=max, seed=seed, **axes)


def gaussian_random(
    shape: Integers, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DTypeSpec = "float32"
) -> Variable:
    """Numbers drawn from a normal distribution."""
    return _draw("gaussian_random", shape, dtype, mean=mean, std=std, seed=seed)


def gaussian_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeSpec = "float32",
) -> Variable:
    """`gaussian_random` with one size taken from `input`."""
    axes: dict[str, Any] = {"input_dim_idx": input_dim_idx, "output_dim_idx": output_dim_idx}
    return _draw("gaussian_random_batch_size_like", shape, dtype, input, mean=mean, std=std, seed=seed, **axes)


def randn(
    shape: Integers,
    out: Variable | None = None,
    dtype: DTypeSpec | None = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """Standard normal numbers. The executor's place decides the device."""
    result = _draw("gaussian_random", shape, "float32" if dtype is None else dtype, out=out)
    result.stop_gradient = stop_gradient
    return result


def randint(
    low: int,
    high: int | None = None,
    shape: Integers | None = None,
    out: Variable | None = None,
    dtype: DTypeSpec | None = None,
    device: str | None = None,
    stop_gradient: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> Variable:
    """Integers drawn evenly from [low, high), or with no `high` from [0, low)."""
    low, high = (0, low) if high is None else (low, high)
    shape, dtype = [1] if shape is None else shape, "int64" if dtype is None else dtype
    result = _draw("randint", shape, dtype, out=out, low=low, high=high, seed=seed)
    result.stop_gradient = stop_gradient
    return result


def randperm(
    n: int,
    out: Variable | None = None,
    dtype: DTypeSpec = "int64",
    device: str | None = None,
    stop_gradient: bool = True,
    seed: int = 0,
) -> Variable:
    """The numbers below `n` in a random order."""
    result = LayerCall("randperm").op("randperm", {}, into=out, n=n, dtype=var_type(dtype), seed=seed)
    result.stop_gradient = stop_gradient
    return result


def sampling_id(
    x: Variable, min: float = 0.0, max: float = 1.0, seed: int = 0, dtype: DTypeSpec = "float32"
) -> Variable:
    """An int64 column number for each row of probabilities. As in Fluid, `dtype` does not change that.

    It is the first column at which the row's running sum passes a number drawn between `min` and `max`.
    """
    return LayerCall("sampling_id").op("sampling_id", {"X": x}, min=min, max=max, seed=seed)
