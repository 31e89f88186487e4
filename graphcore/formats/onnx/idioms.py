"""`simplify`, leaving image layers in the forms that ONNX runtimes know how to fuse."""

from collections.abc import Mapping
from typing import Any

from graphcore_ops.ir.graph import Builder, Value
from graphcore_ops.ir.primitive import Primitive, made_by
from graphcore_ops.primitives.convolution.convolve import convolve
from graphcore_ops.primitives.convolution.pooling import max_pool
from graphcore_ops.primitives.elementwise.basic import add, less, multiply, select, subtract
from graphcore_ops.primitives.tensor.creation import full, known_number
from graphcore_ops.primitives.tensor.shaping import broadcast_to, reshape
from graphcore_runtime.passes.simplify import Simplifier


class Idioms(Simplifier):
    def apply(self, primitive: Primitive[Any], args: tuple[Any, ...], attrs: Mapping[str, Any]) -> tuple[Any, ...]:
        if primitive is convolve:  # a 1x1 convolution does not become a product
            return Builder.apply(self, primitive, args, attrs)
        found = None
        if primitive in (add, subtract, multiply):
            found = _on_the_image(primitive, *args)
        elif primitive is less:
            found = _windows_of_padding(*args)
        elif primitive is select and known_number(args[0]) == 0:
            found = broadcast_to(args[2], select.infer(*args).shape)
        return super().apply(primitive, args, attrs) if found is None else (found,)


def _on_the_image(operation: Primitive[Value], x: Any, y: Any) -> Value | None:
    """Batch norm works on [batch, channels, pixels]. As sums and products on the image, it folds into a Conv."""
    if not (made_by(x, reshape) and x.ndim == 3 and isinstance(y, Value) and y.shape == (1, x.shape[1], 1)):
        return None
    if (image := x.node.args[0]).ndim <= 3 or image.shape[:2] != x.shape[:2]:
        return None
    y = reshape(y, (x.shape[1], *[1] * (image.ndim - 2)))
    return reshape(image + -y if operation is subtract and y.dtype.kind == "f" else operation(image, y), x.shape)


def _windows_of_padding(choice: Any, bound: Any) -> Value | None:
    """Where a max pooling's `choice < 0`. That follows from the sizes, while the choice itself is slow to find."""
    if not (made_by(choice, max_pool) and choice is choice.node.outputs[1] and bound == 0):
        return None
    (x, size), sweep = choice.node.args, {name: choice.node.attrs[name] for name in ("window", "strides", "before")}
    axes = list(zip(x.shape[2:], size, *sweep.values(), strict=True))
    if all(isinstance(number, int) for axis in axes for number in axis) and all(
        before < window and (count - 1) * stride - before < pixels for pixels, count, window, stride, before in axes
    ):
        return full(choice.shape, False, bool)
    return broadcast_to(max_pool(full((1, 1, *x.shape[2:]), 1, x.dtype), size, **sweep)[0] < 0, choice.shape)
