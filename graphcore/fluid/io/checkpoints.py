"""Saving and loading variables. A load that fails changes nothing, and a save that fails spoils nothing.

Each function works on `scope`, which is the global scope by default.
"""

import contextlib
import io
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from graphcore.errors import NotFound, fail, shorten, suggestion, wrong_type
from graphcore.fluid._execution import state
from graphcore.fluid._execution.data_parallel import reading, saving
from graphcore.fluid._execution.state import is_belong_to_optimizer, is_parameter, is_persistable
from graphcore.fluid.compiler import AnyProgram, plain_program
from graphcore.fluid.executor import Executor, global_scope
from graphcore.formats.folders import PathLike
from graphcore.formats.paddle.checksums import sign_program
from graphcore.formats.paddle.pickles import read_arrays, write_arrays
from graphcore.formats.paddle.program_writer import serialize
from graphcore.lowering.inputs import check_state
from graphcore.program.block import Block
from graphcore.program.program import Program
from graphcore.program.variable import Variable
from graphcore_ops.ir.primitive import Array
from graphcore_runtime.places import to_host
from graphcore_runtime.state.scope import Scope

Predicate = Callable[[Variable], object]
_PICKLES = {".pdparams": is_parameter, ".pdopt": is_belong_to_optimizer}


def get_program_parameter(program: AnyProgram) -> list[Variable]:
    return _chosen(program, None, is_parameter)


def get_program_persistable_vars(program: AnyProgram) -> list[Variable]:
    return _chosen(program, None, is_persistable)


def get_parameter_value(para: Variable, executor: Executor, *, scope: Scope | None = None) -> Array:
    check_state(para, scope := scope_for([para], scope))
    return np.array(scope.tensors[para.name])


def get_parameter_value_by_name(
    name: str, executor: Executor, program: AnyProgram | None = None, *, scope: Scope | None = None
) -> Array:
    return get_parameter_value(plain_program(program).global_block().var(name), executor, scope=scope)


def _clone_var_in_block_(block: Block, var: Variable) -> Variable:
    return block._clone_variable(var)


def _chosen(
    program: AnyProgram | None, given: Iterable[Variable] | None, predicate: Predicate | None
) -> list[Variable]:
    return list(filter(predicate, plain_program(program).list_vars()) if given is None else given)


def scope_for(variables: Iterable[Variable], scope: Scope | None) -> Scope:
    """The given scope or the global one, as the programs of these variables see it."""
    if not isinstance(scope := global_scope() if scope is None else scope, Scope):
        raise wrong_type(f"scope must be a fluid.Scope, not {type(scope).__name__}")
    for program in dict.fromkeys(variable.block.program for variable in variables):
        if program.loaded_weights:
            scope = program.loaded_weights.view(scope)
    return scope


def _require_path(name: str, given: object) -> None:
    """These functions take their arguments in differing orders, which are easily mixed up."""
    if not isinstance(given, str | os.PathLike):
        raise wrong_type(f"{name}, the second argument, must be a path, not {type(given).__name__}")


def _folder_and_file(dirname: PathLike | None, filename: PathLike | None) -> tuple[PathLike, str | None]:
    """The folder, and the name in it of the combined file if there is one."""
    _require_path("dirname", dirname or "")
    if filename is None:
        return dirname or ".", None
    folder, name = os.path.split(os.path.join(dirname or "", filename))
    return folder or ".", name


def save_vars(
    executor: Executor,
    dirname: PathLike | None,
    main_program: AnyProgram | None = None,
    vars: Iterable[Variable] | None = None,
    predicate: Predicate | None = None,
    filename: PathLike | None = None,
    *,
    scope: Scope | None = None,
) -> bytes | None:
    """Save `vars`, or else the program's variables that satisfy `predicate`.

    Each goes into a file of its own name, unless `filename` names one file for all. With neither a folder
    nor a file name, that file's bytes are returned.
    """
    if not (variables := state.in_file_order(_chosen(main_program, vars, predicate))):
        warnings.warn("there are no variables to save", stacklevel=2)
        return None
    scope = scope_for(variables, scope)
    if dirname is None and filename is None:
        memory = contextlib.nullcontext(io.BytesIO())
        state.with_snapshot(scope, variables, lambda tensors: state.write_files(tensors, lambda _: memory, ""))
        return memory.enter_result.getvalue()
    folder, combined = _folder_and_file(dirname, filename)
    with saving(folder) as create:
        state.with_snapshot(scope, variables, lambda tensors: state.write_files(tensors, create, combined))
    return None


def save_params(
    executor: Executor,
    dirname: PathLike | None,
    main_program: AnyProgram | None = None,
    filename: str | None = None,
    *,
    scope: Scope | None = None,
) -> bytes | None:
    """Save the parameters. To resume training, use `save_persistables`."""
    return save_vars(executor, dirname, main_program, None, is_parameter, filename, scope=scope)


def save_persistables(
    executor: Executor,
    dirname: PathLike | None,
    main_program: AnyProgram | None = None,
    filename: str | None = None,
    *,
    scope: Scope | None = None,
) -> bytes | None:
    """Save all that training needs to go on exactly: parameters, optimizer state and counters."""
    return save_vars(executor, dirname, main_program, None, is_persistable, filename, scope=scope)


def load_vars(
    executor: Executor,
    dirname: PathLike | None,
    main_program: AnyProgram | None = None,
    vars: Iterable[Variable] | None = None,
    predicate: Predicate | None = None,
    filename: PathLike | bytes | None = None,
    *,
    scope: Scope | None = None,
) -> None:
    """Load what `save_vars` saved. With no folder, `filename` is the file's bytes."""
    variables = state.in_file_order(_chosen(main_program, vars, predicate))
    if dirname is None or isinstance(filename, bytes):
        tensors = state.read_bytes(filename, variables)
    else:
        path, combined = _folder_and_file(dirname, filename)
        with reading(path) as folder:
            tensors = state.read_files(folder, variables, combined)
    state.restore(scope_for(variables, scope), tensors)


def load_params(
    executor: Executor,
    dirname: PathLike | None,
    main_program: AnyProgram | None = None,
    filename: str | None = None,
    *,
    scope: Scope | None = None,
) -> None:
    """Load the program's parameters."""
    load_vars(executor, dirname, main_program, None, is_parameter, filename, scope=scope)


def load_persistables(
    executor: Executor,
    dirname: PathLike | None,
    main_program: AnyProgram | None = None,
    filename: str | None = None,
    *,
    scope: Scope | None = None,
) -> None:
    """Load the program's parameters, optimizer state and counters."""
    load_vars(executor, dirname, main_program, None, is_persistable, filename, scope=scope)


def save(program: AnyProgram, model_path: PathLike, *, scope: Scope | None = None) -> None:
    """Save a checkpoint as three files: `model_path` with .pdparams, .pdopt and .pdmodel appended."""
    _require_path("model_path", model_path)
    folder, stem = os.path.split(model_path)
    if not stem:
        raise fail(f"model_path must end in a name for the files, unlike {os.fspath(model_path)!r}")
    parameters, others = (_chosen(program, None, predicate) for predicate in _PICKLES.values())

    def write(tensors: state.Tensors) -> None:
        arrays = {name: to_host(tensor.contents[0]) for name, tensor in tensors.items()}
        with create(stem + ".pdparams") as stream:
            write_arrays(stream, {parameter.name: arrays.pop(parameter.name) for parameter in parameters})
        with create(stem + ".pdopt") as stream:
            write_arrays(stream, arrays)

    with saving(folder or ".") as create:
        state.with_snapshot(scope_for(parameters + others, scope), parameters + others, write)
        with create(stem + ".pdmodel") as stream:
            stream.write(sign_program(serialize(plain_program(program))))


def _split(model_path: PathLike) -> tuple[str, str]:
    folder, name = os.path.split(model_path)
    return folder or ".", re.sub(r"\.(pdparams|pdopt|pdmodel)$", "", name)


def load(
    program: AnyProgram,
    model_path: PathLike,
    executor: Executor | None = None,
    var_list: Iterable[Variable] | None = None,
    *,
    scope: Scope | None = None,
) -> None:
    """Load a checkpoint that `save` wrote.

    `model_path` may also be a folder of tensor files, of which those that the program has are loaded, or a
    combined file that holds the variables `var_list`.
    """
    _require_path("model_path", model_path)
    parent, stem = _split(model_path)
    tensors: state.Tensors = {}
    with reading(parent) as folder:
        is_pickled = folder.has(stem + ".pdparams")
        for suffix, predicate in _PICKLES.items():
            if is_pickled and (variables := _chosen(program, None, predicate)):
                with folder.open(stem + suffix) as opened:
                    tensors |= state.matching(read_arrays(opened), variables, folder.label(stem + suffix))
    if not is_pickled:
        tensors = _read_tensor_files(model_path, var_list, plain_program(program))
    state.restore(scope_for(plain_program(program).list_vars(), scope), tensors)


def load_program_state(model_path: PathLike, var_list: Iterable[Variable] | None = None) -> dict[str, Array]:
    """The arrays, by name, of anything that `load` takes. The scope is left alone."""
    parent, stem = _split(model_path)
    with reading(parent) as folder:
        if folder.has(stem + ".pdparams"):
            arrays: dict[str, Array] = {}
            for file in filter(folder.has, [stem + suffix for suffix in _PICKLES]):
                with folder.open(file) as opened:
                    arrays |= read_arrays(opened)
            return arrays
    return {name: tensor.contents[0] for name, tensor in _read_tensor_files(model_path, var_list, None).items()}


def _read_tensor_files(path: PathLike, wanted: Iterable[Variable] | None, program: Program | None) -> state.Tensors:
    if os.path.isfile(path):
        if wanted is None:
            raise fail(f"{os.fspath(path)!r} is taken for a combined file, so var_list must say what is in it")
        parent, name = _folder_and_file(None, path)
        with reading(parent) as folder:
            return state.read_files(folder, state.in_file_order(wanted), name)
    if not os.path.isdir(path):
        raise fail(
            f"cannot load {os.fspath(path)!r}: there is no such folder or file, even with .pdparams appended", NotFound
        )
    with reading(path) as folder:
        files = set(folder.names())
        if program is not None:
            wanted = [variable for variable in program.list_vars() if variable.name in files]
            if not wanted:
                raise fail(f"cannot load {os.fspath(path)!r}: it has no file named after a variable of the program")
        else:  # with no program to load into, any shape will do
            names = files - {"__model__"} if wanted is None else [each.name for each in state.in_file_order(wanted)]
            block = Program().global_block()
            wanted = [Variable(block, name=name) for name in names]
        return state.read_files(folder, state.in_file_order(wanted), None)


def set_program_state(program: AnyProgram, state_dict: Mapping[str, Any], *, scope: Scope | None = None) -> None:
    """Set those of the program's persistable variables that `state_dict` has. Other names draw a warning."""
    variables = [variable for variable in get_program_persistable_vars(program) if variable.name in state_dict]
    tensors = state.matching(state_dict, variables, "state_dict")
    if unused := [name for name in state_dict if name not in tensors]:
        hint = suggestion(unused[0], plain_program(program).global_block().vars)
        warnings.warn(f"the program has no variables named {shorten(str(unused), 500)}{hint}", stacklevel=2)
    state.restore(scope_for(variables, scope), tensors)
