"""Sizes that programs compute as tensors, such as `shape(x)[0] * 2`."""

import math
import operator

from graphcore_ops.ir.dtypes import is_integer
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import Dim, Shape, Size, Value, symbols_in
from graphcore_ops.ir.primitive import ArrayModule
from graphcore_ops.ir.sizes import larger, product, size_primitive, static_size, to_size
from graphcore_ops.primitives.elementwise.basic import add, cast, multiply
from graphcore_ops.primitives.tensor.creation import from_sizes, literal
from graphcore_ops.primitives.tensor.shaping import broadcast_to, concatenate, expect_shape, reshape, window

_LONGEST_TRACE = 8  # nodes deep
_ARITHMETIC = {add: operator.add, multiply: operator.mul}


def as_sizes(x: Value, count: int) -> Shape:
    """The first `count` elements of an integer tensor.

    Those that come from constants and shapes are traced back to them. The compiler then knows which sizes
    are equal, and need not compute the tensor.
    """
    traced = _trace(x, _LONGEST_TRACE)
    return traced[:count] if len(traced) >= count else tuple(to_size(x, index) for index in range(count))


def _trace(x: Value, depth: int) -> Shape:
    """All elements of a short tensor, or none. A Size among them is never negative."""
    count, source, args = static_size(x.shape), x.node.primitive, x.node.args
    if not depth or not count or count > 16 or not is_integer(x.dtype) or x.dtype.itemsize < 4:
        return ()
    found: Shape = ()
    if source is from_sizes:
        found = args[0]
    elif source is literal:
        found = tuple(args[0].ravel().tolist())
    elif source in (reshape, expect_shape, cast):
        found = _trace(args[0], depth - 1)
    elif source is broadcast_to and static_size(args[0].shape) == 1:
        found = _trace(args[0], depth - 1) * count
    elif source is window and x.ndim == len(args[1]) == 1 and not symbols_in(args[1]):
        found = _trace(args[0], depth - 1)[slice(*args[1][0])]
    elif source is concatenate and x.ndim == 1:
        found = tuple(size for part in args[0] for size in _trace(part, depth - 1))
    elif source in _ARITHMETIC and count == 1:
        terms = [term for arg in args for term in (_trace(arg, depth - 1) if isinstance(arg, Value) else [arg])]
        if len(terms) == 2 and all(isinstance(term, Size) or term >= 0 for term in terms):
            found = (_ARITHMETIC[source](*terms),)
    return found if len(found) == count else ()


@size_primitive
def replace_minus_one(xp: ArrayModule, size: int, replacement: int) -> int:
    return replacement if size == -1 else size


def if_minus_one(size: Dim, replacement: Dim) -> Dim:
    """`size`, unless it is -1, which may show only at run time."""
    if isinstance(size, Size):
        return replace_minus_one(size, replacement)
    return replacement if size == -1 else size


def resolved_shape(old: Shape, wanted: Shape) -> Shape:
    """The shape for `old`'s elements that `wanted` asks for, in which 0 copies a size and one -1 takes the rest."""
    dims = [old[axis] if dim == 0 and axis < len(old) else dim for axis, dim in enumerate(wanted)]
    if any(isinstance(dim, Size) and dim.node.primitive is to_size for dim in wanted):  # it may turn out 0 or -1
        return tuple(
            resolved_size(old, wanted, axis) if isinstance(asked, Size) or asked < 0 else dims[axis]
            for axis, asked in enumerate(wanted)
        )
    numbers = [dim for dim in wanted if isinstance(dim, int)]
    if numbers.count(-1) > 1 or min(numbers, default=0) < -1:
        raise OperandError(f"in the shape {list(wanted)} only one size may be negative, and that must be -1")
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
