"""Repeating a block while a condition holds."""

from graphcore.optypes.control.sub_blocks import Bindings, Iteration, SubBlock
from graphcore.optypes.registry import PREVIOUS, fluid_op
from graphcore_ops.primitives.control.loops import LoopBuilder
from graphcore_ops.primitives.tensor.shaping import reshape
from graphcore_runtime.computation import LoDValue


@fluid_op("while", in_place=True, inert=["X", "Condition", PREVIOUS, "skip_eager_deletion_vars"])
def _while(*, sub_block: SubBlock) -> list[LoDValue | None]:
    (condition,), names = sub_block.op.input("Condition"), sub_block.op.output("Out")

    def step(loop: LoopBuilder, carried: Bindings) -> Iteration:
        after = sub_block.run(loop, carried)
        return Iteration({name: after[name] for name in names if name in after}, reshape(after[condition].value, (1,)))

    initial = {name: sub_block.inputs[name] for name in names if name in sub_block.inputs}
    last, _ = sub_block.repeat(initial, step, going=reshape(sub_block.inputs[condition].value, (1,)))
    return [last.get(name) for name in names]
