"""Repeating a block while a condition holds."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from graphcore.dtypes import VarType
from graphcore.errors import fail, wrong_type
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._control.nests import flatten, map_structure
from graphcore.fluid.layers._control.sub_blocks import adding_to, require_condition, sub_block
from graphcore.fluid.layers._tensor.creation import assign
from graphcore.program.block import Block
from graphcore.program.program import default_main_program
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import is_float
from graphcore_runtime.computation import Layout


class While:
    """`with While(cond).block():` repeats its ops until they make `cond` false.

    They pass values on by writing to variables from outside the block, as `assign(new, old)` does.
    """

    def __init__(self, cond: Variable, is_test: bool = False, name: str | None = None) -> None:
        require_condition("While", cond)
        self._layer, self._condition, self._is_test = LayerCall("while", name), cond, is_test

    def block(self) -> contextlib.AbstractContextManager[Block]:
        return sub_block(self._finish)

    def _finish(self, block: Block, reads: list[str], writes: list[str]) -> None:
        if self._condition.name not in writes:
            raise fail(f"While: the block never changes its condition, {self._condition.name!r}, so it would not end")
        outer = self._layer.program.current_block()
        outputs = {"Out": writes, "StepScopes": outer.create_var(type=VarType.STEP_SCOPES)}
        inputs = {"X": [name for name in reads if name != self._condition.name], "Condition": self._condition}
        outer.append_op("while", inputs, outputs, {"sub_block": block, "is_test": self._is_test})


def while_loop(
    cond: Callable[..., Variable],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)` holds, and return their last values.

    As in Fluid they are updated in place, except for inputs, parameters and results cut off by `stop_gradient`.
    """
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise wrong_type(f"while_loop: loop_vars must be a list or tuple of Variables, not {loop_vars!r}")
    taken: set[str] = set()
    originals: dict[Variable, Variable] = {}  # of the copies

    def own(variable: Variable) -> Variable:
        require_variable("while_loop", loop_vars=variable)
        is_cut_off = variable.stop_gradient and is_float(variable.layout.dtype) and variable.op and variable.op.inputs
        if variable.is_data or variable.persistable or is_cut_off or variable.name in taken:
            originals[copy := assign(variable)] = variable
            return copy
        taken.add(variable.name)
        return variable

    def update(variable: Variable, new: Variable) -> None:
        variable.stop_gradient &= new.stop_gradient  # a constant start must not cut the later values off
        if new is not variable:
            assign(new, variable)

    def widen(variable: Variable, first: Layout) -> None:
        if not first.is_list and len(first.shape) == len(variable.shape):
            pairs = zip(first.shape, variable.layout.shape, strict=True)
            variable.layout = variable.layout._replace(shape=tuple(a if a == b else None for a, b in pairs))

    variables = map_structure(own, loop_vars)
    require_condition("while_loop", first := cond(*variables))
    going, layouts = assign(first), [variable.layout for variable in flatten(variables)]
    outer = default_main_program().current_block()
    op_count = len(outer.ops)
    with While(going, is_test, name).block():
        results = body(*variables)
        # The body may have stepped outside to give a loop variable its first value, as decoders do with caches.
        written = {name for op in outer.ops[op_count:] for name in op.output_arg_names}
        with adding_to(outer):
            for copy in [copy for copy, original in originals.items() if original.name in written]:
                assign(originals[copy], copy)
        results = list(results) if isinstance(results, list | tuple) else [results]
        if len(results) != len(variables):
            raise fail(f"while_loop: body returned {len(results)} values for {len(variables)} loop_vars")
        for leaf in flatten(results):
            require_variable("while_loop", **{"each result of body": leaf})
        # One loop variable may be another's next value, so it is read before any is written.
        names = {variable.name for variable in flatten(variables)}
        results = map_structure(
            lambda x, new: assign(new) if new is not x and new.name in names else new, variables, results
        )
        map_structure(update, variables, results)
        assign(cond(*variables), going)
    for variable, layout in zip(flatten(variables), layouts, strict=True):
        widen(variable, layout)
    return variables
