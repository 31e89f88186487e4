"""A layer that fails leaves nothing behind, so that it can be corrected and called again."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from graphcore.program import names
from graphcore.program.program import Program, default_main_program, default_startup_program

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def all_or_nothing(build: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """If `build` raises, take back the ops, variables and automatic names that it added to the default programs."""

    @functools.wraps(build)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        generator = names.current()
        name_count = len(generator.history)
        marks = [
            (p, p.op_count, len(p.global_block().vars)) for p in (default_main_program(), default_startup_program())
        ]
        try:
            return build(*args, **kwargs)
        except BaseException:
            generator.rewind(name_count)
            for mark in marks:
                _rewind(*mark)
            raise

    return guarded


def _rewind(program: Program, op_count: int, variable_count: int) -> None:
    block = program.global_block()
    block.ops = [op for op in block.ops if op.uid <= op_count]
    while len(block.vars) > variable_count:
        block.vars.popitem()
    program.op_count = op_count
    program.changed()
