"""Fluid's op types. Each is a function from values to values: its lowering onto the primitives.

The lowering is the op's whole definition. Running it on placeholders gives the declared shapes, and
differentiating what it builds gives the gradient.
"""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from keyword import iskeyword
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import TensorList, Value
from graphcore_ops.primitives.sequence.offsets import covering
from graphcore_ops.primitives.tensor.creation import placeholder
from graphcore_ops.primitives.tensor.random import Key
from graphcore_ops.primitives.tensor.shaping import reshape
from graphcore_runtime.computation import LoDValue

Function = TypeVar("Function", bound=Callable[..., Any])
Slots = Mapping[str, Sequence[LoDValue]]

# The input slot through which an op that changes its outputs only in part, or not always, sees what they held.
PREVIOUS = "Old"

# Attributes that only choose among Paddle's implementations, and change no result.
_INERT = frozenset({"use_cudnn", "use_mkldnn", "force_cpu", "op_device", "op_role_var", "op_namescope", "op_callstack"})
_INERT |= {"grad_inplace", "is_distributed", "remote_prefetch"}  # the last two matter only with servers in `epmap`
_INERT |= {"is_test"}  # an op type that has a test mode takes it as a parameter

# Fluid writes down its switches for fusion, quantization and parameter servers even when they are off.
# At any other values than these, the op is refused.
_SWITCHED_OFF: dict[str, Any] = {
    **dict.fromkeys(["force_fp32_output", "fuse_brelu", "fuse_relu", "fuse_residual_connection"], False),
    **dict.fromkeys(["use_quantizer", "use_sync_bn"], False),
    **dict.fromkeys(["Scale_in", "Scale_in_eltwise", "Scale_out"], 1.0),
    **dict.fromkeys(["fuse_alpha", "fuse_beta", "trainer_id"], 0),
    **{name: [] for name in ("epmap", "height_sections", "table_names")},
    **{f"fused_{move}_{slot}": [] for move in ("reshape", "transpose") for slot in ("X", "Y", "Out")},
    **dict.fromkeys(["Scale_x", "Scale_y"], 1.0),
    "mkldnn_data_type": "float32",
    "onednn_data_type": "",
    "Scale_weights": [1.0],
    "fuse_activation": "",
    "fuse_brelu_threshold": 6.0,
}


def is_switched_off(name: str, attr: Any) -> bool:
    return name in _SWITCHED_OFF and attr == _SWITCHED_OFF[name]


class Declared(LoDValue):
    """An input while its op is being declared. A feed may yet bring a LoD that it lacks now."""


def offsets(x: LoDValue) -> Value:
    """The offsets of the innermost sequences of `x`."""
    if x.lod:
        return covering(x.lod[-1], x.value.shape[0])
    if isinstance(x, Declared):
        return placeholder((None,), INDEX)
    raise OperandError("it needs sequences, but got a tensor with no LoD; feed one made by fluid.create_lod_tensor")


class _Slot(NamedTuple):
    name: str
    required: bool
    many: bool
    with_lod: bool


class OpTraits(TypedDict, total=False):
    # It sees what its "Out" variables held, in the slot "Old".
    in_place: bool
    # Its inputs may be tensor arrays.
    arrays: bool
    # It runs even if nothing needs its outputs. It returns a slot "Effect", whose values are then computed.
    effect: bool


class OpType:
    """An op type's lowering, and how its parameters map to the op's slots and attributes."""

    def __init__(
        self, function: Callable[..., Any], output: str, lod: str | None, inert: Sequence[str], traits: OpTraits
    ) -> None:
        self.in_place, self.arrays, self.effect = (traits.get(name) for name in ("in_place", "arrays", "effect"))
        self.function, self.output, self.lod = function, output, lod
        self._inert = inert

    # The signature is read when an op type is first used. For all of them, that would slow down importing.

    @cached_property
    def hints(self) -> dict[str, Any]:
        """The annotation of each slot and attribute. The parameter `lambda_` stands for "lambda"."""
        return {name.removesuffix("_"): hint for name, hint in typing.get_type_hints(self.function).items()}

    @cached_property
    def is_random(self) -> bool:
        return self.hints.get("key") is Key

    @cached_property
    def attributes(self) -> set[str]:
        names = {name.removesuffix("_") for name in inspect.getfullargspec(self.function).kwonlyargs}
        return {name for name in names if self.hints.get(name) is not Key}

    @cached_property
    def slots(self) -> list[_Slot]:
        slots = []
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind is not parameter.KEYWORD_ONLY and (hint := self.hints.get(name, Value)) is not Key:
                many, with_lod = typing.get_origin(hint) in (list, Sequence), LoDValue in (hint, *typing.get_args(hint))
                slots.append(_Slot(name, parameter.default is parameter.empty, many, with_lod))
        return slots

    @cached_property
    def _known(self) -> set[str]:
        return {*self.attributes, *_INERT, *self._inert, *[slot.name for slot in self.slots]}

    def unknown(self, named: Mapping[str, Any]) -> list[str]:
        """The attributes and slots among these that would be refused."""
        return [name for name, attr in named.items() if name not in self._known and not is_switched_off(name, attr)]

    def lower(self, inputs: Slots, attrs: Mapping[str, Any], key: Callable[[], Key]) -> dict[str, list[Any]]:
        """The op's outputs by slot. `key` is asked for only if the op draws random numbers."""
        arguments = {name + "_" * iskeyword(name): attr for name, attr in attrs.items() if name in self.attributes}
        if unknown := self.unknown({**attrs, **dict.fromkeys(filter(inputs.get, inputs))}):
            raise OperandError(f"{unknown[0]} is not supported")
        for slot in self.slots:
            given = [each if slot.with_lod else each.value for each in inputs.get(slot.name, ())]
            if not self.arrays and any(type(each.value) is TensorList for each in inputs.get(slot.name, ())):
                raise OperandError(f"{slot.name} must be a tensor, not an array; take one out with array_read")
            if given:
                arguments[slot.name] = given if slot.many else given[0]
            elif slot.required:
                raise OperandError(f"input {slot.name} is missing")
        if self.is_random:
            arguments["key"] = key()
        result = self.function(**arguments)
        lod = inputs[self.lod][0].lod if self.lod else ()
        return {
            slot: [
                each if each is None else _bound(each, lod) for each in (given if isinstance(given, list) else [given])
            ]
            for slot, given in (result if isinstance(result, dict) else {self.output: result}).items()
        }


def _bound(result: Value | LoDValue, lod: tuple[Value, ...]) -> LoDValue:
    value, lod = result if isinstance(result, LoDValue) else (result, lod)
    is_scalar = not value.ndim and not isinstance(value, TensorList)
    return LoDValue(reshape(value, (1,)) if is_scalar else value, lod)  # Fluid's scalars have shape [1]


OP_TYPES: dict[str, OpType] = {}


def fluid_op(
    name: str, *, output: str = "Out", lod: str | None = None, inert: Sequence[str] = (), **traits: Unpack[OpTraits]
) -> Callable[[Function], Function]:
    """Register a function as the lowering of the op type `name`.

    Its positional parameters are the input slots. Each is annotated `Value`, or `LoDValue` to see the
    LoD too; `list[...]` if it takes several; and has a default if it is optional. Its keyword-only
    parameters are the attributes, and `key: Key` if it draws random numbers. It returns the `output`
    slot's value or list of values, or a dict of several slots.

    Outputs that are plain values take the LoD of the input slot `lod`. An attribute that is neither a
    parameter nor listed as `inert` is refused.
    """

    def register(function: Function) -> Function:
        if name in OP_TYPES and OP_TYPES[name].function.__module__.startswith("graphcore."):
            raise ValueError(f"op type {name!r} is built in, and cannot be redefined")
        OP_TYPES[name] = OpType(function, output, lod, inert, traits)
        return function

    return register
