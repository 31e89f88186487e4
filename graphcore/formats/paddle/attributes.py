"""An op's attributes, to and from their messages."""

import functools
import json
import numbers
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphcore.formats.paddle.dialect import LONG
from graphcore.formats.paddle.schema import new_message
from graphcore.formats.source import Damaged
from graphcore.optypes.registry import OP_TYPES, OpType
from graphcore.program.block import Block

# The field that holds an attribute, by the number of its type.
_FIELDS = (
    *("int", "float", "string", "ints", "floats", "strings", "bool", "bools", "block", "long", "blocks", "longs"),
    *("doubles", "variable", "variables", "double", "scalar", "scalars"),  # since Paddle 2
)
# Each of these can stand in for those before it.
_NUMBERS = {"bool": bool, "int": int, "long": int, "float": float}
# What an attribute with each annotation may hold.
_SCALARS = {bool: (bool, int), int: (int, float), float: (int, float), str: (str,)}


class FromVariables(NamedTuple):
    """An attribute whose value is in one variable, or whose items are in several."""

    names: list[str]


def read_attribute(message: Any, sub_block: Callable[[int], Block]) -> Any:
    if not 0 <= message.type < len(_FIELDS):
        raise Damaged(f"attribute {message.name!r} has the unknown type {message.type}")
    if message.HasField("exact"):
        return json.loads(message.exact)
    field = _FIELDS[message.type]
    stored = getattr(message, field)
    if field.startswith("block"):
        return sub_block(stored) if field == "block" else list(map(sub_block, stored))
    if field.startswith("variable"):
        return FromVariables([stored] if field == "variable" else list(stored))
    if field.startswith("scalar"):
        return _number(stored) if field == "scalar" else list(map(_number, stored))
    return list(stored) if field.endswith("s") else stored


def _number(scalar: Any) -> Any:
    if not 1 <= scalar.type <= 3:
        raise Damaged("complex numbers are not supported")
    return (scalar.bool, scalar.long, scalar.double)[scalar.type - 1]


def check_attributes(op_type: str, attrs: dict[str, Any]) -> None:
    """A lowering takes it on trust that a number is a number."""
    for name, hint in OP_TYPES[op_type].hints.items():
        if name in attrs and hint in _SCALARS and type(attrs[name]) not in _SCALARS[hint]:
            raise Damaged(f"attribute {name!r} of its op {op_type!r} is of the wrong type")


def write_attribute(op_type: str, name: str, attr: Any) -> Any:
    """A message of the type that Fluid expects. What that type would round or lose is also kept as JSON."""
    attr = attr.tolist() if isinstance(attr, np.ndarray) else list(attr) if isinstance(attr, tuple) else attr
    many = isinstance(attr, list)
    items = attr if many else [attr]
    kind = _kind(op_type, name, items)
    if kind == "block":
        stored = [block.idx for block in items]
    elif kind in _NUMBERS:
        stored = list(map(_NUMBERS[kind], items))
    else:
        stored = [item if isinstance(item, str) else "" for item in items]
    field = kind + "s" * many
    message = new_message("Attr", name=name, type=_FIELDS.index(field), **{field: stored if many else stored[0]})
    if kind != "block" and read_attribute(message, NotImplemented) != attr:
        try:
            message.exact = json.dumps(attr)
        except TypeError:
            message.name = f"{name} (a {type(attr).__name__}, which cannot be saved)"  # so that loading refuses it
    return message


def _kind(op_type: str, name: str, items: list[Any]) -> str:
    """What the op's lowering declares, unless the values need more."""
    declared = _declared(OP_TYPES[op_type], name) if op_type in OP_TYPES else None
    declared = "long" if name in LONG.get(op_type, "").split() else declared
    found = set(map(_kind_of, items))
    if not found:
        return declared or "int"
    if not found.issubset(_NUMBERS):
        return "block" if found == {"block"} else "string"
    if declared == "bool":
        return declared
    return max(found | ({declared or ""} & set(_NUMBERS)), key=list(_NUMBERS).index)


def _kind_of(item: Any) -> str:
    if isinstance(item, bool):
        return "bool"
    if isinstance(item, int) and -(2**63) <= item < 2**63:
        return "int" if -(2**31) <= item < 2**31 else "long"
    return "float" if isinstance(item, numbers.Real) else "block" if isinstance(item, Block) else "string"


@functools.lru_cache(4096)
def _declared(op_type: OpType, name: str) -> str | None:
    """The annotated type of an attribute, or of its items."""
    hint = op_type.hints.get(name)
    kinds = {bool: "bool", int: "int", float: "float", str: "string"}
    return next((kind for plain, kind in kinds.items() if plain in (hint, *typing.get_args(hint))), None)
