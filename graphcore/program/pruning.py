"""Finds the ops that a run needs, so that the others ask for no feeds."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from graphcore.optypes.registry import OP_TYPES, PREVIOUS
from graphcore.program.block import Block
from graphcore.program.operator import EMPTY, Operator
from graphcore.program.variable import Variable

Target = Variable | Operator | str


class Pruned(NamedTuple):
    # Each needed op, in order, with the outputs of it that are used.
    ops: dict[Operator, set[str]]
    # The variables that are read before any op writes them.
    inputs: list[str]


def names_and_ops(targets: Sequence[Target]) -> tuple[list[str], set[int]]:
    """What `prune` starts from: the names of the variables among these, and the numbers of the ops."""
    names = [each.name if isinstance(each, Variable) else each for each in targets if not isinstance(each, Operator)]
    return names, {each.uid for each in targets if isinstance(each, Operator)}


def prune(block: Block, fetches: Iterable[str], roots: Collection[int], given: Collection[str] = ()) -> Pruned:
    """Keep what the `fetches` and the ops numbered in `roots` depend on. Nothing recomputes the `given`."""
    wanted = dict.fromkeys(fetches, True)  # False for those that may have no value yet
    needed = set(roots)
    kept: list[tuple[Operator, set[str]]] = []
    for op in reversed(block.ops):
        used = {name for name in op.output_arg_names if name in wanted and name not in given}
        if used or op.uid in needed:
            kept.append((op, used | {name for name in op.output_arg_names if _persists(block, name)}))
            for name in used:
                del wanted[name]
            for name in read_by_name(op):
                wanted[name] = wanted.get(name) or name not in op.inputs.get(PREVIOUS, ())
            needed.update(each.forward_uid for each in op.walk() if each.forward_uid is not None)
    inputs = [name for name, required in wanted.items() if _comes_from_outside(block.var(name), required)]
    return Pruned(dict(reversed(kept)), inputs)


def keep_only(block: Block, ops: Iterable[Operator], names: Iterable[str]) -> None:
    """Empty the block's program of all but these ops, the blocks and variables that they use, and these variables."""
    program = block.program
    block.ops = list(ops)
    used, mentioned = [block], set(names)
    for op in (op for each in used for op in each.ops):  # `used` grows as sub-blocks turn up
        used += [attr for attr in op.attrs.values() if isinstance(attr, Block)]
        mentioned.update(op.input_arg_names, op.output_arg_names)
    for each in program.blocks:
        each.ops = each.ops if each in used else []
        each.vars = {name: variable for name, variable in each.vars.items() if name in mentioned}
    program.changed()


def _comes_from_outside(variable: Variable, required: bool) -> bool:
    """An array that nothing has written to is just empty."""
    return variable.persistable or variable.is_data or (required and not variable.layout.is_list)


def always_run(block: Block) -> set[int]:
    """The numbers of the ops that change the scope or have effects, and so run whether or not anything is fetched."""
    return {
        op.uid
        for op in block.ops
        if any(_persists(block, name) for name in op.output_arg_names)
        or any(each.type in OP_TYPES and OP_TYPES[each.type].effect for each in op.walk())
    }


def read_by_name(op: Operator) -> list[str]:
    """A gradient op takes the forward op's inputs as that op saw them, and only its gradients by name."""
    names = op.input_arg_names if op.forward_uid is None else op.inputs["Output@GRAD"]
    return [name for name in names if name != EMPTY]


def _persists(block: Block, name: str) -> bool:
    return name != EMPTY and block.var(name).persistable
