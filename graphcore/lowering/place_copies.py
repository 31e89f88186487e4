"""Copies a program's variables and ops into that same program, under new names, for one more place to run."""

import copy
from collections.abc import Collection
from typing import Any

from graphcore.program.block import Block
from graphcore.program.operator import EMPTY, Operator
from graphcore.program.program import Program
from graphcore.program.variable import Variable


def on_place(name: str, place: int) -> str:
    """The name of a place's own copy of a variable. The first place has the original."""
    return f"{name}@PLACE@{place}" if place and name != EMPTY else name


class PlaceCopy:
    """One place's variables and sub-blocks. Its copy of a persistable outlives the run only if it is among `kept`."""

    def __init__(
        self, program: Program, variables: list[Variable], place: int, uid_offset: int, kept: Collection[str]
    ) -> None:
        """`uid_offset` is added to the number of each op, so that gradient ops find this place's forward ops."""
        self._program, self._place, self._names = program, place, {variable.name for variable in variables}
        self._uid_offset = uid_offset
        self._blocks = {0: program.global_block()}
        for variable in variables:
            own = copy.copy(variable)
            own.name, own.block = on_place(variable.name, place), self._block(variable.block)
            own.need_check_feed |= variable.persistable and not variable.is_data
            own.persistable = variable.name in kept
            own.block.vars[own.name] = own

    def _block(self, original: Block) -> Block:
        if original.idx not in self._blocks:
            parent = self._block(self._program.blocks[original.parent_idx])
            own = self._blocks[original.idx] = Block(self._program, len(self._program.blocks), parent.idx)
            self._program.blocks.append(own)
            own.ops = [self.op(op) for op in original.ops]
        return self._blocks[original.idx]

    def op(self, original: Operator) -> Operator:
        """The op as this place runs it."""
        own = copy.copy(original)
        own.block, own.uid = self._block(original.block), original.uid + self._uid_offset
        own.inputs, own.outputs = (
            {slot: [on_place(name, self._place) for name in names] for slot, names in slots.items()}
            for slots in (original.inputs, original.outputs)
        )
        if original.sub_block:
            own.attrs = {name: self._attribute(attr) for name, attr in original.attrs.items()}
        if original.forward_uid is not None:
            own.attrs = own.attrs | {"forward_op": original.forward_uid + self._uid_offset}
        return own

    def _attribute(self, attr: Any) -> Any:
        """Control-flow ops name variables in their attributes too."""
        if isinstance(attr, list):
            return [self._attribute(item) for item in attr]
        if isinstance(attr, str) and attr in self._names:
            return on_place(attr, self._place)
        return self._block(attr) if isinstance(attr, Block) else attr
