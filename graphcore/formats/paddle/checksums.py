"""The CRC-32 in each file that we write, put where Fluid does not look.

A file that Fluid or a script reads and writes again must lose its checksum, or it would seem damaged.
Files without one load unchecked.
"""

import zlib
from collections.abc import Iterable
from typing import Any

from graphcore.formats.source import Damaged

# Unpickling stops before this mark and the checksum that follows it.
PICKLE_MARK = b"graphcore-crc32:"
# A program starts with an extra `version` field, whose number is the checksum plus a constant. Protobuf overwrites
# it with the real version that follows, whereas a field of our own would survive an edit of the program.
_VERSION_FIELD, _VERSION_END = b"\x22\x0a\x08", b"\xe7\xe3\xf2\x63"
_SHIFTS = range(0, 35, 7)  # protobuf writes seven bits of a number in each byte
PROGRAM_PREFIX_SIZE = len(_VERSION_FIELD) + len(_SHIFTS) + len(_VERSION_END)


def crc32(pieces: Iterable[Any]) -> int:
    """The checksum of these buffers, joined."""
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return checksum


def require_match(stored: object, computed: object) -> None:
    if stored != computed:
        raise Damaged("its checksum does not match, so it has been damaged or edited since it was saved")


def sign_program(data: bytes) -> bytes:
    return _program_prefix(data) + data


def is_signed_program(data: bytes) -> bool:
    return data.startswith(_VERSION_FIELD) and data.endswith(_VERSION_END, 0, PROGRAM_PREFIX_SIZE)


def check_program(data: bytes) -> None:
    if is_signed_program(data):
        require_match(data[:PROGRAM_PREFIX_SIZE], _program_prefix(memoryview(data)[PROGRAM_PREFIX_SIZE:]))


def _program_prefix(data: bytes | memoryview) -> bytes:
    checksum = zlib.crc32(data)
    return _VERSION_FIELD + bytes(checksum >> shift & 0x7F | 0x80 for shift in _SHIFTS) + _VERSION_END


def check_pickle(data: bytes) -> None:
    if data.endswith(PICKLE_MARK, 0, -4):
        require_match(int.from_bytes(data[-4:], "little"), zlib.crc32(memoryview(data)[: -4 - len(PICKLE_MARK)]))
