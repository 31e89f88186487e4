"""Running a block only if a condition holds."""

import functools
from typing import Any, NamedTuple

from graphcore.optypes.control.arrays import position
from graphcore.optypes.control.sub_blocks import SubBlock, is_retyped
from graphcore.optypes.registry import PREVIOUS, fluid_op
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import smaller
from graphcore_ops.primitives.control.callbacks import Callback, call_python
from graphcore_ops.primitives.control.lists import get_item, list_of
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.tensor.creation import from_sizes
from graphcore_ops.primitives.tensor.shaping import reshape
from graphcore_runtime.computation import Layout, LoDValue


@fluid_op("conditional_block", in_place=True, inert=["Cond", "Input", PREVIOUS, "skip_eager_deletion_vars"])
def _conditional_block(
    *, sub_block: SubBlock, is_scalar_condition: bool = False, guess: object = None
) -> list[LoDValue | None]:
    op = sub_block.op
    if is_scalar_condition:
        condition = reshape(sub_block.inputs[op.input("Cond")[0]].value, (1,))
    else:
        dims = [1, *[dim for name in op.input("Input") for dim in sub_block.inputs[name].value.shape]]
        condition = from_sizes((functools.reduce(smaller, dims),), INDEX) > 0
    results = sub_block.maybe(condition, op.output("Out"))
    for name, new in results.items():
        if name in sub_block.inputs and is_retyped(old := sub_block.inputs[name], new):
            assert isinstance(guess, Guess)
            chosen = _guessed([old, new], cast(condition, INDEX), guess)
            results[name] = chosen["Out"]
            sub_block.effects.append(chosen["Effect"])
    return list(map(results.get, op.output("Out")))


class Guess(NamedTuple):
    """Which branch a plan is compiled for, where their results differ in rank or dtype."""

    # The branch for each index variable. Lowering adds those that it needs.
    branches: dict[str, int]
    index_name: str


class OtherBranch(Exception):
    """A run took another branch than its plan was compiled for. The arguments are the index's name and value."""


@fluid_op("select_input", arrays=True)
def _select_input(X: list[LoDValue], Mask: Value, *, guess: object = None) -> LoDValue | dict[str, Any]:
    if len({(x.value.dtype, len(Layout.of(x).shape)) for x in X}) > 1:
        return _guessed(X, Mask, guess) if isinstance(guess, Guess) else X[0]
    depth, index = min(len(x.lod) for x in X), position(Mask)
    value, *lod = (
        get_item(list_of(*choices), index)
        for choices in zip(*[(x.value, *x.lod[len(x.lod) - depth :]) for x in X], strict=True)
    )
    return LoDValue(value, tuple(lod))


def _guessed(choices: list[LoDValue], index: Value, guess: Guess) -> dict[str, Any]:
    """A value has one type, so the plan goes on with one branch's result, and checks that this was the one taken."""
    expected = guess.branches.setdefault(guess.index_name, 0)

    def check(operands: Any, _: object) -> list[Any]:
        require(0 <= (taken := operands[0].item()) < len(choices), f"there is no branch {taken}")
        if taken != expected:
            raise OtherBranch(guess.index_name, taken)
        return []

    (effect,) = call_python(Callback(check, lambda *_: (None,)), (index,), ())
    return {"Out": choices[expected], "Effect": effect}
