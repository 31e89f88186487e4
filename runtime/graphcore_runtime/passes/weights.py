"""Makes a product by fixed weights a pointwise convolution, which packs them once and takes any epilogue."""

import math
from typing import Any

from graphcore_ops.backend import Backend
from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.graph import Node, Value, substitute
from graphcore_ops.primitives.matmul.epilogues import bounded, matmul_biased
from graphcore_ops.primitives.matmul.product import matmul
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
    if not products:
        return computation
    invariant, readers, ends = invariant_values(computation, nodes), computation.readers(nodes), {}
    for node in products:
        if node.args[1] in invariant and node.args[0] not in invariant:
            # `fc` restores its input's axes before its activation, which could not join the epilogue across that.
            (y,), (reader, *others) = node.outputs, readers[node.outputs[0]]
            shape: Any = reader.args[1] if reader and not others and reader.primitive is reshape else ()
            ends[reader if reader and len(shape) > 1 and shape[-1] == y.shape[-1] else node] = node
    return _Packer(backend, ends).rebuild(computation, nodes) if ends else computation


def _suits(x: Value, w: Any, bias: Value | None = None) -> bool:
    if w.ndim != 2 or not all(isinstance(length, int) for length in w.shape) or x.shape[-1] != w.shape[0]:
        return False
    is_by_column = bias is None or bias.shape == (1, w.shape[1])
    return is_by_column and is_single_or_double(x.dtype) and _FEWEST <= math.prod(w.shape) <= _MOST


class _Packer(Simplifier):
    def __init__(self, backend: Backend, ends: dict[Node, Node]) -> None:
        super().__init__(backend)
        self._ends = ends

    def visit(self, node: Node) -> None:
        if node not in self._ends:
            return super().visit(node)
        product, (end,) = self._ends[node], node.outputs
        self.origin, (x, w, *bias) = product.origin, substitute(product.args, self.rebuilt)
        y = mix_channels(
            self._backend, reshape(x, (*substitute(end.shape[:-1], self.rebuilt), w.shape[0])), swap_axes(w)
        )
        self.rebuilt[end] = bounded(y + flatten(*bias), **product.attrs) if bias else y
