"""Inference models: the part of a program that leads from some inputs to some outputs, with its parameters."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import Any

from graphcore.arguments import listed
from graphcore.errors import fail, unsupported
from graphcore.fluid._execution import state
from graphcore.fluid._execution.data_parallel import reading, saving
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.compiler import AnyProgram, plain_program
from graphcore.fluid.executor import Executor
from graphcore.fluid.io.checkpoints import scope_for
from graphcore.formats.folders import Folder, PathLike
from graphcore.formats.paddle.checksums import sign_program
from graphcore.formats.paddle.program_reader import parse_program, read_program
from graphcore.formats.paddle.program_writer import serialize
from graphcore.formats.paddle.restating import restate_for_fluid
from graphcore.formats.source import Damaged
from graphcore.program import names
from graphcore.program.loaded_weights import LoadedWeights
from graphcore.program.operator import Role
from graphcore.program.program import Program, program_guard
from graphcore.program.pruning import keep_only, prune
from graphcore.program.variable import Variable
from graphcore_ops.interrupts import signals_deferred
from graphcore_ops.ir.dtypes import is_bool
from graphcore_runtime.state.scope import Scope

MODEL_FILE = "__model__"


def save_inference_model(
    dirname: PathLike,
    feeded_var_names: str | Iterable[str],
    target_vars: Variable | Sequence[Variable],
    executor: Executor,
    main_program: AnyProgram | None = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
    *,
    scope: Scope | None = None,
) -> list[str]:
    """Save what computes `target_vars` from the named inputs, in test mode, and return its outputs' names.

    The parameters go into a file each, or all into `params_filename`. Without `export_for_deployment`,
    the whole program is saved as it is, as `__model__.main_program`. The program given is never changed.
    """
    program = plain_program(main_program).clone()
    feeds = [feeded_var_names] if isinstance(feeded_var_names, str) else list(feeded_var_names)
    targets = listed(target_vars)
    if not all(isinstance(name, str) for name in feeds):
        raise fail("feeded_var_names must be the names of variables")
    if not targets or not all(isinstance(target, Variable) for target in targets):
        raise fail("target_vars must be one or more Variables")
    fetches = [_add_output(program, index, target.name) for index, target in enumerate(targets)]
    model_file = os.path.basename(model_filename or MODEL_FILE)
    if export_for_deployment:
        keep_inference(program, feeds, fetches)
        restate_for_fluid(program)
    else:
        model_file += ".main_program"
    data = serialize(program)
    parse_program(data, "the model that was to be saved")  # better to hear of it now than when it is needed
    variables = [] if program_only else _persistables(program)
    scope = scope_for(variables, scope)
    combined = params_filename and os.path.basename(params_filename)
    with saving(dirname) as create:
        with create(model_file) as stream:
            stream.write(sign_program(data))
        if not program_only:
            state.with_snapshot(scope, variables, lambda found: state.write_files(found, create, combined))
    return fetches


def _add_output(program: Program, index: int, name: str) -> str:
    """A copy of the target under the name that Fluid gives it, and which clients of its predictor ask for."""
    target = program.global_block().var(name)
    with program_guard(program), names.guard():
        copy = "assign" if is_bool(target.layout.dtype) else "scale"
        return LayerCall(copy, f"save_infer_model/scale_{index}").op(copy, {"X": target}).name


def keep_inference(program: Program, feeds: list[str], fetches: list[str], listing: str = "feeded_var_names") -> None:
    """Cut `program` down to what leads from the feeds to the fetches, in test mode. Users list feeds in `listing`."""
    block = program.global_block()
    for name in feeds:
        block.var(name)
    block.ops = [op for op in block.ops if op.role is not Role.OPTIMIZE]
    pruned = prune(block, fetches, (), given=feeds)
    if unfed := [name for name in pruned.inputs if name not in feeds and not block.var(name).persistable]:
        raise fail(f"the targets depend on {', '.join(map(repr, unfed))}, which {listing} must list too")
    keep_only(block, pruned.ops, [*feeds, *fetches])
    for op in program.all_ops():
        op.set_test_mode()
    program.feed_names, program.fetch_names = feeds, fetches


def _persistables(program: Program) -> list[Variable]:
    return state.in_file_order(filter(state.is_persistable, program.list_vars()))


def load_inference_model(
    dirname: PathLike | None,
    executor: Executor,
    model_filename: str | bytes | None = None,
    params_filename: str | bytes | None = None,
    pserver_endpoints: Sequence[str] | None = None,
    *,
    scope: Scope | None = None,
) -> list[Any]:
    """Load the parameters into `scope` or the global one, and return `[program, input names, output variables]`.

    A model loaded earlier keeps its own parameters, even where they have the same names.
    With no folder, `model_filename` and `params_filename` are the bytes of those files.
    """
    if pserver_endpoints:
        raise unsupported("loading onto parameter servers (pserver_endpoints)")
    model: Any = model_filename
    parameters: Any = params_filename
    if dirname is not None:
        model = dirname, os.path.basename(model or MODEL_FILE)
        parameters = dirname, parameters and os.path.basename(parameters)
    program = load_model(model, parameters, scope_for([], scope))
    return [program, list(program.feed_names), list(map(program.global_block().var, program.fetch_names))]


def files_with_prefix(prefix: PathLike) -> tuple[str, str]:
    """The program and the parameters that Paddle 2 saves under a path prefix."""
    return os.fspath(prefix) + ".pdmodel", os.fspath(prefix) + ".pdiparams"


def _program_file(folder: Folder, name: str) -> str:
    """Paddle 3 writes a .json in place of the .pdmodel. Reading that gives the error that says what to do."""
    json = name.removesuffix(".pdmodel") + ".json"
    return json if name.endswith(".pdmodel") and not folder.has(name) and folder.has(json) else name


def load_model(model: Any, parameters: Any, scope: Scope) -> Program:
    """Each of `model` and `parameters` is bytes, or a folder and a name in it. No name means a file for each."""
    if not isinstance(model, tuple):
        program = parse_program(model, "the model in memory")
        tensors = state.read_bytes(parameters, _persistables(program))
    else:
        with contextlib.ExitStack() as held:
            folder = held.enter_context(reading(model[0] or "."))
            with folder.open(name := _program_file(folder, model[1])) as opened:
                program = read_program(opened, folder.label(name))
                if not program.fetch_names:
                    raise Damaged("it marks no outputs, so it is not an inference model")
            if os.path.realpath(parameters[0] or ".") != os.path.realpath(folder.path):
                held.close()  # threads that each held two locks could wait for each other
                folder = held.enter_context(reading(parameters[0] or "."))
            variables = _persistables(program)
            tensors = state.read_files(folder, variables, parameters[1]) if variables else {}
    program.loaded_weights = LoadedWeights()
    with signals_deferred():
        program.loaded_weights.load(scope, state.checked(tensors))
    return program


def prepend_feed_ops(
    inference_program: Program, feed_target_names: Sequence[str], feed_holder_name: str = "feed"
) -> None:
    """Mark the inputs of a program that you serialize yourself."""
    inference_program.feed_names = [inference_program.global_block().var(name).name for name in feed_target_names]


def append_fetch_ops(
    inference_program: Program, fetch_target_names: Sequence[str], fetch_holder_name: str = "fetch"
) -> None:
    """Mark the outputs of a program that you serialize yourself."""
    inference_program.fetch_names = [inference_program.global_block().var(name).name for name in fetch_target_names]
