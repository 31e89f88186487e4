"""A layer that fails leaves nothing behind, so that it can be corrected and called again."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from graphcore.program import names
from graphcore.program.program import Program, default_main_program, default_startup_program

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Mark:
    """How far a program has been built. Layers only add to it, so lengths are enough to find the way back."""

    def __init__(self, program: Program) -> None:
        self._program, self._op_count, self._current = program, program.op_count, program.current_block_idx
        self._block_count, self._departure_count = len(program.blocks), len(program.departures)
        self._variable_counts = {block: len(block.vars) for block in (program.global_block(), program.current_block())}

    def rewind(self) -> None:
        program = self._program
        del program.blocks[self._block_count :], program.departures[self._departure_count :]
        program.op_count, program.current_block_idx = self._op_count, self._current
        program.model_gradients = {uid for uid in program.model_gradients if uid <= self._op_count}
        for block in program.blocks:
            block.ops = [op for op in block.ops if op.uid <= self._op_count]
        for block, count in self._variable_counts.items():
            while len(block.vars) > count:
                block.vars.popitem()
        program.changed()


class undone_on_error:
    """If the block raises, take back the ops, variables and automatic names that it added to the default programs."""

    def __enter__(self) -> None:
        self._generator = names.current()
        self._name_count = len(self._generator.history)
        self._marks = _Mark(default_main_program()), _Mark(default_startup_program())

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:
            self._generator.rewind(self._name_count)
            for mark in self._marks:
                mark.rewind()


def all_or_nothing(build: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(build)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with undone_on_error():
            return build(*args, **kwargs)

    return guarded
