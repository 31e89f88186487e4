"""Loop bodies: dropping what nothing reads of them, and opening them up for the passes."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable
from typing import Any

from graphcore_ops.backend import Backend
from graphcore_ops.ir.graph import Node, Size, Symbol, TensorList, TensorType, Value, substitute, symbols_in
from graphcore_ops.primitives.control.loops import Body, loop
from graphcore_ops.primitives.tensor.creation import parameter
from graphcore_runtime.computation import Computation
from graphcore_runtime.passes.simplify import Expander


class _Liveness:
    """Which symbols the results depend on. Unlike other nodes, a loop needs only some operands for each result."""

    def __init__(self, nodes: list[Node], results: Iterable[Symbol]) -> None:
        self.live = set(results)
        self.trimmed: dict[Node, Node] = {}
        for node in reversed(nodes):
            if not self.live.isdisjoint(node.outputs):
                self.live.update(self._trim(node).inputs if node.primitive is loop else node.inputs)

    def _trim(self, node: Node) -> Node:
        body, going, count, *operands = node.args
        inner = dict(zip(node.outputs, (*body.carried, *body.collected), strict=True))
        carried = {inner[output] for output in node.outputs[: len(body.carried)] if output in self.live}
        collected = tuple(inner[output] for output in node.outputs[len(body.carried) :] if output in self.live)
        while True:
            updated = _kept(body.updated, body.carried, carried)
            used = _Liveness(body.nodes, symbols_in((body.going, *updated, *collected))).live
            used |= _shape_givers(body, used)
            if carried.issuperset(used.intersection(body.carried)):
                break
            carried |= used.intersection(body.carried)
        groups = {"carried": body.carried, "scanned": body.scanned, "captured": body.captured}
        kept = {name: _kept(group, group, used | carried) for name, group in groups.items()}
        smaller = dataclasses.replace(body, updated=updated, collected=collected, **kept)
        operands = [_kept(given, group, used | carried) for given, group in zip(operands, groups.values(), strict=True)]
        self.trimmed[node] = Node(
            loop, (smaller, going, count, *operands), {**node.attrs, "collects": len(collected)}, (), node.origin
        )
        self.live.update(output for output in node.outputs[: len(body.carried)] if inner[output] in carried)
        return self.trimmed[node]


def _kept(items: tuple[Any, ...], keys: tuple[Symbol, ...], wanted: Collection[Symbol]) -> tuple[Any, ...]:
    return tuple(itertools.compress(items, [key in wanted for key in keys]))


def _shape_givers(body: Body, used: set[Symbol]) -> set[Symbol]:
    """The parameters that are needed only because a Size in use is read off their shape."""
    shapes = {each: each.shape for each in body.parameters if isinstance(each, Value)}
    had = {*body.parameters, *[output for node in body.nodes for output in node.outputs]}
    had.update(symbols_in(shape for each, shape in shapes.items() if each in used))
    givers = {dim: each for each, shape in shapes.items() for dim in symbols_in(shape) if dim in used}
    return {each for dim, each in givers.items() if dim not in had}


class _Trimmer(Expander):
    """Copies only what is live."""

    def __init__(self, backend: Backend, nodes: list[Node], results: Iterable[Symbol]) -> None:
        super().__init__(backend)
        self._liveness = _Liveness(nodes, results)

    def visit(self, node: Node) -> None:
        live = [output for output in node.outputs if output in self._liveness.live]
        if smaller := self._liveness.trimmed.get(node):
            outputs = self.apply(loop, substitute(smaller.args, self.rebuilt), smaller.attrs)
            self.rebuilt.update(zip(live, outputs, strict=True))
        elif live:
            super().visit(node)


def trim_loops(computation: Computation, backend: Backend) -> Computation:
    nodes = computation.nodes()
    if not any(node.primitive is loop for node in nodes):
        return computation
    return _Trimmer(backend, nodes, symbols_in(computation)).rebuild(computation, nodes)


def open_body(body: Body, backend: Backend) -> Computation:
    """A copy of the body that stands alone, with new parameters in place of all its inputs."""
    trimmer = _Trimmer(backend, body.nodes, symbols_in(body.results))
    copies = trimmer.rebuilt
    copies.update((size, parameter(None)) for size in body.parameters if isinstance(size, Size))
    for x in body.parameters:
        if isinstance(x, TensorList):
            copies[x] = parameter(x.type)
        elif isinstance(x, Value):
            shape = tuple(copies.get(dim) if isinstance(dim, Size) else dim for dim in x.shape)
            copies[x] = parameter(TensorType(shape, x.dtype))
            copies.update((a, b) for a, b in zip(x.shape, copies[x].shape, strict=True) if isinstance(a, Size))
    return trimmer.rebuild(Computation(parameters=body.parameters, results=body.results), body.nodes)
