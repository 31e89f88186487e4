"""Building the blocks that control-flow ops own, and the nests of variables that they take and give."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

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


def flatten(nest: Any) -> list[Any]:
    """The leaves of nested lists, tuples and dicts, the last in the order of their keys."""
    if isinstance(nest, Mapping):
        nest = [nest[key] for key in sorted(nest)]
    return [leaf for item in nest for leaf in flatten(item)] if isinstance(nest, list | tuple) else [nest]


def map_structure(function: Callable[..., Any], *nests: Any) -> Any:
    """A nest like the first, of `function` applied to the matching leaves of all. Lists match tuples."""
    first = nests[0]
    if len({_outline(nest) for nest in nests}) > 1:
        raise fail(f"these must be nested alike: {' and '.join(map(repr, nests))}")
    if isinstance(first, Mapping):
        mapped = {key: map_structure(function, *[nest[key] for nest in nests]) for key in sorted(first)}
        return {key: mapped[key] for key in first}
    if not isinstance(first, list | tuple):
        return function(*nests)
    items = [map_structure(function, *group) for group in zip(*nests, strict=True)]
    return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """The inverse of `flatten`: a nest like `structure`, with these leaves."""
    if len(flat_sequence) != len(flatten(structure)):
        raise fail(f"there are {len(flat_sequence)} values for the {len(flatten(structure))} leaves of {structure!r}")
    leaves = iter(flat_sequence)
    return map_structure(lambda _: next(leaves), structure)


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Refuse nests that differ in their lengths or keys or, with `check_types`, as a list does from a tuple."""
    map_structure(lambda *_: None, nest1, nest2)
    if check_types and map_structure(lambda _: None, nest1) != map_structure(lambda _: None, nest2):
        raise TypeError(f"{nest1!r} and {nest2!r} are made of different types")


def is_sequence(seq: Any) -> bool:
    """Whether it is a nest and not a leaf."""
    return _outline(seq) is not None


def convert_to_list(value: Any, n: int, name: str, dtype: type = int) -> list[Any]:
    """A list of `n` numbers, from one or from that many."""
    numbers = list(value) if isinstance(value, Iterable) else [value] * n
    if len(numbers) != n or not all(isinstance(each, Integral if dtype is int else Real) for each in numbers):
        raise fail(f"{name} must be one {dtype.__name__} or {n} of them, not {value!r}")
    return numbers


def _outline(nest: Any) -> object:
    return frozenset(nest) if isinstance(nest, Mapping) else len(nest) if isinstance(nest, list | tuple) else None
