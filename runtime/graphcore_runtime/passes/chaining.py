"""Runs a depthwise convolution together with the one before it, so that the image between them stays in the cache."""

from graphcore_ops.backend import Backend
from graphcore_ops.ir.graph import Node, substitute
from graphcore_ops.ir.primitive import made_by
from graphcore_ops.primitives.convolution.channels_last import (
    WIDEST_UNROLLED,
    Link,
    convolve_last,
    convolve_then_depthwise,
    pack_filters,
)
from graphcore_runtime.computation import Computation
from graphcore_runtime.passes.simplify import Simplifier

# With more channels, the first convolution's products take far longer than its result's trip through memory.
_MOST_CHANNELS = 64
# A window over so few channels, such as a picture's colours, is no more work than that.
_FEW = 8


def chain_convolutions(computation: Computation, backend: Backend) -> Computation:
    nodes = computation.nodes()
    seconds = [node for node in nodes if _is_fixed(node) and _is_depthwise(node) and _can_lead(node.args[0].node)]
    if not seconds:
        return computation
    readers = computation.readers(nodes)
    return _Chainer(backend, {node for node in seconds if readers[node.args[0]] == [node]}).rebuild(computation, nodes)


def _is_fixed(node: Node) -> bool:
    """A convolution of pictures, whose filters have a known shape."""
    return node.primitive is convolve_last and node.args[0].ndim == 4 and made_by(node.args[1], pack_filters)


def _is_depthwise(node: Node) -> bool:
    filters, channels, _, width = node.args[2]
    return bool(channels == 1 < filters == node.attrs["groups"] and width <= WIDEST_UNROLLED)


def _can_lead(node: Node) -> bool:
    if not _is_fixed(node) or node.attrs["groups"] != 1:
        return False
    _, channels, *window = node.args[2]
    return bool(channels < _FEW or (window == [1, 1] and channels <= _MOST_CHANNELS))


class _Chainer(Simplifier):
    def __init__(self, backend: Backend, seconds: set[Node]) -> None:
        super().__init__(backend)
        self._seconds = seconds

    def visit(self, node: Node) -> None:
        if node not in self._seconds:
            return super().visit(node)
        pair = node.args[0].node, node
        parts = [
            Link._make([*each.args[1:], *map(each.attrs.get, ("strides", "dilations", "before"))]) for each in pair
        ]
        self.origin, epilogues = pair[0].origin, tuple(each.attrs["epilogue"] for each in pair)
        arguments = substitute((pair[0].args[0], *parts), self.rebuilt)
        self.rebuilt[node.outputs[0]] = convolve_then_depthwise(*arguments, epilogues=epilogues)
