"""One pass that rebuilds the graph, and on the way rewrites, folds constants and merges duplicates."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from graphcore_ops.backend import Backend
from graphcore_ops.cpu.backend import CPU
from graphcore_ops.ir.graph import Builder, Node, Symbol, Value, substitute, symbols_in
from graphcore_ops.ir.primitive import Primitive, made_by
from graphcore_ops.ir.sizes import static_size
from graphcore_ops.primitives.sequence.offsets import covering
from graphcore_ops.primitives.tensor.creation import literal
from graphcore_ops.primitives.tensor.shaping import broadcast_to
from graphcore_runtime.computation import Computation
from graphcore_runtime.errors import DATA_ERRORS, blaming
from graphcore_runtime.passes.identity import LARGEST_COMPARED, identify
from graphcore_runtime.places import CPUPlace

# Larger results are computed on each run, so that plans stay small and quick to build.
_LARGEST_FOLDED = LARGEST_COMPARED


def simplify(computation: Computation, backend: Backend) -> Computation:
    simplifier = Simplifier(backend)
    # A plan checks on entry that each input's offsets end at its rows.
    simplifier.covered = {(x.lod[-1], x.value.shape[0]) for _, x in (*computation.feeds, *computation.reads) if x.lod}
    return simplifier.rebuild(computation)


def expand(computation: Computation, backend: Backend) -> Computation:
    """The least that makes a graph runnable, with no optimisation."""
    return Expander(backend).rebuild(computation)


class Expander(Builder):
    """Copies a graph, spelling out each composite primitive that has no kernel for the device."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.rebuilt: dict[Symbol, Any] = {}
        self._read: set[Symbol] = set()

    def rebuild(self, computation: Computation, nodes: list[Node] | None = None) -> Computation:
        nodes = computation.nodes() if nodes is None else nodes
        self._read = set(symbols_in(computation)).union(*(node.inputs for node in nodes))
        with self.active(), blaming(lambda: self.origin):
            for node in nodes:
                self.origin = node.origin
                self.visit(node)
        result: Computation = substitute(computation, self.rebuilt)
        return result

    def visit(self, node: Node) -> None:
        attrs = substitute(node.attrs, self.rebuilt)
        if node.primitive.traits.get("skips_unused"):
            attrs["unused"] = tuple(position for position, each in enumerate(node.outputs) if each not in self._read)
        outputs = self.apply(node.primitive, substitute(node.args, self.rebuilt), attrs)
        self.rebuilt.update(zip(node.outputs, outputs, strict=True))

    def apply(self, primitive: Primitive[Any], args: tuple[Any, ...], attrs: Mapping[str, Any]) -> tuple[Any, ...]:
        if primitive.traits.get("composite") and not self._backend.has_kernel(primitive):
            result = primitive.function(*args, **attrs)
            return tuple(result) if primitive.several else (result,)
        return super().apply(primitive, args, attrs)


class Simplifier(Expander):
    """Whatever a rule builds comes through here too, so one pass reaches a fixed point."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._seen: dict[object, tuple[Any, ...]] = {}
        self.covered: Container[object] = ()

    def visit(self, node: Node) -> None:
        if node.primitive is covering and node.args in self.covered:
            self.rebuilt[node.outputs[0]] = self.rebuilt[node.args[0]]
        else:
            super().visit(node)

    def apply(self, primitive: Primitive[Any], args: tuple[Any, ...], attrs: Mapping[str, Any]) -> tuple[Any, ...]:
        if primitive.traits.get("impure"):
            return super().apply(primitive, args, attrs)
        key = (primitive, identify(args), identify(tuple(attrs.items())))
        if key not in self._seen:
            self._seen[key] = self._rewrite(primitive, args, attrs) or _fold(super().apply(primitive, args, attrs))
        return self._seen[key]

    def _rewrite(self, primitive: Primitive[Any], args: tuple[Any, ...], attrs: Mapping[str, Any]) -> Any:
        for rule in primitive.rewrites:
            if (result := rule(*args, **attrs)) is not None:
                return result if primitive.several else (result,)
        return None


def _fold(outputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Compute a small result now if its operands are all known. Compiled kernels are too slow to load for this."""
    output, node = outputs[0], outputs[0].node
    if (
        node.primitive.several
        or node.primitive in (literal, broadcast_to)
        or not node.primitive.is_pure
        or CPU.has_kernel(node.primitive)
    ):
        return outputs
    known = {symbol: _known_array(symbol) for symbol in node.inputs}
    if any(array is None for array in known.values()) or (isinstance(output, Value) and not _is_small(output)):
        return outputs
    attrs = substitute(node.attrs, known)
    try:
        with np.errstate(all="ignore"):
            result = node.primitive.portable_kernel(CPUPlace().xp)(*substitute(node.args, known), **attrs)
    except DATA_ERRORS:
        return outputs  # it may be in a branch that is never taken
    return (literal(np.array(result, order="C")),) if isinstance(output, Value) else (result,)


def _is_small(value: Value) -> bool:
    size = static_size(value.shape)
    return size is not None and size <= _LARGEST_FOLDED


def _known_array(symbol: Symbol) -> Any:
    args = symbol.node.args
    if made_by(symbol, literal):
        return args[0]
    if isinstance(symbol, Value) and made_by(symbol, broadcast_to) and made_by(args[0], literal) and _is_small(symbol):
        return np.broadcast_to(args[0].node.args[0], args[1])
    return None
