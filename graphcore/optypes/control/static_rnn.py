"""Recurrences over the first axis of dense tensors, whose step is a block of the user's own."""

from collections.abc import Sequence
from typing import Any

from graphcore.optypes.control.sub_blocks import Bindings, Iteration, SubBlock
from graphcore.optypes.registry import PREVIOUS, fluid_op
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Size, TensorType, Value, next_serial
from graphcore_ops.primitives.control.lists import cut_items, join_items
from graphcore_ops.primitives.control.loops import LoopBuilder
from graphcore_ops.primitives.tensor import shaping
from graphcore_runtime.computation import LoDValue


@fluid_op("rnn_memory_helper", lod="X", inert=["dtype"])
def _rnn_memory_helper(X: Value) -> Value:
    return X


@fluid_op(
    "recurrent", in_place=True, inert=["parameters", PREVIOUS, "has_states", "is_train", "skip_eager_deletion_vars"]
)
def _recurrent(
    inputs: list[Value],
    initial_states: Sequence[LoDValue] = (),
    *,
    sub_block: SubBlock,
    ex_states: Sequence[str] = (),
    states: Sequence[str] = (),
    reverse: bool = False,
) -> dict[str, Any]:
    """In the block, the name of an input or output stands for one step of it. "Out" lists other writes."""
    op, count, written = sub_block.op, inputs[0].shape[0], sub_block.op.output("Out")
    require(all(x.ndim > 1 for x in inputs), "each input needs an axis of steps, and at least one more")
    lists = [cut_items(shaping.expect_shape(x, (count, *x.shape[1:])), None, 0) for x in inputs]
    outputs: list[Value] = []
    start = next_serial()

    def step(loop: LoopBuilder, carried: Bindings) -> Iteration:
        items = [
            LoDValue(loop.scan(each, TensorType(x.shape[1:], x.dtype))) for each, x in zip(lists, inputs, strict=True)
        ]
        after = sub_block.run(loop, carried | dict(zip(op.input("inputs"), items, strict=True)))
        outputs[:] = [after[name].value for name in op.output("outputs")]
        updated = {old: after[new] for old, new in zip(ex_states, states, strict=True)}
        return Iteration(updated | {name: after[name] for name in written if name in after}, collected=outputs)

    def stacked(items: Value, item: Value) -> Value:
        """Sizes from before the loop hold even if it takes no step."""
        joined = join_items(items, stack=True)
        pairs = zip(item.shape, joined.shape[1:], strict=True)
        dims = [dim if isinstance(dim, Size) and dim.node.serial < start else found for dim, found in pairs]
        return shaping.reshape(joined, (count, *dims))

    initial = {name: sub_block.inputs[name] for name in written if name in sub_block.inputs}
    initial.update(zip(ex_states, initial_states, strict=True))
    last, collected = sub_block.repeat(initial, step, count=count, backwards=reverse)
    return {"outputs": list(map(stacked, collected, outputs)), "Out": list(map(last.get, written))}
