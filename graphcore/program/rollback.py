"""A layer that fails leaves nothing behind, so that it can be corrected and called again."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from graphcore.program import names
from graphcore.program.program import Program, default_main_program, default_startup_program

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class undone_on_error:
    """If the block raises, take back the ops, variables and automatic names that it added to the default programs."""

    def __enter__(self) -> None:
        self._generator = names.current()
        self._name_count = len(self._generator.history)
        self._marks = [
            (p, p.op_count, len(p.blocks), p.current_block_idx, len(p.global_block().vars), len(p.current_block().vars))
            for p in (default_main_program(), default_startup_program())
        ]

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:
            self._generator.rewind(self._name_count)
            for mark in self._marks:
                _rewind(*mark)


def all_or_nothing(build: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(build)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with undone_on_error():
            return build(*args, **kwargs)

    return guarded


def _rewind(program: Program, op_count: int, block_count: int, current: int, *variable_counts: int) -> None:
    del program.blocks[block_count:]
    program.op_count, program.current_block_idx = op_count, current
    program.model_gradients = {uid for uid in program.model_gradients if uid <= op_count}
    for block in program.blocks:
        block.ops = [op for op in block.ops if op.uid <= op_count]
    for block, count in zip((program.global_block(), program.current_block()), variable_counts, strict=True):
        while len(block.vars) > count:
            block.vars.popitem()
    program.changed()
