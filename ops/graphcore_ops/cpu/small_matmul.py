"""Products whose right factor stays in cache. BLAS would spend much of its time there on copying and set-up."""

from graphcore_ops.cpu.jit import kernel
from graphcore_ops.cpu.product import multiply, transpose
from graphcore_ops.cpu.simd import aligned, copy_run, lanes, padded, pointer, store, zero
from graphcore_ops.cpu.threads import even_ranges, run_tasks, task_count
from graphcore_ops.primitive import Array, ArrayModule

# Rows go through this many at a time, so that they stay in cache from one panel of columns to the next.
_BLOCK = 96


def _as_stored(xp: ArrayModule, x: Array) -> tuple[Array, bool]:
    """The matrices one below the other, and whether each is stored transposed."""
    is_transposed = not x.flags.carray and x.mT.flags.carray
    stored = x.mT if is_transposed else xp.ascontiguousarray(x)
    return stored if stored.ndim == 2 else stored.reshape(-1, stored.shape[-1]), is_transposed


def multiply_small(xp: ArrayModule, x: Array, y: Array, out: Array) -> None:
    """Each factor has one matrix for each of the result's, or for each run of them. None may be empty."""
    (rows, columns), depth = out.shape[-2:], x.shape[-1]
    width, flat = padded(columns, out.dtype), out if out.ndim == 2 else out.reshape(-1, columns)
    operands = (*_as_stored(xp, x), *_as_stored(xp, y), flat, rows, depth)
    blocks = len(flat) // rows * -(-rows // _BLOCK)
    scratch = (depth + _BLOCK + 1 if operands[3] or width != columns else 0, width)
    if blocks == 1:
        run_tasks(_multiply, [(*operands, xp.empty(scratch, out.dtype), 0, 1)])
        return
    spans = even_ranges(blocks, task_count(len(flat) * (width * depth + 16 * (width + depth)), blocks))
    run_tasks(_multiply, [(*operands, xp.empty(scratch, out.dtype), *span) for span in spans])


@kernel
def _multiply(
    x: Array,
    x_transposed: bool,
    y: Array,
    y_transposed: bool,
    out: Array,
    rows: int,
    depth: int,
    scratch: Array,
    first: int,
    last: int,
) -> None:
    columns, width, count = out.shape[1], scratch.shape[1], len(out) // rows
    x_run, y_run = count * rows * depth // x.size, count * depth * columns // y.size
    a_row, a_column = (1, rows) if x_transposed else (depth, 1)
    blocks, packed = (rows + _BLOCK - 1) // _BLOCK, -1
    for block in range(first, last):
        matrix, part = block // blocks, block % blocks
        top, bottom = rows * part // blocks, rows * (part + 1) // blocks
        a = pointer(x) + (matrix // x_run * rows * depth + top * a_row)
        b = source = pointer(y) + matrix // y_run * depth * columns
        c = target = pointer(out) + (matrix * rows + top) * columns
        if len(scratch):
            b = aligned(scratch)
            c = target if width == columns else b + depth * width
            if packed != matrix // y_run:
                packed = matrix // y_run
                for k in range(depth if width != columns else 0):
                    store(b + ((k + 1) * width - lanes(b)), zero(b))
                for k in range(0 if y_transposed else depth):
                    copy_run(b + k * width, source + k * columns, columns)
                if y_transposed:
                    transpose(b, width, source, depth, columns, depth)
        multiply(c, width, a, a_row, a_column, b, width, bottom - top, columns, depth)
        for row in range(bottom - top if width != columns else 0):
            copy_run(target + row * columns, c + row * width, columns)
