"""The linear-chain conditional random field: its costs, marginals and best paths."""

import numbers

from graphcore.errors import wrong_type
from graphcore.fluid.layers._sequence.crf_batches import ChainLayer
from graphcore.fluid.param_attr import AttrSpec
from graphcore.program.variable import Variable
from graphcore_ops.ir.primitive import Array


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
        raise wrong_type(f"crf_nbest: k must be an integer, not {k!r}")
    layer = ChainLayer("crf_nbest", input, param_attr, allowed_transitions, trains=False)
    paths, log_probs = layer.apply({"Length": length, "Mask": mask}, "Paths", "LogProbs", k=k)
    return paths, log_probs
