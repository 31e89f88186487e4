"""The value graph: immutable nodes in single-assignment form.

A node applies a primitive to arguments. An argument is a symbol (another node's output), a plain
Python constant, or a tuple of those. Symbols are tensors (`Value`) or host integers (`Size`).
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from graphcore_ops.ir.dtypes import DType

if TYPE_CHECKING:
    from graphcore_ops.ir.primitive import Primitive


PRIMITIVES: dict[str, Primitive[Any]] = {}

# Shape rules word their errors even when all is well, and NumPy is slow to name a dtype.
_dtype_name = functools.cache(str)


class TensorType(NamedTuple):
    """What a shape rule returns. `None` marks a dimension that only running the kernel can tell."""

    shape: tuple[Dim | None, ...]
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{[-1 if dim is None else dim for dim in self.shape]}"


class ListType(NamedTuple):
    """The type of a list of tensors, of lists, or (for None) of Sizes. It mentions no Size itself."""

    item: Any

    @property
    def shape(self) -> tuple[()]:
        return ()

    @property
    def dtype(self) -> DType:
        return np.dtype("int64") if self.item is None else np.dtype(self.item.dtype)

    def __str__(self) -> str:
        return f"an array of {self.item}"


class Symbol:
    """One output of a node."""

    __slots__ = ("node",)
    __array_ufunc__ = None  # makes NumPy scalars defer to our reflected operators
    node: Node

    def __bool__(self) -> bool:
        raise TypeError("a symbol has no truth value until the program runs")


def _size_operator(name: str, reflected: bool = False) -> Callable[[Size, Dim], Dim]:
    def apply(self: Size, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        result: Dim = PRIMITIVES[name](other, self) if reflected else PRIMITIVES[name](self, other)
        return result

    return apply


class Size(Symbol):
    """An integer known only at run time, such as the batch size. The same object is the same number."""

    __slots__ = ("derived",)

    def __init__(self, node: Node) -> None:
        self.node = node
        self.derived: dict[object, Size] = {}

    def __repr__(self) -> str:
        return "-1"

    __add__ = __radd__ = _size_operator("add_sizes")
    __mul__ = __rmul__ = _size_operator("multiply_sizes")
    __sub__ = _size_operator("subtract_sizes")
    __rsub__ = _size_operator("subtract_sizes", reflected=True)
    __floordiv__ = _size_operator("divide_sizes")
    __rfloordiv__ = _size_operator("divide_sizes", reflected=True)


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        result: Value = PRIMITIVES[name](other, self) if reflected else PRIMITIVES[name](self, other)
        return result

    return apply


class Value(Symbol):
    """A tensor. `==` is identity, so that values can key dictionaries; `equal` compares elements."""

    __slots__ = ("dtype", "shape")

    def __init__(self, node: Node, type_: TensorType) -> None:
        self.node = node
        self.dtype = type_.dtype
        self.shape: Shape = tuple([self._measure(axis) if dim is None else dim for axis, dim in enumerate(type_.shape)])

    def _measure(self, axis: int) -> Size:
        size: Size = Node(PRIMITIVES["dimension"], (self, axis), {}, None, self.node.origin).outputs[0]
        return size

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"{_dtype_name(self.dtype)}{list(self.shape)}"

    def __neg__(self) -> Value:
        result: Value = PRIMITIVES["negative"](self)
        return result

    def __abs__(self) -> Value:
        result: Value = PRIMITIVES["absolute"](self)
        return result

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("less", reflected=True), _operator("less_equal", reflected=True)
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __matmul__ = _operator("matmul")


class TensorList(Value):
    """A list of tensors, to which only the primitives in `lists` and `loops` apply."""

    __slots__ = ("type",)
    type: Any

    def __init__(self, node: Node, type_: ListType) -> None:
        self.node, self.dtype, self.shape, self.type = node, type_.dtype, (), type_

    def __repr__(self) -> str:
        return str(self.type)

    __add__ = _operator("add_lists")


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]
Operand: TypeAlias = Value | Size | float

_serials = itertools.count()


class Node:
    """One application of a primitive. Sorting nodes by `serial` puts producers before consumers."""

    __slots__ = ("args", "attrs", "inputs", "origin", "outputs", "primitive", "serial")

    def __init__(
        self,
        primitive: Primitive[Any],
        args: tuple[Any, ...],
        attrs: Mapping[str, Any],
        types: Sequence[Any] | None,
        origin: object,
    ) -> None:
        """`types` is None for a node that yields a Size. `origin` tells errors where the node came from."""
        self.serial = next(_serials)
        self.primitive, self.args, self.attrs, self.origin = primitive, args, attrs, origin
        # The sizes of the results count as inputs too, since buffers are made from them.
        self.inputs = symbols_in((*args, *attrs.values(), *[type_.shape for type_ in types or ()]))
        self.outputs: tuple[Any, ...] = (
            (Size(self),)
            if types is None
            else tuple([TensorList(self, t) if type(t) is ListType else Value(self, t) for t in types])
        )


def next_serial() -> int:
    """A number above that of every node so far, and below that of every later one."""
    return next(_serials)


def symbols_in(tree: Iterable[Any]) -> list[Symbol]:
    """The symbols among nested tuples, in order."""
    found: list[Symbol] = []
    for item in tree:
        if isinstance(item, Symbol):
            found.append(item)
        elif isinstance(item, tuple):
            found += symbols_in(item)
    return found


def substitute(tree: Any, replacements: Mapping[Symbol, Any]) -> Any:
    """Nested tuples, or a node's attributes, with each symbol replaced."""
    if isinstance(tree, Symbol):
        return replacements[tree]
    if isinstance(tree, tuple):
        items = [substitute(item, replacements) for item in tree]
        return tuple(items) if type(tree) is tuple else type(tree)(*items)
    if type(tree) is dict:
        return {name: substitute(item, replacements) for name, item in tree.items()}
    return tree


def ancestors(
    symbols: Iterable[Symbol],
    stop: Container[Symbol] = (),
    follow: Callable[[Symbol], bool] | None = None,
) -> list[Node]:
    """The nodes that compute `symbols`, in the order they were built."""
    nodes: set[Node] = set()
    pending = list(symbols)
    while pending:
        symbol = pending.pop()
        if symbol.node not in nodes and symbol not in stop and (follow is None or follow(symbol)):
            nodes.add(symbol.node)
            pending += symbol.node.inputs
    return sorted(nodes, key=lambda node: node.serial)


class Builder:
    """Receives every primitive application. A pass overrides `apply` to rewrite nodes as they appear."""

    origin: object = None

    def apply(self, primitive: Primitive[Any], args: tuple[Any, ...], attrs: Mapping[str, Any]) -> tuple[Any, ...]:
        types = primitive.infer(*args, **attrs)
        is_one = isinstance(types, TensorType | ListType)
        return Node(primitive, args, attrs, [types] if is_one else types, self.origin).outputs

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = current_builder.set(self)
        try:
            yield
        finally:
            current_builder.reset(token)


_PLAIN_BUILDER = Builder()
current_builder = ContextVar("current_builder", default=_PLAIN_BUILDER)
