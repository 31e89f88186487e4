"""What the runtime compiles: a value graph, and how its ends attach to feeds, fetches and the scope."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from graphcore_ops.ir.dtypes import INDEX, DType
from graphcore_ops.ir.graph import ListType, Node, Symbol, TensorType, Value, ancestors, symbols_in
from graphcore_ops.primitives.control.lists import empty_list, lasting_type
from graphcore_ops.primitives.tensor.creation import parameter, placeholder

# Each symbol's readers, among which None stands for the computation's results.
Readers = Mapping[Symbol, list[Node | None]]


class LoDValue(NamedTuple):
    """A value with the offsets of its sequences, outermost level first."""

    value: Value
    lod: tuple[Value, ...] = ()


class Layout(NamedTuple):
    """All that a plan assumes of one input. `None` is a dimension that may change from run to run."""

    shape: tuple[int | None, ...]
    dtype: DType
    lod_depth: int
    on_device: bool = False
    # A tensor array, whose items have this layout. One of no shape has no items.
    is_list: bool = False

    def admits(self, shape: tuple[int | None, ...]) -> bool:
        """Whether a tensor of `shape` can have this layout's shape."""
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(None in pair or pair[0] == pair[1] for pair in pairs)

    @classmethod
    def of(cls, x: LoDValue) -> Layout:
        type_: Any = lasting_type(x.value)
        is_list = isinstance(type_, ListType)
        shape, dtype = type_.item if is_list else type_
        return cls(shape, dtype, len(x.lod), is_list=is_list)

    def lists(self, make: Callable[[ListType], Value]) -> LoDValue:
        offsets = tuple(make(ListType(TensorType((None,), INDEX))) for _ in range(self.lod_depth))
        return LoDValue(make(ListType(TensorType(self.shape, self.dtype))), offsets)

    def placeholder(self) -> LoDValue:
        if self.is_list:
            return self.lists(parameter if self.shape else empty_list)
        offsets = tuple(placeholder((None,), INDEX) for _ in range(self.lod_depth))
        return LoDValue(placeholder(self.shape, self.dtype, on_device=self.on_device), offsets)


class Computation(NamedTuple):
    """Inputs and state are (name, value) pairs. The names are only keys: none of them becomes code."""

    feeds: tuple[tuple[str, LoDValue], ...] = ()
    reads: tuple[tuple[str, LoDValue], ...] = ()
    fetches: tuple[LoDValue, ...] = ()
    writes: tuple[tuple[str, LoDValue], ...] = ()
    # A loop's body has only these two. A whole run's `results` are computed just for their effects.
    parameters: tuple[Symbol, ...] = ()
    results: tuple[Any, ...] = ()

    def nodes(self) -> list[Node]:
        """The inputs and all that the results depend on, in order. The rest of the graph is dead."""
        return ancestors(symbols_in(self))

    def readers(self, nodes: list[Node]) -> Readers:
        found: dict[Symbol, list[Node | None]] = collections.defaultdict(list)
        for reader, symbols in [(None, symbols_in(self)), *[(node, node.inputs) for node in nodes]]:
            for symbol in symbols:
                found[symbol].append(reader)
        return found
