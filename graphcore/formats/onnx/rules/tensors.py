"""Making, rearranging, reducing, indexing and searching tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcore.formats.onnx.builder import AFTER_ALL, BEFORE_ALL, Dim, Inexpressible, Shape, Tensor
from graphcore.formats.onnx.translation import RULES, Translator, rule
from graphcore_ops.ir.dtypes import DOUBLE, INDEX, SINGLE, DType, is_float
from graphcore_ops.ir.primitive import Array
from graphcore_ops.primitives.tensor.random import entropy
from graphcore_ops.primitives.tensor.shaping import WHOLE

Span = tuple[Dim | None, Dim | None, Dim]

# Creation


@rule
def literal(g: Translator, array: Array, *, on_device: bool) -> Tensor:
    return g.constant(array)


@rule
def arange(g: Translator, count: Dim, dtype: DType) -> Tensor:
    return g.arange(count).astype(dtype)


@rule
def from_sizes(g: Translator, sizes: Shape, dtype: DType) -> Tensor:
    return g.vector(sizes).astype(dtype)


RULES[entropy.name] = lambda g: 0  # the runtime has its own


def _random(g: Translator, op_type: str, key: Shape, shape: Shape, dtype: DType) -> Tensor:
    if not all(isinstance(part, Tensor) and part.symbol.node.primitive is entropy for part in key):
        raise Inexpressible("seeded random numbers")
    return g.op(op_type, g.full(shape, 0, dtype), result=dtype)[0]


@rule
def uniform(g: Translator, key: Shape, shape: Shape, dtype: DType) -> Tensor:
    return _random(g, "RandomUniformLike", key, shape, dtype)


@rule
def normal(g: Translator, key: Shape, shape: Shape, dtype: DType, *, bound: float) -> Tensor:
    if bound:
        raise Inexpressible("a truncated normal distribution")
    return _random(g, "RandomNormalLike", key, shape, dtype)


@rule
def coin_flips(g: Translator, key: Shape, shape: Shape, chance: float) -> Tensor:
    return uniform(g, key, shape, SINGLE) >= 1 - chance


# Shapes

RULES.update(identity=lambda g, x: x, stop_gradient=lambda g, x: x, reporting=lambda g, x, report: x)


@rule
def reshape(g: Translator, x: Tensor, shape: Shape) -> Tensor:
    """One unknown size is left to the runtime, which makes the shape a constant."""
    if sum(isinstance(dim, Tensor) for dim in shape) == 1 and 0 not in shape:
        shape = [-1 if isinstance(dim, Tensor) else dim for dim in shape]
    return x.reshape(*shape)


@rule
def expect_shape(g: Translator, x: Tensor, shape: Shape) -> Tensor:
    return g.unless(~g.Equal(g.Shape(x), g.vector(shape)), "an operand has the wrong shape", x)


@rule
def transpose(g: Translator, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return g.Transpose(x, perm=axes)


@rule
def broadcast_to(g: Translator, x: Tensor, shape: Shape) -> Tensor:
    return g.Expand(x, g.vector(shape))


@rule
def sum_to(g: Translator, x: Tensor, shape: Shape) -> Tensor:
    stretched = g.Equal(g.vector([*[1] * (x.ndim - len(shape)), *shape]), 1)
    return g.ReduceSum(x, g.NonZero(stretched)[0], noop_with_empty_axes=1).reshape(*shape)


def _sliced(g: Translator, x: Tensor, axis: int, span: Span) -> Tensor:
    start, stop, step = span

    def by_direction(backwards: Any, forwards: Any) -> Any:
        return g.Where(step < 0, backwards, forwards) if isinstance(step, Tensor) else (forwards, backwards)[step < 0]

    may_go_back = isinstance(step, Tensor) or step < 0
    if stop is None:
        stop = by_direction(BEFORE_ALL, AFTER_ALL)
    elif may_go_back:  # ONNX Runtime takes the largest integers to mean the far end, whichever that is
        stop = g.Min(stop, x.size(axis))
    if start is None:
        start = by_direction(AFTER_ALL, 0)
    elif may_go_back:  # from before the start, ONNX would still take one element
        stop = by_direction(g.Where(g.Add(start, x.size(axis)) < 0, 0, stop), stop)
    return g.Slice(x, g.vector([start]), g.vector([stop]), [axis], g.vector([step]))


@rule
def window(g: Translator, x: Tensor, spans: Sequence[Span]) -> Tensor:
    for axis, span in enumerate(spans):
        x = x if span == WHOLE else _sliced(g, x, axis, span)
    return x


def pad(g: Translator, x: Tensor, ndim: int, axis: int, before: Shape, after: Shape, fill: float = 0) -> Tensor:
    """Pad the axes from `axis` on. Negative amounts crop. (ONNX Runtime's optimiser trips over Pad's own `axes`.)"""
    outer, inner = [0] * axis, [0] * (ndim - axis - len(before))
    return g.Pad(x, g.vector([*outer, *before, *inner, *outer, *after, *inner]), fill)


@rule
def embed(g: Translator, x: Tensor, spans: Sequence[Span], shape: Shape, *, fill: float) -> Tensor:
    y = x
    for axis, span in enumerate(spans):
        if span == WHOLE:
            continue
        if span[2] == 1 and isinstance(start := 0 if span[0] is None else span[0], int) and start >= 0:
            y = pad(g, y, x.ndim, axis, [start], [shape[axis] - x.size(axis) - start], fill)
        else:
            sources = last_mentions(g, _sliced(g, g.arange(shape[axis]), 0, span), shape[axis])
            y = g.Gather(pad(g, y, x.ndim, axis, [0], [1], fill), sources, axis=axis)
    return y


@rule
def concatenate(g: Translator, parts: Sequence[Tensor], axis: int, *, moved: object = ()) -> Tensor:
    return g.Concat(*parts, axis=axis)


# Reductions and scans


def _widened(x: Tensor) -> Tensor:
    """ONNX reduces and sorts no bools, and few narrow integers."""
    return x if is_float(x.dtype) or x.dtype.itemsize >= 4 else x.astype(np.int32)


def _reduction(op_type: str) -> Callable[..., Tensor]:
    return lambda g, x, axes: g.op(op_type, _widened(x), _positive(x, *axes))[0].astype(x.dtype) if axes else x


def _positive(x: Tensor, *axes: int) -> list[int]:
    """ONNX Runtime misreads a negative axis of an empty tensor."""
    return [axis % x.ndim for axis in axes]


RULES.update(reduce_sum=_reduction("ReduceSum"), reduce_max=_reduction("ReduceMax"), reduce_min=_reduction("ReduceMin"))


@rule
def product_along(g: Translator, x: Tensor, axis: int) -> Tensor:
    return g.ReduceProd(_widened(x), _positive(x, axis)).astype(x.dtype)


@rule
def wide_dot(g: Translator, x: Tensor, y: Tensor) -> Tensor:
    return g.ReduceSum(x.astype(DOUBLE) * y.astype(DOUBLE), [max(x.ndim, y.ndim) - 1])


@rule
def running_sum(g: Translator, x: Tensor, axis: int, *, exclusive: bool) -> Tensor:
    return g.CumSum(_widened(x), axis, exclusive=int(exclusive)).astype(x.dtype)


# Indexing


def checked(g: Translator, ids: Tensor) -> Tensor:
    """ONNX counts a negative index from the end. This puts it out of range instead, so that it is an error too."""
    ids = ids.astype(INDEX)
    return g.Where(ids < 0, AFTER_ALL, ids)


@rule
def take_slices(g: Translator, x: Tensor, ids: Tensor, axis: int) -> Tensor:
    return g.Gather(x, checked(g, ids), axis=axis)


@rule
def take_rows(g: Translator, table: Tensor, ids: Tensor, *, sparse: bool) -> Tensor:
    return take_slices(g, table, ids, 0)


@rule
def rows_at(g: Translator, x: Tensor, rows: Tensor) -> Tensor:
    return x[rows.astype(INDEX)]


def scatter(g: Translator, base: Tensor, ids: Tensor, x: Tensor, ndim: int, reduction: str, axis: int = 0) -> Tensor:
    """`base`, with each slice of `x` combined into the slice that its id names. Ids may repeat."""
    places = ids.unsqueeze(*[each for each in range(ndim) if each != axis])
    return g.ScatterElements(base, g.Expand(places, g.Shape(x)), x, axis=axis, reduction=reduction)


@rule
def spread_slices(g: Translator, x: Tensor, ids: Tensor, axis: int, height: Dim) -> Tensor:
    zeros = g.full([*x.shape[:axis], height, *x.shape[axis + 1 :]], 0, x.dtype)
    return scatter(g, zeros, checked(g, ids), x, x.ndim, "add", axis)


@rule
def spread_rows(g: Translator, rows: Tensor, ids: Tensor, height: Dim, *, sparse: bool) -> Tensor:
    return spread_slices(g, rows, ids, 0, height)


@rule
def put_rows(g: Translator, table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    return g.ScatterND(table, ids.astype(INDEX).unsqueeze(1), rows)


# Searching


@rule
def extreme_position(g: Translator, x: Tensor, axis: int, *, largest: bool) -> Tensor:
    return g.op("ArgMax" if largest else "ArgMin", _widened(x), axis=axis % x.ndim)[0]


def top_of_rows(g: Translator, matrix: Tensor, count: Dim, largest: bool = True) -> list[Tensor]:
    """Values and positions; ties go to the earlier. The spare row keeps ONNX Runtime 1.20 from crashing on none."""
    longer = g.Concat(matrix, g.full([1, matrix.size(1)], 0, matrix.dtype), axis=0)
    return [each[:-1] for each in g.op("TopK", longer, g.vector([count]), largest=int(largest), outputs=2)]


@rule
def sorted_positions(g: Translator, x: Tensor, count: Dim, *, descending: bool) -> Tensor:
    return top_of_rows(g, g.Flatten(_widened(x), axis=x.ndim - 1), count, descending)[1].reshape(*x.shape[:-1], count)


@rule
def true_coordinates(g: Translator, x: Tensor) -> Tensor:
    return g.Transpose(g.NonZero(x.astype(bool)))


def _unique(g: Translator, x: Tensor) -> list[Tensor]:
    return g.op("Unique", x if is_float(x.dtype) else x.astype(INDEX), sorted=0, outputs=3)


@rule
def distinct(g: Translator, ids: Tensor) -> Sequence[Tensor]:
    return _unique(g, ids)[::2]


@rule
def first_appearances(g: Translator, x: Tensor) -> Sequence[Tensor]:
    return _unique(g, x)[1:]


@rule
def last_mentions(g: Translator, ids: Tensor, height: Dim) -> Tensor:
    return g.ScatterElements(g.full([height], -1), checked(g, ids), g.arange(ids.size()), reduction="max")
