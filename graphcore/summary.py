"""What `graphcore inspect` prints. It reads the file's own declarations, so it also describes a model that fails."""

import collections
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from graphcore.dtypes import VarType, numpy_type
from graphcore.errors import ProgramError, fail, shorten, without_site
from graphcore.fluid._execution import state
from graphcore.fluid.io.inference import MODEL_FILE, load_model
from graphcore.formats.folders import Folder, reading
from graphcore.formats.paddle.program_reader import is_supported, read_message, read_program, unknown_attributes
from graphcore.program.program import Program
from graphcore.program.variable import Variable
from graphcore.tables import printable, table
from graphcore_runtime.state.scope import Scope

_USUAL_PARAMETER_FILES = ["__params__", "params"]


def summarize(path: Path, model_file: str | None, params_file: str | None) -> tuple[str, bool]:
    """The report on a model's folder or its program's file, and whether the model loads."""
    if path.is_file():
        path, model_file = path.parent, path.name
    with reading(path) as folder:
        model_file = model_file or _find_program(folder)
        with folder.open(model_file) as opened:
            blocks = (message := read_message(opened)).blocks
        counts = collections.Counter(op.type for block in blocks for op in block.ops)
        counts = collections.Counter({name: n for name, n in counts.items() if name not in ("feed", "fetch")})
        if unknown := sorted(
            str(name) for name in counts if not (isinstance(name, str) and is_supported(name, message))
        ):
            problem: str | None = f"these op types are not supported: {', '.join(unknown)}"
        else:
            problem = _loading_problem(folder, model_file, params_file)
    declared = {variable.name: variable for variable in blocks[0].vars}
    stored = [v for v in declared.values() if v.persistable and v.type.kind == VarType.LOD_TENSOR]
    numbers = sum(math.prod(max(dim, 0) for dim in v.type.lod_tensor.tensor.dims[:32]) for v in stored)
    lacking = unknown_attributes(message) if problem else {}
    remarks = {name: f"not supported: {', '.join(sorted(attrs))}" for name, attrs in lacking.items() if attrs}
    remarks |= dict.fromkeys(unknown, "not supported")
    ops = [[name, count, shorten(remarks.get(str(name), ""), 200)] for name, count in counts.most_common()]
    sections = [
        _variables("Inputs", _ends(blocks[0], "feed", declared)),
        _variables("Outputs", _ends(blocks[0], "fetch", declared)),
        _variables(f"Parameters ({numbers:,} numbers)", sorted(stored, key=lambda v: str(v.name))),
        table([f"Ops ({counts.total()})", "count", ""], ops, numeric=[1]),
        f"The model does not load: {printable(problem)}" if problem else "The model loads.",
    ]
    return "\n\n".join(sections), not problem


def _find_program(folder: Folder) -> str:
    names = [name for name in folder.names() if name in (MODEL_FILE, "model") or name.endswith(".pdmodel")]
    if not names:  # Paddle 3's programs, of which the reader says what to do
        stems = [name.removesuffix(".pdiparams") for name in folder.names() if name.endswith(".pdiparams")]
        names = [stem + ".json" for stem in stems if folder.has(stem + ".json")]
    if MODEL_FILE not in names and len(names) != 1:
        raise fail(f"{folder.path!r} has no {MODEL_FILE}; name the program's file with --model")
    return MODEL_FILE if MODEL_FILE in names else names[0]


def _find_parameters(folder: Folder, model_file: str, variables: Sequence[Variable]) -> str | None:
    """The file that holds them all, unless each has its own."""
    is_combined = variables and not folder.has(variables[0].name)
    usual = [f"{Path(model_file).stem}.pdiparams", *_USUAL_PARAMETER_FILES]
    return next(filter(folder.has, usual), None) if is_combined else None


def load(path: Path, model_file: str | None, params_file: str | None, scope: Scope) -> Program:
    """The inference model that `summarize` describes."""
    if path.is_file():
        path, model_file = path.parent, path.name
    with reading(path) as folder:
        model_file = model_file or _find_program(folder)
        with folder.open(model_file) as opened:
            variables = read_program(opened, folder.label(model_file)).list_vars()
        params_file = params_file or _find_parameters(folder, model_file, list(filter(state.is_persistable, variables)))
    return load_model((path, model_file), (path, params_file), scope)


def _loading_problem(folder: Folder, model_file: str, params_file: str | None) -> str | None:
    try:
        with folder.open(model_file) as opened:
            program = read_program(opened, folder.label(model_file))
        variables = state.in_file_order(filter(state.is_persistable, program.list_vars()))
        if program.fetch_names and variables:  # a training program's state is in files of another kind
            state.read_files(folder, variables, params_file or _find_parameters(folder, model_file, variables))
    except ProgramError as error:
        return without_site(error)
    return None


def _ends(block: Any, op_type: str, declared: dict[str, Any]) -> list[Any]:
    ops = [op for op in block.ops if op.type == op_type]
    ops.sort(key=lambda op: [attr.int for attr in op.attrs if attr.name == "col"])
    slots = [slot for op in ops for slot in (op.outputs if op_type == "feed" else op.inputs)]
    return [declared[name] for slot in slots for name in slot.arguments if name in declared]


def _variables(title: str, variables: Iterable[Any]) -> str:
    return table([title, "dtype", "shape", ""], map(_row, variables))


def _row(variable: Any) -> Sequence[object]:
    described = variable.type.lod_tensor
    try:
        dtype = str(numpy_type(described.tensor.data_type))
    except ValueError:
        dtype = f"type {described.tensor.data_type}"
    levels = f"lod_level={described.lod_level}" if described.lod_level else ""
    return shorten(str(variable.name), 200), dtype, shorten(str(list(described.tensor.dims)), 200), levels
