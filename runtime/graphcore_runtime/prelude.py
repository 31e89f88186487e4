"""Sets apart the work that depends only on state and constants, and repeats it only when that state has changed.

This is how inference keeps its filters packed and its batch norms folded.
"""

import math
import operator
import weakref
from collections.abc import Callable
from typing import Any

from graphcore_ops.creation import literal, parameter
from graphcore_ops.graph import Node, Symbol, Value, ancestors, symbols_in
from graphcore_ops.primitive import Array, ArrayModule, primitive
from graphcore_ops.shaping import reshape, window
from graphcore_ops.sizes import static_size
from graphcore_runtime.computation import Computation
from graphcore_runtime.scope import Gate
from graphcore_runtime.simplify import Expander

# Work is counted in elements. A call costs about as much as this many, and asking the cache as a few calls.
_CALL = 2_000
_LEAST_WORK = 8 * _CALL


class Prelude:
    """A computation from some of the state, and its latest results for each scope."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self._latest: weakref.WeakKeyDictionary[Gate, tuple[int, tuple[Array, ...], list[Array]]]
        self._latest = weakref.WeakKeyDictionary()

    def results(self, compute: Callable[..., Any], gate: Gate, xp: ArrayModule, *state: Array) -> list[Array]:
        """State changes in two ways. A tensor may be given another array, and a run that writes may update one.

        The caller is inside the gate, so no such run is under way.
        """
        latest = self._latest.get(gate)
        if not (latest and latest[0] == gate.writes and all(map(operator.is_, latest[1], state))):
            latest = self._latest[gate] = gate.writes, state, [*map(xp.ascontiguousarray, compute(*state))]
        return latest[2]


# As a container's, its results are never written over, and are copied if they are fetched.
@primitive(infer=lambda prelude, *_: [x.type for x in prelude.computation.results], several=True, container=True)
def recall(xp: ArrayModule, prelude: Callable[..., Any], *state: Array) -> Any:
    return prelude(xp, *state)


def _is_fixed(x: Symbol) -> bool:
    return type(x) is Value and static_size(x.shape) is not None


def steady_values(computation: Computation, nodes: list[Node], device: str) -> set[Symbol]:
    """What stays the same from run to run, for as long as the state does.

    There is none on a GPU, whose tensors other libraries may write to unnoticed.
    """
    if computation.writes or not computation.reads or device != "cpu":
        return set()
    steady: set[Symbol] = {x for _, (x, _) in computation.reads if _is_fixed(x)}
    for node in nodes:
        is_pure = not node.primitive.traits.keys() & {"impure", "container"}
        if is_pure and steady.issuperset(node.inputs) and all(map(_is_fixed, node.outputs)):
            steady.update(node.outputs)
    return steady


def hoist(computation: Computation, device: str) -> Computation:
    if computation.writes or not computation.reads:
        return computation
    nodes = computation.nodes()
    steady = steady_values(computation, nodes, device)
    state = {read.value: None for _, read in computation.reads}
    working = [
        node
        for node in nodes
        if node.outputs[0] in steady
        and node.outputs[0] not in state
        and node.primitive is not literal
        and (node.primitive in (reshape, window) or not node.primitive.traits.get("view"))
    ]
    if sum(map(_work, working)) < _LEAST_WORK:
        return computation

    made = {x for node in working for x in node.outputs}
    rest = ancestors(symbols_in(computation), stop=made)
    read = [*symbols_in(computation), *[x for node in rest for x in node.inputs]]
    results = tuple(dict.fromkeys(x for x in read if x in made))
    needed = set(ancestors(results))
    sources = tuple(x for x in state if x.node in needed)

    inner = Expander(device)
    inner.rebuilt.update((x, parameter(x.type)) for x in sources)
    prelude = inner.rebuild(Computation(parameters=sources, results=results), ancestors(results, stop=state))
    outer = Expander(device)
    outer.rebuilt.update((x, x) for x in sources)
    outer.origin = working[0].origin
    outer.rebuilt.update(zip(results, outer.apply(recall, (Prelude(prelude), *sources), {}), strict=True))
    return outer.rebuild(computation, [node for node in rest if node.outputs[0] not in outer.rebuilt])


def _work(node: Node) -> int:
    tensors: Any = () if node.primitive.traits.get("view") else (*node.inputs, *node.outputs)
    return _CALL + int(max((math.prod(x.shape) for x in tensors), default=0))
