"""Sizes that programs compute as tensors, such as `shape(x)[0] * 2`."""

import math

from graphcore_ops.errors import OperandError
from graphcore_ops.graph import Dim, Shape, Size
from graphcore_ops.primitive import ArrayModule
from graphcore_ops.sizes import larger, product, size_primitive, to_size


def resolved_shape(old: Shape, wanted: Shape) -> Shape:
    """The shape for `old`'s elements that `wanted` asks for, in which 0 copies a size and one -1 takes the rest."""
    if any(isinstance(dim, Size) and dim.node.primitive is to_size for dim in wanted):  # it may turn out 0 or -1
        return tuple(
            dim if isinstance(dim, int) and dim > 0 else resolved_size(old, wanted, axis)
            for axis, dim in enumerate(wanted)
        )
    numbers = [dim for dim in wanted if isinstance(dim, int)]
    if numbers.count(-1) > 1 or min(numbers, default=0) < -1:
        raise OperandError(f"in the shape {list(wanted)} only one size may be negative, and that must be -1")
    dims = [old[axis] if dim == 0 and axis < len(old) else dim for axis, dim in enumerate(wanted)]
    if -1 in dims:
        dims[dims.index(-1)] = _quotient(old, [dim for dim in dims if dim != -1])
    return tuple(dims)


def _quotient(above: Shape, below: list[Dim]) -> Dim:
    """Common factors cancel first, so that the result is known where it can be, even for an empty batch."""
    rest = []
    for dim in above:
        if dim in below:
            below.remove(dim)
        else:
            rest.append(dim)
    top, bottom = (math.prod(dim for dim in dims if isinstance(dim, int)) for dims in (rest, below))
    common = math.gcd(top, bottom) or 1
    numerator = product(dim for dim in rest if isinstance(dim, Size)) * (top // common)
    return numerator // larger(product(dim for dim in below if isinstance(dim, Size)) * (bottom // common), 1)


@size_primitive
def resolved_size(xp: ArrayModule, old: Shape, wanted: Shape, axis: int) -> Dim:
    """One size of `resolved_shape`, once all are known."""
    return resolved_shape(old, wanted)[axis]
