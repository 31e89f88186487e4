"""Giving each prior box a true box to learn from, or none, and picking the hardest of those with none."""

import numpy as np

from graphcore.optypes.detection.boxes import require_rank
from graphcore.optypes.registry import Declared, fluid_op, offsets
from graphcore_ops.ir.dtypes import INDEX, INT32, SINGLE
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.detection.matching import assigned_rows, match_greedily
from graphcore_ops.primitives.detection.suppression import best_in_groups
from graphcore_ops.primitives.elementwise.basic import cast, fmod, where
from graphcore_ops.primitives.sequence.offsets import even_offsets, unmasked_rows
from graphcore_ops.primitives.sequence.segments import copy_rows, sum_rows
from graphcore_ops.primitives.tensor.creation import constant, from_sizes, full
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.shaping import expand_dims, expect_shape, flatten, reshape, stop_gradient
from graphcore_runtime.computation import LoDValue


def _images(x: LoDValue) -> Value:
    """The offsets of each image's rows. Without a LoD, all are of one image."""
    return offsets(x) if x.lod or isinstance(x, Declared) else from_sizes((0, x.value.shape[0]), INDEX)


@fluid_op("bipartite_match")
def _bipartite_match(
    DistMat: LoDValue, *, match_type: str = "bipartite", dist_threshold: float = 0.5
) -> dict[str, Value]:
    require(match_type in ("bipartite", "per_prediction"), f"there is no match_type {match_type!r}")
    require_rank(2, "[rows, columns]", DistMat=DistMat.value)
    enough = dist_threshold if match_type == "per_prediction" else None
    rows, affinities = match_greedily(stop_gradient(DistMat.value), _images(DistMat), enough=enough)
    return {"ColToRowMatchIndices": rows, "ColToRowMatchDist": affinities}


@fluid_op("target_assign")
def _target_assign(
    X: LoDValue, MatchIndices: Value, NegIndices: LoDValue | None = None, *, mismatch_value: int = 0
) -> dict[str, Value]:
    require_rank(3, "[rows, priors or 1, width]", X=X.value)
    require_rank(2, "[images, priors]", MatchIndices=MatchIndices)
    require_dtype("iu", MatchIndices)
    negatives = None if NegIndices is None else (flatten(NegIndices.value), _images(NegIndices))
    rows, weights = assigned_rows(cast(MatchIndices, INT32), _images(X), X.value.shape[1], negatives)
    targets = copy_rows(flatten(X.value, 2), rows, fill=constant(mismatch_value, X.value.dtype))
    return {"Out": targets, "OutWeight": expand_dims(weights, 2)}


@fluid_op("mine_hard_examples")
def _mine_hard_examples(
    ClsLoss: Value,
    MatchIndices: Value,
    MatchDist: Value,
    LocLoss: Value | None = None,
    *,
    neg_pos_ratio: float = 1.0,
    neg_dist_threshold: float = 0.5,
    sample_size: int = 0,
    mining_type: str = "max_negative",
) -> dict[str, Value | LoDValue]:
    require(mining_type in ("max_negative", "hard_example"), f"there is no mining_type {mining_type!r}")
    require_rank(2, "[images, priors]", MatchIndices=MatchIndices)
    images, priors = shape = MatchIndices.shape
    losses, unmatched = expect_shape(ClsLoss, shape), MatchIndices < 0
    limit: int | Value = sample_size
    if mining_type == "max_negative":
        require(neg_pos_ratio > 0, f"neg_pos_ratio must be positive, not {neg_pos_ratio}")
        require(0 < neg_dist_threshold < 1, f"the negatives' overlap must be in (0, 1), not {neg_dist_threshold}")
        losses = where(unmatched & (expect_shape(MatchDist, shape) < neg_dist_threshold), losses, -np.inf)
        limit = cast(flatten(reduce_sum(cast(MatchIndices >= 0, SINGLE), (1,))) * neg_pos_ratio, INDEX)
    else:
        require(sample_size > 0, f"sample_size must be positive, not {sample_size}")
        losses = losses if LocLoss is None else losses + expect_shape(LocLoss, shape)
    hardest, _ = best_in_groups(flatten(losses), even_offsets(images, priors), limit=limit)
    chosen = reshape(sum_rows(full(hardest.shape, 1, SINGLE), hardest, images * priors), shape) > 0
    negatives, bounds = unmasked_rows(chosen & unmatched)
    return {
        "NegIndices": LoDValue(expand_dims(cast(fmod(negatives, priors), INT32), 1), (bounds,)),
        "UpdatedMatchIndices": MatchIndices if mining_type == "max_negative" else where(chosen, MatchIndices, -1),
    }
