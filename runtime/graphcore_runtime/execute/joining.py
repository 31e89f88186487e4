"""Spares a table the copies of a concatenation of channels: the steps that make its parts write them in place."""

import functools
import itertools
from collections import Counter
from typing import Any

from graphcore_ops.backend import Backend
from graphcore_ops.ir.graph import Node, Value, ancestors
from graphcore_ops.ir.sizes import static_size
from graphcore_ops.primitives.tensor.shaping import concatenate
from graphcore_runtime.schedule.regions import Region


class _Joined:
    """A concatenation's result, which takes its other lengths from the first part to be made."""

    def __init__(self, table: Any, y: Value) -> None:
        self._table, self._type, self.array = table, y.type, None

    def part(self, span: slice, shape: tuple[Any, ...]) -> Any:
        if self.array is None:
            self.array = self._table.empty((*shape[:-1], self._type.shape[-1]), self._type.dtype)
        return self._table.channels_of(self.array[..., span], shape)


class Joins:
    def __init__(self, region: Region, backend: Backend, table: Any) -> None:
        self._results: dict[Node, _Joined] = {}
        self._parts: dict[Node, Any] = {}
        readers = Counter([*region.results, *[x for node in region.nodes for x in node.inputs]])
        readers.update(node.args[0] for node in ancestors(readers, region.made, region.views.__contains__))
        for node in filter(_joins_channels, region.nodes):
            joined, parts = self._results.setdefault(node, _Joined(table, node.outputs[0])), node.args[0]
            edges = itertools.accumulate((x.shape[-1] for x in parts), initial=0)
            for x, span in zip(parts, itertools.pairwise(edges), strict=True):
                is_own = x in region.made and readers[x] == parts.count(x) == 1
                if is_own and x.node.primitive.name in backend.writes_into and not _reads_elements(x.node):
                    self._parts[x.node] = functools.partial(joined.part, slice(*span))

    def keywords(self, node: Node) -> dict[str, Any]:
        """What to add to the call of its kernel."""
        if node in self._parts:
            return {"into": self._parts[node]}
        return {"out": self._results[node].array} if node in self._results else {}


def _joins_channels(node: Node) -> bool:
    shape = node.outputs[0].shape if node.primitive is concatenate else ()
    return bool(shape and node.attrs.get("axis", node.args[-1]) in (-1, len(shape) - 1) and static_size(shape[-1:]))


def _reads_elements(node: Node) -> bool:
    """Such an epilogue finds its operand's elements at the offsets of its results."""
    return "element" in (node.attrs.get("epilogue") or node.attrs["epilogues"][-1]).operands
