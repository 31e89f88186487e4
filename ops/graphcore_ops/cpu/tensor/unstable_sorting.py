"""Heapsort, introsort and introselect, which leave equal elements in the order that Paddle does on Linux.

That order falls out of the algorithms in GCC's C++ library, so each choice of a pivot or a child here is the same as
there. All of them rearrange `order`, which holds positions in `row`.
"""

from typing import Any

from graphcore_ops.cpu.native.jit import helper, inline, kernel
from graphcore_ops.cpu.tables.arguments import TASK, Each
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import INDEX, is_integer, is_single_or_double
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor import searching

_SHORT_SORT, _SHORT_SELECTION = 16, 3  # ranges that are left to insertion
_WORK_PER_ELEMENT = 200
_HEAP_SHARE = 64  # a selection of less than one in this many uses a heap


def unstable_positions(xp: ArrayModule, x: Array, count: int, *, descending: bool, algorithm: str) -> Any:
    width = x.shape[-1]
    if not (0 < count <= width and (is_single_or_double(x.dtype) or is_integer(x.dtype))):
        return searching.sorted_positions.function(xp, x, count, descending=descending)
    by_heap = algorithm == "heap" or (algorithm != "sort" and count * _HEAP_SHARE < width)
    selects = algorithm != "sort" and not by_heap
    to_sort = {"sort": width, "select": count - 1}.get(algorithm, 0)
    positions, rows = xp.empty((*x.shape[:-1], count), INDEX), xp.ascontiguousarray(x).reshape(-1, width)
    tasks = task_count(_WORK_PER_ELEMENT * x.size, len(rows))
    # `pending` has the start, stop and remaining depth of each range that introsort has yet to sort.
    order, pending = (Each(xp.empty((tasks, *shape), INDEX)) for shape in [(width,), (2 * width.bit_length(), 3)])
    method, out = (descending, by_heap, selects, to_sort), positions.reshape(-1, count)
    xp.launch(_arrange, rows, *method, order, pending, out, TASK, tasks, tasks=tasks)
    return positions


@kernel
def _arrange(
    rows: Array, descending: bool, by_heap: bool, selects: bool, to_sort: int, order: Array, pending: Array, out: Array,
    task: int, tasks: int,
) -> None:  # fmt: skip
    count = out.shape[1]
    for i in range(len(rows) * task // tasks, len(rows) * (task + 1) // tasks):
        keys = rows[i], descending
        for j in range(len(order)):
            order[j] = j
        if by_heap:
            _heapsort(keys, order, count)
        else:
            if selects:
                _introselect(keys, order, count - 1)
            _introsort(keys, order[:to_sort], pending)
        for j in range(count):
            out[i, j] = order[j]


def unstable_best_in_groups(
    xp: ArrayModule, scores: Array, offsets: Array, *, algorithm: str, above: float = -float("inf"), limit: int = -1
) -> tuple[Array, Array]:
    rows, bounds = xp.empty(scores.shape, INDEX), xp.empty(offsets.shape, INDEX)
    pending = xp.empty((2 * len(scores).bit_length(), 3), INDEX)
    method = algorithm == "heap", scores.dtype.type(above), len(scores) if limit < 0 else limit
    xp.launch(_arrange_groups, *map(xp.ascontiguousarray, (scores, offsets)), *method, pending, rows, bounds)
    return rows[: bounds[-1]].copy(), bounds


@kernel
def _arrange_groups(
    scores: Array, offsets: Array, by_heap: bool, above: float, limit: int, pending: Array, rows: Array, bounds: Array
) -> None:
    keys, bounds[0] = (scores, True), 0
    for group in range(len(offsets) - 1):
        start = stop = bounds[group]
        for row in range(offsets[group], offsets[group + 1]):
            if scores[row] > above:
                rows[stop], stop = row, stop + 1
        order, count = rows[start:stop], min(stop - start, limit)
        if count and by_heap:
            _heapsort(keys, order, count)
        elif count < len(order):
            _introselect(keys, order, count)
        elif count:
            _introsort(keys, order, pending)
        bounds[group + 1] = start + count


Keys = tuple[Array, bool]  # a row, and whether its largest elements come first


@inline
def _precedes(keys: Keys, first: int, second: int) -> bool:
    """NaN counts as larger than any number."""
    row, descending = keys
    low, high = (row[second], row[first]) if descending else (row[first], row[second])
    return bool(not high <= low and low == low)


@helper
def _replace(keys: Keys, heap: Array, top: int, new: int) -> None:
    """Replace an entry of a heap whose root comes last. The hole sinks to a leaf, and `new` rises from there."""
    hole = top
    while 2 * hole + 1 < len(heap):
        child = 2 * hole + 2
        if child == len(heap) or _precedes(keys, heap[child], heap[child - 1]):
            child -= 1
        heap[hole], hole = heap[child], child
    while hole > top and _precedes(keys, heap[(hole - 1) // 2], new):
        heap[hole], hole = heap[(hole - 1) // 2], (hole - 1) // 2
    heap[hole] = new


@helper
def _heap_of_first(keys: Keys, order: Array, count: int) -> None:
    heap = order[:count]
    for parent in range(count // 2 - 1, -1, -1):
        _replace(keys, heap, parent, heap[parent])
    for later in range(count, len(order)):
        if _precedes(keys, order[later], heap[0]):
            new, order[later] = order[later], heap[0]
            _replace(keys, heap, 0, new)


@helper
def _heapsort(keys: Keys, order: Array, count: int) -> None:
    """Bring the first `count` to the front, sorted."""
    _heap_of_first(keys, order, count)
    for last in range(count - 1, 0, -1):
        new, order[last] = order[last], order[0]
        _replace(keys, order[:last], 0, new)


@helper
def _partition(keys: Keys, order: Array) -> int:
    """Hoare's scheme, around the median of three. It returns where the second part starts."""
    a, b, c = 1, len(order) // 2, len(order) - 1
    if not _precedes(keys, order[a], order[b]):
        a, b = b, a
    median = b if _precedes(keys, order[b], order[c]) else c if _precedes(keys, order[a], order[c]) else a
    order[0], order[median] = order[median], order[0]
    left, right = 1, len(order) - 1
    while True:
        while _precedes(keys, order[left], order[0]):
            left += 1
        while _precedes(keys, order[0], order[right]):
            right -= 1
        if left >= right:
            return left
        order[left], order[right] = order[right], order[left]
        left, right = left + 1, right - 1


@helper
def _insertion_sort(keys: Keys, order: Array) -> None:
    for later in range(1, len(order)):
        slot, new = later, order[later]
        while slot and _precedes(keys, new, order[slot - 1]):
            order[slot], slot = order[slot - 1], slot - 1
        order[slot] = new


@inline
def _depth_limit(length: int) -> int:
    """After this many partitions the pivots count as bad, and a heap takes over."""
    depth = 0
    while length > 1:
        depth, length = depth + 2, length // 2
    return depth


@helper
def _introselect(keys: Keys, order: Array, rank: int) -> None:
    """Put the element of that rank in its place, behind those that precede it."""
    start, stop, depth = 0, len(order), _depth_limit(len(order))
    while stop - start > _SHORT_SELECTION and depth:
        cut, depth = start + _partition(keys, order[start:stop]), depth - 1
        start, stop = (cut, stop) if cut <= rank else (start, cut)
    if stop - start > _SHORT_SELECTION:
        _heap_of_first(keys, order[start:stop], rank + 1 - start)
        order[start], order[rank] = order[rank], order[start]
    else:
        _insertion_sort(keys, order[start:stop])


@helper
def _introsort(keys: Keys, order: Array, pending: Array) -> None:
    pending[0, 0], pending[0, 1], pending[0, 2], waiting = 0, len(order), _depth_limit(len(order)), 1
    while waiting:
        waiting -= 1
        start, stop, depth = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]
        while stop - start > _SHORT_SORT and depth:
            cut, depth = start + _partition(keys, order[start:stop]), depth - 1
            pending[waiting, 0], pending[waiting, 1], pending[waiting, 2] = cut, stop, depth
            stop, waiting = cut, waiting + 1
        if stop - start > _SHORT_SORT:
            _heapsort(keys, order[start:stop], stop - start)
        else:
            _insertion_sort(keys, order[start:stop])
