"""Building the blocks that loops and branches own."""

import contextlib
from collections.abc import Callable, Iterator

from graphcore.errors import fail, wrong_type
from graphcore.optypes.registry import PREVIOUS
from graphcore.program.block import Block
from graphcore.program.names import generate
from graphcore.program.operator import EMPTY, Operator
from graphcore.program.program import default_main_program
from graphcore.program.pruning import prune
from graphcore.program.rollback import undone_on_error
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import is_float


@contextlib.contextmanager
def sub_block(finish: Callable[[Block, list[str], list[str]], object]) -> Iterator[Block]:
    """Layers called inside add to a new block. `finish` then gets it, and the outer names it reads and writes."""
    program = default_main_program()
    with undone_on_error():
        block = program._create_block()
        yield block
        program._rollback()
        reads: dict[str, None] = {}
        writes: dict[str, None] = {}
        for op in block.ops:
            needed = [name for slot, names in op.inputs.items() if slot != PREVIOUS for name in names]
            reads.update(dict.fromkeys(name for name in needed if name not in writes))
            writes.update(dict.fromkeys(op.output_arg_names))
        for name in writes.keys() - block.vars.keys() - {EMPTY}:
            _let_gradient_through(block.var(name), program.current_block())
        finish(block, *[[n for n in names if n not in block.vars and n != EMPTY] for names in (reads, writes)])


def _let_gradient_through(variable: Variable, outer: Block | None) -> None:
    """Constants and inputs are born with `stop_gradient`, which must not cut off what a block then writes to them."""
    if not variable.stop_gradient or variable.persistable or not is_float(variable.layout.dtype):
        return
    writers: list[Operator] = []
    while outer and not writers:
        writers, outer = [op for op in outer.ops if variable.name in op.output_arg_names], outer.parent
    if not writers or not writers[0].input_arg_names or writers[0].type.startswith("fill_"):
        variable.stop_gradient = False


@contextlib.contextmanager
def adding_to(block: Block) -> Iterator[None]:
    """Layers called inside add to a block around the current one, and so run before the op that is being built."""
    program, inner = block.program, block.program.current_block_idx
    program.current_block_idx = block.idx
    try:
        yield
    finally:
        program.current_block_idx = inner


def computed_outside(variable: Variable, outer: Block) -> Variable:
    """`variable`, or if the block being built computes it from outer variables alone, a copy computed in `outer`."""
    inner = variable.block
    if inner.parent is not outer:
        return variable
    pruned = prune(inner, [variable.name], ())
    if any(map(inner.has_var, pruned.inputs)) or any(op.sub_block for op in pruned.ops):
        raise fail(f"{variable.name!r} is needed before the first step, so it cannot depend on a step's own values")
    copies: dict[str, Variable] = {}
    for op in pruned.ops:
        inputs = {slot: [copies.get(name, name) for name in names] for slot, names in op.inputs.items()}
        for name in op.output_arg_names:
            copies[name] = outer.create_var(name=generate(name + ".first"), stop_gradient=inner.var(name).stop_gradient)
        outputs = {slot: [copies[name] for name in names] for slot, names in op.outputs.items()}
        outer.append_op(op.type, inputs, outputs, op.attrs)
    return copies[variable.name]


def require_condition(layer: str, condition: object) -> None:
    is_flag = isinstance(condition, Variable) and condition.layout.dtype == bool
    if not isinstance(condition, Variable) or not is_flag or any(dim not in (1, -1) for dim in condition.shape):
        raise wrong_type(f"{layer}: the condition must be a Variable that holds one bool, not {condition!r}")
