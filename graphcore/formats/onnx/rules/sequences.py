"""Offsets, the row indices that follow from them, and copies and sums of rows."""

import math
from collections.abc import Sequence

from graphcore.formats.onnx.builder import Dim, Tensor
from graphcore.formats.onnx.rules.tensors import scatter
from graphcore.formats.onnx.translation import Translator, rule
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.primitives.sequence.segments import GAP

Pair = tuple[Tensor, Tensor]


def lengths_of(offsets: Tensor) -> Tensor:
    return offsets[1:] - offsets[:-1]


def offsets_of(g: Translator, lengths: Tensor) -> Tensor:
    return g.CumSum(g.Concat([0], lengths, axis=0), 0)


def longest_of(g: Translator, lengths: Tensor) -> Tensor:
    return g.ReduceMax(g.Concat([0], lengths, axis=0), keepdims=0)


def tally(g: Translator, numbers: Tensor, count: Dim) -> Tensor:
    """How often each number below `count` occurs."""
    return g.ScatterElements(g.full([count], 0), numbers, g.Expand(1, g.Shape(numbers)), reduction="add")


def owners_of(g: Translator, offsets: Tensor) -> Tensor:
    """The sequence of each row, which is the number of sequences that end at or before it."""
    return g.CumSum(tally(g, offsets[1:], offsets[-1] + 1), 0)[:-1]


def runs(g: Translator, starts: Tensor, lengths: Tensor) -> Pair:
    """`range(start, start + length)` for each pair, end to end, and the offsets of those runs."""
    offsets = offsets_of(g, lengths)
    return (starts - offsets[:-1])[owners_of(g, offsets)] + g.arange(offsets[-1]), offsets


def inverse(g: Translator, order: Tensor) -> Tensor:
    return g.ScatterElements(order, order, g.arange(order.size()))


def _one_each(g: Translator, numbers: Tensor, count: Dim, what: str) -> Tensor:
    numbers = numbers.astype(INDEX).reshape(-1)
    return g.unless(~g.Equal(numbers.size(), count), f"there are not as many {what} as sequences", numbers)


# Offsets


@rule
def sequence_lengths(g: Translator, offsets: Tensor) -> Tensor:
    return lengths_of(offsets)


@rule
def row_owners(g: Translator, offsets: Tensor, rows: Dim) -> Tensor:
    return owners_of(g, offsets)


@rule
def same_offsets(g: Translator, offsets: Tensor, other: Tensor) -> Tensor:
    return g.unless(~g.Equal(offsets, other), "sequence lengths differ", offsets)


@rule
def covering(g: Translator, offsets: Tensor, rows: Dim) -> Tensor:
    return g.unless(~g.Equal(offsets[-1], rows), "the sequence lengths do not add up to the rows", offsets)


@rule
def as_offsets(g: Translator, numbers: Tensor, rows: Dim) -> Tensor:
    offsets = numbers.astype(INDEX)
    wrong = g.Concat(~g.Equal(offsets[:1], 0), lengths_of(offsets) < 0, axis=0)
    return covering(g, g.unless(wrong, "a LoD takes offsets that rise from 0", offsets), rows)


@rule
def rescaled_offsets(g: Translator, offsets: Tensor, width: Dim, new_width: Dim) -> Tensor:
    elements = offsets * width
    return g.unless(elements % new_width > 0, "a sequence does not fill whole rows", elements / new_width)


@rule
def chained_offsets(g: Translator, parts: Sequence[Tensor]) -> Tensor:
    return offsets_of(g, g.Concat(*map(lengths_of, parts), axis=0))


@rule
def unmasked_rows(g: Translator, mask: Tensor) -> Pair:
    return g.NonZero(mask.reshape(-1))[0], offsets_of(g, g.ReduceSum(mask.astype(INDEX), [1], keepdims=0))


@rule
def unpadded_rows(g: Translator, lengths: Tensor, count: Dim, width: Dim) -> Pair:
    lengths = _one_each(g, lengths, count, "lengths")
    lengths = g.unless((lengths < 0) | (lengths > width), "a length is outside the padded width", lengths)
    return runs(g, g.arange(count) * width, lengths)


# Row indices


@rule
def end_rows(g: Translator, offsets: Tensor, *, last: bool) -> Tensor:
    return g.Where(lengths_of(offsets) > 0, offsets[1:] - 1 if last else offsets[:-1], GAP)


@rule
def reversed_rows(g: Translator, offsets: Tensor, rows: Dim) -> Tensor:
    return (offsets[:-1] + offsets[1:] - 1)[owners_of(g, offsets)] - g.arange(rows)


@rule
def padded_rows(g: Translator, offsets: Tensor, width: Dim | None) -> Tensor:
    if width is None:
        width = longest_of(g, lengths_of(offsets))
    else:
        offsets = g.unless(lengths_of(offsets) > width, "a sequence is longer than the padded width", offsets)
    grid = offsets[:-1].unsqueeze(1) + g.arange(width)
    return g.Where(grid < offsets[1:].unsqueeze(1), grid, GAP)


@rule
def neighbour_rows(g: Translator, offsets: Tensor, rows: Dim, first: Dim, width: Dim) -> Tensor:
    owners, taps = owners_of(g, offsets).unsqueeze(1), g.arange(rows).unsqueeze(1) + (g.arange(width) + first)
    return g.Where((taps >= offsets[owners]) & (taps < offsets[owners + 1]), taps, GAP)


@rule
def sliced_rows(g: Translator, offsets: Tensor, skips: Tensor, lengths: Tensor) -> Pair:
    count = offsets.size() - 1
    skips, lengths = _one_each(g, skips, count, "offsets"), _one_each(g, lengths, count, "lengths")
    wrong = (skips < 0) | (lengths < 0) | (skips + lengths > lengths_of(offsets))
    return runs(g, offsets[:-1] + skips, g.unless(wrong, "a slice does not fit its sequence", lengths))


@rule
def joined_rows(g: Translator, parts: Sequence[Tensor], heights: Sequence[Dim]) -> list[Tensor]:
    offsets = sum(parts[1:], parts[0])
    starts, targets = offsets[:-1], []
    for part in parts:
        lengths = _one_each(g, lengths_of(part), offsets.size() - 1, "sequences to join")
        targets.append(runs(g, starts, lengths)[0])
        starts = starts + lengths
    return [offsets, *targets]


@rule
def repeated_rows(g: Translator, offsets: Tensor, groups: Tensor) -> Pair:
    picks = owners_of(g, _one_each(g, groups, offsets.size(), "repeat counts"))
    return runs(g, offsets[picks], lengths_of(offsets)[picks])


@rule
def rows_where(g: Translator, condition: Tensor, offsets: Tensor) -> Pair:
    return g.NonZero(condition)[0], offsets_of(g, condition.astype(INDEX))[offsets]


@rule
def kept_rows(g: Translator, tokens: Tensor, offsets: Tensor, *, dropped: Sequence[int], merge: bool) -> Pair:
    tokens, rows = tokens.astype(INDEX), g.arange(tokens.size())
    kept = rows >= 0
    if merge:
        kept = g.Equal(rows, offsets[owners_of(g, offsets)]) | ~g.Equal(tokens, tokens[rows - 1])
    for token in dropped:
        kept &= ~g.Equal(tokens, token)
    return rows_where(g, kept, offsets)


# Rows. In ONNX the index GAP is the last row, so these add a row for it.


@rule
def copy_rows(g: Translator, x: Tensor, sources: Tensor, *, fill: Tensor | None = None) -> Tensor:
    return g.Concat(x, g.full([1, *x.shape[1:]], 0 if fill is None else fill, x.dtype), axis=0)[sources]


@rule
def sum_rows(g: Translator, x: Tensor, targets: Tensor, height: Dim) -> Tensor:
    row, targets = x.shape[targets.ndim :], targets.reshape(-1)
    zeros = g.full([height + 1, *row], 0, x.dtype)
    return scatter(g, zeros, targets, x.reshape(targets.size(), *row), 1 + len(row), "add")[:-1]


@rule
def merge_rows(g: Translator, parts: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    return g.Concat(*parts, axis=0)[inverse(g, g.Concat(*targets, axis=0))]


@rule
def segment_argmax(g: Translator, x: Tensor, offsets: Tensor) -> Tensor:
    (height, width), owners = x.shape, owners_of(g, offsets)
    shape, x = [offsets.size() - 1, width], g.Where(g.IsNaN(x), math.inf, x)
    top = scatter(g, g.full(shape, -math.inf, x.dtype), owners, x, 2, "max")
    rows = g.Where(g.Equal(x, top[owners]), g.arange(height).unsqueeze(1), height)
    first = scatter(g, g.full(shape, height), owners, rows, 2, "min")
    return g.Where(first < height, first * width + g.arange(width), GAP)
