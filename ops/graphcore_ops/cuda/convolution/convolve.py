"""Convolution and its gradients. The windows of a batch are unfolded into columns, which cuBLAS multiplies."""

import functools
import math
from collections.abc import Callable
from typing import Any

from graphcore_ops.cuda.convolution.windows import AXES, sweep_arguments
from graphcore_ops.cuda.launch import for_each, for_each_block, kernels, widening_halves
from graphcore_ops.ir.primitive import Array, ArrayModule, Primitive, Rule
from graphcore_ops.primitives.convolution import convolve as portable
from graphcore_ops.primitives.convolution.windows import Sweep

Ints = tuple[int, ...]

# Images go through together, as many as keep their columns within this many bytes.
_COLUMN_BYTES = 1 << 30
# A group with no more pairs of a filter and a channel than this is computed directly.
_LARGEST_DIRECT = 16


class _Convolution:
    """The sizes of one call, from the shapes of its input, its filters and its output."""

    def __init__(self, xp: ArrayModule, dtype: Any, x: Ints, w: Ints, y: Ints, groups: int, **sweep: Ints) -> None:
        self.xp, self.dtype, self.batch, self.groups = xp, dtype, x[0], groups
        self.filters, self.depth, self.positions = w[0] // groups, math.prod(w[1:]), math.prod(y[2:])
        self.is_direct = self.filters * w[1] <= _LARGEST_DIRECT
        self.sizes = (groups, w[1], self.filters, *sweep_arguments(Sweep(x[2:], w[2:], y[2:], **sweep)))
        self.find = kernels(xp, "convolution/convolve", dtype)

    def launch(self, name: str, images: int, *arrays: Array) -> None:
        """With a thread for each element of the last array."""
        for_each(self.find(name), arrays[-1].size, images, *self.sizes, *arrays)

    def chunks(self) -> list[slice]:
        images = max(1, _COLUMN_BYTES // (self.groups * self.depth * self.positions * self.dtype.itemsize))
        return [slice(start, start + images) for start in range(0, self.batch, images)]

    def matrices(self, x: Array, height: int) -> Any:
        """One for each group. CuPy reads a transpose in place only if it has two axes."""
        return x.reshape(height, -1) if self.groups == 1 else x.reshape(self.groups, height, -1)

    def unfolded(self, x: Array) -> Any:
        columns = self.xp.empty((self.groups * self.depth, len(x), self.positions), self.dtype)
        self.launch("unfold", len(x), x, columns)
        return self.matrices(columns, self.depth)

    def by_filter(self, y: Array) -> Any:
        return self.matrices(self.xp.ascontiguousarray(y.swapaxes(0, 1)), self.filters)


def _kernel_for(primitive: Primitive[Any], shape_rule: Rule) -> Callable[[Rule], Rule]:
    """Leaves a function only the usual case: dense operands, neither empty, and a result to fill in."""

    def decorate(fill: Rule) -> Rule:
        @widening_halves
        @functools.wraps(fill)
        def kernel(xp: ArrayModule, a: Array, b: Array, size: Ints, **sweep: Any) -> Any:
            shape = shape_rule(a, b, size, sweep["groups"])
            if len(size) > AXES:
                return primitive.function(xp, a, b, size, **sweep)
            if not (a.size and b.size and math.prod(shape)):
                return xp.zeros(shape, a.dtype)
            fill(xp, xp.ascontiguousarray(a), xp.ascontiguousarray(b), result := xp.empty(shape, a.dtype), **sweep)
            return result

        return kernel

    return decorate


@_kernel_for(portable.convolve, portable.convolved_shape)
def convolve(xp: ArrayModule, x: Array, w: Array, y: Array, **sweep: Any) -> None:
    call = _Convolution(xp, x.dtype, x.shape, w.shape, y.shape, **sweep)
    if call.is_direct:
        call.launch("gather", len(x), x, w, y)
        return
    for chunk in call.chunks():
        products = call.matrices(w, call.filters) @ call.unfolded(x[chunk])
        y[chunk] = products.reshape(len(w), -1, *y.shape[2:]).swapaxes(0, 1)


@_kernel_for(portable.convolve_transposed, portable.transposed_shape)
def convolve_transposed(xp: ArrayModule, y: Array, w: Array, x: Array, **sweep: Any) -> None:
    call = _Convolution(xp, x.dtype, x.shape, w.shape, y.shape, **sweep)
    if call.is_direct:
        call.launch("scatter", len(x), y, w, x)
        return
    for chunk in call.chunks():
        columns = call.matrices(w, call.filters).swapaxes(-1, -2) @ call.by_filter(y[chunk])
        call.launch("fold", len(x[chunk]), xp.ascontiguousarray(columns), x[chunk])


@_kernel_for(portable.convolve_filters, portable.filters_shape)
def convolve_filters(xp: ArrayModule, x: Array, y: Array, w: Array, **sweep: Any) -> None:
    call = _Convolution(xp, x.dtype, x.shape, w.shape, y.shape, **sweep)
    if call.is_direct:
        for_each_block(call.find("correlate"), w.size, len(x) * call.positions, len(x), *call.sizes, x, y, w)
        return
    total = call.matrices(w, call.filters)
    for chunk in call.chunks():
        operands = call.by_filter(y[chunk]), call.unfolded(x[chunk]).swapaxes(-1, -2)
        if chunk.start:
            total += xp.matmul(*operands)
        else:
            xp.matmul(*operands, out=total)
