"""Softmax over rows, with its loss, in passes over one row while that is in cache."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.elementwise import lanes as scalar
from graphcore_ops.cpu.native.generating import Code, Pointer, generated, unravel
from graphcore_ops.cpu.native.jit import inline, kernel
from graphcore_ops.cpu.native.simd import (
    all_sum,
    exp_of_negative,
    first_lane,
    lanes,
    load_first,
    pointer,
    store_first,
    zero,
)
from graphcore_ops.cpu.sequence.chains import row_maximum
from graphcore_ops.cpu.tables.arguments import Each, Span
from graphcore_ops.cpu.tables.arrays import is_one
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import INDEX, is_single_or_double
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.nn import labels as portable_loss
from graphcore_ops.primitives.nn import softmax as portable
from graphcore_ops.primitives.tensor.rows import check_indices

_WORK_PER_ELEMENT = 60
# A softmax across planes takes up to so many pixels at a time.
_PIXELS = 32


def _suits(x: Array) -> bool:
    return is_single_or_double(x.dtype) and bool(x.size)


def _by_rows(xp: ArrayModule, function: Any, matrix: Array, *arguments: Any) -> Any:
    tasks = task_count(_WORK_PER_ELEMENT * matrix.size, matrix.shape[0])
    return xp.launch(function, matrix, *arguments, Span(matrix.shape[0]), tasks=tasks)


def _along(xp: ArrayModule, x: Array, axis: int, logarithm: bool, out: Array | None) -> Any:
    if not _suits(x):
        return (portable.log_softmax if logarithm else portable.softmax).function(xp, x, axis, out=out)
    out = xp.empty(x.shape, x.dtype) if out is None else out
    if not all(map(is_one, inner := x.shape[axis:][1:])):
        planes = xp.ascontiguousarray(x).reshape(-1, x.shape[axis], math.prod(inner))
        tasks, length = task_count(_WORK_PER_ELEMENT * x.size, x.size), planes.shape[2]
        width = min(_PIXELS, 1 << (length - 1).bit_length()) if isinstance(length, int) else _PIXELS
        xp.launch(
            _across_planes(logarithm=logarithm, width=width),
            planes,
            out.reshape(planes.shape),
            Each(xp.empty((tasks, x.shape[axis], width), x.dtype)),
            tasks=tasks,
        )
        return out
    rows, no_labels = xp.ascontiguousarray(x).reshape(-1, x.shape[axis]), (np.empty(0, INDEX), np.empty(0, x.dtype))
    _by_rows(xp, _softmax, rows, out.reshape(rows.shape), logarithm, *no_labels)
    return out


def softmax(xp: ArrayModule, x: Array, axis: int, *, out: Array | None = None) -> Any:
    return _along(xp, x, axis, False, out)


def log_softmax(xp: ArrayModule, x: Array, axis: int, *, out: Array | None = None) -> Any:
    return _along(xp, x, axis, True, out)


def softmax_loss(xp: ArrayModule, logits: Array, labels: Array) -> Any:
    if not _suits(logits):
        return portable_loss.softmax_loss.function(xp, logits, labels)
    require(labels.shape[0] == logits.shape[0], f"there are {labels.shape[0]} labels for {logits.shape[0]} rows")
    loss, probabilities = xp.empty(labels.shape, logits.dtype), xp.empty(logits.shape, logits.dtype)
    indices = xp.ascontiguousarray(labels.astype(INDEX, copy=False))
    if _by_rows(xp, _softmax, xp.ascontiguousarray(logits), probabilities, False, indices, loss):
        check_indices(labels, logits.shape[1], "label")
    return loss, probabilities


def softmax_loss_slope(
    xp: ArrayModule, probabilities: Array, labels: Array, weights: Array, *, out: Array | None = None
) -> Any:
    if not _suits(probabilities):
        return portable_loss.softmax_loss_slope.function(xp, probabilities, labels, weights, out=out)
    require(weights.shape[0] == labels.shape[0] == probabilities.shape[0], "there must be one gradient for each row")
    out = xp.empty(probabilities.shape, probabilities.dtype) if out is None else out
    _by_rows(xp, _slope, *map(xp.ascontiguousarray, (probabilities, labels.astype(INDEX, copy=False), weights)), out)
    return out


@generated
def _across_planes(code: Code, x: Pointer, y: Pointer, rows: Pointer, *, logarithm: bool, width: int) -> None:
    """Along the middle axis, as of each pixel's classes. It works on a copy, since planes may share cache sets."""
    count, classes, length = x.shape
    vectors = (length + (width - 1)) // width
    for unit in code.loop(*code.share(count * vectors)):
        image, vector = unravel(unit, [vectors])
        first, left = image * classes * length + vector * width, code.smaller(length - vector * width, width)
        top, total = [x.filled(width, -math.inf)], [x.filled(width, 0)]
        for k in code.loop(0, classes, carrying=top):
            (rows + k * width).store(score := (x + first + k * length).load_first(width, left))
            top[0] = scalar.maximum(score, top[0])
        for k in code.loop(0, classes, carrying=total):
            shifted = (rows + k * width).load(width) - top[0]
            total[0] += (weight := scalar.exp_of_negative(shifted))
            (rows + k * width).store(shifted if logarithm else weight)
        shift = scalar.log(total[0]) if logarithm else total[0]
        for k in code.loop(0, classes):
            stored = (rows + k * width).load(width)
            (y + first + k * length).store_first(left, stored - shift if logarithm else stored / shift)


@inline
def softmax_row(source: Any, target: Any, width: int, logarithm: bool) -> tuple[float, float]:
    """Gives the largest score, and the sum of `exp(score - largest)`."""
    step, lowest, top, total = lanes(source), zero(source) - math.inf, row_maximum(source, width), 0.0
    for start in range(0, width, 256 * step):
        sums = zero(source)
        for j in range(start, min(start + 256 * step, width), step):
            weight = exp_of_negative(load_first(source + j, min(width - j, step), lowest) - top)
            store_first(target + j, min(width - j, step), weight)
            sums += weight
        total += first_lane(all_sum(sums))
    log_total = math.log(total) if logarithm else 0.0
    for j in range(0, width, step):
        count = min(width - j, step)
        if logarithm:
            store_first(target + j, count, load_first(source + j, count, lowest) - top - log_total)
        else:
            store_first(target + j, count, load_first(target + j, count, lowest) / total)
    return first_lane(top), total


@kernel
def _softmax(x: Array, out: Array, logarithm: bool, labels: Array, loss: Array, first: int, last: int) -> bool:
    """True if a label is out of range."""
    width = x.shape[1]
    for row in range(first, last):
        source = pointer(x) + row * width
        top, total = softmax_row(source, pointer(out) + row * width, width, logarithm)
        if len(labels):
            if not 0 <= labels[row] < width:
                return True
            loss[row] = math.log(total) - (source[labels[row]] - top)
    return False


@kernel
def _slope(probabilities: Array, labels: Array, weights: Array, out: Array, first: int, last: int) -> None:
    width, step = out.shape[1], lanes(pointer(out))
    for row in range(first, last):
        source, target, weight = pointer(probabilities) + row * width, pointer(out) + row * width, weights[row]
        for j in range(0, width, step):  # an ignored row may be padding, whose softmax is NaN
            count = min(width - j, step)
            store_first(target + j, count, load_first(source + j, count if weight != 0 else 0, zero(source)) * weight)
        if 0 <= labels[row] < width:
            target[labels[row]] -= weight
