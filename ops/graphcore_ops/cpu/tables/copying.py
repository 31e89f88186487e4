"""Copies between strided arrays. In a table, this is what a view costs if a kernel needs it dense."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphcore_ops.cpu.elementwise.lanes import Lanes
from graphcore_ops.cpu.native.generating import Code, Pointer, generated, unravel
from graphcore_ops.cpu.native.simd import shuffle
from graphcore_ops.cpu.native.target import VECTOR_BYTES
from graphcore_ops.cpu.native.transposing import transpose_matrix
from graphcore_ops.cpu.tables.arrays import is_one, strided
from graphcore_ops.cpu.tables.integers import is_known, key_of
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.primitive import ArrayModule

_WORK_PER_BYTE = 3
# A matrix is transposed in squares of this side, which stay in the cache, unless a side is shorter than this.
_SQUARE, _SHORTEST = 64, 4


class _Loop(NamedTuple):
    length: Any
    target: Any  # how far each moves on
    source: Any


def copy_into(xp: ArrayModule, target: Any, source: Any) -> None:
    """They have one shape and dtype, and are not empty."""
    (to, target_steps), (of, source_steps) = strided(target), strided(source)
    loops: list[_Loop] = []  # outermost first
    for loop in map(_Loop, target.shape, target_steps, source_steps):
        if loops and all(key_of(loops[-1][k]) == key_of(loop.length * loop[k]) for k in (1, 2)):
            loops[-1] = loop._replace(length=loops[-1].length * loop.length)
        elif not is_one(loop.length):
            loops.append(loop)
    loops, ways, strand = loops or [_Loop(1, 1, 1)], 1, 0
    if len(loops) > 1 and key_of(count := loops[-1].length) in (2, 3, 4):
        if [*map(key_of, (loops[-1].target, *loops[-2][1:]))] == [1, count, 1]:  # as when channels are shuffled
            ways, _, strand = loops.pop()
        elif len(loops) > 2:  # so short a loop is better on the outside
            loops[-2:] = loops[-1], loops[-2]
    last = loops[-1]
    across = [loop for loop in loops[:-1] if key_of(loop.source) == 1 and _is_long(loop)]
    if across and key_of(last.target) == 1 and _is_long(last) and is_single_or_double(target.dtype):
        outer = tuple(loop for loop in loops[:-1] if loop is not across[0])
        tasks = task_count(2 * _WORK_PER_BYTE * target.nbytes, target.size)
        xp.launch(_transpose(), to, of, outer, last, across[0], tasks=tasks)
        return
    is_dense = key_of(last.target) == ways and key_of(last.source) in (0, 1)
    lanes = max(1, VECTOR_BYTES // target.itemsize) if is_dense else 1
    lanes = min(lanes, 1 << last.length.bit_length() - 1) if is_known(last.length) and last.length else lanes
    kernel = _copy(lanes=lanes, ways=ways, repeats=key_of(last.source) == 0)
    tasks = task_count(_WORK_PER_BYTE * target.nbytes, math.prod(loop.length for loop in loops[:2]))
    xp.launch(kernel, to, of, tuple(loops), strand, tasks=tasks)


def _is_long(loop: _Loop) -> bool:
    return not is_known(loop.length) or loop.length >= _SHORTEST


@generated
def _transpose(code: Code, target: Pointer, source: Pointer, outer: Any, rows: _Loop, columns: _Loop) -> None:
    """The source is dense along `columns`, and the target along `rows`."""
    grid = [(loop.length + (_SQUARE - 1)) // _SQUARE for loop in (rows, columns)]
    counts, is_tall = [*[loop.length for loop in outer], code.larger(*grid), code.smaller(*grid)], grid[1] < grid[0]
    for unit in code.loop(*code.share(math.prod(counts))):
        # Tasks share out the longer side, which in an image has the pixels, as the convolution before or after does.
        *indices, first, second = unravel(unit, counts[1:])
        top, left = (code.choose(is_tall, *pair) * _SQUARE for pair in [(first, second), (second, first)])
        pairs = list(zip((*indices, top, left), (*outer, rows, columns), strict=True))
        to, of = (end + sum(index * loop[k] for index, loop in pairs) for k, end in [(1, target), (2, source)])
        size = code.smaller(rows.length - top, _SQUARE), code.smaller(columns.length - left, _SQUARE)
        code.call(transpose_matrix, to, columns.target, of, rows.source, *size)


@generated
def _copy(
    code: Code, target: Pointer, source: Pointer, loops: Any, strand: Any, *, lanes: int, ways: int, repeats: bool
) -> None:
    """The innermost loop interleaves so many `ways`, which start a `strand` apart in the source."""
    *outer, inner = loops
    first, last = (inner.length * 0, inner.length) if outer else code.share(inner.length)

    def rows(level: int, to: Pointer, of: Pointer) -> Iterator[tuple[Pointer, Pointer]]:
        if level == len(outer):
            yield to, of
            return
        # Tasks share out the first two loops, since the first may be a batch of one.
        nest = outer[level : max(level + 1, 2)]
        count = math.prod(loop.length for loop in nest)
        for unit in code.loop(*((0, count) if level else code.share(count))):
            pairs = list(zip(unravel(unit, [loop.length for loop in nest[1:]]), nest, strict=True))
            moves = [sum(index * loop[k] for index, loop in pairs) for k in (1, 2)]
            yield from rows(level + len(nest), to + moves[0], of + moves[1])

    for to, of in rows(0, target, source):
        for is_short in code.either(last - first < lanes) if lanes > 1 else [True]:
            width = 1 if is_short else lanes
            for start in code.vectors(last - first, width):
                at = of + (first + start) * inner.source
                strands = [
                    (at + k * strand).spread(width) if repeats else (at + k * strand).load(width) for k in range(ways)
                ]
                (to + (first + start) * inner.target).store(_interleaved(strands))


def _interleaved(strands: list[Lanes]) -> Lanes:
    (head, *rest), builder, width = strands, strands[0].builder, strands[0].vector.type.count
    if not rest:
        return head
    both = [*range(2 * width)]
    halves = [
        shuffle(builder, pair[0].vector, pair[-1].vector, both)
        for pair in (strands[:2], strands[-2:][len(rest) == 2 :])
    ]
    return Lanes(
        builder,
        shuffle(
            builder, halves[0], halves[1], [way * width + lane for lane in range(width) for way in range(len(strands))]
        ),
    )
