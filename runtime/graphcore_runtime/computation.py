"""What the runtime compiles: a value graph, and how its ends attach to feeds, fetches and the scope."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphcore_ops.creation import placeholder
from graphcore_ops.graph import DType, Node, Symbol, Value, ancestors, symbols_in
from graphcore_ops.rows import INDEX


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

    def admits(self, shape: tuple[int | None, ...]) -> bool:
        """Whether a tensor of `shape` can have this layout's shape."""
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(None in pair or pair[0] == pair[1] for pair in pairs)

    def placeholder(self) -> LoDValue:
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
