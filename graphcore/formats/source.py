"""Reading that believes no size until the file has proved to be that long."""

import contextlib
import io
import math
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from graphcore.errors import fail, shorten
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import Array

MAX_RANK = 32
_CACHE_LINE = 64


class Damaged(ValueError):
    """Says what is wrong with a file. `reading_from` adds which file it is."""


def cut_short(due: int, left: int) -> Damaged:
    return Damaged(f"it is cut short or damaged: {due} more bytes are due, but {left} are left")


class Source:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.size = self.remaining = stream.seek(0, io.SEEK_END)
        stream.seek(0)

    def _claim(self, count: int) -> None:
        if not 0 <= count <= self.remaining:
            raise cut_short(count, self.remaining)
        self.remaining -= count

    def read(self, count: int) -> bytes:
        self._claim(count)
        return self._stream.read(count)

    def integer(self, width: int) -> int:
        return int.from_bytes(self.read(width), "little")

    def array(self, shape: Sequence[int], dtype: DType) -> Array:
        """Little-endian numbers in row-major order."""
        self._claim(count := element_count(shape) * dtype.itemsize)
        memory = np.empty(count + _CACHE_LINE, "uint8")
        memory = memory[-memory.ctypes.data % _CACHE_LINE :][:count]  # kernels read aligned weights faster
        if self._stream.readinto(memory) != count:  # type: ignore[attr-defined]
            raise Damaged("it became shorter while it was being read")
        return memory.view(dtype.newbyteorder("<")).reshape(shape).astype(dtype, copy=False)


def element_count(shape: Sequence[int]) -> int:
    if len(shape) > MAX_RANK:
        raise Damaged(f"it has a tensor with {len(shape)} axes, and the limit is {MAX_RANK}")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**56:
        raise Damaged(f"it has a tensor of the impossible shape {list(shape)}")
    return math.prod(shape)


@contextlib.contextmanager
def reading_from(stream: BinaryIO, label: str) -> Iterator[Source]:
    """Read from `stream`, and close it. Damage becomes an error that names `label`."""
    try:
        with stream:
            yield Source(stream)
    except Damaged as damage:
        raise fail(f"cannot load {label}: {shorten(str(damage), 350)}") from None
