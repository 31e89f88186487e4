"""Initializers append to the startup program the op that gives a parameter its first value."""

import contextlib
import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphcore.errors import fail
from graphcore.hyperparameters import number
from graphcore.program.block import Block
from graphcore.program.operator import Operator, Role
from graphcore.program.variable import Variable

__all__ = [
    "MSRA",
    "Bilinear",
    "BilinearInitializer",
    "Constant",
    "ConstantInitializer",
    "Initializer",
    "MSRAInitializer",
    "Normal",
    "NormalInitializer",
    "NumpyArrayInitializer",
    "TruncatedNormal",
    "TruncatedNormalInitializer",
    "Uniform",
    "UniformInitializer",
    "Xavier",
    "XavierInitializer",
]

_Recipe = tuple[str, dict[str, Any]]


class Initializer:
    """A subclass says which op, with which attributes, fills a variable."""

    def __call__(self, var: Variable, block: Block | None = None) -> Operator:
        block = block or var.block
        op_type, attrs = self.recipe(var)
        with block.program.role_guard(Role.INITIALIZE):
            return block.append_op(op_type, {}, {"Out": var}, {"shape": var.shape, "dtype": var.dtype, **attrs})

    def recipe(self, var: Variable) -> _Recipe:
        raise NotImplementedError


@dataclasses.dataclass(eq=False)
class ConstantInitializer(Initializer):
    """Every element is `value`."""

    value: float = 0.0
    force_cpu: bool = False

    def recipe(self, var: Variable) -> _Recipe:
        return "fill_constant", {"value": self.value}


@dataclasses.dataclass(eq=False)
class UniformInitializer(Initializer):
    """Uniform on [low, high). The first `diag_num` elements that lie `diag_step + 1` apart are `diag_val`."""

    low: float = -1.0
    high: float = 1.0
    seed: int = 0
    diag_num: int = 0
    diag_step: int = 0
    diag_val: float = 1.0

    def __post_init__(self) -> None:
        number("high", self.high, number("low", self.low))
        number("diag_num", self.diag_num, 0)
        number("diag_step", self.diag_step, 0)

    def recipe(self, var: Variable) -> _Recipe:
        diagonal = {"diag_num": self.diag_num, "diag_step": self.diag_step, "diag_val": self.diag_val}
        return "uniform_random", {"min": float(self.low), "max": float(self.high), "seed": self.seed} | (
            diagonal if self.diag_num else {}
        )


@dataclasses.dataclass(eq=False)
class NormalInitializer(Initializer):
    """Normal with mean `loc` and standard deviation `scale`."""

    loc: float = 0.0
    scale: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        number("loc", self.loc)
        number("scale", self.scale, 0)

    def recipe(self, var: Variable) -> _Recipe:
        return "gaussian_random", {"mean": self.loc, "std": self.scale, "seed": self.seed}


class TruncatedNormalInitializer(NormalInitializer):
    """Normal, but never more than two times `scale` from `loc`."""

    def recipe(self, var: Variable) -> _Recipe:
        return "truncated_gaussian_random", super().recipe(var)[1]


def _fans(var: Variable) -> tuple[int, int]:
    """How many inputs feed each unit and how many units each input feeds: [in, out] or [out, in, *window]."""
    if len(var.shape) <= 2:
        return var.shape[0], var.shape[-1]
    return math.prod(var.shape[1:]), var.shape[0] * math.prod(var.shape[2:])


def _with_variance(variance: float, uniform: bool, seed: int, var: Variable) -> _Recipe:
    if uniform:
        return UniformInitializer(-math.sqrt(3 * variance), math.sqrt(3 * variance), seed).recipe(var)
    return NormalInitializer(0.0, math.sqrt(variance), seed).recipe(var)


@dataclasses.dataclass(eq=False)
class XavierInitializer(Initializer):
    """Variance 2 / (fan_in + fan_out). The fans default to those of the parameter's shape."""

    uniform: bool = True
    fan_in: int | None = None
    fan_out: int | None = None
    seed: int = 0

    def recipe(self, var: Variable) -> _Recipe:
        fan_in, fan_out = _fans(var)
        total = (fan_in if self.fan_in is None else self.fan_in) + (fan_out if self.fan_out is None else self.fan_out)
        return _with_variance(2 / max(total, 1), self.uniform, self.seed, var)


@dataclasses.dataclass(eq=False)
class MSRAInitializer(Initializer):
    """Variance 2 / fan_in, which suits layers followed by a ReLU."""

    uniform: bool = True
    fan_in: int | None = None
    seed: int = 0

    def recipe(self, var: Variable) -> _Recipe:
        fan_in = _fans(var)[0] if self.fan_in is None else self.fan_in
        return _with_variance(2 / max(fan_in, 1), self.uniform, self.seed, var)


class NumpyArrayInitializer(Initializer):
    """The given values, in the parameter's dtype."""

    def __init__(self, value: ArrayLike) -> None:
        self.value = np.array(value)

    def recipe(self, var: Variable) -> _Recipe:
        if [dim for dim in self.value.shape if dim != 1] != [dim for dim in var.shape if dim != 1]:
            raise fail(f"an array of shape {list(self.value.shape)} cannot initialize {var.describe()}")
        return "assign_value", {"values": self.value.astype(var.layout.dtype)}


class BilinearInitializer(Initializer):
    """Filters with which a transposed convolution upsamples by bilinear interpolation."""

    def recipe(self, var: Variable) -> _Recipe:
        if len(var.shape) != 4 or var.shape[2] != var.shape[3]:
            raise fail(f"a bilinear initializer needs square filters, [in, out, k, k], not {var.describe()}")
        factor = math.ceil(var.shape[3] / 2)
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        tent = 1 - abs(np.arange(var.shape[3]) / factor - centre)
        return NumpyArrayInitializer(np.broadcast_to(np.outer(tent, tent), var.shape)).recipe(var)


Bilinear = BilinearInitializer
Constant = ConstantInitializer
MSRA = MSRAInitializer
Normal = NormalInitializer
TruncatedNormal = TruncatedNormalInitializer
Uniform = UniformInitializer
Xavier = XavierInitializer


def init_on_cpu() -> contextlib.AbstractContextManager[None]:
    """A hint that older scripts put around their schedules. The compiler decides what the host computes."""
    return contextlib.nullcontext()
