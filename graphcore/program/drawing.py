"""A Program in Graphviz's DOT language. Nodes are numbered, and users' names appear only in quoted labels."""

from __future__ import annotations

import itertools
import subprocess
from collections import ChainMap
from collections.abc import Collection
from typing import TYPE_CHECKING

from graphcore.errors import shorten
from graphcore.program.operator import EMPTY, Operator, Role
from graphcore.program.variable import Parameter, Variable
from graphcore.tables import printable

if TYPE_CHECKING:
    from graphcore.program.block import Block

# Beyond this, laying a picture out takes long, and nobody can read it.
MAX_OPS_IN_NOTEBOOK = 400

_OP_COLOURS = {Role.INITIALIZE: "#e5e7eb", Role.FORWARD: "#bfdbfe", Role.BACKWARD: "#fed7aa", Role.OPTIMIZE: "#bbf7d0"}


def _quoted(*lines: object) -> str:
    """Graphviz gives a meaning to backslashes and to HTML entities even inside quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(shorten(printable(line), 200).translate(escapes) for line in lines) + '"'


class _Drawing:
    """Each write to a variable gets a node of its own, so that updates do not make cycles."""

    def __init__(self, highlights: Collection[str]) -> None:
        self.nodes: list[str] = []
        # Outside any cluster, since mentioning a node inside one would pull it in.
        self.outer: list[str] = []
        self._highlights, self._numbers = highlights, itertools.count()
        self._given: dict[str, str] = {}

    def block(self, block: Block, latest: ChainMap[str, str]) -> None:
        for op in block.ops:
            sources = [self._read(block, name, latest) for name in dict.fromkeys(op.input_arg_names) if name != EMPTY]
            if op.sub_block:
                self.nodes.append(f"subgraph cluster_{next(self._numbers)} {{")
                self.nodes.append(f"label={_quoted(f'block {op.sub_block.idx}')}; style=dashed")
                node = self._op(op)
                self.block(op.sub_block, latest.new_child())
                self.nodes.append("}")
            else:
                node = self._op(op)
            self.outer += [f"{source} -> {node}" for source in sources]
            for name in op.output_arg_names:
                if name != EMPTY:
                    latest[name] = self._variable(block.var(name), self.nodes)
                    self.outer.append(f"{node} -> {latest[name]}")

    def _read(self, block: Block, name: str, latest: ChainMap[str, str]) -> str:
        if name not in latest and name not in self._given:
            variable = block.var(name)
            self._given[name] = self._variable(variable, self.nodes if variable.block is block else self.outer)
        return latest.get(name) or self._given[name]

    def _op(self, op: Operator) -> str:
        node = f"op{next(self._numbers)}"
        look = f'shape=box, style="filled,rounded", fillcolor="{_OP_COLOURS[op.role]}"'
        self.nodes.append(f"{node} [label={_quoted(op.type)}, tooltip={_quoted(op.site)}, {look}]")
        return node

    def _variable(self, variable: Variable, lines: list[str]) -> str:
        node = f"var{next(self._numbers)}"
        shape = "cylinder" if isinstance(variable, Parameter) else "invhouse" if variable.is_data else "plain"
        colour = "red" if variable.name in self._highlights else "black"
        label = _quoted(variable.name, f"{variable.layout.dtype}{list(variable.shape)}")
        lines.append(f"{node} [label={label}, shape={shape}, fontcolor={colour}, fontsize=9]")
        return node


def to_dot(block: Block, highlights: Collection[str] = ()) -> str:
    drawing = _Drawing(highlights)
    drawing.block(block, ChainMap())
    style = ['node [fontname="Helvetica", fontsize=11, height=0.3]', "edge [arrowsize=0.6]", "ranksep=0.25"]
    return "\n  ".join(["digraph program {", *style, *drawing.nodes, *drawing.outer]) + "\n}\n"


def to_svg(block: Block) -> str | None:
    """A picture for a notebook. None, for a large program or without Graphviz, has it show the text instead."""
    if sum(1 for op in block.ops for _ in op.walk()) > MAX_OPS_IN_NOTEBOOK:
        return None
    try:
        drawn = subprocess.run(["dot", "-Tsvg"], input=to_dot(block), capture_output=True, encoding="utf-8", check=True)
    except FileNotFoundError:
        return None
    return drawn.stdout
