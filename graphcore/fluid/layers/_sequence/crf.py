"""The linear-chain conditional random field: its costs, marginals and best paths."""

import math
import numbers

from graphcore.errors import fail
from graphcore.fluid.layers._sequence.crf_batches import ChainLayer, Chains
from graphcore.fluid.param_attr import AttrSpec
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.primitive import Array
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise.basic import cast, equal, maximum, not_equal, where
from graphcore_ops.primitives.sequence.crf import NO_PATH, best_paths, crf_cost, crf_cost_backward, viterbi
from graphcore_ops.primitives.tensor.creation import full
from graphcore_ops.primitives.tensor.shaping import expand_dims, flatten, narrow
from graphcore_runtime.computation import LoDValue

__all__ = ["crf_decoding", "crf_marginals", "crf_nbest", "linear_chain_crf", "partial_label_crf"]

MAX_PATHS = 10_000


@fluid_op("linear_chain_crf", output="LogLikelihood")
def _linear_chain_crf(
    Emission: LoDValue, Transition: Value, Label: LoDValue, Length: Value | None = None, Mask: Value | None = None
) -> Value:
    chains = Chains(Emission, Length, Mask)
    labels = chains.labels(Label)
    return expand_dims(crf_cost(chains.scores, Transition, labels, chains.offsets)[0], 1)


def linear_chain_crf(
    input: Variable,
    label: Variable,
    param_attr: AttrSpec = None,
    length: Variable | None = None,
    *,
    allowed_transitions: Array | None = None,
    mask: Variable | None = None,
) -> Variable:
    """Each sequence's negative log-likelihood of `label`, with shape [sequences, 1].

    `input` holds unnormalized tag scores: [rows, D] with a LoD, or [N, S, D] padded, with each sequence's
    `length` or a bool [N, S] `mask` of the tokens that count. The layer's parameter is [D + 2, D]: start
    weights, end weights, then `w[from, to]`. A score of -inf forbids a tag or a move, and so does False in
    `allowed_transitions`, which is laid out like the parameter. Forbidden labels have an infinite cost.
    The constraints stay with the parameter, in checkpoints too, and hold for every layer that is given no others.
    """
    layer = ChainLayer("linear_chain_crf", input, param_attr, allowed_transitions, trains=True)
    return layer.apply({"Label": label, "Length": length, "Mask": mask}, "LogLikelihood")[0]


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


def partial_label_crf(
    input: Variable,
    candidates: Variable,
    param_attr: AttrSpec = None,
    length: Variable | None = None,
    *,
    allowed_transitions: Array | None = None,
    mask: Variable | None = None,
) -> Variable:
    """Minus the log probability of all paths that stay within `candidates`, a bool tensor shaped like `input`.

    The cost is [sequences, 1], and infinite where there is no such path. The rest is as in `linear_chain_crf`.
    """
    layer = ChainLayer("partial_label_crf", input, param_attr, allowed_transitions, trains=True)
    return layer.apply({"Candidates": candidates, "Length": length, "Mask": mask}, "Out")[0]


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


def crf_decoding(
    input: Variable,
    param_attr: AttrSpec,
    label: Variable | None = None,
    length: Variable | None = None,
    *,
    allowed_transitions: Array | None = None,
    mask: Variable | None = None,
) -> Variable:
    """The best tag sequences: [rows, 1] with the input's LoD, or [N, S] padded with 0.

    `param_attr` names the parameter of `linear_chain_crf`. With `label`, the result is 1 where the
    decoded tag is right and 0 elsewhere. A sequence with no legal path is an error.
    """
    layer = ChainLayer("crf_decoding", input, param_attr, allowed_transitions, trains=False)
    return layer.apply({"Label": label, "Length": length, "Mask": mask}, "ViterbiPath")[0]


@fluid_op("crf_marginals")
def _crf_marginals(
    Emission: LoDValue, Transition: Value, Length: Value | None = None, Mask: Value | None = None
) -> LoDValue:
    chains = Chains(Emission, Length, Mask)
    log_z, workspace = crf_cost(chains.scores, Transition, None, chains.offsets)
    ones = validated(full(log_z.shape, 1, Transition.dtype), not_equal(log_z, -math.inf), problem=NO_PATH)
    return chains.unpack(crf_cost_backward(ones, chains.scores, Transition, None, chains.offsets, workspace)[0])


def crf_marginals(
    input: Variable,
    param_attr: AttrSpec,
    length: Variable | None = None,
    *,
    allowed_transitions: Array | None = None,
    mask: Variable | None = None,
) -> Variable:
    """Each token's probability of each tag, laid out like `input`, and zero in the padding.

    The arguments are those of `crf_decoding`, and as there, a sequence with no legal path is an error.
    """
    layer = ChainLayer("crf_marginals", input, param_attr, allowed_transitions, trains=False)
    return layer.apply({"Length": length, "Mask": mask}, "Out")[0]


@fluid_op("crf_nbest")
def _crf_nbest(
    Emission: LoDValue, Transition: Value, Length: Value | None = None, Mask: Value | None = None, *, k: int
) -> dict[str, Value | LoDValue]:
    require(1 <= k <= MAX_PATHS, f"k must be from 1 to {MAX_PATHS}, not {k}")
    chains = Chains(Emission, Length, Mask)
    paths, lags = best_paths(chains.scores, Transition, chains.offsets, k)
    best_cost = crf_cost(chains.scores, Transition, flatten(narrow(paths, 1, 0, 1)), chains.offsets)[0]
    return {"Paths": chains.unpack(paths), "LogProbs": -(expand_dims(best_cost, 1) + cast(lags, best_cost.dtype))}


def crf_nbest(
    input: Variable,
    param_attr: AttrSpec,
    k: int,
    length: Variable | None = None,
    *,
    allowed_transitions: Array | None = None,
    mask: Variable | None = None,
) -> tuple[Variable, Variable]:
    """The `k` best paths, [rows, k] or [N, S, k], best first, and their log probabilities, [sequences, k].

    Where fewer than `k` paths exist, the rest repeat the best and have a log probability of -inf. The other
    arguments are those of `crf_decoding`, and as there, a sequence with no legal path is an error.
    """
    if not isinstance(k, numbers.Integral):
        raise fail(f"crf_nbest: k must be an integer, not {k!r}")
    layer = ChainLayer("crf_nbest", input, param_attr, allowed_transitions, trains=False)
    paths, log_probs = layer.apply({"Length": length, "Mask": mask}, "Paths", "LogProbs", k=k)
    return paths, log_probs
