"""Sets apart the work that depends only on state and constants, and repeats it only when that state has changed.

This is how inference keeps its filters packed and its batch norms folded.
"""

import collections
import math
import operator
import weakref
from collections.abc import Callable, Container, Hashable
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.backend import Backend
from graphcore_ops.ir.graph import Node, Symbol, Value, ancestors, symbols_in
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import static_size
from graphcore_ops.primitives.tensor.creation import literal, parameter
from graphcore_ops.primitives.tensor.shaping import reshape, window
from graphcore_runtime.computation import Computation
from graphcore_runtime.passes.identity import structure
from graphcore_runtime.passes.simplify import Expander
from graphcore_runtime.state.buffers import on_cache_line
from graphcore_runtime.state.gate import Gate

# Work is counted in elements. A call costs about as much as this many, and asking the cache as a few calls.
_CALL = 2_000
_LEAST_WORK = 8 * _CALL
# So many other models of one architecture can take turns in a scope, and each keep its results.
_MOST_MODELS = 31


class _Entry(NamedTuple):
    commits: int
    state: list[weakref.ref[Array]]
    results: list[Array]


class Cache:
    """One computation's results, for each set of weights that lives. All plans that have that computation share it."""

    def __init__(self) -> None:
        self._entries: weakref.WeakKeyDictionary[Gate, list[_Entry]] = weakref.WeakKeyDictionary()

    def results(self, compute: Callable[..., Any], gate: Gate, xp: ArrayModule, *state: Array) -> list[Array]:
        """State changes in two ways. A tensor may be given another array, and a commit may update one.

        The caller is inside the gate, so no commit is under way.
        """
        entries = self._entries.get(gate, [])
        for entry in entries:
            if entry.commits == gate.commits and all(map(operator.is_, map(operator.call, entry.state), state)):
                return entry.results
        if entries:
            gate.checked.clear()  # or a plan that does not run again would hold on to the old weights
        entries = [
            each for each in entries if each.commits == gate.commits and all(x() is not None for x in each.state)
        ]
        results = [*map(xp.ascontiguousarray, compute(*state))]
        results = [on_cache_line(x) if type(x) is np.ndarray else x for x in results]
        self._entries[gate] = [*entries[-_MOST_MODELS:], _Entry(gate.commits, [*map(weakref.ref, state)], results)]
        return results


_caches: weakref.WeakValueDictionary[Hashable, Cache] = weakref.WeakValueDictionary()


class Hoisted:
    """A computation from the state of these names."""

    def __init__(self, computation: Computation, names: tuple[str, ...]) -> None:
        self.computation, formula = computation, structure(computation)
        self.cache = _caches.setdefault((names, formula), Cache())
        # Layers of one shape share their code, unless an index might be wrong and the error must name its own layer.
        has_indices = any(x.dtype.kind in "iu" for node in computation.nodes() for x in node.inputs if type(x) is Value)
        self.code_key = self if has_indices else formula


# As a container's, its results are never written over, and are copied if they are fetched.
@primitive(infer=lambda hoisted, *_: [x.type for x in hoisted.computation.results], several=True, container=True)
def cached_results(xp: ArrayModule, hoisted: Callable[..., Any], *state: Array) -> Any:
    return hoisted(xp, *state)


def _is_fixed(x: Symbol) -> bool:
    return type(x) is Value and static_size(x.shape) is not None


def invariant_values(computation: Computation, nodes: list[Node]) -> set[Symbol]:
    """What stays the same from run to run, for as long as the state does."""
    if computation.writes or not computation.reads:
        return set()
    invariant: set[Symbol] = {x for _, (x, _) in computation.reads if _is_fixed(x)}
    for node in nodes:
        if node.primitive.is_pure and invariant.issuperset(node.inputs) and all(map(_is_fixed, node.outputs)):
            invariant.update(node.outputs)
    return invariant


def hoist(computation: Computation, backend: Backend) -> Computation:
    if computation.writes or not computation.reads:
        return computation
    nodes = computation.nodes()
    invariant = invariant_values(computation, nodes)
    state = {read.value: name for name, read in computation.reads}
    working = [
        node
        for node in nodes
        if node.outputs[0] in invariant
        and node.outputs[0] not in state
        and node.primitive is not literal
        and (node.primitive in (reshape, window) or not node.primitive.traits.get("view"))
    ]
    if sum(map(_work, working)) < _LEAST_WORK:
        return computation

    made = {x for node in working for x in node.outputs}
    rest = ancestors(symbols_in(computation), stop=made)
    read = [*symbols_in(computation), *[x for node in rest for x in node.inputs]]
    outer = Expander(backend)
    outer.rebuilt.update((x, x) for x in state)
    for results in _independent_groups(list(dict.fromkeys(x for x in read if x in made)), state):
        own = ancestors(results, stop=state)
        if sum(_work(node) for node in own if node.primitive is not literal) <= _CALL:
            continue
        sources = tuple(dict.fromkeys(x for node in own for x in node.inputs if x in state))
        inner = Expander(backend)
        inner.rebuilt.update((x, parameter(x.type)) for x in sources)
        graph = inner.rebuild(Computation(parameters=sources, results=results), own)
        outer.origin, hoisted = own[-1].origin, Hoisted(graph, tuple(state[x] for x in sources))
        outer.rebuilt.update(zip(results, outer.apply(cached_results, (hoisted, *sources), {}), strict=True))
    rest = ancestors(symbols_in(computation), stop=outer.rebuilt)
    return outer.rebuild(computation, rest)


def _independent_groups(results: list[Symbol], state: Container[Symbol]) -> list[tuple[Symbol, ...]]:
    """The results, grouped by the work that they share. So each layer's weights are kept apart from the others'."""
    leaders: dict[Node, Node] = {}

    def leader(node: Node) -> Node:
        while (next_up := leaders.get(node, node)) is not node:
            leaders[node], node = leaders.get(next_up, next_up), next_up
        return node

    for node in ancestors(results, stop=state):
        for x in node.inputs:
            if x not in state and x.node.primitive is not literal:
                leaders[leader(x.node)] = node
    groups = collections.defaultdict(list)
    for x in results:
        groups[leader(x.node)].append(x)
    return list(map(tuple, groups.values()))


def _work(node: Node) -> int:
    tensors: Any = () if node.primitive.traits.get("view") else (*node.inputs, *node.outputs)
    return _CALL + int(max((math.prod(x.shape) for x in tensors), default=0))
