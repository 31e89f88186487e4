"""Tensor files. A combined file is several of them joined, in the order of their variables' names.

uint32 0 | uint64 levels | for each level: uint64 bytes, uint64 offsets
uint32 0 | int32 bytes, a Tensor message with dtype and shape | the elements

Our messages end in a checksum of all the tensor's other bytes.
"""

import struct
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from graphcore.dtypes import numpy_type, var_type
from graphcore.errors import ProgramError
from graphcore.formats.paddle.checksums import crc32, require_match
from graphcore.formats.paddle.provenance import mark_foreign
from graphcore.formats.paddle.schema import new_message, parse_message
from graphcore.formats.source import Damaged, Source
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import Array
from graphcore_runtime.places import to_host
from graphcore_runtime.state.tensor import LoDTensor

MAX_LOD_LEVELS = 32
_MAX_DESCRIPTION = 1024
_OFFSET = np.dtype("int64")


class Stored(NamedTuple):
    tensor: LoDTensor
    # How often a seeded program had drawn random numbers when it was saved. Fluid has no file for that.
    random_step: int | None = None


def write_tensor(stream: BinaryIO, tensor: LoDTensor, random_step: int | None = None) -> None:
    array, lod = to_host(tensor.contents[0]), tensor.contents[1]
    described = new_message("Tensor", data_type=var_type(array.dtype), dims=array.shape, random_step=random_step)
    description = described.SerializeToString() + new_message("Tensor", checksum=0).SerializePartialToString()
    header, elements = _header(lod, description), _as_bytes(array)
    stream.write(header + crc32([header, elements]).to_bytes(4, "little"))
    stream.write(elements)


def _header(lod: Sequence[Array], description: bytes) -> bytes:
    """All that comes before the checksum, which is the last four bytes of the description."""
    levels = [struct.pack("<Q", _OFFSET.itemsize * len(level)) + level.astype("<i8").tobytes() for level in lod]
    return b"".join(
        [struct.pack("<IQ", 0, len(lod)), *levels, struct.pack("<Ii", 0, len(description)), description[:-4]]
    )


def _as_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view("uint8").data


def read_tensor(source: Source) -> Stored:
    _expect_version(source)
    if (levels := source.integer(8)) > MAX_LOD_LEVELS:
        raise Damaged(f"it has a tensor with {levels} LoD levels, and the limit is {MAX_LOD_LEVELS}")
    lod = [source.array([source.integer(8) // _OFFSET.itemsize], _OFFSET) for _ in range(levels)]
    _expect_version(source)
    if (length := source.integer(4)) > _MAX_DESCRIPTION:
        raise Damaged(f"it describes one tensor in {length} bytes")
    described = parse_message("Tensor", description := source.read(length))
    tensor = LoDTensor((source.array(list(described.dims) or [1], element_type(described.data_type)), ()))
    if described.HasField("checksum"):
        require_match(described.checksum, crc32([_header(lod, description), _as_bytes(tensor.contents[0])]))
    elif not described.HasField("random_step"):
        mark_foreign(tensor.contents[0])
    try:
        tensor.set_lod(lod)  # type: ignore[arg-type]
    except ValueError as error:
        raise Damaged(error) from None
    if not tensor.has_valid_recursive_sequence_lengths():
        raise Damaged(f"its LoD covers {lod[-1][-1]} rows, but its tensor has {tensor.shape()[0]}")
    return Stored(tensor, described.random_step if described.HasField("random_step") else None)


def element_type(number: int) -> DType:
    try:
        return numpy_type(number)
    except ProgramError:
        raise Damaged(f"it has the unknown element type {number}") from None


def _expect_version(source: Source) -> None:
    if source.integer(4) != 0:
        raise Damaged("it is damaged, or is not a tensor file")
