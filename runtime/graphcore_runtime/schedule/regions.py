"""Gathers the steps that a backend can compile into regions, each of which then runs as one call.

A view belongs to no region. It costs nothing, so each region that reads it makes it again, and Python makes it only if
a step of its own needs it.
"""

import collections
import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from graphcore_ops.ir.graph import Node, Size, Symbol, Value, ancestors, symbols_in
from graphcore_ops.ir.primitive import ArrayModule, made_by, primitive
from graphcore_ops.ir.sizes import dimension, is_derived_size
from graphcore_ops.primitives.tensor.creation import literal
from graphcore_ops.primitives.tensor.shaping import broadcast_to, expect_shape, reshape, transpose, window
from graphcore_runtime.schedule.forks import Fork, with_forks

_VIEWS = (reshape, expect_shape, transpose, broadcast_to, window)


@primitive(infer=lambda *_: [], several=True, impure=True, abstract=True)
def run_region(xp: ArrayModule, region: Any, operands: tuple[Any, ...], sizes: tuple[int, ...]) -> None:
    """Stands for a region in a schedule."""


def is_arithmetic(x: Symbol) -> bool:
    return is_derived_size(x) and x.node.primitive is not dimension


@dataclasses.dataclass(eq=False)
class Region:
    """Its arrays are the operands, the results, and then a vector of the `passed` sizes if there are any."""

    parts: list[Node | Fork]
    # Nodes that run at the commit, and the old state that each one's results go over.
    updates: Mapping[Node, tuple[Value, ...]]
    # The views that it makes for itself.
    views: Collection[Symbol]
    results: tuple[Value, ...] = ()

    def __post_init__(self) -> None:
        self.nodes = [node for part in (*self.parts, *self.updates) for node in _nodes_of(part)]
        self.made = dict.fromkeys(x for node in self.nodes for x in node.outputs)
        read = [x for node in self.nodes for x in node.inputs]
        read += [x for node in ancestors(read, self.made, self.views.__contains__) for x in node.inputs]
        read += [x for targets in self.updates.values() for x in targets]
        self._read = [x for x in dict.fromkeys(read) if x not in self.made and x not in self.views]
        self.operands = tuple(x for x in self._read if isinstance(x, Value) and not made_by(x, literal))

    def sizes(self) -> tuple[dict[Size, tuple[int, int]], tuple[Size, ...]]:
        """The Sizes that all others follow from: an array and an axis for most, and the rest, which must be passed."""
        shapes = [x.shape for x in (*self.operands, *self.results)]
        axes = {
            dim: (k, axis) for k, shape in enumerate(shapes) for axis, dim in enumerate(shape) if isinstance(dim, Size)
        }
        wanted = [*[x for x in self._read if isinstance(x, Size)], *axes]
        derived: set[Symbol] = set()  # from axes alone
        for node in ancestors(wanted, follow=is_arithmetic):
            if all(x in axes or x in derived for x in node.inputs):
                derived.add(node.outputs[0])
        found = {size: place for size, place in axes.items() if size not in derived}
        wanted += [x for node in ancestors(wanted, found, is_arithmetic) for x in node.inputs if isinstance(x, Size)]
        return found, tuple(x for x in dict.fromkeys(wanted) if x not in found and not is_arithmetic(x))


def _nodes_of(part: Node | Fork) -> list[Node]:
    return part.nodes if isinstance(part, Fork) else [part]


def form_regions(
    order: list[Node],
    forks: Iterable[Fork],
    updates: Mapping[Node, tuple[Value, ...]],
    kept: Collection[Symbol],
    can_compile: Callable[[Node], bool],
) -> list[Node]:
    """The same work, with a `run_region` node for each region. The last region also has the `updates`.

    A step that stays in Python goes ahead of the region that is being formed, unless it needs one of its results.
    """
    compiled = set(filter(can_compile, order))
    readers = collections.Counter([*kept, *[x for node in (*order, *updates) for x in node.inputs]])
    forks = [fork for fork in forks if compiled.issuperset(fork.nodes)]
    forked = {node for fork in forks for node in fork.nodes}
    steps: list[Node | Region] = []
    parts: list[Node | Fork] = []
    inside: set[Symbol] = set()  # what the open region makes, and views of that
    views: set[Symbol] = set()
    unmade: set[Symbol] = set()  # the views that Python has not made yet

    def close(last: Mapping[Node, tuple[Value, ...]]) -> None:
        steps.extend([Region(parts.copy(), last, views)] if parts or last else [])
        parts.clear()
        inside.clear()

    def make_early(nodes: list[Node]) -> None:
        """Work on vectors alone, as on sizes, gets a region of its own. That leaves the open one in one piece."""
        own = dict.fromkeys(node for node in nodes if node.outputs[0] not in views)
        tensors = [x for node in nodes for x in (*node.inputs, *node.outputs) if isinstance(x, Value)]
        if any(x.ndim > 1 for x in tensors) or any(node in forked for node in own):
            return close({})
        steps.extend([Region([*own], {}, views)] if own else [])
        parts[:] = [part for part in parts if isinstance(part, Fork) or part not in own]
        inside.difference_update(x for node in nodes for x in node.outputs)

    def make_views(symbols: Iterable[Symbol]) -> None:
        steps.extend(needed := ancestors(symbols, follow=unmade.__contains__))
        unmade.difference_update(node.outputs[0] for node in needed)

    for part in with_forks(order, forks):
        if isinstance(part, Node) and part not in compiled:
            if not inside.isdisjoint(part.inputs):
                make_early(ancestors(part.inputs, follow=inside.__contains__))
            make_views(part.inputs)
            steps.append(part)
        elif (
            isinstance(part, Node) and part.primitive in _VIEWS and not _is_worth_keeping(part, inside, views, readers)
        ):
            for symbols in (views, unmade, *[inside] * (part.args[0] in inside)):
                symbols.add(part.outputs[0])
        else:
            parts.append(part)
            inside.update(x for node in _nodes_of(part) for x in node.outputs)
    close(updates)
    make_views(kept)

    read = {*kept, *[x for step in steps for x in (step.operands if isinstance(step, Region) else step.inputs)]}
    return [_as_node(step, read) if isinstance(step, Region) else step for step in steps]


def _is_worth_keeping(view: Node, inside: set[Symbol], views: set[Symbol], readers: Mapping[Symbol, int]) -> bool:
    """A region may as well make a reshape that takes a copy, or that is all that is wanted of its operand."""
    source = view.args[0]
    return view.primitive in (reshape, expect_shape) and source in inside and (source in views or readers[source] == 1)


def _as_node(region: Region, read: Collection[Symbol]) -> Node:
    region.results = tuple(x for x in region.made if x in read and x.node not in region.updates)
    node = Node(run_region, (region, region.operands, region.sizes()[1]), {}, (), region.nodes[0].origin)
    node.inputs += symbols_in(x.shape for x in region.results)
    node.outputs = region.results
    return node
