"""Lists of tensors: users' tensor arrays, and what loops keep of each step for their gradients.

A list is a value like any other, so writing an item gives a new list. Its gradient is a list too, in
which a missing item stands for zeros.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX, DType
from graphcore_ops.ir.errors import DtypeError, OperandError, require
from graphcore_ops.ir.graph import Dim, ListType, Shape, Size, Symbol, TensorList, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, made_by, primitive
from graphcore_ops.ir.sizes import positive_axis, size_primitive, to_size

# A list is a tree of dicts, in which each level takes six bits of the index.
_SHIFTS, _MASK = (18, 12, 6, 0), 63
LONGEST = 1 << 24
_EMPTY: dict[int, Any] = {}


class Items:
    """A list at run time. Versions share all but one path of their trees, so a write costs the same at any length."""

    __slots__ = ("_tree", "_writes", "length")

    def __init__(self, tree: dict[int, Any] = _EMPTY, length: int = 0, writes: int = 0) -> None:
        self._tree, self.length, self._writes = tree, length, writes

    @classmethod
    def of(cls, items: Any) -> "Items":
        require(len(items) <= LONGEST, f"an array holds at most {LONGEST:,} items, and a loop's gradient as many steps")
        level = items
        for _ in _SHIFTS:
            level = [dict(enumerate(level[start : start + _MASK + 1])) for start in range(0, len(level), _MASK + 1)]
        return cls(level[0] if level else _EMPTY, len(items), len(items))

    def _leaf(self, index: int) -> Any:
        return self._tree.get(index >> 18, _EMPTY).get(index >> 12 & _MASK, _EMPTY).get(index >> 6 & _MASK, _EMPTY)

    def get(self, index: int) -> Any:
        return self._leaf(index).get(index & _MASK)

    def first(self, count: int) -> list[Any]:
        leaves = [(self._leaf(start), min(count - start, _MASK + 1)) for start in range(0, count, _MASK + 1)]
        return [item for leaf, length in leaves for item in map(leaf.get, range(length))]

    def put(self, index: int, item: Any) -> "Items":
        node = tree = self._tree.copy()
        for shift in _SHIFTS[:-1]:
            node[index >> shift & _MASK] = node = node.get(index >> shift & _MASK, _EMPTY).copy()
        node[index & _MASK] = item
        return Items(tree, max(self.length, index + 1), self._writes + 1)

    def copy(self) -> "Items":
        """With a copy of each item."""
        return Items.of([None if item is None else item.copy() for item in self.first(self.length)])

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        pairs: Any = [(0, self._tree)]
        for shift in _SHIFTS:
            pairs = [(start + (key << shift), child) for start, node in pairs for key, child in node.items()]
        return (pair for pair in pairs if pair[1] is not None)

    def __add__(self, other: "Items") -> "Items":
        fewer, total = sorted((self, other), key=lambda items: items._writes)
        for index, item in fewer:
            old = total.get(index)
            total = total.put(index, item if old is None else old + item)
        return total


def lasting_type(symbol: Symbol) -> TensorType | ListType | None:
    """What is known of a symbol wherever it goes: its type without Sizes, or None if it is a Size."""
    if isinstance(symbol, TensorList) or not isinstance(symbol, Value):
        return getattr(symbol, "type", None)
    return TensorType(tuple(None if isinstance(dim, Size) else dim for dim in symbol.shape), symbol.dtype)


def common_type(a: Any, b: Any) -> Any:
    """The narrowest type that has both of these."""
    if isinstance(a, ListType) and isinstance(b, ListType):
        return ListType(common_type(a.item, b.item))
    if type(a) is not type(b) or a.dtype != b.dtype or len(a.shape) != len(b.shape):
        raise (DtypeError if a.dtype != b.dtype else OperandError)(f"{a} and {b} cannot take each other's place")
    return TensorType(tuple(x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)), a.dtype)


@primitive(infer=lambda type_: type_, container=True)
def empty_list(xp: ArrayModule, type_: ListType) -> Items:
    return Items()


def _written(items: TensorList, index: Dim, x: Value | None) -> Any:
    if x is None:
        return items.type
    own = ListType(lasting_type(x))
    return own if made_by(items, empty_list) else common_type(items.type, own)


@primitive(infer=_written, container=True)
def put_item(xp: ArrayModule, items: Items, index: int, x: Array | None) -> Items:
    """The list with `x` at `index`. None takes an item out."""
    if index < 0:
        raise OperandError(f"index {index} is negative")
    if index >= LONGEST:
        raise OperandError(f"index {index} is too large: an array holds at most {LONGEST:,} items")
    return items.put(index, x)


@primitive(infer=lambda items, index: items.type.item, container=True)
def get_item(xp: ArrayModule, items: Items, index: int) -> Any:
    if (item := items.get(index)) is None:
        raise OperandError(f"nothing was written at index {index} of an array of length {items.length}")
    return item


@primitive(infer=lambda items, index, like: like.type, container=True)
def item_or_zeros(xp: ArrayModule, items: Items, index: int, like: Any) -> Any:
    if (item := items.get(index)) is not None:
        return item
    return Items() if isinstance(like, Items) else xp.zeros(like.shape, like.dtype)


def _only(g: Value, _: Value, items: TensorList, index: Dim, *__: Value) -> Value:
    return put_item(empty_list(items.type), index, g)


put_item.gradient(
    items=lambda g, y, items, index, x: put_item(g, index, None),
    x=lambda g, y, items, index, x: item_or_zeros(g, index, x),
)
get_item.gradient(items=_only)
item_or_zeros.gradient(items=_only, like=lambda *_: None)


@primitive(infer=lambda a, b: common_type(a.type, b.type), container=True)
def add_lists(xp: ArrayModule, a: Items, b: Items) -> Items:
    return a + b


add_lists.gradient(a=lambda g, y, a, b: g, b=lambda g, y, a, b: g)
add_lists.rewrite(lambda a, b: a if made_by(b, empty_list) else b if made_by(a, empty_list) else None)


@primitive(infer=lambda items, start, count, to: items.type, container=True)
def moved_items(xp: ArrayModule, items: Items, start: int, count: int, to: int) -> Items:
    """A list of just the `count` items from `start` on, which begin at index `to` there."""
    return Items.of([None] * to + [items.get(start + k) for k in range(count)])


moved_items.gradient(items=lambda g, y, items, start, count, to: moved_items(g, to, count, start))


def list_of(*tensors: Value) -> Value:
    items = empty_list(ListType(lasting_type(tensors[0])))
    for index, tensor in enumerate(tensors):
        items = put_item(items, index, tensor)
    return items


@size_primitive
def list_length(xp: ArrayModule, items: Items) -> int:
    return items.length


@size_primitive
def item_dimension(xp: ArrayModule, items: Items, axis: int) -> int:
    """One dimension of the first item, or zero if there is none."""
    return 0 if (item := items.get(0)) is None else int(item.shape[axis])


@primitive(infer=lambda items, axis: TensorType((list_length(items) + 1,), INDEX), container=True)
def item_offsets(xp: ArrayModule, items: Items, axis: int) -> Any:
    """Where each item starts when they are laid end to end along `axis`, and where the last ends."""
    listed = enumerate(items.first(items.length))
    sizes = [(get_item.function(xp, items, index) if item is None else item).shape[axis] for index, item in listed]
    return np.array([0, *itertools.accumulate(sizes)], INDEX)


def _places(offsets: Array | None, axis: int, size: int) -> list[tuple[Any, ...]]:
    """Each item's index in the whole: a span between offsets or, without those, one position on the axis."""
    edges = [] if offsets is None else offsets.tolist()
    spans: Any = range(size) if offsets is None else map(slice, edges, edges[1:])
    return list(zip(*[itertools.repeat(slice(None))] * axis, spans, itertools.repeat(...), strict=False))


def _cut_type(x: Value, offsets: Value | None, axis: int) -> ListType:
    require(0 <= axis < x.ndim, f"axis {axis} is out of range for {x.ndim} dimensions")
    shape: list[Any] = [None if isinstance(dim, Size) else dim for dim in x.shape]
    shape[axis : axis + 1] = [] if offsets is None else [None]
    return ListType(TensorType(tuple(shape), x.dtype))


@primitive(infer=_cut_type, container=True)
def cut_items(xp: ArrayModule, x: Array, offsets: Array | None, axis: int) -> Items:
    return Items.of(list(map(x.__getitem__, _places(offsets, axis, x.shape[axis]))))


@primitive(infer=lambda items, offsets, axis, shape, dtype: TensorType(shape, dtype), container=True)
def fill_from_items(
    xp: ArrayModule, items: Items, offsets: Array | None, axis: int, shape: tuple[int, ...], dtype: DType
) -> Any:
    """The inverse of `cut_items`."""
    parts = [] if offsets is None else items.first(len(offsets) - 1)
    if parts and not any(part is None for part in parts):
        return xp.concatenate(list(map(xp.asarray, parts)), axis, out=xp.empty(shape, dtype))
    result, places = xp.zeros(shape, dtype), _places(offsets, axis, shape[axis])
    for index, item in items:
        part = result[places[index]]
        if part.shape != item.shape:
            raise OperandError(f"item {index} has shape {list(item.shape)}, not {list(part.shape)}")
        part[...] = xp.asarray(item)
    return result


cut_items.gradient(x=lambda g, y, x, offsets, axis: fill_from_items(g, offsets, axis, x.shape, x.dtype))
fill_from_items.gradient(items=lambda g, y, items, offsets, axis, *_: cut_items(g, offsets, axis))


def join_items(items: Value, axis: int = 0, *, stack: bool = False) -> Value:
    """The items end to end along `axis`, or with `stack`, along a new axis there."""
    assert isinstance(items, TensorList) and isinstance(items.type.item, TensorType)
    known = items.type.item.shape
    axis = positive_axis(axis, len(known) + stack)
    shape: Shape = tuple(item_dimension(items, each) if dim is None else dim for each, dim in enumerate(known))
    offsets = None if stack else item_offsets(items, axis)
    total = list_length(items) if offsets is None else to_size(offsets, -1)
    return fill_from_items(items, offsets, axis, (*shape[:axis], total, *shape[axis + (not stack) :]), items.dtype)
