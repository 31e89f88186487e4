"""Keys that are equal for nodes, or for whole computations, that do the same work."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from graphcore_ops.ir.graph import Symbol, substitute
from graphcore_runtime.computation import Computation

# Constants of up to so many elements are compared by value.
LARGEST_COMPARED = 256


def structure(computation: Computation) -> Hashable:
    """A key that is equal for two computations that do the same to their parameters."""
    numbers: dict[Symbol, Any] = {x: ("parameter", index) for index, x in enumerate(computation.parameters)}
    described = []
    for node in computation.nodes():
        arguments = identify(substitute((node.args, tuple(node.attrs.items())), numbers))
        described.append((node.primitive, arguments))
        numbers.update((x, ("value", len(described), k)) for k, x in enumerate(node.outputs) if x not in numbers)
    return tuple(described), substitute(computation.results, numbers)


class _Same:
    """Equal only for the very same array, which it keeps alive so that no other takes its id."""

    def __init__(self, array: object) -> None:
        self._array = array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._array is self._array

    def __hash__(self) -> int:
        return id(self._array)


def identify(item: Any) -> object:
    """A hashable key that tells apart what `==` would not: 1 from 1.0, and 0.0 from -0.0."""
    if isinstance(item, tuple):
        return tuple([each if isinstance(each, Symbol) else identify(each) for each in item])
    if isinstance(item, float):
        return item.hex()
    if isinstance(item, np.ndarray):
        return (item.dtype.str, item.shape, item.tobytes()) if item.size <= LARGEST_COMPARED else _Same(item)
    return item.str if isinstance(item, np.dtype) else item
