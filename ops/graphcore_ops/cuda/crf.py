"""The CRF's cost and gradient, by the forward-backward algorithm in log space."""

from typing import Any

from graphcore_ops.crf import require_chain
from graphcore_ops.cuda.chains import DOUBLE, run_chains
from graphcore_ops.errors import require
from graphcore_ops.primitive import Array, ArrayModule
from graphcore_ops.rows import check_indices


def crf_cost(xp: ArrayModule, emission: Array, transition: Array, labels: Array, offsets: Array) -> tuple[Any, Any]:
    require_chain(emission, transition, labels)
    check_indices(labels, emission.shape[1], "label")
    cost, workspace = xp.empty((len(offsets) - 1,), emission.dtype), xp.empty((3 * emission.size,), DOUBLE)
    operands = (*emission.shape, emission, transition, labels, offsets)
    run_chains(xp, "crf.cu", "forward", emission, offsets, *operands, cost, workspace)
    return cost, workspace.view(emission.dtype)


def crf_cost_backward(
    xp: ArrayModule, g: Array, emission: Array, transition: Array, labels: Array, offsets: Array, workspace: Array
) -> tuple[Any, Any]:
    require(len(g) == len(offsets) - 1, "there must be one gradient for each sequence")
    d_emission, d_transition = xp.empty(emission.shape, emission.dtype), xp.zeros(transition.shape, DOUBLE)
    operands = (*emission.shape, g, transition, labels, offsets, workspace.view(DOUBLE))
    scratch = xp.empty(emission.shape, DOUBLE), xp.empty(emission.shape[:1], DOUBLE)
    run_chains(xp, "crf.cu", "backward", emission, offsets, *operands, *scratch, d_emission, d_transition)
    return d_emission, d_transition.astype(emission.dtype, copy=False)
