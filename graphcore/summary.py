"""What `graphcore inspect` prints. It reads the file's own declarations, so it also describes a model that fails."""

import collections
import math
from collections.abc import Iterable, Sequence
from typing import Any

from graphcore.dtypes import VarType, numpy_type
from graphcore.errors import ProgramError, shorten, without_site
from graphcore.fluid._execution import state
from graphcore.formats.folders import Folder, reading
from graphcore.formats.model_files import ModelFiles
from graphcore.formats.paddle.program_reader import is_supported, read_message, read_program, unknown_attributes
from graphcore.tables import printable, table


def summarize(files: ModelFiles) -> tuple[str, bool]:
    """The report, and whether the model loads."""
    with reading(files.folder) as folder:
        with folder.open(files.program) as opened:
            blocks = (message := read_message(opened)).blocks
        counts = collections.Counter(op.type for block in blocks for op in block.ops)
        counts = collections.Counter({name: n for name, n in counts.items() if name not in ("feed", "fetch")})
        if unknown := sorted(
            str(name) for name in counts if not (isinstance(name, str) and is_supported(name, message))
        ):
            problem: str | None = f"these op types are not supported: {', '.join(unknown)}"
        else:
            problem = _loading_problem(folder, files)
    declared = {variable.name: variable for variable in blocks[0].vars}
    stored = [v for v in declared.values() if v.persistable and v.type.kind == VarType.LOD_TENSOR]
    numbers = sum(math.prod(max(dim, 0) for dim in v.type.lod_tensor.tensor.dims[:32]) for v in stored)
    lacking = unknown_attributes(message) if problem else {}
    remarks = {name: f"not supported: {', '.join(sorted(attrs))}" for name, attrs in lacking.items() if attrs}
    remarks |= dict.fromkeys(unknown, "not supported")
    ops = [[name, count, shorten(remarks.get(str(name), ""), 200)] for name, count in counts.most_common()]
    sections = [  # the long lists come first, so that the rest stays on the screen
        _variables(f"Parameters ({numbers:,} numbers)", sorted(stored, key=lambda v: str(v.name))),
        table([f"Ops ({counts.total()})", "count", ""], ops, numeric=[1]),
        _variables("Inputs", _ends(blocks[0], "feed", declared)),
        _variables("Outputs", _ends(blocks[0], "fetch", declared)),
        f"The model does not load: {printable(problem)}" if problem else "The model loads.",
    ]
    return "\n\n".join(sections), not problem


def _loading_problem(folder: Folder, files: ModelFiles) -> str | None:
    try:
        with folder.open(files.program) as opened:
            program = read_program(opened, folder.label(files.program))
        variables = state.in_file_order(filter(state.is_persistable, program.list_vars()))
        if program.fetch_names and variables:  # a training program's state is in files of another kind
            state.read_files(folder, variables, files.parameters)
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
    shape = [max(dim, -1) for dim in described.tensor.dims]  # Paddle 2 declares twice an unknown size as -2
    return shorten(str(variable.name), 200), dtype, shorten(str(shape), 200), levels
