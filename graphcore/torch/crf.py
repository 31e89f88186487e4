"""The linear-chain CRF, with pytorch-crf's interface and parameters."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from graphcore.optypes.registry import OP_TYPES
from graphcore.optypes.sequence.crf_batches import Chains
from graphcore.torch.operations import operation, refuse_torchscript
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import cast, logical_not
from graphcore_ops.primitives.sequence.crf import FORBIDDEN, forbid, viterbi
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.shaping import concatenate, expand_dims, flatten, reshape, swap_axes
from graphcore_runtime.computation import LoDValue

_REDUCTIONS = ("none", "sum", "mean", "token_mean")
_WEIGHTS = ("start_transitions", "end_transitions", "transitions")
_TOKENS = (0, 1)  # the axes of the batch and the steps, in either order


class CRF(nn.Module):
    """A conditional random field over `num_tags` tags.

    Emissions are [steps, batch, tags], or [batch, steps, tags] if `batch_first`. Tags and masks have the first two of
    those axes. A mask may leave out any tokens: the chain joins their neighbours, and their tags are never read.

    `allowed_transitions` is a bool [tags + 2, tags] array: the tags that may start, those that may end, and then the
    moves `[from, to]`. A state dict holds it as weights of -2**100, which a module with none of its own takes over.
    """

    __prepare_scriptable__ = refuse_torchscript

    def __init__(
        self, num_tags: int, batch_first: bool = False, *, allowed_transitions: ArrayLike | Tensor | None = None
    ) -> None:
        if num_tags <= 0:
            raise ValueError(f"invalid number of tags: {num_tags}")
        super().__init__()
        self.num_tags, self.batch_first = num_tags, batch_first
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))
        self.allowed_transitions = allowed_transitions
        self.reset_parameters()

    @property
    def allowed_transitions(self) -> Tensor | None:
        return self._allowed

    @allowed_transitions.setter
    def allowed_transitions(self, given: ArrayLike | Tensor | None) -> None:
        # As a buffer, it would add a key that pytorch-crf's state dicts lack.
        allowed = None if given is None else torch.as_tensor(given, device="cpu").clone()
        shape = (self.num_tags + 2, self.num_tags)
        if allowed is not None and (allowed.dtype != torch.bool or allowed.shape != shape):
            raise ValueError(f"allowed_transitions must be torch.bool{list(shape)}, not {_described(allowed)}")
        self._allowed = allowed

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._allowed is not None and not keep_vars:
            for name, allowed in zip(_WEIGHTS, (*self._allowed[:2], self._allowed[2:]), strict=True):
                if (weights := destination.get(prefix + name)) is not None:
                    mark = torch.tensor(FORBIDDEN).to(weights)
                    destination[prefix + name] = torch.where(allowed.to(weights.device), weights, mark)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        keys = [prefix + name for name in _WEIGHTS]
        shapes = [getattr(state_dict.get(key), "shape", None) for key in keys]
        if shapes == [getattr(self, name).shape for name in _WEIGHTS] and not state_dict[keys[0]].is_meta:
            # Averaging checkpoints may have rounded the marks, and half precision makes them -inf.
            marks = [state_dict[key].double() <= FORBIDDEN / 2 for key in keys]
            if (forbidden := torch.vstack(marks).cpu()).any():
                self._allowed = ~forbidden if self._allowed is None else self._allowed
                state_dict.update({key: state_dict[key].masked_fill(x, 0) for key, x in zip(keys, marks, strict=True)})
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def reset_parameters(self) -> None:
        """Draw each weight uniformly from -0.1 to 0.1."""
        for weights in (self.start_transitions, self.end_transitions, self.transitions):
            nn.init.uniform_(weights, -0.1, 0.1)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum") -> Tensor:
        """The log-likelihood of `tags`, so the loss is its negative.

        `reduction` is "sum", "mean" over the sequences, "token_mean", or "none" for a vector of [batch].
        """
        operands = self._operands(emissions, mask)
        _require_tokens(emissions, "tags", tags)
        if tags.dtype != torch.int64:
            if tags.is_floating_point():
                raise ValueError(f"tags must be integers, not {tags.dtype}")
            tags = tags.long()
        return self._reduced(_log_likelihood, tags, operands, reduction)

    def partial_log_likelihood(
        self, emissions: Tensor, candidates: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """The log probability of all paths that stay within `candidates`, a bool tensor shaped like `emissions`."""
        operands = self._operands(emissions, mask)
        if candidates.dtype != torch.bool or candidates.shape != emissions.shape:
            raise ValueError(f"candidates must be torch.bool{list(emissions.shape)}, not {_described(candidates)}")
        return self._reduced(_partial_log_likelihood, candidates, operands, reduction)

    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """Each sequence's best path, as a list with a tag for each token that the mask keeps."""
        if torch.compiler.is_compiling():  # no graph can make lists whose lengths depend on data
            return torch.compiler.disable(CRF._paths)(self, emissions, mask)  # type: ignore[no-any-return,no-untyped-call]
        return self._paths(emissions, mask)

    def _paths(self, emissions: Tensor, mask: Tensor | None) -> list[list[int]]:
        if torch.compiler.is_exporting():
            raise NotImplementedError("CRF.decode gives lists, which cannot be exported: use decode_padded")
        path, offsets = _packed_path.to_host(*self._operands(emissions, mask), batch_first=int(self.batch_first))
        tags = path.tolist()
        return [tags[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]

    def decode_padded(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The best paths as one tensor, laid out like `tags`, and 0 where the mask is off."""
        return _padded_path(*self._operands(emissions, mask), batch_first=int(self.batch_first))[0]

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each token's probability of each tag, laid out like `emissions`, and 0 where the mask is off."""
        return _marginals(*self._operands(emissions, mask), batch_first=int(self.batch_first))[0]

    def nbest(self, emissions: Tensor, k: int, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The `k` best paths, like `decode_padded`'s with a last axis of k, and their log probabilities, [batch, k].

        Where there are fewer paths, the rest repeat the best and have a log probability of -inf.
        """
        if isinstance(k, Tensor | float):
            raise TypeError(f"k must be an integer, not {k!r:.60}")
        paths, log_probs = _nbest(*self._operands(emissions, mask), batch_first=int(self.batch_first), k=k)
        return paths, log_probs

    def _operands(self, emissions: Tensor, mask: Tensor | None) -> list[Tensor]:
        """The emissions, the mask and the weights, in types that the kernels take."""
        if emissions.dim() != 3:
            raise ValueError(f"emissions must have dimension of 3, got {emissions.dim()}")
        if emissions.shape[2] != self.num_tags:
            raise ValueError(f"expected last dimension of emissions is {self.num_tags}, got {emissions.shape[2]}")
        if mask is None:
            mask = emissions.new_ones(emissions.shape[:2], dtype=torch.bool)
        _require_tokens(emissions, "mask", mask)
        floats = [emissions, self.start_transitions, self.end_transitions, self.transitions]
        dtype = torch.float64 if torch.float64 in (emissions.dtype, floats[-1].dtype) else torch.float32
        emissions, *weights = [x if x.dtype == dtype else x.to(dtype) for x in floats]
        if self._allowed is not None:
            weights.append(self._allowed.to(emissions.device))
        return [emissions, mask if mask.dtype == torch.bool else mask != 0, *weights]

    def _reduced(self, likelihood: Any, labels: Tensor, operands: Sequence[Tensor], reduction: str) -> Tensor:
        if reduction not in _REDUCTIONS:
            raise ValueError(f"invalid reduction: {reduction}")
        settings = {"batch_first": int(self.batch_first), "reduction": _REDUCTIONS.index(reduction)}
        result: Tensor = likelihood(operands[0], labels, *operands[1:], **settings)[0]
        return result


def _described(x: Tensor) -> str:
    return f"{x.dtype}{list(x.shape)}"


def _require_tokens(emissions: Tensor, name: str, x: Tensor) -> None:
    if emissions.shape[:2] != x.shape:
        shapes = f"{tuple(emissions.shape[:2])} and {tuple(x.shape)}"
        raise ValueError(f"the first two dimensions of emissions and {name} must match, got {shapes}")


# The rest is on Values. It arranges operands for Fluid's op types, and their results for PyTorch's users.


def _ordered(x: Value, batch_first: int) -> Value:
    """From the caller's order of axes to batch first, or back."""
    return x if batch_first else swap_axes(x, 0, 1)


def _tokens(mask: Value, emissions: Value, batch_first: int) -> Value:
    """The module has checked the mask's shape, so the plan need not."""
    return _ordered(reshape(mask, emissions.shape[:2]), batch_first)


def _transition(start: Value, end: Value, moves: Value, allowed: Value | None = None) -> Value:
    stacked = concatenate((expand_dims(start, 0), expand_dims(end, 0), moves), 0)
    return stacked if allowed is None else forbid(stacked, logical_not(allowed))


def _lowered(op_type: str, operands: Sequence[Value], batch_first: int, *labels: Value, **attrs: int) -> Any:
    emissions, mask, *weights = operands
    scores, *given = (LoDValue(_ordered(x, batch_first)) for x in (emissions, *labels))
    mask = _tokens(mask, emissions, batch_first)
    return OP_TYPES[op_type].function(scores, _transition(*weights), *given, Mask=mask, **attrs)


def _likelihood(
    op_type: str, emissions: Value, labels: Value, mask: Value, *weights: Value, batch_first: int, reduction: int
) -> list[Value]:
    each = -flatten(_lowered(op_type, (emissions, mask, *weights), batch_first, labels))
    if _REDUCTIONS[reduction] == "none":
        return [each]
    total = reduce_sum(each, (0,))
    if _REDUCTIONS[reduction] == "mean":
        total = total / each.shape[0]
    elif _REDUCTIONS[reduction] == "token_mean":
        total = total / reduce_sum(flatten(cast(mask, total.dtype)), (0,))
    return [reshape(total, ())]


_log_likelihood = operation("CRF", *[_TOKENS] * 3)(functools.partial(_likelihood, "linear_chain_crf"))
_partial_log_likelihood = operation("CRF.partial_log_likelihood", *[_TOKENS] * 3)(
    functools.partial(_likelihood, "partial_label_crf")
)


@operation("CRF.decode", _TOKENS, _TOKENS)
def _packed_path(emissions: Value, mask: Value, *weights: Value, batch_first: int) -> list[Value]:
    chains = Chains(LoDValue(_ordered(emissions, batch_first)), None, _tokens(mask, emissions, batch_first))
    return [flatten(viterbi(chains.scores, _transition(*weights), chains.offsets)), chains.offsets]


@operation("CRF.decode_padded", _TOKENS, _TOKENS)
def _padded_path(*operands: Value, batch_first: int) -> list[Value]:
    return [_ordered(_lowered("crf_decoding", operands, batch_first).value, batch_first)]


@operation("CRF.marginals", _TOKENS, _TOKENS)
def _marginals(*operands: Value, batch_first: int) -> list[Value]:
    return [_ordered(_lowered("crf_marginals", operands, batch_first).value, batch_first)]


@operation("CRF.nbest", _TOKENS, _TOKENS)
def _nbest(*operands: Value, batch_first: int, k: int) -> list[Value]:
    results = _lowered("crf_nbest", operands, batch_first, k=int(k))
    return [_ordered(results["Paths"].value, batch_first), results["LogProbs"]]
