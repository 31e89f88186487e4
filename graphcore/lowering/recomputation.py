"""Builds a segment of the forward pass a second time, for its gradient, so that the first one's values can be freed."""

from collections.abc import Collection
from typing import Any

from graphcore_ops.ir.autodiff import is_differentiable
from graphcore_ops.ir.graph import Node, Size, Symbol, TensorList, Value, ancestors, next_serial, substitute
from graphcore_ops.primitives.tensor.barriers import barrier, size_barrier
from graphcore_ops.primitives.tensor.random import coin_flips, normal, uniform
from graphcore_runtime.computation import LoDValue

Ends = list[LoDValue | None]


class Recomputation:
    """A segment starts where this is made. Its copy reads earlier values through barriers, so the two never merge."""

    def __init__(self, state: Collection[Value]) -> None:
        """`state` stays in memory anyway, and a barrier would keep it from being updated in place."""
        self._start, self._state = next_serial(), state
        self._copies: dict[Symbol, Any] = {}

    def again(self, inputs: Ends, outputs: Ends) -> tuple[Ends, Ends]:
        """The copies of one op's inputs and outputs. An op that cannot run twice keeps its own."""
        before, after = ([x.value for x in ends if x] for ends in (inputs, outputs))
        if not all(map(_is_repeatable, ancestors(after, stop=set(before), follow=_is_tensor))):
            return inputs, outputs
        for node in ancestors([*before, *after], stop=self._copies, follow=self._is_inside):
            self._copy(node)
        return self._copied(inputs), self._copied(outputs)

    def _copied(self, ends: Ends) -> Ends:
        return [x and LoDValue(self._copy_of(x.value), x.lod) for x in ends]

    def _is_inside(self, symbol: Symbol) -> bool:
        return _is_tensor(symbol) and symbol.node.serial > self._start and _is_repeatable(symbol.node)

    def _copy_of(self, symbol: Symbol) -> Any:
        if symbol not in self._copies:
            is_activation = is_differentiable(symbol) and not isinstance(symbol, TensorList)
            self._copies[symbol] = barrier(symbol) if is_activation and symbol not in self._state else symbol
        return self._copies[symbol]

    def _copy(self, node: Node) -> None:
        operands = {symbol: self._copy_of(symbol) for symbol in node.inputs}
        args = substitute(node.args, operands)
        if node.primitive in (coin_flips, normal, uniform):  # the same key draws the same numbers
            args = (tuple(size_barrier(n) if isinstance(n, Size) else n for n in args[0]), *args[1:])
        attrs = substitute(node.attrs, operands)
        copy = Node(node.primitive, args, attrs, [output.type for output in node.outputs], node.origin)
        self._copies.update(zip(node.outputs, copy.outputs, strict=True))


def _is_tensor(symbol: Symbol) -> bool:
    return isinstance(symbol, Value)


def _is_repeatable(node: Node) -> bool:
    """Loops and Python calls are not, nor is what measures its own results, since later shapes mention those sizes."""
    sizes = [dim for output in node.outputs for dim in output.shape if isinstance(dim, Size)]
    return not node.primitive.traits.get("impure") and all(size.node.serial < node.serial for size in sizes)
