"""`fluid.framework.OpProtoHolder`, through which scripts ask what op types there are."""

from typing import NamedTuple

from graphcore.errors import fail, suggestion
from graphcore.optypes.registry import OP_TYPES


class Argument(NamedTuple):
    name: str
    duplicable: bool = False
    dispensable: bool = False


class OpProto(NamedTuple):
    type: str
    inputs: list[Argument]
    attrs: list[Argument]


class OpProtoHolder:
    @classmethod
    def instance(cls) -> "OpProtoHolder":
        return cls()

    @property
    def op_proto_map(self) -> dict[str, OpProto]:
        return {name: self.get_op_proto(name) for name in OP_TYPES}

    def get_op_proto(self, type: str) -> OpProto:
        if type not in OP_TYPES:
            raise fail(f"op type {type!r} is not supported{suggestion(type, OP_TYPES)}")
        inputs = [Argument(slot.name, slot.many, not slot.required) for slot in OP_TYPES[type].slots]
        return OpProto(type, inputs, list(map(Argument, sorted(OP_TYPES[type].attributes))))
