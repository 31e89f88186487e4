"""The linear-chain CRF, as sweeps along the sequences.

A sweep's state is the score of arriving at each tag from the rows before. Each row's scores have their maximum taken
off, so that rounding does not grow with the length.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphcore.formats.onnx.builder import Inexpressible, Tensor
from graphcore.formats.onnx.rules.nn import pick_labelled
from graphcore.formats.onnx.rules.recurrent import at_ends, sweep
from graphcore.formats.onnx.rules.sequences import lengths_of, owners_of
from graphcore.formats.onnx.rules.tensors import top_of_rows
from graphcore.formats.onnx.translation import Translator, rule
from graphcore_ops.ir.dtypes import DOUBLE, INDEX
from graphcore_ops.primitives.sequence.crf import NO_PATH

Combine = Callable[[Translator, Tensor], Tensor]


def _maximum(g: Translator, x: Tensor) -> Tensor:
    return g.ReduceMax(x, [1], keepdims=0)


def _shift(g: Translator, x: Tensor) -> Tensor:
    """The maximum along axis 1, kept finite so that it can be subtracted from -inf."""
    return g.Max(g.ReduceMax(x, [1]), float(np.finfo(x.dtype).min))


def _log_sum_exp(g: Translator, x: Tensor) -> Tensor:
    shift = _shift(g, x)
    return g.Squeeze(g.Log(g.ReduceSum(g.Exp(x - shift), [1])) + shift, [1])


def _centred(g: Translator, emission: Tensor) -> Tensor:
    """Huge scores would round away the weights that are added to them."""
    return emission - _shift(g, emission)


def _without_nan(g: Translator, x: Tensor) -> Tensor:
    """No best path goes through a NaN."""
    return g.Where(g.IsNaN(x), -math.inf, x)


def _for_each_sequence(g: Translator, row: Tensor, offsets: Tensor) -> Tensor:
    return g.Expand(row, g.vector([offsets.size() - 1, 1]))


def _scores(
    g: Translator, x: Tensor, first: Tensor, moves: Tensor, offsets: Tensor, combine: Combine, reverse: bool = False
) -> list[Tensor]:
    """For each row: the scores of the paths that arrive at each tag, those with the row's own, and their shift."""

    def step(arriving: Tensor, row: Tensor) -> list[Tensor]:
        shift = _shift(g, arriving + row)
        return [combine(g, (arriving + row - shift).unsqueeze(2) + moves), arriving, shift]

    records = [(x.size(1), x.dtype), (1, x.dtype)]
    arriving, shifts = sweep(g, offsets, [x], [_for_each_sequence(g, first, offsets)], step, records, reverse)
    return [arriving, arriving + x - shifts, shifts]


def _final(g: Translator, scores: Tensor, end: Tensor, offsets: Tensor) -> Tensor:
    """The scores of each sequence's whole paths, by their last tag. An empty sequence has zeros."""
    return at_ends(g, scores + end, offsets, g.full([offsets.size() - 1, end.size()], 0, end.dtype))


def _without_path(g: Translator, scores: Tensor, best: Tensor) -> Tensor:
    return g.Concat(g.IsNaN(scores).reshape(-1), ~(best > -math.inf), axis=0)


@rule
def viterbi(g: Translator, emission: Tensor, transition: Tensor, offsets: Tensor) -> Tensor:
    x, weights = _centred(g, _without_nan(g, emission)), _without_nan(g, transition)
    start, end, moves = weights[0], weights[1], weights[2:]
    scores, moves_into = _scores(g, x, start, moves, offsets, _maximum)[1], g.Transpose(moves)

    def step_back(onward: Tensor, row: Tensor) -> list[Tensor]:
        tag = g.ArgMax(row + onward, axis=1, keepdims=0)
        return [moves_into[tag], tag.unsqueeze(1)]

    (path,) = sweep(g, offsets, [scores], [_for_each_sequence(g, end, offsets)], step_back, [(1, INDEX)], reverse=True)
    return g.unless(_without_path(g, scores, _maximum(g, _final(g, scores, end, offsets))), NO_PATH, path)


@rule
def best_paths(g: Translator, emission: Tensor, transition: Tensor, offsets: Tensor, k: int) -> list[Tensor]:
    """Viterbi over `k` slots for each tag, which hold its `k` best paths so far."""
    slots = emission.size(1) * k
    tags, weights = g.arange(slots) / k, _without_nan(g, transition).astype(DOUBLE)
    x = g.Gather(_centred(g, _without_nan(g, emission)).astype(DOUBLE), tags, axis=1)
    moves_into = g.Transpose(weights[2:][tags])
    start = g.Where(g.arange(slots) % k > 0, -math.inf, weights[0][tags])

    def step(arriving: Tensor, sources: Tensor, row: Tensor) -> list[Tensor]:
        best = g.op("TopK", (arriving + row).unsqueeze(1) + moves_into, [k], outputs=2)
        return [*map(g.Flatten, best), arriving + row, sources]

    initial = [_for_each_sequence(g, each, offsets) for each in (start, tags)]
    scores, sources = sweep(g, offsets, [x], initial, step, [(slots, DOUBLE), (slots, INDEX)])
    totals, last = top_of_rows(g, _final(g, scores, weights[1][tags], offsets), k)
    best = g.Gather(totals, [0], axis=1)
    last = g.Where(totals > -math.inf, last, g.Gather(last, [0], axis=1))

    def step_back(chosen: Tensor, row: Tensor) -> list[Tensor]:
        return [g.GatherElements(row, chosen, axis=1), chosen / k]

    (paths,) = sweep(g, offsets, [sources], [last], step_back, [(k, INDEX)], reverse=True)
    is_missing = g.Equal(lengths_of(offsets), 0).unsqueeze(1) & (g.arange(k) > 0)  # an empty sequence has one path
    paths = g.unless(_without_path(g, scores, best.reshape(-1)), NO_PATH, paths)
    return [paths, g.Where(is_missing, math.inf, best - totals)]


def _label_scores(g: Translator, emission: Tensor, transition: Tensor, labels: Tensor, offsets: Tensor) -> Tensor:
    """What each row adds to the score of the labelled path."""
    rows, owners, tags = g.arange(emission.size()), owners_of(g, offsets), emission.size(1)
    weights = transition.astype(DOUBLE).reshape(-1)
    moved = weights[g.Where(rows > offsets[owners], 2 + labels[rows - 1], 0) * tags + labels]
    ended = g.Where(rows + 1 < offsets[owners + 1], 0, weights[tags + labels])
    return pick_labelled(g, emission, labels).astype(DOUBLE) + moved + ended


@rule
def crf_cost(
    g: Translator, emission: Tensor, transition: Tensor, labels: Tensor | None, offsets: Tensor
) -> list[Tensor]:
    """The workspace is the forward scores."""
    x = _centred(g, emission)
    _, scores, shifts = _scores(g, x, transition[0], transition[2:], offsets, _log_sum_exp)
    terms = shifts.reshape(-1).astype(DOUBLE)
    if labels is None:
        terms += _shift(g, emission).reshape(-1).astype(DOUBLE)
    else:
        terms -= _label_scores(g, x, transition, labels, offsets)
    rest = _log_sum_exp(g, _final(g, scores, transition[1], offsets)).astype(DOUBLE)
    cost = g.ScatterElements(g.Where(lengths_of(offsets) > 0, rest, 0), owners_of(g, offsets), terms, reduction="add")
    return [cost if labels is None else g.Max(cost, 0).astype(emission.dtype), scores]


@rule
def crf_cost_backward(
    g: Translator,
    weights: Tensor,
    emission: Tensor,
    transition: Tensor,
    labels: Tensor | None,
    offsets: Tensor,
    forward: Tensor,
    *,
    unused: Sequence[int],
) -> list[Tensor | None]:
    """The marginals."""
    if labels is not None or 1 not in unused:
        raise Inexpressible("the gradient of a CRF's cost")
    moves_into = g.Transpose(transition[2:])
    onward = _scores(g, _centred(g, emission), transition[1], moves_into, offsets, _log_sum_exp, reverse=True)[0]
    return [g.Softmax(forward + onward, axis=1) * weights[owners_of(g, offsets)].unsqueeze(1), None]
