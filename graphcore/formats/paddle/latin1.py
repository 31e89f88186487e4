"""Bytes as protocol 2 pickles them: a character for each, encoded in UTF-8.

A byte below 0x80 stands for itself. Any other becomes 0xC2 or 0xC3, for its top two bits, and then 0x80 plus its
other six. Python's codecs branch on each byte, which is slow for numbers, whose bytes are random.
"""

from collections.abc import Iterator

import numpy as np

from graphcore_ops.ir.primitive import Array

_BLOCK = 1 << 16  # small enough for its temporaries to stay in the cache


def encoded_length(data: Array) -> int:
    return len(data) + sum(int(np.count_nonzero(block >= 0x80)) for block in _blocks(data))


def encode(data: Array) -> Iterator[Array]:
    """The text for a vector of bytes, in pieces."""
    for block in _blocks(data):
        wide = block.astype("uint16")
        first, second = wide >> 6 | 0xC0, wide & ~(wide >> 1 & 0x40)
        pairs = (first | second << 8).astype("<u2", copy=False).view("uint8")
        yield pairs.compress(pairs | 1 != 0xC1)  # a byte below 0x80 has got 0xC0 or 0xC1 before it


def decode(text: memoryview) -> bytes:
    """The inverse of `encode`. Other text raises ValueError."""
    if len(text) < _BLOCK // 16:
        return str(text, "utf-8").encode("latin1")
    codes = np.frombuffer(text, "uint8")
    if 0x80 <= codes[0] < 0xC0 or codes[-1] >= 0xC0:
        raise ValueError
    pieces = [codes[:1].compress(codes[:1] < 0x80)]
    for before, block in zip(_blocks(codes[:-1]), _blocks(codes[1:]), strict=True):
        follows = before | 1 == 0xC3
        if ((block & 0xC0 == 0x80) != follows).any() or ((before >= 0xC0) != follows).any():
            raise ValueError
        pieces.append((block + (before == 0xC3) * np.uint8(0x40)).compress(block < 0xC0))
    return b"".join(piece.data for piece in pieces)


def _blocks(data: Array) -> Iterator[Array]:
    return (data[start : start + _BLOCK] for start in range(0, len(data), _BLOCK))
