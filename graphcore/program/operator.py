"""One op of a block."""

from __future__ import annotations

import enum
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcore.errors import ProgramError, Site, WrongType, error_at, fail, shorten, suggestion
from graphcore.optypes.registry import OP_TYPES
from graphcore.program.desc import OpDesc
from graphcore_ops.ir.errors import DtypeError

if TYPE_CHECKING:
    from graphcore.program.block import Block

# Fills a position of a gradient op that has no variable.
EMPTY = "@EMPTY@"


class Role(enum.Enum):
    """Which part of training an op belongs to. `clone(for_test=True)` drops the last two."""

    INITIALIZE = enum.auto()
    FORWARD = enum.auto()
    BACKWARD = enum.auto()
    OPTIMIZE = enum.auto()


class OpRole(enum.IntFlag):
    """Fluid's numbers for roles, as in an op's `op_role`. They are bit masks."""

    Forward, Backward, Optimize, RPC, Dist, LRSched, Loss = 0, 1, 2, 4, 8, 16, 256


ROLE_NUMBERS = {Role.INITIALIZE: 0, Role.FORWARD: 0, Role.BACKWARD: 1, Role.OPTIMIZE: 2}


def role_of(number: int) -> Role:
    if number & (OpRole.Optimize | OpRole.LRSched):
        return Role.OPTIMIZE
    return Role.BACKWARD if number & OpRole.Backward else Role.FORWARD


class Operator:
    """An op type applied to variables, which it lists by name under each input and output slot."""

    def __init__(
        self,
        block: Block,
        type: str,
        inputs: Mapping[str, list[str]],
        outputs: Mapping[str, list[str]],
        attrs: Mapping[str, Any],
        site: Site,
    ) -> None:
        program = block.program
        self.block, self.type, self.site = block, type, site
        self.inputs, self.outputs = dict(inputs), dict(outputs)
        self.attrs = {name: _stored(name, attr) for name, attr in attrs.items() if attr is not None}
        self.role = role_of(self.attrs.pop("op_role")) if "op_role" in self.attrs else program.role
        self.name_scope = program.name_scope
        # Unlike its position or identity, an op's number survives insertions and cloning.
        self.uid = program.new_op_uid()

    @property
    def forward_uid(self) -> int | None:
        """For a gradient op, the number of the op that it differentiates."""
        return self.attrs.get("forward_op")

    @property
    def sub_block(self) -> Block | None:
        """The block that a control-flow op runs."""
        return self.attrs.get("sub_block")

    def walk(self) -> Iterator[Operator]:
        """This op, and all those that it holds."""
        yield self
        if self.sub_block:
            yield from walk(self.sub_block.ops)

    @property
    def draws_random_numbers(self) -> bool:
        return self.type in OP_TYPES and OP_TYPES[self.type].is_random and not self.attrs.get("is_test")

    def set_test_mode(self) -> None:
        """Set `is_test` if the op has a test mode, even where it was appended without that attribute."""
        if "is_test" in self.attrs or (self.type in OP_TYPES and "is_test" in OP_TYPES[self.type].attributes):
            self._set_attr("is_test", True)

    @property
    def idx(self) -> int:
        return self.block.ops.index(self)

    @property
    def input_names(self) -> list[str]:
        return list(self.inputs)

    @property
    def output_names(self) -> list[str]:
        return list(self.outputs)

    @property
    def attr_names(self) -> list[str]:
        return [*self.attrs, "op_role"]

    @property
    def input_arg_names(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names]

    @property
    def output_arg_names(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]

    @property
    def main_output(self) -> str:
        """The name by which reports tell this op from others of its type."""
        return next((name for name in self.output_arg_names if name != EMPTY), "")

    def input(self, name: str) -> list[str]:
        """A gradient op also answers for the slots of its forward op, as Fluid's do."""
        forward = None if name in self.inputs else self._forward_op()
        return forward.input(name) if forward else list(self.inputs.get(name, ()))

    def _forward_op(self) -> Operator | None:
        if self.forward_uid is None:
            return None
        return next((op for op in self.block.program.all_ops() if op.uid == self.forward_uid), None)

    def output(self, name: str) -> list[str]:
        return list(self.outputs.get(name, ()))

    def _readable_attrs(self) -> dict[str, Any]:
        """Fluid's ops also hold their defaults, their role, and in an update the parameter and its gradient."""
        defaults = OP_TYPES[self.type].function.__kwdefaults__ or {} if self.type in OP_TYPES else {}
        attrs = {name.removesuffix("_"): attr for name, attr in defaults.items() if attr is not None}
        attrs |= forward._readable_attrs() if (forward := self._forward_op()) else {}
        attrs |= {"op_role_var": self.input("Param") + self.input("Grad"), "op_namescope": self.name_scope + "/"}
        return attrs | self.attrs | {"op_role": ROLE_NUMBERS[self.role]}

    def has_attr(self, name: str) -> bool:
        return name in self._readable_attrs()

    def attr(self, name: str) -> Any:
        if name not in (attrs := self._readable_attrs()):
            raise fail(f"{self.type} has no attribute {name!r}{suggestion(name, attrs)}")
        return _plain(attrs[name])

    def all_attrs(self) -> dict[str, Any]:
        return {name: self.attr(name) for name in self.attr_names}

    def _set_attr(self, name: str, val: Any) -> None:
        if name == "op_role":
            self.role = role_of(val)
        else:
            self.attrs[name] = _stored(name, val)
        self.block.program.changed()

    _update_desc_attr = _set_attr

    def _remove_attr(self, name: str) -> None:
        self.attrs.pop(name, None)
        self.block.program.changed()

    def _rename_input(self, old_name: str, new_name: str) -> None:
        self.inputs = {slot: _renamed(names, old_name, new_name) for slot, names in self.inputs.items()}
        self.block.program.changed()

    def _rename_output(self, old_name: str, new_name: str) -> None:
        self.outputs = {slot: _renamed(names, old_name, new_name) for slot, names in self.outputs.items()}
        self.block.program.changed()

    def _rename(self, old_name: str, new_name: str) -> None:
        if old_name in self.input_arg_names:
            self._rename_input(old_name, new_name)
        if old_name in self.output_arg_names:
            self._rename_output(old_name, new_name)
        for attr in self.attrs.keys() & {"states", "ex_states"}:
            self.attrs[attr] = _renamed(self.attrs[attr], old_name, new_name)

    def _is_optimize_op(self) -> bool:
        return self.role is Role.OPTIMIZE

    @property
    def desc(self) -> OpDesc:
        return OpDesc(self)

    def error(self, problem: object) -> ProgramError:
        """An error that names this op, its inputs with their declared types, and the line that built it."""
        inputs = [
            f"{slot}={_listed(self.block.var(name).describe() for name in names if name != EMPTY)}"
            for slot, names in self.inputs.items()
            if names
        ]
        kind = WrongType if isinstance(problem, DtypeError) else ProgramError
        return error_at(self.site, f"{self.type}({shorten(', '.join(inputs), 350)}): {problem}", kind)

    def to_string(self, throw_on_error: bool = False) -> str:
        arguments = [f"{slot}={_listed(names)}" for slot, names in self.inputs.items() if names]
        arguments += [f"{name}={_shown(attr)}" for name, attr in self.attrs.items()]
        outputs = ", ".join("_" if name == EMPTY else name for name in self.output_arg_names)
        return f"{outputs} = {self.type}({', '.join(arguments)})" + (
            f"  # {self.name_scope}" if self.name_scope else ""
        )

    def __repr__(self) -> str:
        return self.to_string()


def walk(ops: Iterable[Operator]) -> Iterator[Operator]:
    """These ops, each followed by all those that it holds."""
    for op in ops:
        yield from op.walk()


def _renamed(names: list[str], old: str, new: str) -> list[str]:
    return [new if name == old else name for name in names]


def _listed(names: Iterable[str]) -> str:
    names = ["_" if name == EMPTY else name for name in names]
    return names[0] if len(names) == 1 else f"[{', '.join(names)}]"


def _shown(attr: Any) -> str:
    if hasattr(attr, "ops"):  # a Block, whose module imports this one
        return f"block {attr.idx}"
    return f"{attr:.7g}" if isinstance(attr, float) else " ".join(reprlib.repr(attr).split())


def _stored(name: str, attr: Any) -> Any:
    """Float attributes have single precision, as in Paddle's files. Only a constant's `value` keeps more."""
    attr = _plain(attr)
    rounded = isinstance(attr, float) and name != "value" and 1e-37 < abs(attr) < 1e38
    return float(np.float32(attr)) if rounded else attr


def _plain(attr: Any) -> Any:
    """A private copy in plain Python types, so that the caller cannot change the op behind its back."""
    if isinstance(attr, list | tuple):
        return [_plain(item) for item in attr]
    if isinstance(attr, np.ndarray):
        return attr.copy()
    return attr.item() if isinstance(attr, np.generic) else attr
