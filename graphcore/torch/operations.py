"""Makes a function of Values a differentiable function of PyTorch's tensors.

In eager mode it is an `autograd.Function`. `torch.compile` and `torch.export` see a pair of custom ops instead, whose
fake kernels read the shapes off the traced graph. Those would serve eager mode too, but a call costs far more.
"""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from graphcore import __version__
from graphcore.bridge import Bridge, Pattern, Trace
from graphcore.errors import ProgramError
from graphcore.torch import devices
from graphcore_ops.ir.graph import Value

_DTYPES = {getattr(torch, name): np.dtype(name) for name in ("bool", "int64", "float32", "float64")}
TORCH_DTYPES = {ours: theirs for theirs, ours in _DTYPES.items()}
BRIDGES: dict[str, Bridge] = {}
# What takes an operation's place while `export_onnx` traces a model.
onnx_stand_in: ContextVar[Callable[..., Sequence[Tensor]] | None] = ContextVar("onnx_stand_in", default=None)


def operation(
    name: str, *free_axes: Collection[int], steady_axes: Sequence[int] = ()
) -> Callable[[Callable[..., Sequence[Value]]], "Operation"]:
    """Decorate a function of Values, whose settings are integer keywords. See `Bridge`."""

    def decorate(function: Callable[..., Sequence[Value]]) -> Operation:
        BRIDGES[name] = Bridge(name, function, free_axes, steady_axes)
        return Operation(name)

    return decorate


def refuse_torchscript(*_: object) -> NoReturn:
    raise NotImplementedError("graphcore.torch does not support TorchScript; use torch.compile or torch.export")


class Operation:
    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *tensors: Tensor, **settings: int) -> Sequence[Tensor]:
        recording = torch.is_grad_enabled()
        wanted = [recording and x.requires_grad for x in tensors]
        if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            refuse_torchscript()
        if torch.compiler.is_compiling() or not devices.has_data(tensors[0]):
            if torch.onnx.is_in_onnx_export() and (stand_in := onnx_stand_in.get()):
                return stand_in(_trace(BRIDGES[self._name], tensors, (), settings), tensors, settings)
            # The version keeps PyTorch's cache from serving code that was compiled around other residuals.
            call = self._name, __version__, " ".join(settings), list(settings.values())
            outputs: Sequence[Tensor] = _forward(list(tensors), wanted, *call)[0]
        else:
            outputs = _eagerly(BRIDGES[self._name], tensors, wanted, settings)
        return outputs

    def to_host(self, *tensors: Tensor, **settings: int) -> list[Any]:
        """The outputs as NumPy arrays, whose sizes may depend on data. Neither autograd nor a compiler sees it."""
        return devices.run_to_host(_trace(BRIDGES[self._name], tensors, (), settings).forward, tensors)


def _trace(
    bridge: Bridge,
    tensors: Sequence[Tensor],
    wanted: Sequence[bool],
    settings: dict[str, int],
    patterns: Sequence[Pattern] = (),
) -> Trace:
    try:
        dtypes = [_DTYPES[x.dtype] for x in tensors]
    except KeyError as error:
        raise ProgramError(f"{bridge.name}: {error} is not supported") from None
    positions = [position for position, is_wanted in enumerate(wanted) if is_wanted]
    patterns = patterns or bridge.patterns([x.shape for x in tensors])
    return bridge.trace(tuple(patterns), tuple(dtypes), tuple(positions), devices.kind_of_place(tensors), **settings)


def _by_input(trace: Trace, gradients: Sequence[Tensor]) -> list[Tensor | None]:
    return list(map(dict(zip(trace.wanted, gradients, strict=True)).get, range(len(trace.inputs))))


def _eagerly(bridge: Bridge, tensors: Sequence[Tensor], wanted: Sequence[bool], settings: dict[str, int]) -> Any:
    return _Eager.apply(_trace(bridge, tensors, wanted, settings), *tensors)  # type: ignore[no-untyped-call]


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, trace: Trace, *inputs: Tensor) -> tuple[Tensor, ...]:
        results, count = devices.run(trace.forward, inputs), len(trace.outputs)
        if trace.wanted:
            ctx.trace = trace
            ctx.save_for_backward(*inputs, *results[count:])
        return tuple(results[:count])

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        trace, seeds = ctx.trace, [g for g in incoming if g.is_floating_point()]
        if torch.is_grad_enabled():  # `create_graph`: residuals would hide how the gradients depend on the inputs
            given = [*ctx.saved_tensors[: len(trace.inputs)], *seeds]
            return None, *_by_input(trace, _eagerly(trace.gradient, given, [x.requires_grad for x in given], {}))
        return None, *_by_input(trace, devices.run(trace.backward, [*ctx.saved_tensors, *seeds]))


def _named_trace(inputs: list[Tensor], wanted: list[bool], name: str, _: str, keys: str, values: list[int]) -> Trace:
    """The trace for a custom op's arguments. `int` tells the compiler which of its symbols the trace depends on."""
    bridge, settings = BRIDGES[name], dict(zip(keys.split(), map(int, values), strict=True))
    patterns = bridge.patterns([x.shape for x in inputs])
    return _trace(
        bridge,
        inputs,
        wanted,
        settings,
        [tuple(None if dim is None else int(dim) for dim in each) for each in patterns],
    )


@torch.library.custom_op("graphcore::forward", mutates_args=())
def _forward(
    inputs: list[Tensor], wanted: list[bool], name: str, version: str, keys: str, values: list[int]
) -> tuple[list[Tensor], list[Tensor], Tensor]:
    """The outputs, the residuals, and the residuals' true sizes.

    A size that depends on data would break the graph. So each residual is flat, and as long as it could ever be.
    """
    trace = _named_trace(inputs, wanted, name, version, keys, values)
    with torch.no_grad():
        results, count = devices.run(trace.forward, inputs), len(trace.outputs)
    residuals, shapes = [], [x.shape for x in inputs]
    for x, result in zip(trace.residuals, results[count:], strict=True):
        residuals.append(flat := result.flatten())
        if (room := math.prod(trace.largest_shape(x, shapes))) != len(flat):
            residuals[-1] = flat.new_empty(room)
            residuals[-1][: len(flat)] = flat
    sizes = torch.tensor([size for x in results[count:] for size in x.shape], dtype=torch.int64, device="cpu")
    return [y.contiguous() for y in results[:count]], residuals, sizes


@_forward.register_fake
def _forward_types(inputs: list[Tensor], *call: Any) -> tuple[list[Tensor], list[Tensor], Tensor]:
    trace = _named_trace(inputs, *call)
    if torch.onnx.is_in_onnx_export():
        raise NotImplementedError(f"to export {trace.name} as ONNX, call graphcore.torch.export_onnx")
    shape = functools.partial(trace.largest_shape, input_shapes=[x.shape for x in inputs])
    return (
        [inputs[0].new_empty(shape(y), dtype=TORCH_DTYPES[y.dtype]) for y in trace.outputs],
        [inputs[0].new_empty(math.prod(shape(x)), dtype=TORCH_DTYPES[x.dtype]) for x in trace.residuals],
        torch.empty(sum(x.ndim for x in trace.residuals), dtype=torch.int64, device="cpu"),
    )


@torch.library.custom_op("graphcore::backward", mutates_args=())
def _backward(
    seeds: list[Tensor],
    residuals: list[Tensor],
    sizes: Tensor,
    inputs: list[Tensor],
    wanted: list[bool],
    name: str,
    version: str,
    keys: str,
    values: list[int],
) -> list[Tensor]:
    trace, unread = _named_trace(inputs, wanted, name, version, keys, values), iter(sizes.tolist())
    shapes = [[next(unread) for _ in x.shape] for x in trace.residuals]
    with torch.no_grad():
        residuals = [flat[: math.prod(shape)].view(shape) for flat, shape in zip(residuals, shapes, strict=True)]
        return [g.contiguous() for g in devices.run(trace.backward, [*inputs, *residuals, *seeds])]


@_backward.register_fake
def _backward_types(_: Any, __: Any, ___: Any, inputs: list[Tensor], wanted: list[bool], *call: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[list[Tensor], list[Tensor], Tensor]) -> None:
    (tensors, *ctx.call), (_, residuals, sizes) = inputs, output
    ctx.mark_non_differentiable(*residuals)
    ctx.save_for_backward(sizes, *tensors, *residuals)


def _differentiate(ctx: Any, incoming: list[Tensor], *_: Any) -> tuple[Any, ...]:
    (sizes, *saved), wanted, values = ctx.saved_tensors, ctx.call[0], ctx.call[-1]
    seeds = [g for g in incoming if g.is_floating_point()]
    found = iter(_backward(seeds, saved[len(wanted) :], sizes, saved[: len(wanted)], *ctx.call))
    # PyTorch takes an empty list for one of tensors, and wants its like back.
    return [next(found) if is_wanted else None for is_wanted in wanted], None, None, None, None, None if values else []


_forward.register_autograd(_differentiate, setup_context=_save)
