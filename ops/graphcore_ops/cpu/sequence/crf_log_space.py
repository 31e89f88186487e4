"""The CRF in log space and double precision, for the rare sequences whose probabilities underflow.

Each step is still a product of probabilities wherever that is safe. Only a tag whose sum comes out tiny takes
an exponential for each tag before it, which is slow, but exact for any scores.
"""

import math
from typing import NamedTuple

import numpy as np

from graphcore_ops.cpu.native.jit import helper, kernel
from graphcore_ops.ir.primitive import Array

# By item size: the least sum of probabilities that is trusted. Underflow beside it is far below rounding error.
TRUSTED = {4: 1e-26, 8: 1e-280}
_TRUSTED = TRUSTED[8]


class _Moves(NamedTuple):
    best: Array  # the weight of the best move into each tag
    chances: Array  # [from, to], beside that move


def _moves(w: Array) -> _Moves:
    best = w[2:].max(0)
    return _Moves(best, np.nan_to_num(np.exp(w[2:] - best)))


def fill_costs(x: Array, w: Array, labels: Array, offsets: Array, sequences: Array, cost: Array) -> None:
    moves = _moves(w := w.astype(np.float64))
    for sequence in sequences:
        rows = slice(offsets[sequence], offsets[sequence + 1])
        scores = x[rows].astype(np.float64)
        _forward(scores, w, moves, labels[rows], np.empty_like(scores), np.zeros_like(scores), exact := np.empty(1))
        cost[sequence] = exact[0]


def fill_gradients(
    x: Array, w: Array, labels: Array, offsets: Array, sequences: Array, g: Array, dx: Array, dw: Array
) -> None:
    """Write these sequences' rows of `dx`, and add their part to `dw`."""
    moves = _moves(w := w.astype(np.float64))
    chances_back = moves.chances.T.copy()
    for sequence in sequences:
        rows = slice(offsets[sequence], offsets[sequence + 1])
        scores, path = x[rows].astype(np.float64), labels[rows]
        alpha, predicted, gamma = np.full_like(scores, -np.inf), np.zeros_like(scores), np.zeros_like(scores)
        _forward(scores, w, moves, path, alpha, predicted, np.empty(1))
        if not np.isneginf(alpha[-1]).all():  # with no legal path the cost is infinite whatever the scores
            _backward(alpha, predicted, w, moves.chances, chances_back, gamma, float(g[sequence]), dw[2:])
            gamma[np.arange(len(path)), path] -= 1
            np.subtract.at(dw[2:], (path[:-1], path[1:]), g[sequence])
        dx[rows] = g[sequence] * gamma
        dw[:2] += g[sequence] * gamma[[0, -1]]


@helper
def _add_multiple(total: Array, factor: float, row: Array) -> None:
    for j in range(len(row) if factor != 0 else 0):
        total[j] += factor * row[j]


@helper
def _arrival(alpha: Array, t: int, w: Array, tag: int) -> tuple[float, float]:
    """The log-sum-exp of the ways from step `t` into `tag`, as their maximum and the sum scaled by it."""
    top, total = -math.inf, 0.0
    for i in range(alpha.shape[1]):
        top = max(top, alpha[t, i] + w[2 + i, tag])
    for i in range(alpha.shape[1]):
        score = alpha[t, i] + w[2 + i, tag]
        if score != -math.inf and not score < top - 50:
            total += math.exp(score - top)
    return top, total


@kernel
def _forward(x: Array, w: Array, moves: _Moves, labels: Array, alpha: Array, predicted: Array, cost: Array) -> None:
    cost[0] = _cost(x, w, moves, labels, alpha, predicted)


@helper
def _cost(x: Array, w: Array, moves: _Moves, labels: Array, alpha: Array, predicted: Array) -> float:
    """Fill `alpha` with log probabilities, the last row's including the end weights, and return the cost or log Z."""
    steps, tags = x.shape
    cost = 0.0
    for t in range(steps):
        centre = top = -math.inf
        for j in range(tags):
            centre = max(centre, x[t, j])
        for i in range(tags if t else 0):
            _add_multiple(predicted[t], math.exp(alpha[t - 1, i]), moves.chances[i])
        for j in range(tags):
            arriving, total = moves.best[j], predicted[t, j]
            if not total >= _TRUSTED:
                arriving, total = _arrival(alpha, t - 1, w, j) if t and x[t, j] != -math.inf else (w[0, j], 1.0)
            emitted = x[t, j] - centre if x[t, j] != centre else -math.inf if centre == -math.inf else 0.0
            alpha[t, j] = arriving + (w[1, j] if t == steps - 1 else 0.0) + emitted + math.log(total)
            top = alpha[t, j] if math.isnan(alpha[t, j]) or alpha[t, j] > top else top
        if top == -math.inf:
            return math.inf if len(labels) else -math.inf
        total = 0.0
        for j in range(tags):
            total += math.exp(alpha[t, j] - top)
        for j in range(tags):
            alpha[t, j] = alpha[t, j] - top - math.log(total)
        if not len(labels):
            cost += top + centre + math.log(total)
            continue
        label = labels[t]
        move = w[2 + labels[t - 1] if t else 0, label] + (w[1, label] if t == steps - 1 else 0.0)
        cost += (top - move) + (centre - x[t, label]) + math.log(total)
    return 0.0 if len(labels) and cost < 0 else cost


@kernel
def _backward(
    alpha: Array, predicted: Array, w: Array, chances: Array, chances_back: Array, gamma: Array, g: float, dw: Array
) -> None:
    """Share each tag's marginal among the tags before it, in proportion to their ways into it."""
    steps, tags = alpha.shape
    for j in range(tags):
        gamma[steps - 1, j] = math.exp(alpha[steps - 1, j])
    for t in range(steps - 2, -1, -1):
        ratio = predicted[t + 1]
        for j in range(tags):
            ratio[j] = gamma[t + 1, j] / ratio[j] if ratio[j] >= _TRUSTED else 0.0
            _add_multiple(gamma[t], ratio[j], chances_back[j])
        for i in range(tags):
            chance = math.exp(alpha[t, i])
            gamma[t, i] *= chance
            for j in range(tags if chance != 0 else 0):
                dw[i, j] += chance * ratio[j] * chances[i, j] * g
        for j in range(tags):
            if ratio[j] == 0 and gamma[t + 1, j] != 0:
                top, total = _arrival(alpha, t, w, j)
                for i in range(tags):
                    share = gamma[t + 1, j] * math.exp(alpha[t, i] + w[2 + i, j] - top) / total
                    gamma[t, i] += share
                    dw[i, j] += share * g
