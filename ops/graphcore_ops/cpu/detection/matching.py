"""Greedy bipartite matching, and turning its matches into rows of targets."""

import numpy as np

from graphcore_ops.cpu.native.jit import helper, kernel
from graphcore_ops.ir.dtypes import BOOL, INDEX, SINGLE
from graphcore_ops.ir.errors import OperandError, require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.segments import GAP
from graphcore_ops.primitives.tensor.rows import check_indices

_LEAST_AFFINITY = 1e-6


def match_greedily(xp: ArrayModule, affinities: Array, offsets: Array, *, enough: float | None) -> tuple[Array, Array]:
    shape, dtype = (offsets.shape[0] - 1, affinities.shape[1]), affinities.dtype
    rows, matched = xp.empty(shape, np.dtype("int32")), xp.empty(shape, dtype)
    floors = dtype.type(_LEAST_AFFINITY), dtype.type(np.nan if enough is None else max(enough, _LEAST_AFFINITY))
    scratch = xp.empty(affinities.shape[:1], INDEX), xp.empty(shape[1:], BOOL)
    xp.launch(_match, *map(xp.ascontiguousarray, (affinities, offsets)), floors, *scratch, rows, matched)
    return rows, matched


@helper
def _best_free_column(affinities: Array, taken: Array, least: float) -> int:
    best, top = -1, least
    for column in range(len(affinities)):
        if affinities[column] >= top and not taken[column] and (best < 0 or affinities[column] > top):
            best, top = column, affinities[column]
    return best


@kernel
def _match(
    affinities: Array,
    offsets: Array,
    floors: tuple[float, float],
    wishes: Array,
    taken: Array,
    rows: Array,
    matched: Array,
) -> None:
    """Each free row wishes for its best free column, and looks again only when that is taken."""
    least, enough = floors[0], floors[1]
    for image in range(len(rows)):
        own, chosen, top = affinities[offsets[image] : offsets[image + 1]], rows[image], matched[image]
        for column in range(len(taken)):
            chosen[column], top[column], taken[column] = -1, 0, False
        for row in range(len(own)):
            wishes[row] = _best_free_column(own[row], taken, least)
            for column in range(len(taken)):
                wins = (own[row, column] >= enough) & (own[row, column] > top[column])
                chosen[column] = row if wins else chosen[column]
                top[column] = own[row, column] if wins else top[column]
        for _ in range(len(own)):
            winner, prize = -1, -1
            for row in range(len(own)):
                wish = wishes[row]
                if wish >= 0 and (winner < 0 or (own[row, wish], -wish) > (own[winner, prize], -prize)):
                    winner, prize = row, wish
            if winner < 0:
                break
            chosen[prize], top[prize], taken[prize], wishes[winner] = winner, own[winner, prize], True, -1
            for row in range(len(own)):
                if wishes[row] == prize:
                    wishes[row] = _best_free_column(own[row], taken, least)


def assigned_rows(
    xp: ArrayModule, matches: Array, offsets: Array, period: int, negatives: tuple[Array, Array] | None
) -> tuple[Array, Array]:
    images = matches.shape[0]
    if offsets.shape[0] - 1 != images:
        raise OperandError(f"there are targets for {len(offsets) - 1} images, and matches for {images}")
    rows, weights = xp.empty(matches.shape, INDEX), xp.empty(matches.shape, SINGLE)
    image = xp.launch(_assign, *map(xp.ascontiguousarray, (matches, offsets)), period, rows, weights) - 1
    if image >= 0:
        count = offsets[image + 1] - offsets[image]
        raise OperandError(f"image {image} is matched to row {matches[image].max()}, but has only {count}")
    if negatives is not None:
        columns, bounds = negatives
        require(
            len(bounds) - 1 == images, f"there are negatives for {len(bounds) - 1} images, and matches for {images}"
        )
        check_indices(columns, matches.shape[1], "negative index")
        where = np.arange(images).repeat(bounds[1:] - bounds[:-1]), columns
        rows[where], weights[where] = GAP, 1
    return rows, weights


@kernel
def _assign(matches: Array, offsets: Array, period: int, rows: Array, weights: Array) -> int:
    """The status is the first image with a match beyond its rows, counted from 1."""
    for image in range(len(matches)):
        start, highest, step = offsets[image], -1, max(period, 1)
        for column in range(matches.shape[1]):
            match = matches[image, column]
            highest = max(highest, match)
            rows[image, column] = GAP if match < 0 else (start + match) * period + column % step
            weights[image, column] = match >= 0
        if start + highest >= offsets[image + 1]:
            return image + 1
    return 0
