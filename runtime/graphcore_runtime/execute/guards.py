"""Checks a plan's many small parameters and moments as one, since checking each would outlast their arithmetic."""

import operator
from collections.abc import Callable, Collection, Container, Sequence

import numpy as np

from graphcore_ops.ir.graph import Symbol, Value
from graphcore_ops.ir.primitive import Array
from graphcore_ops.ir.sizes import static_size
from graphcore_runtime.computation import Computation
from graphcore_runtime.state.scope import Tensors

# Fewer are checked sooner one by one. Larger ones should not be held on to after they have been replaced.
_FEWEST, _LARGEST = 6, 1 << 16
_contents = operator.attrgetter("contents")


def fixed_state(
    computation: Computation, updated_in_place: Collection[str], held: Container[Symbol]
) -> dict[str, Value]:
    """The host tensors of one shape that a run leaves where it found them, if they are small or `held` anyway."""
    replaced = {name for name, _ in computation.writes if name not in updated_in_place}
    found = {
        name: x
        for name, (x, lod) in computation.reads
        if not (lod or name in replaced or x.node.attrs["on_device"])
        and (x in held or 0 < (static_size(x.shape) or 0) <= _LARGEST)
    }
    return found if len(found) >= _FEWEST else {}


class StateGuard:
    """Gives a scope's arrays for these values, or None if one does not fit. It looks again only if one is new."""

    def __init__(self, values: dict[str, Value]) -> None:
        self._tensors = operator.itemgetter(*values)
        self._layouts = [(np.ndarray, x.dtype, x.shape, 0) for x in values.values()]

    def arrays(self, state: Tensors, derive: Callable[..., Sequence[Array]] | None = None) -> Sequence[Array] | None:
        """With `derive`, it gives what that makes of the state and the arrays. A commit outdates that too."""
        contents, latest = list(map(_contents, self._tensors(state))), state.gate.checked.get(self)
        commits = state.gate.commits if derive else None  # arrays that are updated in place still fit
        if not (latest and latest[0] == commits and all(map(operator.is_, latest[1], contents))):
            if [(type(x), x.dtype, x.shape, len(lod)) for x, lod in contents] != self._layouts:
                return None
            arrays, latest = [x for x, _ in contents], None  # so that the old weights can go first
            latest = state.gate.checked[self] = commits, contents, derive(state, *arrays) if derive else arrays
        found: Sequence[Array] = latest[2]
        return found
