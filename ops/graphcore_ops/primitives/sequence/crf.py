"""The linear-chain conditional random field, on packed sequences.

`emission` is [rows, tags]. `transition` is [tags + 2, tags]: start weights, end weights, then
`w[from, to]`. The recurrences have no array form worth running, so each device has its own kernels.
"""

import math
from typing import Any

from graphcore_ops.ir.dtypes import DOUBLE, INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import may_match, require_dtype
from graphcore_ops.primitives.elementwise.basic import cast, where
from graphcore_ops.primitives.sequence.offsets import sequence_count

# The stored weight of a move that constraints forbid. Unlike -inf, it is told apart from a user's own weights.
FORBIDDEN = -(2.0**100)
NO_PATH = "a sequence has no legal path: each one is forbidden, or has a score of -inf or NaN"


def require_chain(emission: Any, transition: Any, labels: Any = None) -> None:
    """Check the shapes of symbols or of arrays, since some are known only at run time."""
    require(len(emission.shape) == 2, f"the emissions must be [rows, tags], not {list(emission.shape)}")
    rows, tags = emission.shape
    require(tags != 0, "there must be at least one tag")
    fits = may_match(transition.shape, (tags + 2, tags))
    require(fits, f"{tags} tags need a [{tags + 2}, {tags}] transition, not {list(transition.shape)}")
    if labels is not None:
        require(may_match(labels.shape, (rows,)), f"there are {labels.shape[0]} labels for {rows} rows")


def _require_operands(emission: Value, transition: Value, labels: Value | None = None) -> None:
    require_dtype("f", emission, transition)
    require(emission.dtype.itemsize >= 4, f"the emissions must be float32 or float64, not {emission.dtype}")
    require_chain(emission, transition, labels)


@primitive(infer=lambda transition, moves: transition.type, composite=True)
def forbid(transition: Value, moves: Value) -> Value:
    """The weights with -inf added for these moves."""
    return where(moves, -math.inf, transition)


forbid.gradient(transition=lambda g, y, transition, moves: g)


def workspace_size(emission: Any, count: Any) -> Any:
    """Room for what any device keeps: three doubles a score, or two padded rows and a flag for each sequence."""
    rows, tags = emission.shape
    return (rows + count) * (tags * (24 // emission.dtype.itemsize) + 32)


def _cost_types(emission: Value, transition: Value, labels: Value | None, offsets: Value) -> list[TensorType]:
    _require_operands(emission, transition, labels)
    dtype, count = DOUBLE if labels is None else emission.dtype, sequence_count(offsets)
    return [TensorType((count,), dtype), TensorType((workspace_size(emission, count),), emission.dtype)]


@primitive(infer=_cost_types, several=True, abstract=True)
def crf_cost(xp: ArrayModule, emission: Array, transition: Array, labels: Array | None, offsets: Array) -> None:
    """Each sequence's negative log-likelihood, and a workspace that only `crf_cost_backward` can read.

    Without labels it gives log Z, in double precision, since only differences of that mean anything.
    """


@crf_cost.joint_gradient
def _cost_gradient(g: tuple[Value, ...], results: tuple[Value, ...], *operands: Value) -> tuple[Value, ...]:
    return crf_cost_backward(cast(g[0], operands[0].dtype), *operands, results[1])


@primitive(infer=lambda g, x, w, *_, **__: (x.type, w.type), several=True, skips_unused=True, abstract=True)
def crf_cost_backward(
    xp: ArrayModule,
    g: Array,
    emission: Array,
    transition: Array,
    labels: Array | None,
    offsets: Array,
    workspace: Array,
    *,
    unused: tuple[int, ...] = (),
) -> None:
    """The gradients of `sum(g * cost)` for the emissions and the transition. Those of log Z are the marginals."""


def _path_type(emission: Value, transition: Value, offsets: Value) -> TensorType:
    _require_operands(emission, transition)
    return TensorType((emission.shape[0], 1), INDEX)


@primitive(infer=_path_type, abstract=True)
def viterbi(xp: ArrayModule, emission: Array, transition: Array, offsets: Array) -> None:
    """Each row's tag on its sequence's best path, as a column. Ties go to the lower tag."""


def _ranked_types(emission: Value, transition: Value, offsets: Value, k: int) -> list[TensorType]:
    _require_operands(emission, transition)
    return [TensorType((emission.shape[0], k), INDEX), TensorType((sequence_count(offsets), k), DOUBLE)]


@primitive(infer=_ranked_types, several=True, abstract=True)
def best_paths(xp: ArrayModule, emission: Array, transition: Array, offsets: Array, k: int) -> None:
    """The `k` best paths as columns, and how far each one's score is behind the best.

    Where there are fewer paths, the best is repeated, infinitely far behind.

    Each further path leaves an earlier one at some step, for the next best tag there, and from that goes
    back the best way. So a path offers one candidate at each step up to its own point of departure.
    """
