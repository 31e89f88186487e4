"""Printing and drawing programs, under the names that Fluid gave that."""

import re
from collections.abc import Sequence
from pathlib import Path

from graphcore.formats.folders import PathLike
from graphcore.program.block import Block
from graphcore.program.drawing import to_dot
from graphcore.program.program import Program

__all__ = ["draw_block_graphviz", "pprint_program_codes"]


def draw_block_graphviz(block: Block, highlights: Sequence[str] | None = None, path: PathLike = "./temp.dot") -> None:
    """Write the block as a DOT file. Variables that match one of the regular expressions `highlights` are red."""
    names = [variable.name for variable in block.program.list_vars()]
    marked = {name for pattern in highlights or () for name in names if re.match(pattern, name)}
    Path(path).write_text(to_dot(block, marked), encoding="utf-8")


def pprint_program_codes(program_desc: Program) -> str:
    """The program as text, one op a line."""
    return program_desc.to_string()
