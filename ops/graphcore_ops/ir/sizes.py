"""Arithmetic on dimensions, and the checks that shape rules share.

Equal expressions give the very same Size, so `is` and `==` prove two dimensions equal. Dimensions
that differ as objects may still be equal at run time, so shape rules refuse only what is surely wrong.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

from graphcore_ops.ir.dtypes import is_of_kind
from graphcore_ops.ir.errors import DtypeError, OperandError, require
from graphcore_ops.ir.graph import Dim, Node, Shape, Size, Symbol, TensorType, Value, current_builder
from graphcore_ops.ir.primitive import Array, ArrayModule, Primitive, Rule, Traits


def size_primitive(function: Rule, **traits: Unpack[Traits]) -> Primitive[Dim]:
    """Declare a primitive whose kernel returns a Python integer."""
    return Primitive(function, lambda *_, **__: None, False, traits)


@size_primitive
def dimension(xp: ArrayModule, x: Array, axis: int) -> int:
    return int(x.shape[axis])


dimension.rewrite(lambda x, axis: x.shape[axis])


@functools.partial(size_primitive, host=True)
def to_size(xp: ArrayModule, x: Array, index: int) -> int:
    """One element of an integer tensor, counted in row-major order."""
    return int(x.item(index))


class _Arithmetic(Primitive[Dim]):
    """A function of two dimensions that folds integers and remembers its results."""

    def __init__(self, name: str, compute: Callable[[int, int], int], shortcut: Rule, commutes: bool) -> None:
        def kernel(xp: ArrayModule, a: int, b: int) -> int:
            return compute(a, b)

        kernel.__name__ = name
        super().__init__(kernel, lambda *_: None, False, Traits())
        self.compute, self.shortcut, self.commutes = compute, shortcut, commutes
        self.rewrite(self)

    def __call__(self, *args: Any, **attrs: Any) -> Dim:
        a, b = args
        if not isinstance(a, Size) and not isinstance(b, Size):
            return self.compute(a, b)
        if self.commutes and (not isinstance(a, Size) or (isinstance(b, Size) and b.node.serial < a.node.serial)):
            a, b = b, a
        known: Dim | None = self.shortcut(a, b)
        if known is not None:
            return known
        derived = (a if isinstance(a, Size) else b).derived
        if (self, a, b) not in derived:
            derived[self, a, b] = Node(self, (a, b), {}, None, current_builder.get().origin).outputs[0]
        size: Size = derived[self, a, b]
        return size

    def portable_kernel(self, xp: ArrayModule) -> Rule:
        return self.compute


def _undo(inverse: Primitive[Dim], a: Dim, b: Dim) -> Dim | None:
    """The `c` for which `a` is `inverse(b, c)`, if `a` was built that way."""
    if isinstance(a, Size) and a.node.primitive is inverse and b in a.node.args:
        other: Dim = a.node.args[1 - a.node.args.index(b)]
        return other
    return None


def _broadcast(a: int, b: int) -> int:
    if a not in (b, 1) and b != 1:
        raise OperandError(f"sizes {a} and {b} do not broadcast")
    return b if a == 1 else a


def _known_broadcast(a: Size, b: Dim) -> Dim | None:
    if b in (a, 1):
        return a
    absorbs = isinstance(b, int) or (b.node.primitive is broadcast_sizes and a in b.node.args)
    return b if absorbs else None


def _same_if_equal(a: Dim, b: Dim) -> Dim | None:
    return a if a is b else None


add_sizes = _Arithmetic("add_sizes", operator.add, lambda a, b: a if b == 0 else None, True)
multiply_sizes = _Arithmetic("multiply_sizes", operator.mul, lambda a, b: {0: 0, 1: a}.get(b), True)
subtract_sizes = _Arithmetic(
    "subtract_sizes", operator.sub, lambda a, b: a if b == 0 else _undo(add_sizes, a, b), False
)
divide_sizes = _Arithmetic(
    "divide_sizes", operator.floordiv, lambda a, b: a if b == 1 else _undo(multiply_sizes, a, b), False
)
broadcast_sizes = _Arithmetic("broadcast_sizes", _broadcast, _known_broadcast, True)
larger = _Arithmetic("larger", max, _same_if_equal, True)
smaller = _Arithmetic("smaller", min, _same_if_equal, True)


def is_derived_size(symbol: Symbol) -> bool:
    """Whether it is a Size that follows from shapes alone, and so can be worked out again anywhere."""
    return symbol.node.primitive is dimension or isinstance(symbol.node.primitive, _Arithmetic)


def product(dims: Iterable[Dim]) -> Dim:
    """The product of dimensions, with the constant factor last so that it can be divided out again."""
    dims = list(dims)
    unknown: Dim = functools.reduce(operator.mul, [dim for dim in dims if isinstance(dim, Size)], 1)
    return unknown * math.prod(dim for dim in dims if not isinstance(dim, Size))


def static_size(shape: Sequence[Any]) -> int | None:
    """The number of elements, if it is known before the run."""
    return math.prod(shape) if all(isinstance(dim, int) for dim in shape) else None


def may_equal(a: Dim, b: Dim) -> bool:
    return a == b or isinstance(a, Size) or isinstance(b, Size)


def may_match(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    """Whether two shapes can be equal at run time."""
    return len(a) == len(b) and all(map(may_equal, a, b))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting, on shapes that may hold Sizes."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape != result:
            rank = max(len(shape), len(result))
            pairs = list(zip(*[(1,) * (rank - len(each)) + each for each in (result, shape)], strict=True))
            if not all(may_equal(*pair) or 1 in pair for pair in pairs):
                raise OperandError(f"shapes {list(result)} and {list(shape)} do not broadcast")
            result = tuple([broadcast_sizes(*pair) for pair in pairs])
    return result


def positive_axis(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def same_type(x: Value, *_: Any, **__: Any) -> TensorType:
    """The shape rule of a result that is like its first operand."""
    return x.type


_KINDS = {"f": "floating-point", "iu": "integer", "b": "bool", "iuf": "numeric"}


def require_dtype(kinds: str, *values: Value) -> None:
    """All `values` share one dtype, of the NumPy `kinds` "f", "iu", "iuf" or "b" (or "" for any)."""
    dtype = values[0].dtype
    for value in values[1:]:
        if value.dtype != dtype:
            raise DtypeError(f"{dtype} and {value.dtype} do not mix; cast one of them")
    if kinds and not is_of_kind(dtype, kinds):
        raise DtypeError(f"expected {_KINDS[kinds]} data, not {dtype}")
