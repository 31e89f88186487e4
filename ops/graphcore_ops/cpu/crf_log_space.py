"""The CRF in log space and double precision, for the rare sequences whose probabilities underflow.

It takes an exponential for each pair of tags at each step, so it is much slower, but exact for any scores.
"""

import math

import numpy as np

from graphcore_ops.cpu.jit import helper, kernel
from graphcore_ops.primitive import Array


def fill_costs(x: Array, w: Array, labels: Array, offsets: Array, sequences: Array, cost: Array) -> None:
    w = w.astype(np.float64)
    for sequence in sequences:
        rows = slice(offsets[sequence], offsets[sequence + 1])
        scores = x[rows].astype(np.float64)
        cost[sequence] = _forward(scores, w, labels[rows], np.empty_like(scores))


def fill_gradients(
    x: Array, w: Array, labels: Array, offsets: Array, sequences: Array, g: Array, dx: Array, dw: Array
) -> None:
    """Write these sequences' rows of `dx`, and add their part to `dw`."""
    w = w.astype(np.float64)
    for sequence in sequences:
        rows = slice(offsets[sequence], offsets[sequence + 1])
        scores, path = x[rows].astype(np.float64), labels[rows]
        alpha, gamma, pairs = np.full_like(scores, -np.inf), np.zeros_like(scores), np.zeros_like(w[2:])
        _forward(scores, w, path, alpha)
        if not np.isneginf(alpha[-1]).all():  # with no legal path the cost is infinite whatever the scores
            _backward(alpha, w, gamma, pairs)
            gamma[np.arange(len(path)), path] -= 1
            np.subtract.at(pairs, (path[:-1], path[1:]), 1)
        dx[rows] = g[sequence] * gamma
        dw += g[sequence] * np.vstack([gamma[0], gamma[-1], pairs])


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
def _forward(x: Array, w: Array, labels: Array, alpha: Array) -> float:
    """Fill `alpha` with log probabilities, the last row's including the end weights, and return the cost or log Z."""
    steps, tags = x.shape
    cost = 0.0
    for t in range(steps):
        centre = top = -math.inf
        for j in range(tags):
            centre = max(centre, x[t, j])
        for j in range(tags):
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
def _backward(alpha: Array, w: Array, gamma: Array, pairs: Array) -> None:
    """Share each tag's marginal among the tags before it, in proportion to their ways into it."""
    steps, tags = alpha.shape
    for j in range(tags):
        gamma[steps - 1, j] = math.exp(alpha[steps - 1, j])
    for t in range(steps - 2, -1, -1):
        for j in range(tags):
            if gamma[t + 1, j] != 0:
                top, total = _arrival(alpha, t, w, j)
                for i in range(tags):
                    share = gamma[t + 1, j] * math.exp(alpha[t, i] + w[2 + i, j] - top) / total
                    gamma[t, i] += share
                    pairs[i, j] += share
