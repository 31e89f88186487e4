"""What click-through and recommendation models need beyond arithmetic: hashing, filters, trees and sampling."""

import itertools
from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import require_dtype, same_type


def _hashed(ids: Value, *, count: int, modulus: int) -> TensorType:
    require_dtype("iu", ids)
    return TensorType((ids.shape[0], count), ids.dtype)


@primitive(infer=_hashed, host=True)
def hash_rows(xp: ArrayModule, ids: Array, *, count: int, modulus: int) -> Any:
    """XXH64 of each row's bytes, under each seed below `count`, and reduced by `modulus`."""
    from xxhash import xxh64_intdigest  # which few programs need

    rows = np.ascontiguousarray(ids).view(f"V{ids.shape[1] * ids.itemsize}").ravel().tolist()
    hashes = np.empty((len(rows), count), np.uint64)
    for seed in range(count):
        hashes[:, seed] = np.fromiter(map(xxh64_intdigest, rows, itertools.repeat(seed)), np.uint64, len(rows))
    return (hashes % np.uint64(modulus)).astype(ids.dtype)


def _tagged(offsets: Value, tags: Value, tag_offsets: Value, wanted: Value) -> list[TensorType]:
    require_dtype("iu", tags)
    require_dtype("iu", wanted)
    return [TensorType((None,), INDEX)] * 2 + [TensorType((None, 1), np.dtype("float32"))]


@primitive(infer=_tagged, several=True, host=True, abstract=True)
def tagged_rows(xp: ArrayModule, offsets: Array, tags: Array, tag_offsets: Array, wanted: Array) -> None:
    """The rows of the sequences that have a `wanted` tag, their offsets, and a weight of 1 for each sequence.

    If there is none, there is one sequence of one GAP, with a weight of 0.
    """


def _children(tree: Value, nodes: Value, *, count: int) -> list[TensorType]:
    require_dtype("iu", tree)
    require_dtype("iu", nodes)
    width = tree.shape[1] if tree.ndim == 2 else None
    require(isinstance(width, int) and 0 < count <= width - 3, f"a tree of {tree} cannot list {count} children")
    return [TensorType((nodes.shape[0], count), tree.dtype)] * 2


@primitive(infer=_children, several=True, host=True, abstract=True)
def tree_children(xp: ArrayModule, tree: Array, nodes: Array, *, count: int) -> None:
    """Each node's children, and 1 for each child that has an item.

    A node's row of `tree` holds its item, its layer, its parent, and then its children. Node 0 is padding.
    """


@primitive(infer=lambda draws, sizes, ranks: TensorType(draws.shape, INDEX), host=True, abstract=True)
def distinct_choices(xp: ArrayModule, draws: Array, sizes: Array, ranks: Array) -> None:
    """For each uniform number of a matrix, an integer below its column's size.

    It differs from the `ranks[column]` integers before it in its row, so each run of columns is a sample without
    replacement.
    """


@primitive(infer=same_type, view=True)
def reporting(xp: ArrayModule, x: Array, report: Array) -> Array:
    """`x`, with `report` in place of its gradient. Counters that are kept as parameters get their counts this way."""
    return x


reporting.gradient(x=lambda g, y, x, report: report, report=lambda *_: None)
