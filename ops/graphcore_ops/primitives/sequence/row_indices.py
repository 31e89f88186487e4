"""Host primitives that turn offsets into row indices for `copy_rows`, and into the offsets of its result."""

from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import Dim, Shape, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.sequence.offsets import sequence_count
from graphcore_ops.primitives.sequence.segments import GAP

Pair = tuple[int, int]  # height, width
Sides = tuple[int, int, int, int]  # top, left, bottom, right


def _indices(*shape: Dim | None) -> TensorType:
    return TensorType(shape, INDEX)


def _lengths(offsets: Array) -> Any:
    return offsets[1:] - offsets[:-1]


def runs(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """`range(start, start + length)` for each pair, end to end, and the offsets of those runs."""
    offsets = np.zeros(len(lengths) + 1, INDEX)
    np.add.accumulate(lengths, out=offsets[1:])
    rows = (starts - offsets[:-1]).repeat(lengths)
    rows += np.arange(len(rows))
    return rows, offsets


def _require_count(found: int, count: int, what: str) -> None:
    if found != count:
        raise OperandError(f"there are {found} {what} for {count} sequences")


@primitive(infer=lambda offsets, last: _indices(sequence_count(offsets)), host=True)
def end_rows(xp: ArrayModule, offsets: Array, *, last: bool) -> Any:
    """Each sequence's first or last row."""
    starts, stops = offsets[:-1], offsets[1:]
    return np.where(starts == stops, GAP, stops - 1 if last else starts)


@primitive(infer=lambda offsets, rows: _indices(rows), host=True)
def reversed_rows(xp: ArrayModule, offsets: Array, rows: int) -> Any:
    return (offsets[:-1] + offsets[1:] - 1).repeat(_lengths(offsets)) - np.arange(rows)


@primitive(infer=lambda offsets, width: _indices(sequence_count(offsets), width), host=True)
def padded_rows(xp: ArrayModule, offsets: Array, width: int | None) -> Any:
    """A grid with the rows of one sequence on each line. It is `width` wide, or just wide enough."""
    longest = _lengths(offsets).max(initial=0)
    if width is not None and longest > width:
        raise OperandError(f"a sequence of length {longest} cannot be padded to {width}")
    grid = offsets[:-1, None] + np.arange(longest if width is None else width)
    np.putmask(grid, grid >= offsets[1:, None], GAP)
    return grid


@primitive(infer=lambda offsets, rows, first, width: _indices(rows, width), host=True)
def neighbour_rows(xp: ArrayModule, offsets: Array, rows: int, first: int, width: int) -> Any:
    """For each row, the `width` rows from `first` steps after it, as far as they are in its own sequence."""
    lengths = _lengths(offsets)
    taps = np.arange(first, first + width)[:, None] + np.arange(rows)
    np.putmask(taps, (taps < offsets[:-1].repeat(lengths)) | (taps >= offsets[1:].repeat(lengths)), GAP)
    return taps.T.copy()


def _sliced(offsets: Value, skips: Value, lengths: Value) -> tuple[TensorType, TensorType]:
    require_dtype("iu", skips)
    require_dtype("iu", lengths)
    return _indices(None), offsets.type


@primitive(infer=_sliced, several=True, host=True)
def sliced_rows(xp: ArrayModule, offsets: Array, skips: Array, lengths: Array) -> tuple[Array, Array]:
    """`lengths[i]` rows of each sequence, after its first `skips[i]`."""
    whole, skips, lengths = _lengths(offsets), skips.astype(INDEX).ravel(), lengths.astype(INDEX).ravel()
    _require_count(len(skips), len(whole), "offsets")
    _require_count(len(lengths), len(whole), "lengths")
    if (wrong := (np.minimum(skips, lengths) < 0) | (lengths > whole - skips)).any():
        i = wrong.argmax()
        raise OperandError(f"offset {skips[i]} and length {lengths[i]} do not fit sequence {i}, of length {whole[i]}")
    return runs(offsets[:-1] + skips, lengths)


@primitive(infer=lambda parts, heights: (parts[0].type, *map(_indices, heights)), several=True, host=True)
def joined_rows(xp: ArrayModule, parts: tuple[Array, ...], heights: tuple[int, ...]) -> tuple[Array, ...]:
    """For batches with these offsets, joined sequence by sequence: the new offsets, and where each one's rows go."""
    for part in parts:
        _require_count(len(part) - 1, len(parts[0]) - 1, "sequences to join")
    offsets = sum(parts[1:], parts[0].copy())
    starts, targets = offsets[:-1], []
    for part, height in zip(parts, heights, strict=True):
        lengths = _lengths(part)
        targets.append((starts - part[:-1]).repeat(lengths) + np.arange(height))
        starts = starts + lengths
    return offsets, *targets


@primitive(infer=lambda offsets, groups: (_indices(None), _indices(None)), several=True, host=True)
def repeated_rows(xp: ArrayModule, offsets: Array, groups: Array) -> tuple[Array, Array]:
    """Each sequence, once for each member of its group. `groups` are offsets too."""
    _require_count(len(groups) - 1, len(offsets) - 1, "repeat counts")
    repeats = _lengths(groups)
    return runs(offsets[:-1].repeat(repeats), _lengths(offsets).repeat(repeats))


def _kept(tokens: Value, offsets: Value, **_: Any) -> tuple[TensorType, TensorType]:
    require_dtype("iu", tokens)
    return _indices(None), offsets.type


@primitive(infer=_kept, several=True, host=True)
def kept_rows(
    xp: ArrayModule, tokens: Array, offsets: Array, *, dropped: tuple[int, ...], merge: bool = False
) -> tuple[Array, Array]:
    """The tokens that are not `dropped`. With `merge`, nor are those that repeat the one before them."""
    kept = np.ones(len(tokens) + 1, bool)  # with a spare place for the last offset
    if merge:
        np.not_equal(tokens[1:], tokens[:-1], out=kept[1:-1])
        kept[offsets] = True
    kept = kept[:-1]
    for token in dropped:
        kept &= tokens != token
    rows = kept.nonzero()[0]
    return rows, rows.searchsorted(offsets)


def _patches(batch: Dim, image: Shape, sizes: Value | None, *, kernel: Pair, **_: Any) -> tuple[TensorType, TensorType]:
    return _indices(None, kernel[0] * kernel[1]), _indices(batch + 1)


@primitive(infer=_patches, several=True, host=True, abstract=True)
def patch_rows(
    xp: ArrayModule, batch: int, image: Pair, sizes: Array | None, *, kernel: Pair, strides: Pair, padding: Sides
) -> None:
    """For images with a row for each pixel: the pixels under each position of a window, and each image's offset.

    With `sizes`, the window visits only the top left corner of each image that has that height and width.
    """
