"""Decides when each node runs, which memory its result goes to, and when that memory is let go."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from graphcore_ops.creation import literal, parameter, placeholder
from graphcore_ops.graph import Node, Symbol, TensorList, Value, symbols_in
from graphcore_ops.sizes import dimension, is_derived_size, static_size
from graphcore_runtime.buffers import SMALLEST_POOLED_BYTES
from graphcore_runtime.computation import Computation

# How a result becomes the caller's or the scope's own array.
Handover = Literal["as is", "made dense", "copied"]

_GIVEN = (placeholder, parameter, literal)


@dataclass
class Step:
    node: Node
    # Where the result goes: over an operand that dies here, into the pool, or where the kernel likes.
    overwrites: Value | None = None
    pooled: bool = False
    releases: list[Value] = field(default_factory=list)


@dataclass
class Schedule:
    steps: list[Step]
    # Updates of state in place, by name. They wait until every step has succeeded.
    updates: dict[str, Node]
    # For each fetch, then each write.
    handovers: list[Handover]


def schedule(computation: Computation) -> Schedule:
    nodes = computation.nodes()
    updates = _updates_in_place(computation, nodes)
    deferred = set(updates.values())
    steps = [Step(node) for node in nodes if node not in deferred and node.primitive not in _GIVEN]
    owners = _owners(nodes)

    kept = set(symbols_in(computation)).union(*(node.inputs for node in deferred))
    last_use: dict[Symbol, int] = {}
    for index, step in enumerate(steps):
        last_use.update(dict.fromkeys((*step.node.inputs, *step.node.outputs), index))
    last_use.update(dict.fromkeys(kept, len(steps)))
    memory_last_use: dict[Value | None, int] = {}
    for symbol, index in last_use.items():
        if isinstance(symbol, Value):
            memory_last_use[owners[symbol]] = max(index, memory_last_use.get(owners[symbol], 0))
            if index < len(steps) and not _is_small(symbol) and symbol.node.primitive is not literal:
                steps[index].releases.append(symbol)
    for node in nodes:
        if node.primitive.traits.get("container"):
            memory_last_use.update((owners[x], len(steps)) for x in node.inputs if isinstance(x, Value))

    for index, step in enumerate(steps):
        if step.node.primitive.takes_out and not step.node.primitive.several:
            dying = [v for v in _overwritable(step.node, owners) if memory_last_use[v] == index]
            step.overwrites = dying[0] if dying else None
            step.pooled = not dying and _worth_pooling(step.node.outputs[0])
    return Schedule(_without_idle_sizes(steps, kept), updates, _handovers(computation, owners))


def _without_idle_sizes(steps: list[Step], kept: set[Symbol]) -> list[Step]:
    """Most Sizes only describe a result, and need computing only if a buffer is made from them."""
    read, busy = set(kept), []
    for step in reversed(steps):
        node = step.node
        if node.outputs[0] in read or step.releases or not is_derived_size(node.outputs[0]):
            read.update(node.inputs if step.pooled else symbols_in((*node.args, *node.attrs.values())))
            busy.append(step)
    return busy[::-1]


def _updates_in_place(computation: Computation, nodes: list[Node]) -> dict[str, Node]:
    """The writes that change a few parts of the state they read, and whose result nothing else needs."""
    uses = Counter(symbols_in(computation) + [symbol for node in nodes for symbol in node.inputs])
    old = {name: read.value for name, read in computation.reads}
    return {
        name: new.node
        for name, (new, _) in computation.writes
        if new.node.primitive.traits.get("updates") and new.node.args[0] is old.get(name) and uses[new] == 1
    }


def _owners(nodes: list[Node]) -> dict[Value, Value | None]:
    """The result whose memory each value lives in, or None if the run did not allocate it."""
    owners: dict[Value, Value | None] = {}
    for node in nodes:
        for output in node.outputs:
            if node.primitive in _GIVEN or node.primitive.traits.get("container"):
                owners[output] = None
            elif isinstance(output, Value):
                owners[output] = owners[node.args[0]] if node.primitive.traits.get("view") else output
    return owners


def _overwritable(node: Node, owners: dict[Value, Value | None]) -> list[Value]:
    """Operands that an elementwise node may write over: its own kind of array, seen through no other view."""
    result = node.outputs[0]
    if "scalar" not in node.primitive.traits or not result.ndim:
        return []
    operands = [arg for arg in node.args if isinstance(arg, Value)]
    return [
        operand
        for operand in operands
        if operand.type == result.type
        and owners[operand] is operand
        and all(other is operand or owners[other] is not operand for other in operands)
    ]


def _is_small(value: Value) -> bool:
    size = None if isinstance(value, TensorList) else static_size(value.shape)
    return size is not None and size * value.dtype.itemsize < SMALLEST_POOLED_BYTES


def _worth_pooling(value: Value) -> bool:
    measured_afterwards = any(
        isinstance(dim, Symbol) and dim.node.primitive is dimension and dim.node.args[0] is value for dim in value.shape
    )
    return not measured_afterwards and not _is_small(value)


def _handovers(computation: Computation, owners: dict[Value, Value | None]) -> list[Handover]:
    """No two results may share memory, nor may one share it with a feed, a constant or the old state."""
    handovers: list[Handover] = []
    taken: set[Value | None] = {None}
    for value, _ in (*computation.fetches, *(new for _, new in computation.writes)):
        owner = value if isinstance(value, TensorList) else owners[value]  # whoever unpacks a list copies its items
        handovers.append("copied" if owner in taken else "as is" if owner is value else "made dense")
        taken.add(owners[value])
    return handovers
