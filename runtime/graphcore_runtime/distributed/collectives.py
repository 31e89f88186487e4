"""The primitive that all ranks run together, and the packing of many tensors into a few messages."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore_ops.cpu.backend import CPU
from graphcore_ops.ir.dtypes import INDEX, DType
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.primitives.control.validation import check_failed
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.tensor.rows import as_rows, distinct, spread_rows
from graphcore_ops.primitives.tensor.shaping import concatenate, flatten, reshape, split
from graphcore_runtime.distributed.ranks import World

# Before MPI 4, counts and offsets are 32-bit integers, so anything larger travels in pieces of this many bytes.
MESSAGE_LIMIT = 2**30


def _summed(world: World, buckets: Sequence[Value], tables: Sequence[Any], purpose: str) -> list[TensorType]:
    sparse = [TensorType((None, *part.shape[1:]), part.dtype) for table in tables for part in table]
    return [*(bucket.type for bucket in buckets), *sparse]


@primitive(infer=_summed, several=True, host=True, impure=True)
def all_reduce(
    xp: ArrayModule, world: World, buckets: Sequence[Array], tables: Sequence[tuple[Array, Array]], *, purpose: str
) -> list[Array]:
    """Sums over the ranks: of each vector in `buckets`, then of each pair of ids and rows in `tables`."""
    if check_failed.get()():  # this rank is to report its failure instead
        return [xp.copy(each) for each in (*buckets, *(part for table in tables for part in table))]
    buckets = [xp.ascontiguousarray(bucket) for bucket in buckets]
    sums = [xp.empty(bucket.shape, bucket.dtype) for bucket in buckets]
    with world.meeting(purpose) as everyone:
        for bucket, total in zip(buckets, sums, strict=True):
            for piece in _pieces(bucket):
                everyone.Allreduce(bucket[piece], total[piece])
        counts = np.empty((world.size, len(tables)), INDEX)
        if tables:
            everyone.Allgather(np.array([len(ids) for ids, _ in tables], INDEX), counts)
        joined = [[_join(xp, everyone, part, counts[:, k]) for part in table] for k, table in enumerate(tables)]
    # Added here, in the order of the ranks: a GPU's atomic additions would round differently on each.
    for ids, rows in joined:
        merged, positions = CPU.kernel(distinct, xp)(ids)
        sums += [merged, CPU.kernel(spread_rows, xp)(rows, positions, len(merged))]
    return sums


def _pieces(vector: Array) -> list[slice]:
    step = MESSAGE_LIMIT // vector.itemsize
    return [slice(start, start + step) for start in range(0, len(vector), step)]


def _join(xp: ArrayModule, everyone: Any, own: Array, counts: Array) -> Any:
    """The rows of all ranks, end to end. They travel as bytes, which suits every dtype."""
    joined = xp.empty((int(counts.sum()), *own.shape[1:]), own.dtype)
    sent, received = (each.reshape(-1).view(np.uint8) for each in (xp.ascontiguousarray(own), joined))
    sizes = counts * math.prod(own.shape[1:]) * own.itemsize
    if len(received) <= MESSAGE_LIMIT:
        everyone.Allgatherv(sent, (received, sizes))
        return joined
    for rank, (size, end) in enumerate(zip(sizes, sizes.cumsum(), strict=True)):
        part = received[end - size : end]
        if rank == everyone.rank:
            part[:] = sent
        for piece in _pieces(part):
            everyone.Bcast(part[piece], rank)
    return joined


def sum_over_ranks(world: World, values: Sequence[Value], label: str) -> tuple[list[Value], Value]:
    """The sum of each value, by one `all_reduce`, and a result of that node, by which to keep it alive.

    A value that is only a few rows travels as those, and is still a few rows to the optimizer. The others share
    one flat bucket for each dtype. Ranks that differ in `label`, or in what they would send, refuse to meet.
    """
    sparse = {index: rows.merged() for index, x in enumerate(values) if (rows := as_rows(x))}
    members: dict[DType, list[int]] = {}
    for index, x in enumerate(values):
        if index not in sparse:
            members.setdefault(np.promote_types(x.dtype, np.float32), []).append(index)  # MPI has no float16
    flat = [tuple(cast(flatten(values[index]), dtype) for index in group) for dtype, group in members.items()]
    results = all_reduce(
        world,
        tuple(concatenate(parts, 0) for parts in flat),
        tuple((each.ids, each.rows) for each in sparse.values()),
        purpose=f"exchanges {label}: {list(values)}, as rows {list(sparse)}",
    )
    sums, received = {}, iter(results)
    for group, parts in zip(members.values(), flat, strict=True):
        for index, piece in zip(group, split(next(received), 0, [part.shape[0] for part in parts]), strict=True):
            sums[index] = cast(reshape(piece, values[index].shape), values[index].dtype)
    for index, own in sparse.items():
        ids, summed = next(received), next(received)
        sums[index] = spread_rows(summed, ids, values[index].shape[0], sparse=own.declared_sparse)
    return [sums[index] for index in range(len(values))], results[0]
