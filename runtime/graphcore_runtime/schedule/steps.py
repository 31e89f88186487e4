"""Decides when each node runs, which memory its result goes to, and when that memory is let go."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal

from graphcore_ops.ir.graph import Node, Symbol, TensorList, Value, symbols_in
from graphcore_ops.ir.sizes import dimension, static_size
from graphcore_ops.primitives.elementwise.fused import fused
from graphcore_ops.primitives.tensor.creation import is_foreign, literal, parameter, placeholder, viewed
from graphcore_runtime.computation import Computation
from graphcore_runtime.schedule.forks import arrange_forks
from graphcore_runtime.schedule.regions import form_regions
from graphcore_runtime.state.buffers import SMALLEST_POOLED_BYTES

# How a result becomes the caller's or the scope's own array.
Delivery = Literal["as is", "made dense", "copied", "items copied"]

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
    # Those that the last region makes. Python makes the others.
    compiled: Collection[Node]
    # For each fetch, then each write.
    deliveries: list[Delivery]
    # What is read after the last step.
    kept: Collection[Symbol]


def schedule(computation: Computation, can_compile: Callable[[Node], bool] | None) -> Schedule:
    """With `can_compile`, the nodes that it accepts are gathered into regions."""
    nodes = computation.nodes()
    updates, compiled = _updates_in_place(computation, nodes, can_compile)
    deferred = set(updates.values())
    kept = dict.fromkeys(
        symbols_in(computation) + [x for node in updates.values() if node not in compiled for x in node.inputs]
    )
    order = [node for node in nodes if node not in deferred and node.primitive not in _GIVEN]
    if can_compile:
        order = form_regions(
            *arrange_forks(order, [*kept, *[x for node in compiled for x in node.inputs]]), compiled, kept, can_compile
        )
    steps = [Step(node) for node in order]
    owners = _owners([*[node for node in nodes if node.primitive in _GIVEN], *order, *deferred])

    last_use: dict[Symbol, int] = {}
    for index, step in enumerate(steps):
        last_use.update(dict.fromkeys((*step.node.inputs, *step.node.outputs), index))
    last_use.update(dict.fromkeys(kept, len(steps)))
    memory_last_use: dict[Value | None, int] = {}
    for symbol, index in last_use.items():
        if isinstance(symbol, Value):
            memory_last_use[owners[symbol]] = max(index, memory_last_use.get(owners[symbol], 0))
            if index < len(steps) and not is_small(symbol) and symbol.node.primitive is not literal:
                steps[index].releases.append(symbol)
    for node in order:
        if node.primitive.traits.get("container"):  # its operands may yet be read elsewhere
            memory_last_use.update((owners[x], len(steps)) for x in node.inputs if isinstance(x, Value))

    for index, step in enumerate(steps):
        if step.node.primitive.takes_out and not step.node.primitive.several:
            dying = [v for v in _overwritable(step.node, owners) if memory_last_use[v] == index]
            step.overwrites = dying[0] if dying else None
            step.pooled = not dying and _worth_pooling(step.node.outputs[0])
    return Schedule(steps, updates, compiled, _deliveries(computation, owners), kept)


def _updates_in_place(
    computation: Computation, nodes: list[Node], can_compile: Callable[[Node], bool] | None
) -> tuple[dict[str, Node], dict[Node, tuple[Value, ...]]]:
    """The writes that can go over the old state, as nothing else needs their results or, by then, that state.

    Also those among them that a region can make, each with the state that it writes over.
    """
    uses = Counter(symbols_in(computation) + [symbol for node in nodes for symbol in node.inputs])
    old = dict(computation.reads)
    new = {name: x for name, (x, lod) in computation.writes if name in old and lod == old[name].lod and uses[x] == 1}
    rows = {
        n: x.node for n, x in new.items() if x.node.primitive.traits.get("updates") and x.node.args[0] is old[n].value
    }
    replaced = {x: old[name].value for name, x in new.items() if x.type == old[name].value.type and can_compile}
    whole = {
        x.node: tuple(replaced[output] for output in x.node.outputs)
        for x in replaced
        if x.node.primitive is fused
        and all(output in replaced and static_size(output.shape) for output in x.node.outputs)
    }
    # A feed, or what comes out of a list or a loop, might be any state's very array.
    state = {read.value for read in old.values()}
    sources = {node: [(x, viewed(x)) for x in node.inputs if isinstance(x, Value)] for node in (*rows.values(), *whole)}
    readers = Counter(source for pairs in sources.values() for source in {source for _, source in pairs})

    def is_safe(node: Node) -> bool:
        own = {source for _, source in sources[node]}
        return (
            all(readers[target] == (target in own) for target in whole[node])
            and all(x is source for x, source in sources[node] if source in whole[node])
            and all(source in state or not is_foreign(source) for source in own)
        )

    whole = {node: whole[node] for node in whole if is_safe(node)}
    compiled = whole | {node: node.args[:1] for node in rows.values() if can_compile and can_compile(node)}
    return rows | {name: x.node for name, x in new.items() if x.node in whole}, compiled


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


def is_small(value: Value) -> bool:
    size = None if isinstance(value, TensorList) else static_size(value.shape)
    return size is not None and size * value.dtype.itemsize < SMALLEST_POOLED_BYTES


def _worth_pooling(value: Value) -> bool:
    measured_afterwards = any(
        isinstance(dim, Symbol) and dim.node.primitive is dimension and dim.node.args[0] is value for dim in value.shape
    )
    return not measured_afterwards and not is_small(value)


def _deliveries(computation: Computation, owners: dict[Value, Value | None]) -> list[Delivery]:
    """No two results may share memory, nor may one share it with a feed, a constant or the old state."""
    deliveries: list[Delivery] = []
    taken: set[Value | None] = {None}
    for value, _ in (*computation.fetches, *(new for _, new in computation.writes)):
        owner = owners[value]
        if isinstance(value, TensorList):
            deliveries.append("items copied")
        else:
            deliveries.append("copied" if owner in taken else "as is" if owner is value else "made dense")
        taken.add(owner)
    return deliveries
