"""Building LoDTensors to feed."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.errors import fail
from graphcore_runtime.places import Place
from graphcore_runtime.state.tensor import LoDTensor

__all__ = ["create_lod_tensor", "create_random_int_lodtensor"]


def create_lod_tensor(data: Any, recursive_seq_lens: Sequence[Sequence[int]], place: Place) -> LoDTensor:
    """A copy of `data` whose rows are cut into sequences of the given lengths, outermost level first.

    `data` is an array, a LoDTensor, or a list of sequences of numbers, which becomes one column.
    """
    if isinstance(data, list):
        lengths = [len(sequence) for sequence in data]
        if [lengths] != [list(level) for level in recursive_seq_lens[-1:]]:
            raise fail(f"the lists have lengths {reprlib.repr(lengths)}, not {reprlib.repr(recursive_seq_lens)}")
        rows = np.array([row for sequence in data for row in sequence] or np.empty(0, "int64"))
        data = rows[..., None]
    tensor = LoDTensor()
    tensor.set(data)  # host data waits for the run, which needs the ids and lengths there too
    try:
        tensor.set_recursive_sequence_lengths(recursive_seq_lens)
    except ValueError as error:
        raise fail(str(error)) from None
    if not tensor.has_valid_recursive_sequence_lengths():
        raise fail(f"the sequence lengths add up to {tensor.lod()[-1][-1]}, but there are {tensor.shape()[0]} rows")
    return tensor


def create_random_int_lodtensor(
    recursive_seq_lens: Sequence[Sequence[int]], base_shape: Sequence[int], place: Place, low: int, high: int
) -> LoDTensor:
    """Sequences of rows of shape `base_shape`, holding integers from `low` to `high` inclusive."""
    shape = (sum(recursive_seq_lens[-1]), *base_shape)
    return create_lod_tensor(np.random.randint(low, high + 1, shape, "int64"), recursive_seq_lens, place)
