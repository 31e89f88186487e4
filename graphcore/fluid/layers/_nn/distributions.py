"""Probability distributions whose parameters are variables, numbers or arrays. Their methods append ops."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from graphcore.errors import fail, unsupported
from graphcore.fluid.layers._elementwise.activations import exp, log, log_softmax, square
from graphcore.fluid.layers._elementwise.arithmetic import (
    elementwise_add,
    elementwise_div,
    elementwise_mul,
    elementwise_sub,
)
from graphcore.fluid.layers._tensor.creation import assign, zeros_like
from graphcore.fluid.layers._tensor.grids import eye
from graphcore.fluid.layers._tensor.reductions import reduce_sum
from graphcore.fluid.layers._tensor.sampling import gaussian_random, uniform_random
from graphcore.fluid.layers._tensor.shapes import reshape
from graphcore.fluid.layers._tensor.shapes import shape as shape_of
from graphcore.program.variable import Variable

_LOG_TAU = math.log(math.tau)


def _variable(given: Any) -> Variable:
    return given if isinstance(given, Variable) else assign(np.array(given, "float32", ndmin=1))


def _broadcast(first: Any, second: Any) -> tuple[Variable, Variable]:
    a, b = _variable(first), _variable(second)
    if a.shape == b.shape:
        return a, b
    zeros = elementwise_add(zeros_like(a), zeros_like(b))
    return elementwise_add(zeros, a), elementwise_add(zeros, b)


class Distribution:
    """A subclass has those of these methods that Fluid gave it."""

    def sample(self, shape: Sequence[int], seed: int = 0) -> Variable:
        """Draws of `shape` followed by the parameters' shape, or of `shape` alone if those are plain numbers."""
        raise unsupported(f"{type(self).__name__}.sample")

    def log_prob(self, value: Variable) -> Variable:
        """The logarithm of the density."""
        raise unsupported(f"{type(self).__name__}.log_prob")

    def entropy(self) -> Variable:
        """In nats."""
        raise unsupported(f"{type(self).__name__}.entropy")

    def kl_divergence(self, other: Self) -> Variable:
        """The Kullback-Leibler divergence of this distribution from another of its kind."""
        raise unsupported(f"{type(self).__name__}.kl_divergence")


def _draw(noise: Any, shape: Sequence[int], start: Variable, width: Variable, scalar: bool, **attrs: Any) -> Variable:
    batch = [shape_of(start)[axis] if dim == -1 else dim for axis, dim in enumerate(start.shape)]
    drawn = elementwise_add(elementwise_mul(noise([*shape, *batch], dtype=start.dtype, **attrs), width), start)
    return reshape(drawn, shape) if scalar else drawn


class Uniform(Distribution):
    """Even between `low` and `high`."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = _broadcast(low, high)
        self._scalar = np.isscalar(low) and np.isscalar(high)

    def sample(self, shape: Sequence[int], seed: int = 0) -> Variable:
        return _draw(uniform_random, shape, self.low, self.high - self.low, self._scalar, min=0.0, seed=seed)

    def log_prob(self, value: Variable) -> Variable:
        above, below = elementwise_sub(value, self.low) > 0, elementwise_sub(value, self.high) < 0
        return elementwise_sub(log(above.astype(value.dtype) * below.astype(value.dtype)), self.entropy())

    def entropy(self) -> Variable:
        return log(self.high - self.low)


class Normal(Distribution):
    """With mean `loc` and standard deviation `scale`."""

    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc, self.scale = _broadcast(loc, scale)
        self._scalar = np.isscalar(loc) and np.isscalar(scale)

    def sample(self, shape: Sequence[int], seed: int = 0) -> Variable:
        return _draw(gaussian_random, shape, self.loc, self.scale, self._scalar, seed=seed)

    def log_prob(self, value: Variable) -> Variable:
        distance = square(elementwise_div(elementwise_sub(value, self.loc), self.scale))
        return elementwise_sub((distance + _LOG_TAU) * -0.5, log(self.scale))

    def entropy(self) -> Variable:
        return log(self.scale) + 0.5 * (1 + _LOG_TAU)

    def kl_divergence(self, other: Self) -> Variable:
        ratio = square(elementwise_div(self.scale, other.scale))
        distance = square(elementwise_div(elementwise_sub(self.loc, other.loc), other.scale))
        return (ratio + distance - 1 - log(ratio)) * 0.5


class Categorical(Distribution):
    """Over the last axis of `logits`."""

    def __init__(self, logits: Any) -> None:
        self.logits = _variable(logits)

    def entropy(self) -> Variable:
        logs = log_softmax(self.logits)
        return -reduce_sum(exp(logs) * logs, -1, keep_dim=True)

    def kl_divergence(self, other: Self) -> Variable:
        logs = log_softmax(self.logits)
        return reduce_sum(exp(logs) * elementwise_sub(logs, log_softmax(other.logits)), -1, keep_dim=True)


class MultivariateNormalDiag(Distribution):
    """With the mean vector `loc`. As in Fluid, `scale` is the diagonal matrix of the variances."""

    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc, self.scale = _variable(loc), _variable(scale)
        if len(self.scale.shape) != 2 or self.scale.shape[1] < 1:
            raise fail(f"scale must be a square matrix of known size, not {self.scale.describe()}")
        variances = reduce_sum(elementwise_mul(self.scale, eye(self.scale.shape[1], dtype=self.scale.dtype)), 0)
        self._parts = Normal(reshape(self.loc, [-1, variances.shape[0]]), variances**0.5)

    def entropy(self) -> Variable:
        return reduce_sum(self._parts.entropy(), 1)

    def kl_divergence(self, other: Self) -> Variable:
        return reduce_sum(self._parts.kl_divergence(other._parts), 1)
