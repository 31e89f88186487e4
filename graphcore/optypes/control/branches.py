"""Running a block only if a condition holds."""

import functools

from graphcore.optypes.control.sub_blocks import SubBlock
from graphcore.optypes.registry import PREVIOUS, fluid_op
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.sizes import smaller
from graphcore_ops.primitives.tensor.creation import from_sizes
from graphcore_ops.primitives.tensor.shaping import reshape
from graphcore_runtime.computation import LoDValue


@fluid_op("conditional_block", in_place=True, inert=["Cond", "Input", PREVIOUS, "skip_eager_deletion_vars"])
def _conditional_block(*, sub_block: SubBlock, is_scalar_condition: bool = False) -> list[LoDValue | None]:
    op = sub_block.op
    if is_scalar_condition:
        condition = reshape(sub_block.inputs[op.input("Cond")[0]].value, (1,))
    else:
        dims = [1, *[dim for name in op.input("Input") for dim in sub_block.inputs[name].value.shape]]
        condition = from_sizes((functools.reduce(smaller, dims),), INDEX) > 0
    return list(map(sub_block.maybe(condition, op.output("Out")).get, op.output("Out")))
