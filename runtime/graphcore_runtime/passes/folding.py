"""Moves the scales that follow a convolution or a product into its weights, and merges the shifts into one bias.

A product takes that bias, and any bounds, as its epilogue. Unlike the rules of `simplify`, these need to know who else
reads a value, and what will be hoisted.
"""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.backend import Backend
from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.graph import Node, Symbol, Value, substitute
from graphcore_ops.ir.sizes import product, static_size
from graphcore_ops.primitives.convolution.convolve import convolve
from graphcore_ops.primitives.elementwise.basic import add, divide, maximum, minimum, multiply, subtract
from graphcore_ops.primitives.matmul.epilogues import Channels, channel_axes, with_epilogue
from graphcore_ops.primitives.tensor.creation import constant, known_number
from graphcore_ops.primitives.tensor.shaping import broadcast_to, flatten, reshape
from graphcore_runtime.computation import Computation, Readers
from graphcore_runtime.passes.hoisting import invariant_values
from graphcore_runtime.passes.simplify import Simplifier

_SHIFTS, _SCALES, _BOUNDS = (add, subtract), (multiply, divide), {maximum: max, minimum: min}


class _Chain(NamedTuple):
    """A node, and the nodes that follow it, each with its other operand. Reshapes are left out."""

    head: Node
    channels: Channels
    links: list[tuple[Node, Any]]
    end: Value


def fold_scales(computation: Computation, backend: Backend) -> Computation:
    nodes = computation.nodes()
    heads = [node for node in nodes if any(channel_axes(node)) and is_single_or_double(node.outputs[0].dtype)]
    if not heads:
        return computation
    readers = computation.readers(nodes)
    invariant, chains = invariant_values(computation, nodes), {}
    for head in heads:
        found = [_follow(head, axis, readers, invariant) for axis in channel_axes(head) if isinstance(axis.length, int)]
        if found and _pays(chain := max(found, key=lambda each: len(each.links)), readers, invariant):
            chains[chain.end.node] = chain
    return _Folder(backend, chains).rebuild(computation, nodes) if chains else computation


def _is_per_channel(operand: Any, y: Value, channels: Channels) -> bool:
    if isinstance(operand, Value) and static_size(operand.shape) == 1:
        return True
    if not isinstance(operand, Value) or static_size(operand.shape) != channels.length:
        return False
    axes = [axis for axis in range(-operand.ndim, 0) if operand.shape[axis] == channels.length == y.shape[axis]]
    return any(product(y.shape[axis:][1:]) == channels.inner for axis in axes)


def _follow(head: Node, channels: Channels, readers: Readers, invariant: Collection[Symbol]) -> _Chain:
    """Go on for as long as each result has one reader, and that reader fits the epilogue."""
    y, links = head.outputs[0], list[tuple[Node, Any]]()
    while len(readers[y]) == 1 and (node := readers[y][0]):
        if node.primitive is not reshape:
            operation = node.primitive
            if operation not in (*_SHIFTS, *_SCALES, *_BOUNDS) or node.outputs[0].shape != y.shape:
                break
            other = node.args[node.args[0] is y]
            if operation in _BOUNDS:
                other = known_number(other)
                fits = other is not None and not math.isnan(other)
            else:
                fits = _is_per_channel(other, y, channels) and not (links and links[-1][0].primitive in _BOUNDS)
                fits &= node.args[0] is y or operation in (add, multiply)
                # Scaling the weights on every run could cost more than it saves.
                fits &= operation in _SHIFTS or (other in invariant and head.args[channels.weights] in invariant)
            if not fits:
                break
            links.append((node, other))
        y = node.outputs[0]
    return _Chain(head, channels, links, y)


def _pays(chain: _Chain, readers: Readers, invariant: Collection[Symbol]) -> bool:
    head = chain.head
    if head.outputs[0] in invariant:
        return False
    if head.primitive is convolve:
        return any(node.primitive in _SCALES for node, _ in chain.links)
    # Fusion would do as well, if the result has to go through an elementwise loop anyway.
    is_fused_anyway = all(node and "scalar" in node.primitive.traits for node in readers[chain.end])
    return any(node.primitive in _SCALES or not is_fused_anyway for node, _ in chain.links)


class _Folder(Simplifier):
    def __init__(self, backend: Backend, chains: dict[Node, _Chain]) -> None:
        super().__init__(backend)
        self._chains = chains

    def visit(self, node: Node) -> None:
        if node not in self._chains:
            return super().visit(node)
        head, channels, links, end = self._chains[node]
        self.origin = head.origin
        scale, bias, bounds = None, None, [-math.inf, math.inf]
        for link, other in links:
            if (operation := link.primitive) in _BOUNDS:
                bounds = [_BOUNDS[operation](bound, float(other)) for bound in bounds]
                continue
            vector = broadcast_to(flatten(self.rebuilt[other]), (channels.length,))
            if operation in _SCALES:
                scale = operation(1 if scale is None else scale, vector)
            if bias is not None or operation in _SHIFTS:
                bias = operation(0 if bias is None else bias, vector)
        bias = constant(np.zeros(channels.length), end.dtype) if bias is None else bias
        sweep = substitute(head.attrs, self.rebuilt)
        operands = substitute(head.args, self.rebuilt)
        y = with_epilogue(operands, sweep, channels, scale, bias, low=bounds[0], high=bounds[1])
        self.rebuilt[end] = reshape(y, substitute(end.shape, self.rebuilt))
