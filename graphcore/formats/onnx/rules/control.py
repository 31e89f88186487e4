"""Loops, lists, and the regrouping of batches that DynamicRNN and IfElse need. A list is an ONNX sequence."""

from collections.abc import Sequence
from typing import Any

from graphcore.formats.onnx.builder import Dim, Inexpressible, Shape, Tensor, element_type
from graphcore.formats.onnx.rules.recurrent import longest_first
from graphcore.formats.onnx.rules.sequences import (
    Pair,
    inverse,
    lengths_of,
    longest_of,
    offsets_of,
    owners_of,
    runs,
    tally,
)
from graphcore.formats.onnx.translation import Translator, rule
from graphcore_ops.ir.dtypes import BOOL, DType
from graphcore_ops.ir.graph import ListType, Value
from graphcore_ops.ir.primitive import made_by
from graphcore_ops.primitives.control import lists
from graphcore_ops.primitives.control.loops import Body


@rule
def validated(g: Translator, x: Tensor, valid: Tensor, *, problem: str) -> Tensor:
    return g.unless(~valid, problem.format("this value"), x)


@rule
def loop(
    g: Translator,
    body: Body,
    going: Tensor | bool,
    count: Dim | None,
    carried: Sequence[Tensor],
    scanned: Sequence[Tensor],
    captured: Sequence[Dim],
    *,
    backwards: bool,
    collects: int,
) -> list[Tensor]:
    split = len(carried)

    def as_flag(x: Tensor | bool) -> Tensor:
        return x.reshape() if isinstance(x, Tensor) else g.tensor(x, BOOL)

    def step(index: Tensor, *given: Tensor) -> list[Tensor]:
        index = g.tensor(count) - 1 - index if backwards else index
        items = [_item(g, each, index) for each in scanned]
        outer = [each if isinstance(each, Tensor) else g.tensor(each) for each in captured]
        again, *results = g.call(body, [index, *given[:split], *items, *outer])
        collected = [
            _inserted(g, items, x if isinstance(x, Tensor) else g.tensor(x), 0 if backwards else None)
            for items, x in zip(given[split:], results[split:], strict=True)
        ]
        return [as_flag(again), *results[:split], *collected]

    empty = [empty_list(g, ListType(lists.lasting_type(each))) for each in body.collected]
    return g.loop(count, as_flag(going), [*carried, *empty], step)


# Lists


def _item(g: Translator, items: Tensor, index: Dim) -> Tensor:
    return g.SequenceAt(items, index, result=items.dtype)


def _inserted(g: Translator, items: Tensor, x: Tensor, index: Dim | None) -> Tensor:
    return g.SequenceInsert(items, x, *([] if index is None else [index]))


def _fixed_length(items: Value) -> int | None:
    """The length of a list that was written item by item, as the two results of a branch are."""
    indices = []
    while made_by(items, lists.put_item):
        items, index, _ = items.node.args
        indices.append(index)
    return len(indices) if made_by(items, lists.empty_list) and indices[::-1] == list(range(len(indices))) else None


def _not_negative(g: Translator, index: Dim) -> Dim:
    if isinstance(index, int) and index >= 0:
        return index
    return g.unless(g.Less(index, 0), "an index is negative", g.tensor(index))


@rule
def empty_list(g: Translator, type_: ListType) -> Tensor:
    if isinstance(type_.item, ListType):
        raise Inexpressible("an array of arrays")
    return g.SequenceEmpty(dtype=element_type(type_.dtype), result=type_.dtype)


@rule
def list_length(g: Translator, items: Tensor) -> Tensor:
    return g.SequenceLength(items)


@rule
def put_item(g: Translator, items: Tensor, index: Dim, x: Tensor | None) -> Tensor:
    """A sequence has no gaps, so those before `index` are filled with an empty tensor of one axis too many."""
    if x is None:
        raise Inexpressible("the gradient of an array")
    length = _fixed_length(items.symbol)
    if length == 0:  # an empty array takes the type of its first item
        items = empty_list(g, ListType(x.symbol.type))
    if index == length:
        return _inserted(g, items, x, None)
    gap, index = g.full([0] * (x.ndim + 1), 0, x.dtype), _not_negative(g, index)
    missing = index + 1 - list_length(g, items)
    (items,) = g.loop(missing, True, [items], lambda _, shorter: [g.constant(True), _inserted(g, shorter, gap, None)])
    return _inserted(g, g.SequenceErase(items, index), x, index)


@rule
def get_item(g: Translator, items: Tensor, index: Dim) -> Tensor:
    item, rank = _item(g, items, _not_negative(g, index)), len(items.symbol.type.item.shape)
    return g.unless(g.Size(g.Shape(item)) > rank, "nothing was written at an index that is read", item)


@rule
def item_dimension(g: Translator, items: Tensor, axis: int) -> Tensor:
    return g.branch(list_length(g, items) > 0, lambda: g.Shape(_item(g, items, 0))[axis], lambda: g.tensor(0))


@rule
def item_offsets(g: Translator, items: Tensor, axis: int) -> Tensor:
    def step(index: Tensor, sizes: Tensor) -> list[Tensor]:
        return [g.constant(True), g.Concat(sizes, g.Gather(g.Shape(get_item(g, items, index)), [axis]), axis=0)]

    return g.CumSum(g.loop(list_length(g, items), True, [g.vector([0])], step)[0], 0)


@rule
def cut_items(g: Translator, x: Tensor, offsets: Tensor | None, axis: int) -> Tensor:
    def pieces() -> Tensor:
        lengths = [] if offsets is None else [lengths_of(offsets)]
        return g.SplitToSequence(x, *lengths, axis=axis, keepdims=len(lengths), result=x.dtype)

    count = x.size(axis) if offsets is None else offsets.size() - 1
    return g.branch(g.Greater(count, 0), pieces, lambda: empty_list(g, ListType(x.symbol.type)))


@rule
def fill_from_items(g: Translator, items: Tensor, offsets: Any, axis: int, shape: Shape, dtype: DType) -> Tensor:
    def joined() -> Tensor:
        return g.ConcatFromSequence(items, axis=axis, new_axis=int(offsets is None), result=dtype).reshape(*shape)

    return g.branch(list_length(g, items) > 0, joined, lambda: g.full(shape, 0, dtype))


# Regrouping


def _columns(g: Translator, table: Tensor) -> Pair:
    """A rank table's sequence numbers and lengths."""
    return g.Gather(table, 0, axis=1), g.Gather(table, 1, axis=1)


@rule
def rank_table(g: Translator, offsets: Tensor) -> Tensor:
    lengths, order = longest_first(g, lengths_of(offsets))
    return g.Concat(order.unsqueeze(1), lengths.unsqueeze(1), axis=1)


@rule
def longest(g: Translator, table: Tensor) -> Tensor:
    return longest_of(g, _columns(g, table)[1])


@rule
def still_running(g: Translator, table: Tensor, step: Dim) -> Tensor:
    return g.count(_columns(g, table)[1] > step)


@rule
def first_rows(g: Translator, x: Tensor, count: Dim) -> Tensor:
    return x[: g.unless(g.Greater(count, x.size()), "there are fewer rows than running sequences", g.tensor(count))]


@rule
def by_step(g: Translator, table: Tensor, offsets: Tensor) -> Pair:
    order, lengths = _columns(g, table)
    running = lengths.size() - g.CumSum(tally(g, lengths, longest(g, table) + 1), 0)[:-1]
    ranks, edges = runs(g, running * 0, running)
    return offsets[order][ranks] + owners_of(g, edges), edges


@rule
def by_sequence(g: Translator, picks: Tensor, expected: Tensor, edges: Tensor) -> Tensor:
    wrong = ~g.Equal(edges[: expected.size()], expected)
    return g.unless(wrong, "the steps do not give a row for each running sequence", inverse(g, picks))


@rule
def by_mask(g: Translator, mask: Tensor) -> list[Tensor]:
    yes, no = g.NonZero(mask)[0], g.NonZero(~mask)[0]
    return [yes, no, inverse(g, g.Concat(yes, no, axis=0))]


@rule
def picking_from(g: Translator, picks: Tensor, found: Dim, needed: Dim) -> Tensor:
    return g.unless(~g.Equal(found, needed), "the number of rows or sequences is wrong", picks)


@rule
def members(g: Translator, offsets: Tensor, picks: Tensor) -> Pair:
    return runs(g, offsets[picks], lengths_of(offsets)[picks])


@rule
def cut_offsets(g: Translator, offsets: Tensor, edges: Tensor) -> list[Tensor]:
    positions, starts = runs(g, edges[:-1], lengths_of(edges) + 1)
    return [offsets[positions] - offsets[edges][owners_of(g, starts)], starts, offsets[edges]]


@rule
def join_offsets(g: Translator, pieces: Tensor, starts: Tensor) -> Pair:
    ends, edges = runs(g, starts[:-1] + 1, lengths_of(starts) - 1)
    return offsets_of(g, pieces[ends] - pieces[ends - 1]), edges
