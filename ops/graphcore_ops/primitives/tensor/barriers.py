"""Second names for a value that the compiler cannot see through, so that work on them is not merged with other work."""

from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import same_type, size_primitive


@primitive(infer=same_type, view=True, impure=True)
def barrier(xp: ArrayModule, x: Array) -> Array:
    return x


barrier.gradient(x=lambda g, y, x: g)


def _size_barrier(xp: ArrayModule, size: int) -> int:
    return size


size_barrier = size_primitive(_size_barrier, impure=True)
