"""Keeps images channels last, from the first convolution or pooling until something needs them channels first.

A vector then holds channels, so every pixel fills its vectors whatever the image's size, stride and padding. A value
that has been moved has a *twin* in that layout. Each rule here works on twins, and the value itself is a copy of its
twin that is dropped if nothing reads it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from graphcore_ops.backend import Backend
from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.graph import Node, Shape, Value, substitute, symbols_in
from graphcore_ops.ir.primitive import Primitive, made_by
from graphcore_ops.ir.sizes import larger, product, static_size
from graphcore_ops.primitives.convolution import channels_last as last
from graphcore_ops.primitives.convolution.channels_last import Epilogue, rotate_axes, rotation
from graphcore_ops.primitives.convolution.convolve import convolve, convolve_filters, convolve_transposed, is_pointwise
from graphcore_ops.primitives.convolution.pooling import max_pool, spread_chosen
from graphcore_ops.primitives.convolution.resampling import resample
from graphcore_ops.primitives.elementwise.basic import sqrt
from graphcore_ops.primitives.matmul.epilogues import bounded, matmul_biased
from graphcore_ops.primitives.matmul.product import matmul
from graphcore_ops.primitives.nn.normalization import normalize, normalize_backward
from graphcore_ops.primitives.tensor.creation import full
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.rows import spread_slices, take_slices
from graphcore_ops.primitives.tensor.shaping import (
    WHOLE,
    broadcast_to,
    concatenate,
    embed,
    expect_shape,
    flatten,
    reshape,
    sum_to,
    swap_axes,
    transpose,
    window,
)
from graphcore_runtime.computation import Computation
from graphcore_runtime.passes.simplify import Simplifier

# Fewer numbers than this do not fill a vector.
_FEW = 8
_SOURCES = (convolve, convolve_transposed, convolve_filters, max_pool, spread_chosen, normalize, normalize_backward)


def put_channels_last(computation: Computation, backend: Backend) -> Computation:
    nodes = computation.nodes()
    return _Mover(backend).rebuild(computation, nodes) if any(n.primitive in _SOURCES for n in nodes) else computation


def _convolved(backend: Backend, x: Value, w: Value, size: Shape, *, before: Shape, **sweep: Any) -> Value:
    shape = w.shape
    if static_size(shape) and not symbols_in(tuple(sweep.values())):  # a step of its own, which can be hoisted
        w = last.pack_filters(w, backend.packed_length(shape, w.dtype, **sweep), **sweep)
    return last.convolve_last(x, w, shape, size, (), epilogue=Epilogue(), before=before, **sweep)


def mix_channels(backend: Backend, x: Value, w: Value) -> Value:
    """`x @ w.T`, as a pointwise convolution."""
    ones, zeros = ((number,) * (x.ndim - 2) for number in (1, 0))
    filters = reshape(w, (*w.shape, *ones))
    return _convolved(backend, x, filters, x.shape[1:-1], before=zeros, strides=ones, dilations=ones, groups=1)


class _Twin(NamedTuple):
    """The channels are the original's axes from 1 up to `cut`. There are several while they are being shuffled."""

    value: Value
    cut: int = 2


def _in_order(items: Any, cut: int) -> Any:
    return tuple(items[axis] for axis in rotation(len(items), cut))


def _padded(items: Any, rank: int) -> Any:
    return (1,) * (rank - len(items)) + items


def _with_pixels(x: Value) -> Value:
    """`x` before its pixels were reshaped. Working on that lets fusion see through batch norm's reshapes."""
    source = x.node.args[0] if made_by(x, reshape) else x
    return source if source.ndim > 2 and (source.shape[0], source.shape[-1]) == (x.shape[0], x.shape[-1]) else x


class _Mover(Simplifier):
    """A rule takes a node's rebuilt arguments. It gives twins or plain values, or None to leave the node alone."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._twins: dict[Value, _Twin] = {}
        self._rules: dict[Primitive[Any], Callable[..., Any]] = {
            convolve: self._convolve,
            convolve_transposed: self._convolve_transposed,
            convolve_filters: self._convolve_filters,
            max_pool: lambda x, size, **sweep: [*map(_Twin, last.max_pool_last(self._last(x), size, **sweep))],
            spread_chosen: lambda y, c, size: _Twin(last.spread_chosen_last(self._last(y), self._last(c), size)),
            matmul: self._multiply,
            matmul_biased: self._multiply,
            normalize: self._normalize,
            normalize_backward: self._normalize_backward,
            concatenate: self._concatenate,
        }
        # These apply only if their first operand has a twin, which they are given in its place.
        self._followers: dict[Primitive[Any], Callable[..., Any]] = {
            reshape: self._reshape,
            transpose: self._transpose,
            expect_shape: self._stretch(expect_shape),
            broadcast_to: self._stretch(broadcast_to),
            sum_to: self._stretch(sum_to),
            reduce_sum: self._sum,
            take_slices: self._by_ids(take_slices),
            spread_slices: self._by_ids(spread_slices),
            resample: self._resample,
            window: lambda x, spans: _Twin(window(x.value, self._spans(x, spans)), x.cut),
            embed: lambda x, spans, shape, fill: _Twin(
                embed(x.value, self._spans(x, spans), _in_order(shape, x.cut), fill=fill), x.cut
            ),
        }

    def visit(self, node: Node) -> None:
        args, primitive, results = substitute(node.args, self.rebuilt), node.primitive, None
        attrs = substitute(node.attrs, self.rebuilt)
        if primitive in self._rules:
            results = self._rules[primitive](*args, **attrs)
        elif primitive in self._followers and args[0] in self._twins:
            results = self._followers[primitive](self._twins[args[0]], *args[1:], **attrs)
        elif primitive is reshape and args[0].ndim == 3 and (tokens := self._known_last(args[0])) is not None:
            results = self._reshape(_Twin(tokens), *args[1:])  # a transformer's tokens, made an image again
        elif "scalar" in primitive.traits and not attrs:
            results = self._elementwise(primitive, args, node.outputs[0].ndim)
        if results is None:
            return super().visit(node)
        for old, new in zip(node.outputs, results if primitive.several else [results], strict=True):
            self.rebuilt[old] = new
            if isinstance(new, _Twin):
                self.rebuilt[old] = rotate_axes(new.value, new.value.ndim + 1 - new.cut)
                self._twins[self.rebuilt[old]] = new

    def _known_last(self, x: Value, cut: int = 2) -> Value | None:
        """`x` with its channels last, if that takes no copy."""
        if x in self._twins and self._twins[x].cut == cut:
            return self._twins[x].value
        is_given_so = made_by(x, transpose) and x.node.args[1] == rotation(x.ndim, x.ndim + 1 - cut)
        return x.node.args[0] if is_given_so else None

    def _last(self, x: Value, cut: int = 2) -> Value:
        if made_by(x, broadcast_to) and x not in self._twins:
            source = reshape(x.node.args[0], _padded(x.node.args[0].shape, x.ndim))
            return broadcast_to(self._last(source, cut), _in_order(x.shape, cut))
        known = self._known_last(x, cut)
        return rotate_axes(x, cut) if known is None else known

    def _input(self, x: Value, groups: Any) -> Value:
        """A convolution reads a few planes, such as a picture's colours, where they are."""
        has_few = isinstance(x.shape[1], int) and 1 < x.shape[1] < _FEW and groups == 1
        return transpose(x, rotation(x.ndim, 2)) if has_few and self._known_last(x) is None else self._last(x)

    def _convolve(self, x: Value, w: Value, size: Shape, **sweep: Any) -> _Twin:
        filters, channels, *_ = w.shape
        if (
            filters == sweep["groups"] == 1
            and isinstance(channels, int)
            and 2 * _FEW <= channels < (static_size(w.shape) or 0)
        ):
            # One filter would use one lane. Its channels fill them all, and are then added up.
            sweep["groups"] = channels
            parts = _convolved(self._backend, self._last(x), swap_axes(w, 0, 1), size, **sweep)
            return _Twin(mix_channels(self._backend, parts, full((1, channels), 1, w.dtype)))
        return _Twin(_convolved(self._backend, self._input(x, sweep["groups"]), w, size, **sweep))

    def _convolve_transposed(self, y: Value, w: Value, size: Shape, **sweep: Any) -> _Twin:
        return _Twin(last.convolve_transposed_last(self._last(y), w, size, (), epilogue=Epilogue(), **sweep))

    def _convolve_filters(self, x: Value, y: Value, size: Shape, **sweep: Any) -> Value:
        if not is_pointwise(x.shape[2:], size, y.shape[2:], **sweep):
            return last.convolve_filters_last(self._input(x, sweep["groups"]), self._last(y), size, **sweep)
        pixels, slopes = (flatten(self._last(each), x.ndim - 1) for each in (x, y))
        return reshape(swap_axes(slopes) @ pixels, (y.shape[1], x.shape[1], *size))

    def _multiply(self, w: Value, x: Value, bias: Value | None = None, **bounds: float) -> _Twin | None:
        """A matrix times each image is a pointwise convolution, which `simplify` has made a product of."""
        is_pointwise = (w.ndim, x.ndim) == (2, 3) and is_single_or_double(x.dtype) and static_size(w.shape)
        if not is_pointwise or x not in self._twins or (bias is not None and bias.shape != (w.shape[0], 1)):
            return None
        y = mix_channels(self._backend, _with_pixels(self._last(x)), w)
        y = y if bias is None else bounded(y + flatten(bias), **bounds)
        return _Twin(reshape(y, (x.shape[0], x.shape[2], w.shape[0])))

    def _is_better_last(self, x: Value) -> bool:
        """For normalization, which otherwise runs its vectors along each channel's pixels."""
        is_short = isinstance(x.shape[2], int) and x.shape[2] < _FEW and x.shape[0] != 1
        return is_single_or_double(x.dtype) and isinstance(x.shape[1], int) and (is_short or x in self._twins)

    def _rows(self, x: Value) -> Value:
        x = self._last(x)
        return x.node.args[0] if made_by(x, reshape) and x.node.args[0].shape[-1:] == x.shape[-1:] else x

    def _normalize(self, x: Value, scale: Value, shift: Value, *, epsilon: float) -> Any:
        if not self._is_better_last(x) or {scale.shape, shift.shape} != {x.shape[1:2]}:
            return None
        mean, variance = last.channel_moments(rows := self._rows(x))
        y = (rows - mean) * (scale / sqrt(variance + epsilon)) + shift
        return _Twin(reshape(y, _in_order(x.shape, 2))), mean, variance

    def _normalize_backward(
        self, g: Value, x: Value, scale: Value, mean: Value, variance: Value, *, epsilon: float
    ) -> Any:
        if not self._is_better_last(x) or scale.shape != x.shape[1:2]:
            return None
        rows, inverse = self._rows(x), 1 / sqrt(variance + epsilon)
        slopes, count = reshape(self._last(g), rows.shape), larger(product(rows.shape[:-1]), 1)
        total, along = last.channel_sums(slopes, rows, mean)
        d_x = (slopes - total / count - (rows - mean) * (along * inverse * inverse / count)) * (scale * inverse)
        return _Twin(reshape(d_x, _in_order(x.shape, 2))), along * inverse, total

    def _elementwise(self, primitive: Primitive[Any], args: tuple[Any, ...], rank: int) -> _Twin | None:
        tensors = [x for x in args if isinstance(x, Value)]
        leads = [x for x in tensors if x in self._twins and x.ndim == rank]
        if not leads:
            return None
        lead = max(leads, key=lambda x: sum(length != 1 for length in x.shape))
        cut = self._twins[lead].cut
        moved = {x: self._last(reshape(x, _padded(x.shape, rank)), cut) for x in tensors}
        if any(
            own == 1 != other for x in moved.values() for own, other in zip(moved[lead].shape, x.shape, strict=True)
        ):
            return None  # the twin is only broadcast over something larger
        shape, source = moved[lead].shape, _with_pixels(moved[lead])
        if cut > 2 or not all(x.shape == shape or {*x.shape[1:-1]} == {1} for x in moved.values()):
            return _Twin(primitive(*[moved[x] if isinstance(x, Value) else x for x in args]), cut)
        for old, x in moved.items():
            flat = (x.shape[0], *[1] * (source.ndim - 2), x.shape[-1])
            moved[old] = reshape(x, source.shape if x.shape == shape else flat)
        y = primitive(*[moved[x] if isinstance(x, Value) else x for x in args])
        return _Twin(reshape(y, (y.shape[0], *shape[1:-1], y.shape[-1])))

    def _concatenate(self, parts: tuple[Value, ...], axis: int, **_: Any) -> _Twin | None:
        twin = next((self._twins[part] for part in parts if part in self._twins), None)
        if twin is None:
            return None
        twins, moved = tuple(self._last(part, twin.cut) for part in parts), rotation(twin.value.ndim, twin.cut)
        return _Twin(concatenate(twins, self._axis(twin, axis), moved=moved), twin.cut)

    @staticmethod
    def _axis(x: _Twin, axis: int) -> int:
        return rotation(x.value.ndim, x.cut).index(axis % x.value.ndim)

    @staticmethod
    def _spans(x: _Twin, spans: Any) -> Any:
        return _in_order(spans + (WHOLE,) * (x.value.ndim - len(spans)), x.cut)

    @staticmethod
    def _stretch(primitive: Primitive[Value]) -> Callable[[_Twin, Shape], _Twin | None]:
        return lambda x, shape: (
            _Twin(primitive(x.value, _in_order(shape, x.cut)), x.cut) if len(shape) == x.value.ndim else None
        )

    def _sum(self, x: _Twin, axes: tuple[int, ...]) -> _Twin:
        moved, value = tuple(sorted(self._axis(x, axis) for axis in axes)), x.value
        is_pooling = moved == tuple(range(1, value.ndim - 1)) and is_single_or_double(value.dtype)
        return _Twin(last.sum_pixels(value) if is_pooling else reduce_sum(value, moved), x.cut)

    @staticmethod
    def _resample(x: _Twin, firsts: Any, weights: Any) -> _Twin | None:
        fits = x.cut == 2 and isinstance(x.value.shape[-1], int)
        return _Twin(last.resample_last(x.value, firsts, weights, (), epilogue=Epilogue())) if fits else None

    def _by_ids(self, primitive: Primitive[Value]) -> Callable[..., _Twin | None]:
        return lambda x, ids, axis, *rest: (
            _Twin(primitive(x.value, ids, self._axis(x, axis), *rest), x.cut) if ids.ndim == 1 else None
        )

    def _reshape(self, x: _Twin, shape: Shape) -> _Twin | None:
        channels = product(x.value.shape[1 - x.cut :])
        cuts = [cut for cut in range(2, len(shape)) if product(shape[1:cut]) == channels]
        if not cuts or shape[0] != x.value.shape[0]:
            return None
        return _Twin(reshape(x.value, _in_order(shape, cuts[0])), cuts[0])

    def _transpose(self, x: _Twin, axes: tuple[int, ...]) -> _Twin | Value:
        order = tuple(self._axis(x, axis) for axis in axes)
        if axes[0] == 0 and sorted(axes[: x.cut]) == [*range(x.cut)]:
            return _Twin(transpose(x.value, _in_order(order, x.cut)), x.cut)
        return transpose(x.value, order)
