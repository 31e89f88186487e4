"""Finds recurrences that can run side by side, such as the two directions of a BiLSTM.

Most kernels share their own work among the cores. A recurrence over few sequences cannot.
"""

import collections
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from graphcore_ops.ir.graph import Node, Symbol, Value
from graphcore_ops.ir.sizes import static_size


class Fork(NamedTuple):
    """Two runs of nodes that do not depend on each other. Each ends in a recurrence."""

    first: list[Node]
    second: list[Node]

    @property
    def nodes(self) -> list[Node]:
        return self.first + self.second

    def inputs(self) -> list[Symbol]:
        made = {x for node in self.nodes for x in node.outputs}
        return [x for node in self.nodes for x in node.inputs if x not in made]

    def work(self) -> tuple[int, Any]:
        """The first recurrence's weights and rows, whose product tells whether a thread pays."""
        last = self.first[-1]
        # Work on one row at a time is slow for its multiply-adds.
        return 8 * sum(static_size(x.shape) or 0 for x in last.inputs if isinstance(x, Value)), last.outputs[0].shape[0]


def with_forks(nodes: Sequence[Node], forks: Iterable[Fork]) -> list[Node | Fork]:
    """The nodes, with each fork in place of its own."""
    owners = {node: fork for fork in forks for node in fork.nodes}
    return [owners.get(node, node) for node in nodes if node not in owners or node is owners[node].second[-1]]


def _may_move(node: Node) -> bool:
    return isinstance(node.outputs[0], Value) and bool(node.inputs) and node.primitive.is_pure


def arrange_forks(nodes: list[Node], kept: Collection[Symbol]) -> tuple[list[Node], list[Fork]]:
    """The nodes in an order in which each fork's are together, and the forks."""
    anchors = [index for index, node in enumerate(nodes) if node.primitive.traits.get("sequential")]
    if len(anchors) < 2:
        return nodes, []
    readers: dict[Node, set[Node | None]] = collections.defaultdict(set)
    for node in nodes:
        for symbol in node.inputs:
            readers[symbol.node].add(node)
    for symbol in kept:
        readers[symbol.node].add(None)
    order, forks, start, position = list(nodes), [], 0, 0
    while position + 1 < len(anchors):
        first, second = anchors[position : position + 2]
        if found := _fork(order[start : second + 1], order[first], readers):
            order[start : second + 1], fork = found
            forks.append(fork)
        start, position = (second + 1, position + 2) if found else (first + 1, position + 1)
    return order, forks


def _fork(window: list[Node], anchor: Node, readers: dict[Node, set[Node | None]]) -> tuple[list[Node], Fork] | None:
    """A side is a recurrence and whatever in the window serves it alone. The second one ends the window."""
    waiting = {anchor}
    for node in window:
        if any(symbol.node in waiting for symbol in node.inputs):
            waiting.add(node)
    if window[-1] in waiting or any(node.primitive.traits.get("impure") for node in waiting):
        return None
    sides = ({anchor}, {window[-1]})
    for node in reversed(window):
        for side in sides:
            if _may_move(node) and readers[node] <= side:
                side.add(node)
    fork = Fork(*[[node for node in window if node in side] for side in sides])
    rest = [node for node in window if not any(node in side for side in sides)]
    before, after = [node for node in rest if node not in waiting], [node for node in rest if node in waiting]
    return [*before, *fork.first, *fork.second, *after], fork
