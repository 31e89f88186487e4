"""Checks a plan's many small parameters and moments as one, since checking each would outlast their arithmetic."""

import operator
import weakref
from collections.abc import Collection

import numpy as np

from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.primitive import Array
from graphcore_ops.ir.sizes import static_size
from graphcore_runtime.computation import Computation
from graphcore_runtime.state.gate import Gate
from graphcore_runtime.state.scope import Tensors
from graphcore_runtime.state.tensor import Contents

# Fewer are checked sooner one by one. Larger ones should not be held on to after they have been replaced.
_FEWEST, _LARGEST = 6, 1 << 16
_contents = operator.attrgetter("contents")


def fixed_state(computation: Computation, updated_in_place: Collection[str]) -> dict[str, Value]:
    """The small host tensors of one shape that a run leaves in the arrays where it found them."""
    replaced = {name for name, _ in computation.writes if name not in updated_in_place}
    found = {
        name: x
        for name, (x, lod) in computation.reads
        if not (lod or name in replaced or x.node.attrs["on_device"]) and 0 < (static_size(x.shape) or 0) <= _LARGEST
    }
    return found if len(found) >= _FEWEST else {}


class StateGuard:
    """Gives a scope's arrays for these values, or None if one does not fit. It looks again only if one is new."""

    def __init__(self, values: dict[str, Value]) -> None:
        self._tensors = operator.itemgetter(*values)
        self._layouts = [(np.ndarray, x.dtype, x.shape, 0) for x in values.values()]
        self._latest: weakref.WeakKeyDictionary[Gate, tuple[list[Contents], list[Array]]] = weakref.WeakKeyDictionary()

    def arrays(self, state: Tensors) -> list[Array] | None:
        contents, latest = list(map(_contents, self._tensors(state))), self._latest.get(state.gate)
        if not (latest and all(map(operator.is_, latest[0], contents))):
            if [(type(x), x.dtype, x.shape, len(lod)) for x, lod in contents] != self._layouts:
                return None
            latest = self._latest[state.gate] = contents, [x for x, _ in contents]
        return latest[1]
