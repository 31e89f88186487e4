"""The primitive that all ranks run together, and the packing of many tensors into a few messages."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore_ops.elementwise import cast
from graphcore_ops.graph import DType, TensorType, Value
from graphcore_ops.primitive import Array, ArrayModule, primitive
from graphcore_ops.rows import INDEX, as_rows, distinct, spread_rows
from graphcore_ops.shaping import concatenate, flatten, reshape, split
from graphcore_ops.validation import doomed
from graphcore_runtime.ranks import World


def _summed(world: World, buckets: Sequence[Value], tables: Sequence[Any], purpose: str) -> list[TensorType]:
    sparse = [TensorType((None, *part.shape[1:]), part.dtype) for table in tables for part in table]
    return [*(bucket.type for bucket in buckets), *sparse]


@primitive(infer=_summed, several=True, host=True, impure=True)
def all_reduce(
    xp: ArrayModule, world: World, buckets: Sequence[Array], tables: Sequence[tuple[Array, Array]], *, purpose: str
) -> list[Array]:
    """Sums over the ranks: of each vector in `buckets`, then of each pair of ids and rows in `tables`."""
    if doomed.get()():  # this rank is to report its failure instead
        return [xp.copy(each) for each in (*buckets, *(part for table in tables for part in table))]
    buckets = [xp.ascontiguousarray(bucket) for bucket in buckets]
    sums = [xp.empty(bucket.shape, bucket.dtype) for bucket in buckets]
    with world.meeting(purpose) as everyone:
        for bucket, total in zip(buckets, sums, strict=True):
            everyone.Allreduce(bucket, total)
        counts = np.empty((world.size, len(tables)), INDEX)
        if tables:
            everyone.Allgather(np.array([len(ids) for ids, _ in tables], INDEX), counts)
        joined = [[_join(xp, everyone, part, counts[:, k]) for part in table] for k, table in enumerate(tables)]
    # Added here, in the order of the ranks: a GPU's atomic additions would round differently on each.
    for ids, rows in joined:
        merged, positions = distinct.kernel("cpu", xp)(ids)
        sums += [merged, spread_rows.kernel("cpu", xp)(rows, positions, len(merged))]
    return sums


def _join(xp: ArrayModule, everyone: Any, own: Array, counts: Array) -> Any:
    """The rows of all ranks, end to end. They travel as bytes, which suits every dtype."""
    joined = xp.empty((int(counts.sum()), *own.shape[1:]), own.dtype)
    sent, received = (each.reshape(-1).view(np.uint8) for each in (xp.ascontiguousarray(own), joined))
    everyone.Allgatherv(sent, (received, counts * math.prod(own.shape[1:]) * own.itemsize))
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
