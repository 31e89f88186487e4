"""Moves persistable variables between a scope and tensor files, as one step that no run can interleave with."""

import io
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from graphcore.dtypes import VarType
from graphcore.errors import fail, suggestion, wrong_type
from graphcore.formats.folders import Create, Folder
from graphcore.formats.paddle.provenance import check_trainer
from graphcore.formats.paddle.tensors import read_tensor, write_tensor
from graphcore.formats.source import Damaged, Source, reading_from
from graphcore.lowering.inputs import check_state
from graphcore.lowering.lower import RANDOM_STEP, RANDOM_STEP_LAYOUT
from graphcore.program.variable import Parameter, Variable
from graphcore_ops.interrupts import signals_deferred
from graphcore_runtime.computation import Layout
from graphcore_runtime.state.scope import Scope
from graphcore_runtime.state.tensor import LoDTensor

Tensors: TypeAlias = dict[str, LoDTensor]


def is_parameter(var: Variable) -> bool:
    return isinstance(var, Parameter)


def is_persistable(var: Variable) -> bool:
    """Whether the variable is a tensor that outlives a run."""
    return var.persistable and var.type == VarType.LOD_TENSOR


def is_belong_to_optimizer(var: Variable) -> bool:
    """Whether the variable is state other than a parameter: a moment, a counter, the learning rate."""
    return is_persistable(var) and not is_parameter(var) and not var.need_check_feed


def in_file_order(variables: Iterable[Variable]) -> list[Variable]:
    by_name = {}
    for variable in variables:
        if not isinstance(variable, Variable):
            raise wrong_type(f"only Variables can be saved or loaded, not {variable!r:.100}")
        by_name[variable.name] = variable
    return [by_name[name] for name in sorted(by_name)]


def with_snapshot(scope: Scope, variables: list[Variable], use: Callable[[Tensors], object]) -> None:
    """Call `use` with the variables' tensors while no run may change them.

    When these are training state of a seeded program, its place in the random series is among them.
    """
    for variable in variables:
        check_state(variable, scope)
    programs = {variable.block.program for variable in variables if not is_parameter(variable)}
    draws = any(op.draws_random_numbers for program in programs if program.random_seed for op in program.all_ops())

    def gather() -> None:
        tensors = {variable.name: scope.tensors[variable.name] for variable in variables}
        if draws:
            step = scope.tensors[RANDOM_STEP]
            tensors[RANDOM_STEP] = step if step._is_initialized() else _step_tensor(0)
        use(tensors)

    with signals_deferred():
        scope.gate.read(gather)


def write_files(tensors: Tensors, create: Create, combined: str | None) -> None:
    """One file for each tensor, or all of them in the file `combined`."""
    step = np.asarray(tensors.pop(RANDOM_STEP)).item() if RANDOM_STEP in tensors else None
    for file, names in ({name: [name] for name in tensors} if combined is None else {combined: list(tensors)}).items():
        with create(file) as stream:
            for name in names:
                write_tensor(stream, tensors[name], step)


def read_files(folder: Folder, variables: list[Variable], combined: str | None) -> Tensors:
    files = {variable.name: [variable] for variable in variables} if combined is None else {combined: variables}
    tensors: Tensors = {}
    for file, held in files.items():
        with folder.open(file) as opened:
            tensors |= read_variables(opened, held)
    return tensors


def read_bytes(data: Any, variables: list[Variable]) -> Tensors:
    """A combined file that is in memory."""
    if not isinstance(data, bytes):
        raise fail(f"with no folder, the parameters must be given as bytes, not as {type(data).__name__}")
    with reading_from(io.BytesIO(data), "the parameters in memory") as opened:
        return read_variables(opened, variables)


def read_variables(opened: Source, variables: list[Variable]) -> Tensors:
    tensors: Tensors = {}
    for variable in variables:
        if tensors and not opened.remaining:
            raise Damaged(f"it ends before {variable.name!r}")
        tensors[variable.name], step = read_tensor(opened)
        # A variable that is declared without a shape takes whatever was saved.
        if variable.layout.shape and (problem := _mismatch(variable.name, variable.layout, tensors[variable.name])):
            raise Damaged(problem)
        check_trainer(variable, tensors[variable.name].contents[0])
        if step is not None:
            tensors[RANDOM_STEP] = _step_tensor(step)
    if opened.remaining:
        raise Damaged(f"it has {opened.remaining} bytes more than the {len(variables)} variables asked for")
    return tensors


def matching(arrays: Mapping[str, Any], variables: Iterable[Variable], label: str) -> Tensors:
    """The array of each variable, checked against its declaration."""
    layouts = {}
    for variable in variables:
        check_trainer(variable, arrays.get(variable.name))
        layouts[variable.name] = variable.layout
    if RANDOM_STEP in arrays:
        layouts[RANDOM_STEP] = RANDOM_STEP_LAYOUT
    if missing := [name for name in layouts if name not in arrays]:
        hint = suggestion(missing[0], arrays.keys() - layouts.keys())
        raise fail(f"cannot load {label}: it lacks {', '.join(map(repr, missing))}{hint}")
    tensors = {name: LoDTensor() for name in layouts}
    for name, layout in layouts.items():
        try:
            tensors[name].set(arrays[name])
        except (TypeError, ValueError) as error:
            raise fail(f"cannot load {name!r} from {label}: {error}") from None
        if layout.shape and (problem := _mismatch(name, layout, tensors[name])):
            raise fail(f"cannot load {label}: {problem}")
    return tensors


def checked(tensors: Tensors) -> Tensors:
    """The same tensors, unless their count of seeded runs is one that no run could have reached."""
    if RANDOM_STEP in tensors and not 0 <= np.asarray(tensors[RANDOM_STEP]).item() < 2**62:
        raise fail(f"cannot load a count of {np.asarray(tensors[RANDOM_STEP]).item()} runs as {RANDOM_STEP}")
    return tensors


def restore(scope: Scope, tensors: Tensors) -> None:
    """Put tensors into the scope. Handles from `get_tensor()` see them, and a run moves them to its place."""
    checked(tensors)

    def commit() -> None:
        for name, tensor in tensors.items():
            scope.tensors.find_or_create(name).contents = tensor.contents

    with signals_deferred():
        scope.gate.write(commit)


def _mismatch(name: str, layout: Layout, tensor: LoDTensor) -> str | None:
    array = tensor.contents[0]
    if array.dtype == layout.dtype and layout.admits(array.shape):
        return None
    declared = [-1 if dim is None else dim for dim in layout.shape]
    return f"it holds {array.dtype}{list(array.shape)} for {name!r}, which is declared as {layout.dtype}{declared}"


def _step_tensor(step: int) -> LoDTensor:
    return LoDTensor((np.array([step], RANDOM_STEP_LAYOUT.dtype), ()))
