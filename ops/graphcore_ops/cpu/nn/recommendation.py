"""Hashing rows, filtering them by tags, walking a tree, and sampling without replacement."""

import ctypes
import functools
import importlib
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.emitting import I64, call_address
from graphcore_ops.cpu.native.jit import instruction, kernel
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.nn import recommendation as portable
from graphcore_ops.primitives.sequence.segments import GAP


@functools.cache
def _xxh64() -> int | None:
    """The address of xxHash's C function, which is ten times as fast as its wrapper. Not every build exports it."""
    function = getattr(ctypes.CDLL(importlib.import_module("xxhash._xxhash").__file__), "XXH64", None)
    return None if function is None else ctypes.cast(function, ctypes.c_void_p).value


@instruction("uint64")
def _call_xxh64(builder: Any, function: Any, start: Any, size: Any, seed: Any) -> Any:
    return call_address(builder, function, I64, start, size, seed)


def hash_rows(xp: ArrayModule, ids: Array, *, count: int, modulus: int) -> Any:
    if (function := _xxh64()) is None:
        return portable.hash_rows.function(xp, ids, count=count, modulus=modulus)
    hashes = xp.empty((len(ids), count), ids.dtype)
    _hash(function, xp.ascontiguousarray(ids), modulus, hashes)
    return hashes


@kernel
def _hash(function: int, ids: Array, modulus: int, hashes: Array) -> None:
    start, size = np.int64(ids.ctypes.data), ids.shape[1] * ids.itemsize
    for row in range(len(ids)):
        for seed in range(hashes.shape[1]):
            hashes[row, seed] = _call_xxh64(function, start + row * size, size, seed) % np.uint64(modulus)


def tagged_rows(xp: ArrayModule, offsets: Array, tags: Array, tag_offsets: Array, wanted: Array) -> tuple[Array, ...]:
    if len(offsets) != len(tag_offsets):
        raise OperandError(f"there are {len(tag_offsets) - 1} tag lists for {len(offsets) - 1} samples")
    rows, kept, wanted = np.empty(offsets.item(-1), INDEX), np.zeros(len(offsets), INDEX), wanted.astype(INDEX)
    wanted.sort()
    offsets, tags, tag_offsets = (np.ascontiguousarray(each, INDEX) for each in (offsets, tags, tag_offsets))
    if not (count := _filter(offsets, tags, tag_offsets, wanted, rows, kept)):
        return np.array([GAP], INDEX), np.array([0, 1], INDEX), np.zeros((1, 1), np.float32)
    return rows[: kept[count]], kept[: count + 1], np.ones((count, 1), np.float32)


@kernel
def _filter(offsets: Array, tags: Array, tag_offsets: Array, wanted: Array, rows: Array, kept: Array) -> int:
    count = 0
    for sample in range(len(offsets) - 1):
        for tag in tags[tag_offsets[sample] : tag_offsets[sample + 1]]:
            place = np.searchsorted(wanted, tag)
            if place < len(wanted) and wanted[place] == tag:
                length = offsets[sample + 1] - offsets[sample]
                for step in range(length):
                    rows[kept[count] + step] = offsets[sample] + step
                kept[count + 1] = kept[count] + length
                count += 1
                break
    return count


def tree_children(xp: ArrayModule, tree: Array, nodes: Array, *, count: int) -> tuple[Array, Array]:
    children, is_leaf = (xp.empty((len(nodes), count), tree.dtype) for _ in range(2))
    if wrong := _descend(xp.ascontiguousarray(tree), xp.ascontiguousarray(nodes), children, is_leaf):
        raise OperandError(f"node {wrong} is outside [0, {len(tree)})")
    return children, is_leaf


@kernel
def _descend(tree: Array, nodes: Array, children: Array, is_leaf: Array) -> int:
    """Returns a node that is not in the tree, or 0."""
    for row in range(len(nodes)):
        node = int(nodes[row])
        if node and not 0 <= node < len(tree):
            return node
        has_children = node != 0 and tree[node, 3] != 0
        for column in range(children.shape[1]):
            child = int(tree[node, 3 + column]) if has_children else 0
            if child and not 0 <= child < len(tree):
                return child
            children[row, column], is_leaf[row, column] = child, has_children and tree[child, 0] != 0
    return 0


def distinct_choices(xp: ArrayModule, draws: Array, sizes: Array, ranks: Array) -> Any:
    choices, taken = xp.empty(draws.shape, INDEX), xp.empty(ranks.shape, INDEX)
    _choose(xp.ascontiguousarray(draws), xp.ascontiguousarray(sizes), xp.ascontiguousarray(ranks), taken, choices)
    return choices


@kernel
def _choose(draws: Array, sizes: Array, ranks: Array, taken: Array, choices: Array) -> None:
    """Each draw picks among the integers that are left, by stepping over the `taken` ones, which are kept sorted."""
    for row in range(len(draws)):
        for column in range(len(sizes)):
            rank = ranks[column]
            left = sizes[column] - rank
            choice, place = min(int(draws[row, column] * left), left - 1), 0
            while place < rank and taken[place] <= choice:
                choice, place = choice + 1, place + 1
            for later in range(rank, place, -1):
                taken[later] = taken[later - 1]
            taken[place] = choices[row, column] = choice
