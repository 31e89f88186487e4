"""An op as a file states it, and the edits by which an upgrade makes one of Paddle 2 ours."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcore.formats.paddle.attributes import FromVariables, check_attributes
from graphcore.formats.paddle.dialect import imported_attributes
from graphcore.formats.paddle.limits import check_limits
from graphcore.formats.source import Damaged
from graphcore.optypes.registry import OP_TYPES
from graphcore.program.block import Block
from graphcore.program.operator import Operator
from graphcore.program.variable import Variable

Slots = dict[str, list[str]]


class StatedOp:
    def __init__(
        self, block: Block, version: int, type: str, inputs: Slots, outputs: Slots, attrs: dict[str, Any]
    ) -> None:
        self.block, self.version, self.type, self.inputs, self.outputs = block, version, type, inputs, outputs
        self.attrs = attrs
        self._later: list[tuple[str, Slots, Slots, dict[str, Any]]] = []

    def upgrade(self) -> None:
        self.attrs.pop("op_role_var", None)  # by which Fluid's own ops are recognised
        for name, attr in list(self.attrs.items()):
            if isinstance(attr, FromVariables) and name in _AS_INPUTS and not all(map(self._constant, attr.names)):
                self.inputs[_AS_INPUTS[name]] = self.attrs.pop(name).names
            elif isinstance(attr, FromVariables):
                self._set_from(name, attr.names, name)
        self.drop(**_ADDED_BY_PADDLE_3.get(self.type, {}))
        UPGRADES.get(self.type, lambda _: None)(self)

    def append(self, operands: list[Variable], unknown: set[str] | None) -> Operator:
        """Add it to the block. Attributes that our op lacks are refused, unless `unknown` is there to list them."""
        check_attributes(self.type, self.attrs)
        check_limits(self.type, self.attrs, self.outputs)
        attrs = imported_attributes(self.type, self.attrs, operands)
        if unknown is not None:
            unknown.update(OP_TYPES[self.type].unknown(attrs))
            attrs = {name: attr for name, attr in attrs.items() if name not in unknown}
        op = self.block.append_op(self.type, self.inputs, self.outputs, attrs)
        for later in self._later:
            self.block.append_op(*later)
        return op

    def input(self, slot: str) -> Variable:
        return self.block.var(self.inputs[slot][0])

    def output(self, slot: str) -> Variable:
        """Until the op is appended, this has the shape that the file states."""
        return self.block.var(self.outputs[slot][0])

    def rank(self, slot: str) -> int:
        return len(self.input(slot).shape)

    def rename(self, type: str | None = None, **names: str) -> None:
        """Give it another type, and new names for slots and attributes."""
        self.type = type or self.type
        self.inputs, self.outputs, self.attrs = (
            {names.get(name, name): each for name, each in named.items()}
            for named in (self.inputs, self.outputs, self.attrs)
        )

    def drop(self, **neutral: Any) -> None:
        """Remove the attributes that have these values. Any other value stays, and is refused."""
        self.attrs = {name: attr for name, attr in self.attrs.items() if name not in neutral or attr != neutral[name]}

    def refuse(self, what: str) -> Damaged:
        return Damaged(f"its op {self.type!r} is not supported {what}")

    def _constant(self, name: str) -> list[Any]:
        """The elements of a variable, if the program sets it to a constant."""
        variable = self.block.var(name)
        op = variable.op if variable.block is self.block else None  # a loop may yet change one from outside it
        if op and op.type == "fill_constant" and not op.input_arg_names and np.prod(op.attr("shape")) == 1:
            return [np.array(float(op.attr("str_value") or op.attr("value")), variable.layout.dtype).item()]
        if op and op.type == "assign_value":
            return list(np.ravel(op.attr("values")).tolist())
        return []

    def as_attribute(self, slot: str, name: str) -> None:
        """Replace an optional input that is constant by the attribute that it overrides."""
        if slot in self.inputs:
            self._set_from(name, self.inputs.pop(slot), slot)

    def _set_from(self, name: str, variables: list[str], role: str) -> None:
        if not all(constants := list(map(self._constant, variables))):
            raise self.refuse(f"with its {role} computed at run time")
        numbers = [number for each in constants for number in each]
        self.attrs[name] = numbers if name in _LISTS else numbers[0]

    def _temporary(self) -> list[str]:
        return [self.block.create_var(name=f"@{self.type}@{self.block.program.new_op_uid()}").name]

    def computed(self, type: str, inputs: Slots, **attrs: Any) -> list[str]:
        """The result of another op, which runs first."""
        self.block.append_op(type, inputs, {OP_TYPES[type].output: (result := self._temporary())}, attrs)
        return result

    def before(self, slot: str, type: str, **attrs: Any) -> None:
        """Pass an input through another op."""
        self.inputs[slot] = self.computed(type, {OP_TYPES[type].slots[0].name: self.inputs[slot]}, **attrs)

    def scalar_as_vector(self, slot: str) -> None:
        """For an op that needs an axis. A result of shape [1] becomes a scalar again if the file says so."""
        if not self.rank(slot):
            self.before(slot, "reshape2", shape=[1])

    def after(self, slot: str, type: str, **attrs: Any) -> None:
        """Pass an output through another op."""
        final, self.outputs[slot] = self.outputs[slot], self._temporary()
        self._later.insert(
            0, (type, {OP_TYPES[type].slots[0].name: self.outputs[slot]}, {OP_TYPES[type].output: final}, attrs)
        )


# Attributes that change nothing at these values.
_ADDED_BY_PADDLE_3: dict[str, dict[str, Any]] = {
    "kldiv_loss": {"log_target": False},
    "repeat_interleave": {"output_size": -1},
    "round": {"decimals": 0},
    "thresholded_relu": {"value": 0.0},
}
_LISTS = {"axes", "dim", "ksize", "output_size"}
# Attributes that may be computed at run time, and the slots that then take them.
_AS_INPUTS = {
    "ksize": "KsizeTensors",
    "output_size": "OutputSizeTensors",
    "pad_value": "PadValue",
    "value": "ValueTensor",
}

Upgrade = Callable[[StatedOp], None]
UPGRADES: dict[str, Upgrade] = {}


def upgrade(*op_types: str) -> Callable[[Upgrade], Upgrade]:
    def register(function: Upgrade) -> Upgrade:
        UPGRADES.update(dict.fromkeys(op_types, function))
        return function

    return register


def renamed(op_type: str, ours: str | None = None, **names: str) -> None:
    """Register an op that differs from ours only in names."""
    UPGRADES[op_type] = lambda op: op.rename(ours, **names)
