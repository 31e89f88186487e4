"""The CRF's cost and gradient, by the forward-backward algorithm in log space."""

from typing import Any

from graphcore_ops.cuda.sequence.chains import run_chains
from graphcore_ops.ir.dtypes import DOUBLE
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.crf import require_chain, workspace_size
from graphcore_ops.primitives.tensor.rows import check_indices


def _labelling(emission: Array, labels: Array | None, offsets: Array) -> tuple[Any, ...]:
    """The arguments that both kernels start with. Without labels any array of their type does, as it is not read."""
    return (*emission.shape, 0, offsets) if labels is None else (*emission.shape, 1, labels)


def crf_cost(xp: ArrayModule, emission: Array, transition: Array, labels: Array | None, offsets: Array) -> Any:
    require_chain(emission, transition, labels)
    if labels is not None:
        check_indices(labels, emission.shape[1], "label")
    cost = xp.empty((len(offsets) - 1,), DOUBLE)
    workspace = xp.empty((workspace_size(emission, len(cost)),), emission.dtype)
    operands = (*_labelling(emission, labels, offsets), emission, transition, offsets)
    run_chains(xp, "crf", "forward", emission, offsets, *operands, cost, workspace.view(DOUBLE))
    return cost if labels is None else cost.astype(emission.dtype, copy=False), workspace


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
) -> tuple[Any, Any]:
    require(len(g) == len(offsets) - 1, "there must be one gradient for each sequence")
    d_emission, d_transition = xp.empty(emission.shape, emission.dtype), xp.zeros(transition.shape, DOUBLE)
    operands = (*_labelling(emission, labels, offsets), g, transition, offsets, workspace.view(DOUBLE))
    scratch = xp.empty(emission.shape, DOUBLE), xp.empty(emission.shape[:1], DOUBLE)
    results = d_emission, d_transition
    run_chains(xp, "crf", "backward", emission, offsets, *operands, int(1 not in unused), *scratch, *results)
    return d_emission, d_transition.astype(emission.dtype, copy=False)
