"""Has the fixed weights of products and recurrences packed once, in place of on every run.

Such a product becomes a pointwise convolution, which also takes any epilogue.
"""

import math
from typing import Any

from graphcore_ops.backend import Backend
from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.graph import Node, Symbol, Value, substitute
from graphcore_ops.primitives.matmul.epilogues import bounded, matmul_biased
from graphcore_ops.primitives.matmul.product import matmul
from graphcore_ops.primitives.sequence.recurrent import pack_matrix, recur
from graphcore_ops.primitives.tensor.shaping import flatten, reshape, swap_axes
from graphcore_runtime.computation import Computation
from graphcore_runtime.passes.hoisting import invariant_values
from graphcore_runtime.passes.layout import mix_channels
from graphcore_runtime.passes.simplify import Simplifier

# Fewer weights are packed in no time, and a second copy of more would cost too much memory.
_FEWEST, _MOST = 1 << 13, 1 << 23


def pack_weights(computation: Computation, backend: Backend) -> Computation:
    nodes = computation.nodes()
    products = [node for node in nodes if node.primitive in (matmul, matmul_biased) and _suits(*node.args)]
    recurrences = [node for node in nodes if node.primitive is recur]
    if not (products or recurrences):
        return computation
    invariant, readers, ends = invariant_values(computation, nodes), computation.readers(nodes), {}
    for node in products:
        if node.args[1] in invariant and node.args[0] not in invariant:
            # `fc` restores its input's axes before its activation, which could not join the epilogue across that.
            (y,), (reader, *others) = node.outputs, readers[node.outputs[0]]
            shape: Any = reader.args[1] if reader and not others and reader.primitive is reshape else ()
            ends[reader if reader and len(shape) > 1 and shape[-1] == y.shape[-1] else node] = node
    matrices = {node: found for node in recurrences if (found := _fixed_matrices(node, invariant))}
    return _Packer(backend, ends, matrices).rebuild(computation, nodes) if ends or matrices else computation


def _fixed_matrices(recurrence: Node, invariant: set[Symbol]) -> set[int]:
    """The positions of the shared operands that never change, and are only multiplied by."""
    step, *_, shared = recurrence.args
    nodes = step.nodes(step.values + step.updated)
    return {
        position
        for position, (inner, w) in enumerate(zip(step.shared, shared, strict=True))
        if w in invariant and is_single_or_double(w.dtype) and _FEWEST <= math.prod(w.shape) <= _MOST
        if {node.primitive for node in nodes if inner in node.inputs} == {matmul}
    }


def _suits(x: Value, w: Any, bias: Value | None = None) -> bool:
    if w.ndim != 2 or not all(isinstance(length, int) for length in w.shape) or x.shape[-1] != w.shape[0]:
        return False
    is_by_column = bias is None or bias.shape == (1, w.shape[1])
    return is_by_column and is_single_or_double(x.dtype) and _FEWEST <= math.prod(w.shape) <= _MOST


class _Packer(Simplifier):
    def __init__(self, backend: Backend, ends: dict[Node, Node], matrices: dict[Node, set[int]]) -> None:
        super().__init__(backend)
        self._ends, self._matrices = ends, matrices

    def visit(self, node: Node) -> None:
        if node in self._matrices:
            return self._pack_recurrence(node)
        if node not in self._ends:
            return super().visit(node)
        product, (end,) = self._ends[node], node.outputs
        self.origin, (x, w, *bias) = product.origin, substitute(product.args, self.rebuilt)
        y = mix_channels(
            self._backend, reshape(x, (*substitute(end.shape[:-1], self.rebuilt), w.shape[0])), swap_axes(w)
        )
        self.rebuilt[end] = bounded(y + flatten(*bias), **product.attrs) if bias else y

    def _pack_recurrence(self, node: Node) -> None:
        self.origin, (*others, shared) = node.origin, substitute(node.args, self.rebuilt)
        packed = [
            pack_matrix(w, self._backend.panel_width(w.dtype)) if position in self._matrices[node] else w
            for position, w in enumerate(shared)
        ]
        self.rebuilt.update(zip(node.outputs, recur(*others, tuple(packed), **node.attrs), strict=True))
