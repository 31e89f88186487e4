"""Moves the elementwise work that follows a convolution or a resize into it: a bias, an activation, a residual."""

import math
import operator
from collections.abc import Callable
from typing import Any

from graphcore_ops.backend import Backend
from graphcore_ops.ir.dtypes import is_bool
from graphcore_ops.ir.graph import Node, Value, substitute
from graphcore_ops.ir.sizes import static_size
from graphcore_ops.primitives.convolution.channels_last import (
    FEW_CHANNELS,
    Epilogue,
    convolve_last,
    convolve_transposed_last,
    resample_last,
)
from graphcore_runtime.computation import Computation, Readers
from graphcore_runtime.passes.simplify import Simplifier

# Each term is emitted for every vector of a tile, so long epilogues would be slow to compile.
_LONGEST = 16


def attach_epilogues(computation: Computation, backend: Backend) -> Computation:
    nodes = computation.nodes()
    heads = [node for node in nodes if _takes_epilogue(node)]
    if not heads:
        return computation
    readers, taken, groups = computation.readers(nodes), set[Node](), {}

    def is_free(node: Node) -> bool:
        is_elementwise = "scalar" in node.primitive.traits and backend.is_own(node.primitive) and not node.attrs
        return is_elementwise and node not in taken and backend.can_fuse(node)

    for head in reversed(heads):  # of two convolutions that are added, the later finds the other's result ready
        if members := _followers(head, readers, is_free):
            groups[members[-1]] = [head, *members]
            taken.update(members)
    return _Attacher(backend, groups).rebuild(computation, nodes) if groups else computation


def _takes_epilogue(node: Node) -> bool:
    if node.primitive is not convolve_transposed_last:
        return node.primitive in (convolve_last, resample_last)
    shape, strides, dilations = node.args[1].shape, node.attrs["strides"], node.attrs["dilations"]
    if not static_size((*shape, *strides, *dilations)) or max(dilations) > 1:
        return False
    return bool(shape[1] >= FEW_CHANNELS and all(map(operator.ge, shape[2:], strides)))


def _kind(operand: Any, y: Value) -> str | None:
    """How an epilogue of `y` would read an operand from outside, if it can."""
    if not isinstance(operand, Value):
        return "number" if isinstance(operand, int | float) and not math.isnan(operand) else None
    if operand.dtype != y.dtype:
        return None
    if static_size(operand.shape) == 1:
        return "one"
    is_per_channel = operand.shape[-1] == y.shape[-1] and {*operand.shape[:-1]} <= {1}
    return "channel" if is_per_channel else "element" if operand.shape == y.shape else None


def _followers(head: Node, readers: Readers, is_free: Callable[[Node], bool]) -> list[Node]:
    """The longest run of nodes after the convolution from which only the last one's result is read outside."""
    y, members, best = head.outputs[0], [head], 1
    while len(members) <= _LONGEST:
        outside = {
            (x, reader) for node in members for x in node.outputs for reader in readers[x] if reader not in members
        }
        if {x for x, _ in outside} == {members[-1].outputs[0]} and members[-1].outputs[0].dtype == y.dtype:
            best = len(members)
        if not outside or any(reader is None for _, reader in outside):
            break
        node = min([reader for _, reader in outside if reader], key=lambda each: each.serial)
        inner, result = [each.outputs[0] for each in members], node.outputs[0] if node.outputs else None
        fits = (
            isinstance(result, Value) and result.shape == y.shape and (result.dtype == y.dtype or is_bool(result.dtype))
        )
        if not (fits and is_free(node) and all(x in inner or _kind(x, y) for x in node.args)):
            break
        members.append(node)
    return members[1:best]


class _Attacher(Simplifier):
    def __init__(self, backend: Backend, groups: dict[Node, list[Node]]) -> None:
        super().__init__(backend)
        self._groups = groups

    def visit(self, node: Node) -> None:
        if node not in self._groups:
            return super().visit(node)
        head, *members = self._groups[node]
        self.origin, y, inner = head.origin, head.outputs[0], [each.outputs[0] for each in members]
        given = [x for each in members for x in each.args if isinstance(x, Value) and x is not y and x not in inner]
        operands = tuple(dict.fromkeys(given))
        numbers = {x: number for number, x in enumerate((y, *operands, *inner))}
        terms = tuple(
            (each.primitive, tuple(numbers[x] if isinstance(x, Value) else float(x) for x in each.args))
            for each in members
        )
        attrs = substitute(head.attrs, self.rebuilt)
        attrs["epilogue"] = Epilogue(tuple(str(_kind(x, y)) for x in operands), terms)
        self.rebuilt[inner[-1]] = head.primitive(*substitute((*head.args[:-1], operands), self.rebuilt), **attrs)
