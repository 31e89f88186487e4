"""Batches of variable-length sequences: rows packed end to end, with offsets that say where each starts."""

from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError, require
from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import may_equal, require_dtype, same_type
from graphcore_ops.primitives.tensor.creation import arange


def sequence_count(offsets: Value) -> Dim:
    return offsets.shape[0] - 1


def even_offsets(count: Dim, length: Dim) -> Value:
    """The offsets of `count` sequences of one length."""
    return arange(count + 1, INDEX) * length


def _unpadded(lengths: Value, count: Dim, width: Dim) -> tuple[TensorType, TensorType]:
    require_dtype("iu", lengths)
    require(may_equal(lengths.shape[0], count), f"there are {lengths.shape[0]} lengths for {count} sequences")
    return TensorType((None,), INDEX), TensorType((count + 1,), INDEX)


@primitive(infer=_unpadded, several=True, host=True)
def unpadded_rows(xp: ArrayModule, lengths: Array, count: int, width: int) -> tuple[Array, Array]:
    """For `count` sequences padded to `width`: the flat indices of the real rows, and their offsets."""
    require(len(lengths) == count, f"there are {len(lengths)} lengths for {count} sequences")
    if (wrong := (lengths < 0) | (lengths > width)).any():
        raise OperandError(f"length {lengths[wrong][0]} is outside [0, {width}], the padded width")
    offsets = xp.zeros((count + 1,), INDEX)
    lengths.cumsum(out=offsets[1:])
    return (xp.arange(width) < lengths[:, None]).ravel().nonzero()[0], offsets


@primitive(infer=same_type, view=True, host=True)
def same_offsets(xp: ArrayModule, offsets: Array, other: Array) -> Any:
    """`offsets`, once it is sure that `other` splits the rows in the same way."""
    if offsets is not other and offsets.tobytes() != other.tobytes():
        first, second = (np.array2string(np.diff(each), separator=", ", threshold=16) for each in (offsets, other))
        raise OperandError(f"sequence lengths differ: {first} and {second}")
    return offsets


same_offsets.rewrite(lambda offsets, other: offsets if offsets is other else None)


@primitive(infer=same_type, view=True, host=True)
def covering(xp: ArrayModule, offsets: Array, rows: int) -> Any:
    """`offsets`, once it is sure that they end at `rows`. An op may have passed a LoD on to other rows."""
    if offsets.item(-1) != rows:
        raise OperandError(f"the sequence lengths add up to {offsets[-1]}, but there are {rows} rows")
    return offsets


@primitive(infer=lambda offsets: TensorType((sequence_count(offsets),), INDEX), host=True)
def sequence_lengths(xp: ArrayModule, offsets: Array) -> Any:
    return offsets[1:] - offsets[:-1]


@primitive(infer=lambda offsets, rows: TensorType((rows,), INDEX), host=True)
def row_owners(xp: ArrayModule, offsets: Array, rows: int) -> Any:
    """The number of the sequence that each of the `rows` rows is in."""
    return np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])


def _given_offsets(numbers: Value, rows: Dim) -> TensorType:
    require_dtype("iu", numbers)
    return TensorType(numbers.shape, INDEX)


@primitive(infer=_given_offsets, host=True)
def as_offsets(xp: ArrayModule, numbers: Array, rows: int) -> Any:
    """A private copy of a user's vector, once it is sure that it cuts `rows` rows into sequences."""
    offsets = numbers.astype(INDEX)
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != rows or (offsets[1:] < offsets[:-1]).any():
        shown = np.array2string(offsets, separator=", ", threshold=16)
        raise OperandError(f"a LoD takes offsets that rise from 0 to the {rows} rows, not {shown}")
    return offsets


@primitive(infer=same_type, host=True)
def rescaled_offsets(xp: ArrayModule, offsets: Array, width: int, new_width: int) -> Any:
    """The offsets after each sequence's rows of `width` elements are recut into rows of `new_width`."""
    rescaled, left_over = np.divmod(offsets * width, new_width)
    if left_over.any():
        i = left_over.nonzero()[0][0] - 1
        size = (offsets[i + 1] - offsets[i]) * width
        raise OperandError(f"sequence {i} has {size} elements, which do not fill rows of {new_width}")
    return rescaled


def _unmasked(mask: Value) -> tuple[TensorType, TensorType]:
    return TensorType((None,), INDEX), TensorType((mask.shape[0] + 1,), INDEX)


@primitive(infer=_unmasked, several=True, host=True)
def unmasked_rows(xp: ArrayModule, mask: Array) -> tuple[Array, Array]:
    """For a [sequences, steps] mask: the flat indices of the rows that it keeps, and their offsets."""
    kept = mask.ravel().nonzero()[0]
    return kept, kept.searchsorted(np.arange(len(mask) + 1) * mask.shape[1])


@primitive(infer=lambda parts: TensorType((sum(part.shape[0] - 1 for part in parts) + 1,), parts[0].dtype), host=True)
def chained_offsets(xp: ArrayModule, parts: tuple[Array, ...]) -> Any:
    """The offsets of several batches of sequences that are laid end to end."""
    return xp.concatenate([parts[0][:1], *map(xp.diff, parts)]).cumsum()
