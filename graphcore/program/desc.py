"""`var.desc`, `op.desc` and `block.desc`. Fluid's are C++ objects; these are views of the Python ones."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from graphcore.dtypes import DTypeSpec, VarType, numpy_type
from graphcore.errors import ProgramError

if TYPE_CHECKING:
    from graphcore.program.block import Block
    from graphcore.program.operator import Operator
    from graphcore.program.variable import Variable


def _getter(attribute: str, convert: Callable[[Any], Any] = lambda found: found) -> Callable[[Any], Any]:
    """What is a property of the Python object is a method of its desc."""
    return lambda desc: convert(getattr(desc.described, attribute))


def _forwarded(method: str) -> Callable[..., Any]:
    return lambda desc, *args: getattr(desc.described, method)(*args)


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name


@dataclasses.dataclass(frozen=True, eq=False)
class VarDesc:
    described: Variable

    VarType = VarType

    name, type, dtype = _getter("name"), _getter("type"), _getter("dtype")
    lod_level, persistable = _getter("lod_level"), _getter("persistable")
    need_check_feed = _getter("need_check_feed")
    shape = get_shape = _getter("shape", list)

    def _declare(self, **layout: Any) -> None:
        self.described.layout = self.described.layout._replace(**layout)
        self.described.block.program.changed()

    def set_shape(self, dims: Sequence[int]) -> None:
        """Results computed from the variable follow when the program runs, or on `op.desc.infer_shape`."""
        self._declare(shape=self.described._dimensions(dims))

    def set_dtype(self, dtype: DTypeSpec) -> None:
        self._declare(dtype=numpy_type(dtype))

    def set_lod_level(self, level: int) -> None:
        self._declare(lod_depth=level)

    def set_type(self, type: Any) -> None:
        self.described._type = type
        self._declare(is_list=type == VarType.LOD_TENSOR_ARRAY)

    def set_name(self, name: str) -> None:
        self.described.block._rename_var(self.described.name, name)

    def set_persistable(self, persistable: bool) -> None:
        self.described.persistable = persistable

    def set_need_check_feed(self, check: bool) -> None:
        self.described.need_check_feed = check
        self._declare()


@dataclasses.dataclass(frozen=True, eq=False)
class OpDesc:
    described: Operator

    type, attr_names = _getter("type"), _getter("attr_names")
    input_names, input_arg_names = _getter("input_names"), _getter("input_arg_names")
    output_names, output_arg_names = _getter("output_names"), _getter("output_arg_names")
    input, output = _forwarded("input"), _forwarded("output")
    attr, has_attr = _forwarded("attr"), _forwarded("has_attr")
    _set_attr, remove_attr = _forwarded("_set_attr"), _forwarded("_remove_attr")
    _rename_input, _rename_output = _forwarded("_rename_input"), _forwarded("_rename_output")

    def block(self) -> BlockDesc:
        return self.described.block.desc

    def inputs(self) -> dict[str, list[str]]:
        return {slot: self.described.input(slot) for slot in self.described.inputs}

    def outputs(self) -> dict[str, list[str]]:
        return {slot: self.described.output(slot) for slot in self.described.outputs}

    def set_type(self, type: str) -> None:
        self.described.type = type
        self.described.block.program.changed()

    def set_input(self, slot: str, names: Sequence[str]) -> None:
        self.described.inputs[slot] = list(names)
        self.described.block.program.changed()

    def set_output(self, slot: str, names: Sequence[str]) -> None:
        self.described.outputs[slot] = list(names)
        self.described.block.program.changed()

    def infer_shape(self, block: BlockDesc | None = None) -> None:
        """Declare the op's outputs anew. If its inputs do not fit it, as midway through an edit, a run will say so."""
        with contextlib.suppress(ProgramError):
            self.described.block._declare(self.described)
        self.described.block.program.changed()

    infer_var_type = infer_shape

    def check_attrs(self) -> None:
        """Attributes are checked when the op is compiled."""


@dataclasses.dataclass(frozen=True, eq=False)
class BlockDesc:
    described: Block

    @property
    def id(self) -> int:
        return self.described.idx

    @property
    def parent(self) -> int:
        return self.described.parent_idx

    def op_size(self) -> int:
        return len(self.described.ops)

    def op(self, index: int) -> OpDesc:
        return self.described.ops[index].desc

    def append_op(self) -> OpDesc:
        """A blank op, for its setters to fill in."""
        return self._insert_op(self.op_size())

    def _prepend_op(self) -> OpDesc:
        return self._insert_op(0)

    def _insert_op(self, index: int) -> OpDesc:
        return self.described._insert_blank_op(index).desc

    def _remove_op(self, start: int, end: int) -> None:
        del self.described.ops[start:end]
        self.described.program.changed()

    def all_vars(self) -> list[VarDesc]:
        return [variable.desc for variable in self.described.vars.values()]

    def has_var(self, name: str | bytes) -> bool:
        return self.described.has_var(_text(name))

    def has_var_recursive(self, name: str | bytes) -> bool:
        return self.find_var_recursive(name) is not None

    def var(self, name: str | bytes) -> VarDesc:
        """The variable of that name, created if need be."""
        return self.described.create_var(name=_text(name)).desc

    def find_var(self, name: str | bytes) -> VarDesc | None:
        return self.var(name) if self.has_var(name) else None

    def find_var_recursive(self, name: str | bytes) -> VarDesc | None:
        variable = self.described.find(_text(name))
        return None if variable is None else variable.desc

    def _rename_var(self, name: str | bytes, new_name: str | bytes) -> None:
        self.described._rename_var(_text(name), _text(new_name))

    def _remove_var(self, name: str | bytes) -> None:
        self.described._remove_var(_text(name))
