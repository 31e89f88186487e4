"""Decides what a device computes and what the host does, and copies tensors between them.

Floating-point work goes to the device. Offsets, ids, lengths and counters start on the host, and stay
there while only their like meet them. So shapes that depend on them are known without waiting for the device.
"""

import copy
import functools
from collections.abc import Mapping
from typing import Any, Literal

from graphcore_ops.backend import Backend
from graphcore_ops.ir.dtypes import DType, is_float
from graphcore_ops.ir.graph import TensorList, TensorType, Value, substitute, symbols_in
from graphcore_ops.ir.primitive import Array, ArrayModule, Primitive, made_by, primitive
from graphcore_ops.ir.sizes import same_type
from graphcore_ops.primitives.tensor.creation import literal, placeholder
from graphcore_ops.primitives.tensor.shaping import broadcast_to
from graphcore_runtime.computation import Computation, LoDValue
from graphcore_runtime.passes.simplify import Simplifier
from graphcore_runtime.places import to_host


@primitive(infer=same_type, view=True)
def upload(xp: ArrayModule, x: Array) -> Any:
    return xp.asarray(x)


@primitive(infer=same_type, view=True, host=True)
def download(xp: ArrayModule, x: Array) -> Any:
    return to_host(x)


def is_counter(shape: tuple[Any, ...], dtype: DType) -> bool:
    """Whether this is state that may stay on the host, since it picks random streams and steers loops."""
    return not is_float(dtype) and shape == (1,)


def _residence(x: Value) -> Literal["host", "device", "either"]:
    node = x.node
    if node.primitive in (placeholder, literal):
        return "device" if node.attrs["on_device"] else "host"
    if node.primitive.traits.get("container"):  # integers go into lists and loops from wherever they are
        return "device" if is_float(x.dtype) else "either"
    return "host" if node.primitive.traits.get("host") else "device"


def _on_device(x: Value) -> Value:
    if isinstance(x, TensorList) or _residence(x) == "device":
        return x
    if x.node.primitive is _for_host(broadcast_to):
        return broadcast_to(_on_device(x.node.args[0]), x.shape)
    return literal(x.node.args[0], on_device=True) if made_by(x, literal) else upload(x)


def _on_host(x: Value) -> Value:
    return x if _residence(x) == "host" else literal(x.node.args[0]) if made_by(x, literal) else download(x)


def _floats_on_device(x: Any) -> Any:
    return _on_device(x) if isinstance(x, Value) and is_float(x.dtype) else x


@functools.cache
def _for_host(original: Primitive[Any]) -> Primitive[Any]:
    variant = copy.copy(original)
    variant.traits, variant.takes_out, variant.rewrites = original.traits | {"host": True}, False, []
    return variant


def _suits_host(operation: Primitive[Any], tensors: list[Value], types: list[TensorType]) -> bool:
    """Whether it makes vectors of integers, or views of them, out of integers that the host has."""
    if any(is_float(x.dtype) or _residence(x) == "device" for x in tensors):
        return False
    is_view = operation.traits.get("view")
    return all(not is_float(dtype) and (is_view or sum(dim != 1 for dim in shape) <= 1) for shape, dtype in types)


class _Placer(Simplifier):
    def apply(self, primitive: Primitive[Any], args: tuple[Any, ...], attrs: Mapping[str, Any]) -> tuple[Any, ...]:
        types = primitive.infer(*args, **attrs)
        if primitive in (placeholder, literal, upload, download) or not (types or primitive.traits.get("host")):
            return super().apply(primitive, args, attrs)
        symbols = symbols_in((*args, *attrs.values()))
        tensors = [x for x in symbols if isinstance(x, Value)]
        if primitive.traits.get("container"):
            move = _floats_on_device
        elif primitive.traits.get("host") or _suits_host(
            primitive, tensors, [types] if hasattr(types, "dtype") else types
        ):
            move, primitive = _on_host, _for_host(primitive)
        else:
            move = _on_device
        moved = {symbol: move(symbol) if isinstance(symbol, Value) else symbol for symbol in symbols}
        steering = [args[primitive.operands.index(name)] for name in primitive.traits.get("steered_by", ())]
        moved |= {x: _on_host(x) for x in steering}
        moved_attrs = {name: substitute(attr, moved) for name, attr in attrs.items()}
        return super().apply(primitive, substitute(args, moved), moved_attrs)


def place_values(computation: Computation, backend: Backend) -> Computation:
    placer = _Placer(backend)
    placed = placer.rebuild(computation)

    def delivered(result: LoDValue, is_state: bool) -> LoDValue:
        if isinstance(x := result.value, TensorList):
            return result
        stays = not is_state or is_counter(x.shape, x.dtype)
        return LoDValue(_floats_on_device(x) if stays else _on_device(x), tuple(map(_on_host, result.lod)))

    with placer.active():
        return placed._replace(
            fetches=tuple(delivered(result, False) for result in placed.fetches),
            writes=tuple((name, delivered(result, True)) for name, result in placed.writes),
            results=tuple(map(_floats_on_device, placed.results)),
        )
