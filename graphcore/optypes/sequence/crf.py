"""The linear-chain conditional random field: its costs, marginals and best paths."""

import math

from graphcore.optypes.registry import fluid_op
from graphcore.optypes.sequence.crf_batches import Chains
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise.basic import cast, equal, maximum, not_equal, where
from graphcore_ops.primitives.sequence.crf import NO_PATH, best_paths, crf_cost, crf_cost_backward, viterbi
from graphcore_ops.primitives.tensor.creation import full
from graphcore_ops.primitives.tensor.shaping import expand_dims, flatten, narrow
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
