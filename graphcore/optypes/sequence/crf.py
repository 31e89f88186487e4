"""The linear-chain conditional random field: its costs, marginals and best paths."""

import math

from graphcore.optypes.registry import fluid_op
from graphcore.optypes.sequence.crf_batches import Chains
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import require_dtype, to_size
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise.basic import cast, equal, keep, maximum, not_equal, where
from graphcore_ops.primitives.nn.labels import pick_labelled
from graphcore_ops.primitives.sequence.crf import NO_PATH, best_paths, crf_cost, crf_cost_backward, viterbi
from graphcore_ops.primitives.sequence.offsets import row_owners, sequence_count
from graphcore_ops.primitives.sequence.row_indices import neighbour_rows
from graphcore_ops.primitives.sequence.segments import copy_rows, sum_rows
from graphcore_ops.primitives.tensor.creation import full
from graphcore_ops.primitives.tensor.reduction import reduce_max
from graphcore_ops.primitives.tensor.rows import take_rows
from graphcore_ops.primitives.tensor.shaping import concatenate, expand_dims, flatten, narrow
from graphcore_runtime.computation import LoDValue

MAX_PATHS = 10_000


@fluid_op("linear_chain_crf", output="LogLikelihood")
def _linear_chain_crf(
    Emission: LoDValue, Transition: Value, Label: LoDValue, Length: Value | None = None, Mask: Value | None = None
) -> Value:
    chains = Chains(Emission, Length, Mask)
    labels = chains.labels(Label)
    return expand_dims(crf_cost(chains.scores, Transition, labels, chains.offsets)[0], 1)


@fluid_op("partial_label_crf")
def _partial_label_crf(
    Emission: LoDValue, Transition: Value, Candidates: LoDValue, Length: Value | None = None, Mask: Value | None = None
) -> Value:
    require_dtype("b", Candidates.value)
    chains = Chains(Emission, Length, Mask)
    narrowed = where(chains.pack(Candidates, chains.scores.shape[1:]), chains.scores, -math.inf)
    every, within = (crf_cost(x, Transition, None, chains.offsets)[0] for x in (chains.scores, narrowed))
    cost = where(equal(within, -math.inf), math.inf, maximum(every - within, 0))
    return expand_dims(cast(cost, Transition.dtype), 1)


@fluid_op("crf_decoding", output="ViterbiPath")
def _crf_decoding(
    Emission: LoDValue,
    Transition: Value,
    Label: LoDValue | None = None,
    Length: Value | None = None,
    Mask: Value | None = None,
) -> LoDValue:
    chains = Chains(Emission, Length, Mask)
    labels = None if Label is None else chains.labels(Label)
    path = viterbi(chains.scores, Transition, chains.offsets)
    return chains.unpack(path if labels is None else cast(equal(path, expand_dims(labels, 1)), INDEX), squeeze=True)


@fluid_op("crf_marginals")
def _crf_marginals(
    Emission: LoDValue, Transition: Value, Length: Value | None = None, Mask: Value | None = None
) -> LoDValue:
    chains = Chains(Emission, Length, Mask)
    log_z, workspace = crf_cost(chains.scores, Transition, None, chains.offsets)
    ones = validated(full(log_z.shape, 1, Transition.dtype), not_equal(log_z, -math.inf), problem=NO_PATH)
    return chains.unpack(crf_cost_backward(ones, chains.scores, Transition, None, chains.offsets, workspace)[0])


@fluid_op("crf_nbest")
def _crf_nbest(
    Emission: LoDValue, Transition: Value, Length: Value | None = None, Mask: Value | None = None, *, k: int
) -> dict[str, Value | LoDValue]:
    require(1 <= k <= MAX_PATHS, f"k must be from 1 to {MAX_PATHS}, not {k}")
    chains = Chains(Emission, Length, Mask)
    paths, lags = best_paths(chains.scores, Transition, chains.offsets, k)
    best_cost = crf_cost(chains.scores, Transition, flatten(narrow(paths, 1, 0, 1)), chains.offsets)[0]
    return {"Paths": chains.unpack(paths), "LogProbs": -(expand_dims(best_cost, 1) + cast(lags, best_cost.dtype))}


@fluid_op("viterbi_decode")
def _viterbi_decode(
    Input: Value, Transition: Value, Length: Value, *, include_bos_eos_tag: bool = True
) -> dict[str, Value]:
    """Paddle 2's decoder. The last row of its square matrix may hold start weights, and the one before end weights."""
    tags, chains = Transition.shape[0], Chains(LoDValue(Input), Length, None)
    start, end = (
        narrow(Transition, 0, tags - k, 1) if include_bos_eos_tag else full((1, tags), 0, Input.dtype) for k in (1, 2)
    )
    path = viterbi(chains.scores, weights := concatenate((start, end, Transition), 0), chains.offsets)
    scores = _path_scores(chains.scores, weights, flatten(path), chains.offsets)
    longest = to_size(reduce_max(flatten(Length), (0,)), 0)
    return {"Scores": scores, "Path": narrow(chains.unpack(path, squeeze=True).value, 1, 0, longest)}


def _path_scores(emission: Value, weights: Value, path: Value, starts: Value) -> Value:
    rows, tags = emission.shape
    earlier, later = (flatten(neighbour_rows(starts, rows, step, 1)) for step in (-1, 1))
    source = where(earlier < 0, 0, copy_rows(path, earlier) + 2)  # the row of weights that each step reads
    moves, ends = (take_rows(flatten(weights), row * tags + path) for row in (source, 1))
    steps = pick_labelled(emission, path) + moves + keep(later < 0, ends)
    return sum_rows(steps, row_owners(starts, rows), sequence_count(starts))
