"""A block is a list of ops and the variables they use."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, cast

from graphcore.errors import caller, fail, suggestion, wrong_type
from graphcore.optypes.registry import OP_TYPES, PREVIOUS
from graphcore.program.desc import BlockDesc
from graphcore.program.operator import EMPTY, Operator
from graphcore.program.variable import Parameter, Variable
from graphcore_runtime.computation import Layout

if TYPE_CHECKING:
    from graphcore.program.program import Program

# For each slot: a variable or its name, a list of those, or None.
Arguments = Mapping[str, Any]


class Block:
    """Ops in the order they run, and variables by name."""

    # Op types that are appended as a `py_func`, each with what gives its attributes. The public API supplies them.
    python_ops: ClassVar[dict[str, Callable[[Operator], Mapping[str, Any]]]] = {}

    def __init__(self, program: Program, idx: int = 0, parent_idx: int = -1) -> None:
        self.program, self.idx, self.parent_idx = program, idx, parent_idx
        self.vars: dict[str, Variable] = {}
        self.ops: list[Operator] = []

    def has_var(self, name: str) -> bool:
        return name in self.vars

    @property
    def parent(self) -> Block | None:
        return self.program.blocks[self.parent_idx] if self.idx else None

    def find(self, name: str) -> Variable | None:
        """The variable of that name in this block or the nearest around it."""
        variable = self.vars.get(name)
        return self.parent.find(name) if variable is None and self.parent else variable

    def var(self, name: str) -> Variable:
        if not isinstance(name, str):
            raise wrong_type(f"expected the name of a variable, not {type(name).__name__} {reprlib.repr(name)}")
        if (variable := self.find(name)) is None:
            raise fail(
                f"the program has no variable {name!r}{suggestion(name, self.program.global_block().vars | self.vars)}"
            )
        return variable

    _var_recursive, _find_var_recursive = var, find

    def all_parameters(self) -> list[Parameter]:
        return [variable for variable in self.vars.values() if isinstance(variable, Parameter)]

    def iter_parameters(self) -> Iterator[Parameter]:
        return iter(self.all_parameters())

    def create_var(self, *args: Any, initializer: Any = None, **properties: Any) -> Variable:
        """Add a variable, with the arguments of `Variable`. An existing name gives the existing variable."""
        variable = self.vars[Variable(self, *args, **properties).name]
        if initializer is not None:
            initializer(variable, self)
        return variable

    def create_parameter(self, *args: Any, initializer: Any = None, **properties: Any) -> Parameter:
        """Add a parameter to the global block, with the arguments of `Parameter`. An existing name is shared.

        An `initializer` adds its op to this block, unless another op already gives the parameter a value.
        """
        block = self.program.global_block()
        parameter = cast(Parameter, block.vars[Parameter(block, *args, **properties).name])
        if initializer is not None and parameter.op is None:
            initializer(parameter, self)
        return parameter

    def _clone_variable(self, var: Variable, force_persistable: bool = True) -> Variable:
        """A plain variable here with the name and layout of one from another program."""
        features = {name: getattr(var, name) for name in ("name", "type", "dtype", "is_data", "need_check_feed")}
        persistable = force_persistable or var.persistable
        return self.create_var(shape=var.shape, lod_level=var.lod_level, persistable=persistable, **features)

    def _rename_var(self, name: str, new_name: str) -> Variable:
        """Rename a variable, in this block's ops and those of the blocks inside it too. No scope changes."""
        variable, blocks = self.var(name), [self]
        if new_name != name and self.has_var(new_name):
            raise fail(f"cannot rename {name!r}: there is already a variable {new_name!r}")
        for block in self.program.blocks[self.idx + 1 :]:
            blocks += [block] if block.parent in blocks else []
        for block in blocks:
            if block.has_var(name):  # a recurrence names each step after the whole
                block.vars[new_name] = block.vars.pop(name)
                block.vars[new_name].name = new_name
            for op in block.ops:
                op._rename(name, new_name)
        for names in (self.program.feed_names, self.program.fetch_names):
            names[:] = [new_name if each == name else each for each in names]
        self.program.changed()
        return variable

    def _remove_var(self, name: str) -> None:
        del self.vars[self.var(name).name]
        self.program.changed()

    def _sync_with_cpp(self) -> None:
        """A `desc` is a view, so there is nothing to bring up to date."""

    @property
    def desc(self) -> BlockDesc:
        return BlockDesc(self)

    def append_op(
        self,
        type: str,
        inputs: Arguments | None = None,
        outputs: Arguments | None = None,
        attrs: Mapping[str, Any] | None = None,
        stop_gradient: bool = False,
    ) -> Operator:
        """Add an op at the end, and work out the shapes of its outputs. A faulty op is not added.

        `stop_gradient` served only dygraph mode.
        """
        return self._insert_op(len(self.ops), type, inputs, outputs, attrs)

    def _prepend_op(self, *args: Any, stop_gradient: bool = False, **kwargs: Any) -> Operator:
        return self._insert_op(0, *args, **kwargs)

    def _insert_op(
        self,
        index: int,
        type: str,
        inputs: Arguments | None = None,
        outputs: Arguments | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Operator:
        op = Operator(self, type, self._names(type, inputs), self._names(type, outputs), attrs or {}, caller())
        if type in self.python_ops:
            op.type, op.attrs = "py_func", dict(self.python_ops[type](op))
        if op.forward_uid is None:
            self._declare(op)
        for name in op.output_arg_names:
            if name != EMPTY:
                self.var(name).op = op
        self.ops.insert(index, op)
        self.program.changed()
        return op

    def _insert_blank_op(self, index: int) -> Operator:
        self.ops.insert(index, op := Operator(self, "", {}, {}, {}, caller()))
        self.program.changed()
        return op

    def _slice_ops(self, start: int, end: int) -> list[Operator]:
        return self.ops[start:end]

    def _remove_op(self, index: int) -> None:
        del self.ops[index]
        self.program.changed()

    def _names(self, op_type: str, slots: Arguments | None) -> dict[str, list[str]]:
        return {
            slot: [self._name(op_type, slot, each) for each in (given if isinstance(given, list | tuple) else [given])]
            for slot, given in (slots or {}).items()
            if given is not None
        }

    def _name(self, op_type: str, slot: str, given: object) -> str:
        if not isinstance(given, Variable | str):
            raise wrong_type(f"{op_type}: {slot} must be a Variable, not {type(given).__name__} {reprlib.repr(given)}")
        name = given if isinstance(given, str) else given.name
        if self.find(name) is None and name != EMPTY:
            if self.program.declares(name):
                raise fail(f"{op_type}: {name!r} was made inside a loop or branch, and exists only there")
            raise fail(f"{op_type}: {name!r} is not in this program; was it built under another program_guard?")
        return name

    def _declare(self, op: Operator) -> None:
        """Lower the op on placeholders, which checks it and gives its outputs' layouts."""
        if op.forward_uid is not None:  # each gradient is like the input that it belongs to
            for name, gradient in zip(op.input("Input"), op.output_arg_names, strict=False):
                if gradient != EMPTY:
                    self.var(gradient).layout = self.var(name).layout
            return
        if op.type not in OP_TYPES:
            raise fail(f"op type {op.type!r} is not supported{suggestion(op.type, OP_TYPES)}")
        if OP_TYPES[op.type].in_place:
            op.inputs.pop(PREVIOUS, None)
            read = set(op.input_arg_names) if op.sub_block else set()
            op.inputs[PREVIOUS] = [name for name in op.output("Out") if name not in read]
        if op.sub_block:  # whose own ops have declared all that it writes
            return
        results = self.program.dry_runs.results(op)
        layouts: dict[Variable, Layout] = {}
        for slot, names in op.outputs.items():
            for name, result in zip(names, results.get(slot, ()), strict=False):
                layout = Layout.of((variable := self.var(name)).holding(result))
                if not isinstance(variable, Parameter):
                    layouts[variable] = layout
                elif layout.dtype != variable.layout.dtype or not variable.layout.admits(layout.shape):
                    raise op.error(f"{result.value} cannot be stored in parameter {variable.describe()}")
        for variable, layout in layouts.items():
            variable.layout = layout

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        lines = [variable.to_string(throw_on_error, with_details) for variable in self.vars.values()]
        return "\n  ".join([f"block {self.idx}:", *lines, *map(str, self.ops)])

    def __repr__(self) -> str:
        return self.to_string()
