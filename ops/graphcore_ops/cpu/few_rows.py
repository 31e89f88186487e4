"""The product of a few rows and a matrix, as for one sentence. BLAS would spend most of its time copying the matrix."""

from graphcore_ops.cpu.jit import kernel
from graphcore_ops.cpu.product import multiply
from graphcore_ops.cpu.simd import pointer
from graphcore_ops.primitive import Array


@kernel
def multiply_few_rows(x: Array, y: Array, out: Array) -> None:
    """The rows of `y` must be whole vectors."""
    depth, columns = y.shape
    multiply(pointer(out), columns, pointer(x), depth, 1, pointer(y), columns, len(x), columns, depth)
