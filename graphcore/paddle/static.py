"""The part of `paddle.static` that loads, runs and saves trained models. Programs are built with `fluid.layers`."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from graphcore import fluid
from graphcore.arguments import listed
from graphcore.errors import wrong_type
from graphcore.fluid import BuildStrategy as BuildStrategy
from graphcore.fluid import CompiledProgram as CompiledProgram
from graphcore.fluid import ExecutionStrategy as ExecutionStrategy
from graphcore.fluid import Program as Program
from graphcore.fluid import Scope as Scope
from graphcore.fluid import Variable as Variable
from graphcore.fluid import cpu_places as cpu_places
from graphcore.fluid import cuda_places as cuda_places
from graphcore.fluid import default_main_program as default_main_program
from graphcore.fluid import default_startup_program as default_startup_program
from graphcore.fluid import global_scope as global_scope
from graphcore.fluid import load_program_state as load_program_state
from graphcore.fluid import program_guard as program_guard
from graphcore.fluid import scope_guard as scope_guard
from graphcore.fluid import set_program_state as set_program_state
from graphcore.fluid.compat.absent import explain_missing_names
from graphcore.fluid.io.inference import files_with_prefix
from graphcore.formats.folders import PathLike
from graphcore.formats.model_files import find_model
from graphcore.paddle import device
from graphcore_runtime.places import Place


class Executor(fluid.Executor):
    """Without a place, it runs where `paddle.set_device` said."""

    def __init__(self, place: Place | None = None) -> None:
        super().__init__(device._place if place is None else place)


def load_inference_model(
    path_prefix: PathLike | None,
    executor: fluid.Executor,
    *,
    model_filename: str | bytes | None = None,
    params_filename: str | bytes | None = None,
    scope: Scope | None = None,
) -> list[Any]:
    """Load `path_prefix` with .pdmodel and .pdiparams appended, and return `[program, input names, output variables]`.

    A folder that holds one model will do too. With file names, which may lack those suffixes, `path_prefix` is their
    folder. With no prefix, they are the bytes.
    """
    if path_prefix is not None and model_filename is None and params_filename is None:
        program, parameters = files_with_prefix(path_prefix)
        if os.path.isfile(program):
            path_prefix, model_filename = os.path.split(program)
            params_filename = os.path.basename(parameters)
        else:
            path_prefix, model_filename, params_filename = find_model(path_prefix)
    elif path_prefix is not None:
        model_filename = _with_suffix(path_prefix, model_filename, ".pdmodel")
        params_filename = _with_suffix(path_prefix, params_filename, ".pdiparams")
    return fluid.io.load_inference_model(path_prefix, executor, model_filename, params_filename, scope=scope)


def save_inference_model(
    path_prefix: PathLike,
    feed_vars: Variable | Sequence[Variable],
    fetch_vars: Variable | Sequence[Variable],
    executor: fluid.Executor,
    *,
    program: Program | None = None,
    scope: Scope | None = None,
) -> None:
    """`fluid.io.save_inference_model`, into `path_prefix` with .pdmodel and .pdiparams appended."""
    if not all(isinstance(each, Variable) for each in listed(feed_vars)):
        raise wrong_type("feed_vars must be one or more Variables")
    folder, feeds = os.path.dirname(path_prefix), [each.name for each in listed(feed_vars)]
    model, parameters = files_with_prefix(path_prefix)
    fluid.io.save_inference_model(folder, feeds, fetch_vars, executor, program, model, parameters, scope=scope)


def _with_suffix(folder: PathLike, name: Any, suffix: str) -> Any:
    return name + suffix if name and os.path.exists(os.path.join(folder, name + suffix)) else name


explain_missing_names(sys.modules[__name__])
