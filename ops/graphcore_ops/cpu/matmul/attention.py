"""Attention, a few queries at a time. Their scores stay in the nearest cache, and the whole matrix never exists."""

import math
import operator
from typing import Any, NamedTuple

from graphcore_ops.cpu.convolution.panels import Tile, multiply_tile, tile_for
from graphcore_ops.cpu.elementwise.lanes import Lanes, across, exp_of_negative, select
from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated, unravel
from graphcore_ops.cpu.native.target import VECTOR_BYTES
from graphcore_ops.cpu.native.tiles import TILE
from graphcore_ops.cpu.native.transposing import transpose_matrix
from graphcore_ops.cpu.tables.arguments import Each
from graphcore_ops.cpu.tables.arrays import strided
from graphcore_ops.cpu.tables.integers import key_of
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule

_WORK_PER_SCORE = 30


class _Matrices(NamedTuple):
    """One for each sample and head. Its rows are dense."""

    first: Any
    steps: tuple[Any, ...]

    def of(self, sample: Int, head: Int) -> Any:
        return self.first + (sample * self.steps[0] + head * self.steps[1])


def _matrices(xp: ArrayModule, x: Array, shape: tuple[Any, ...]) -> _Matrices:
    first, steps = strided(x := xp.broadcast_to(x, shape))
    if key_of(steps[-1]) != 1:
        first, steps = strided(xp.ascontiguousarray(x))
    return _Matrices(first, steps[:-1])


def attend(xp: ArrayModule, q: Array, k: Array, v: Array, masks: Any, shape: Any, *, scale: float, gain: float) -> Any:
    (batch, heads, queries, keys), depth, width = shape, q.shape[-1], int(v.shape[-1])
    if k.shape[-1] != depth or v.shape[-2] != keys:
        raise OperandError(f"queries of {list(q.shape)} and keys of {list(k.shape)} do not fit {list(v.shape)}")
    if not (q.size and k.size and v.size and math.prod(shape)):
        return xp.zeros((batch, queries, heads, width), q.dtype)
    shapes = (queries, depth), (keys, depth), (keys, width), *[(queries, keys)] * len(masks)
    given = [_matrices(xp, x, (batch, heads, *own)) for x, own in zip((q, k, v, *masks), shapes, strict=True)]
    y, scoring = xp.empty((batch, queries, heads, width), q.dtype), Tile(*TILE, VECTOR_BYTES // q.itemsize)
    mixing = tile_for(width, q.dtype)
    mixing = mixing._replace(rows=scoring.rows, vectors=min(mixing.vectors, scoring.vectors))
    tiles = batch * heads * ((queries + (scoring.rows - 1)) // scoring.rows)
    tasks = task_count(math.prod(shape) * (depth + width + _WORK_PER_SCORE), tiles)
    length, pitch = (keys + (scoring.width - 1)) // scoring.width * scoring.width, width + -width % mixing.width
    scratch = [Each(xp.empty((tasks, count, length), q.dtype)) for count in (depth, pitch, scoring.rows)]
    kernel = _attend(scoring=scoring, mixing=mixing, scale=scale, gain=gain)
    xp.launch(kernel, *given[:3], tuple(given[3:]), y, keys, *scratch, tasks=tasks)
    return y


def _pack(
    code: Code, panels: tuple[Pointer, Pointer], k: Pointer, k_row: Int, v: Pointer, v_row: Int, keys: Int, width: Int,
    scoring: Tile, mixing: Tile,
) -> None:  # fmt: skip
    """One head's keys, transposed, and its values."""
    (depth, length), pitch = panels[0].shape, panels[1].shape[0]
    code.clear(panels[0] + (length - scoring.width) * depth, scoring.width * depth)
    for key in code.loop(0, keys, scoring.width):
        size = code.smaller(keys - key, scoring.width), depth
        code.call(transpose_matrix, panels[0] + key * depth, scoring.width, k + key * k_row, k_row, *size)
    for panel in code.loop(0, pitch // mixing.width):
        columns = [v + mixing.column(code, panel, j, width) for j in range(mixing.vectors)]
        for key in code.loop(0, keys):
            for j, column in enumerate(columns):
                target = panels[1] + ((panel * keys + key) * mixing.width + j * mixing.lanes)
                target.store((column + key * v_row).load(mixing.lanes))


def _exponentiate(code: Code, scores: Pointer, masks: list[list[Pointer]], keys: Int, scale: float) -> list[Lanes]:
    """Turns each row of products into weights, and gives its sum in every lane."""
    lanes, length, lowest = scores.lanes, scores.shape[1], scores.filled(scores.lanes, -math.inf)
    rows, whole = [scores + i * length for i in range(len(masks))], keys - keys % lanes
    tops = [lowest] * len(rows)
    for first, last, is_whole in (0, whole, True), (whole, length, False):
        for j in code.loop(first, last, lanes, tops):
            for i, row in enumerate(rows):
                score = (row + j).load(lanes) * scale
                for mask in masks[i]:
                    score += (mask + j).load(lanes) if is_whole else (mask + j).load_first(lanes, keys - j)
                score = score if is_whole else select((keys - j).exceeds_lanes(lanes), score, lowest)
                (row + j).store(score)
                tops[i] = _larger(score, tops[i])
    totals, wide = [], TILE[1] * lanes  # an exponential is a long chain of steps, so several vectors go side by side
    for row, top in zip(rows, [across(top, _larger) for top in tops], strict=True):
        total, shift = [scores.filled(wide, 0.0)], top.repeated(wide)
        for j in code.loop(0, length, wide, total):
            (row + j).store(weight := exp_of_negative((row + j).load(wide) - shift))
            total[0] += weight
        totals.append(across(total[0], operator.add))
    return totals


def _larger(a: Lanes, b: Lanes) -> Lanes:
    """A NaN need not win, since it spoils the sum anyway."""
    return select(a > b, a, b)


@generated
def _attend(
    code: Code, q: _Matrices, k: _Matrices, v: _Matrices, masks: Any, y: Pointer, keys: Int,
    k_panels: Pointer, v_panels: Pointer, scores: Pointer, *, scoring: Tile, mixing: Tile, scale: float, gain: float,
) -> None:  # fmt: skip
    """A unit of work is one tile of queries in one head. The last query may repeat."""
    (batch, queries, heads, width), (depth, length) = y.shape, k_panels.shape
    tiles, weights = (queries + (scoring.rows - 1)) // scoring.rows, [scores + i * length for i in range(scoring.rows)]
    start, stop = code.share(batch * heads * tiles)
    for unit in code.loop(start, stop):
        sample, head, tile = unravel(unit, (heads, tiles))
        with code.when(tile.equals(0) | unit.equals(start)):
            sources = k.of(sample, head), k.steps[2], v.of(sample, head), v.steps[2]
            _pack(code, (k_panels, v_panels), *sources, keys, width, scoring, mixing)
        numbers = [code.smaller(tile * scoring.rows + i, queries - 1) for i in range(scoring.rows)]
        rows = [[each.of(sample, head) + number * each.steps[2] for each in (q, *masks)] for number in numbers]
        for key in code.loop(0, keys, scoring.width):
            sums = multiply_tile(code, scoring, [row[0] for row in rows], lambda d: d, k_panels + key * depth, depth)
            for cell, total in enumerate(sums):
                (weights[cell // scoring.vectors] + key + cell % scoring.vectors * scoring.lanes).store(total)
        totals = _exponentiate(code, scores, [row[1:] for row in rows], keys, scale)
        factors = [gain / total.repeated(mixing.lanes) for total in totals]
        for panel in code.loop(0, v_panels.shape[0] // mixing.width):
            sums = multiply_tile(code, mixing, weights, lambda j: j, v_panels + panel * keys * mixing.width, keys)
            for cell, total in enumerate(sums):
                i, j = divmod(cell, mixing.vectors)
                target = y + ((sample * queries + numbers[i]) * heads + head) * width
                (target + mixing.column(code, panel, j, width)).store(total * factors[i])
