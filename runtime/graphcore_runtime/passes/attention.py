"""Finds `softmax(scale * q @ k.T + mask) @ v`, however it is spelled, and makes it one step."""

from typing import Any, NamedTuple

from graphcore_ops.backend import Backend
from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.graph import Node, Value, substitute
from graphcore_ops.ir.primitive import made_by
from graphcore_ops.ir.sizes import static_size
from graphcore_ops.primitives.elementwise.basic import add, divide, multiply
from graphcore_ops.primitives.matmul.attention import attend
from graphcore_ops.primitives.matmul.product import matmul
from graphcore_ops.primitives.nn.softmax import softmax
from graphcore_ops.primitives.tensor.creation import known_number
from graphcore_ops.primitives.tensor.shaping import reshape, swap_axes
from graphcore_runtime.computation import Computation, Readers
from graphcore_runtime.passes.simplify import Simplifier

# A scale beyond this factor of one could overflow on one side of a product and not on the other.
_MODERATE = 1e4


class _Attention(NamedTuple):
    q: Value
    k_transposed: Value
    masks: tuple[Value, ...]
    scale: float
    gain: float


def fuse_attention(computation: Computation, backend: Backend) -> Computation:
    nodes = computation.nodes()
    if not any(node.primitive is softmax for node in nodes):
        return computation
    readers = computation.readers(nodes)
    found = {node: match for node in nodes if node.primitive is matmul and (match := _match(node, readers))}
    return _Fuser(backend, found).rebuild(computation, nodes) if found else computation


def _unscaled(x: Value, readers: Readers) -> tuple[Value, float]:
    """What `x` is a multiple of, if nothing else reads the steps from there."""
    node = x.node
    if len(readers[x]) == 1 and node.primitive in (multiply, divide):
        for source, other in [node.args] if node.primitive is divide else [node.args, node.args[::-1]]:
            number = known_number(other) or 0
            if isinstance(source, Value) and source.shape == x.shape and 1 / _MODERATE < abs(number) < _MODERATE:
                source, factor = _unscaled(source, readers)
                return source, factor * (number if node.primitive is multiply else 1 / number)
    return x, 1.0


def _scores(x: Value, readers: Readers, masks: tuple[Value, ...] = ()) -> _Attention | None:
    source, scale = _unscaled(x, readers)
    if len(readers[source]) > 1:
        return None
    if made_by(source, matmul):
        (q, q_scale), (k, k_scale) = (_unscaled(each, readers) for each in source.node.args)
        fits = static_size(q.shape[-1:]) and not any(mask.shape[-1:] in ((), (1,)) for mask in masks)
        return _Attention(q, k, masks, scale * q_scale * k_scale, 1.0) if fits else None
    if source is x and made_by(x, add) and len(masks) < 2 and all(isinstance(each, Value) for each in x.node.args):
        a, b = x.node.args
        return _scores(a, readers, (*masks, b)) or _scores(b, readers, (*masks, a))
    return None


def _match(node: Node, readers: Readers) -> _Attention | None:
    (weights, gain), v = _unscaled(node.args[0], readers), node.args[1]
    fits = is_single_or_double(v.dtype) and 3 <= node.outputs[0].ndim <= 4 and static_size(v.shape[-1:])
    if not (fits and made_by(weights, softmax) and len(readers[weights]) == 1):
        return None
    # One query, as in a decoder's step, would not repay packing the keys.
    scores, axis = weights.node.args
    found = _scores(scores, readers) if axis in (-1, weights.ndim - 1) and weights.shape[-2] != 1 else None
    return found and found._replace(gain=gain)


class _Fuser(Simplifier):
    def __init__(self, backend: Backend, found: dict[Node, _Attention]) -> None:
        super().__init__(backend)
        self._found = found

    def visit(self, node: Node) -> None:
        if node not in self._found:
            return super().visit(node)
        (q, k, masks, scale, gain), (weights, v), (y,) = self._found[node], node.args, node.outputs
        shape: Any = substitute((*y.shape[:-1], weights.shape[-1]), self.rebuilt)
        q, k, v, *masks = substitute((q, k, v, *masks), self.rebuilt)
        shape = (1,) * (4 - y.ndim) + shape
        result = swap_axes(attend(q, swap_axes(k), v, tuple(masks), shape, scale=scale, gain=gain), 1, 2)
        self.rebuilt[y] = reshape(result, substitute(y.shape, self.rebuilt))
