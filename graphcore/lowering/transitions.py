"""Keeps a CRF's constraints inside its parameter, so that they go wherever the weights are saved or copied.

In the scope, a forbidden move's weight is FORBIDDEN. Within a run, CRF ops see -inf there, and all other ops see
zero, so that decay, norms and averages are those of the real weights. A run that writes the parameter marks it again.
"""

from collections.abc import Iterable

from graphcore.optypes.control.sub_blocks import Bindings
from graphcore.optypes.registry import Slots
from graphcore.program.block import Block
from graphcore.program.operator import Operator, walk
from graphcore_ops.primitives.elementwise.basic import equal, where
from graphcore_ops.primitives.sequence.crf import FORBIDDEN, forbid
from graphcore_ops.primitives.tensor.creation import constant
from graphcore_runtime.computation import LoDValue

_SLOT = "Transition"
# These only add a step to a weight, and rounding takes any step off FORBIDDEN again.
_PLAIN_UPDATES = {"sgd", "momentum", "adam", "adagrad"}


def transition_names(block: Block) -> list[str]:
    """The parameters of the block's CRF layers."""
    ops = [op for op in walk(block.ops) if op.forward_uid is None]
    read = {name for op in ops for name in op.input(_SLOT)}
    # A layer that is given constraints adds them to the parameter first.
    read.update([op.input("X")[0] for op in ops if op.type == "elementwise_add" and op.main_output in read])
    return [name for name, x in block.vars.items() if x.persistable and (name in read or x.allowed_moves is not None)]


class Transitions:
    """The CRF parameters during the lowering of one run."""

    def __init__(self, block: Block, ops: Iterable[Operator], bindings: Bindings) -> None:
        """Replaces the marks in `bindings` by zeros, wherever some op would trip over them."""
        self._block, self._names = block, transition_names(block)
        self._stored = {name: bindings[name] for name in self._names if name in bindings}
        self._marked = {name: equal(x.value, FORBIDDEN) for name, x in self._stored.items()}
        others = [op for op in ops if op.forward_uid is None and op.type not in _PLAIN_UPDATES and not op.input(_SLOT)]
        exposed = {name for op in others for name in op.input_arg_names} & self._stored.keys()
        self._cleared = {name: LoDValue(where(self._marked[name], 0, bindings[name].value)) for name in sorted(exposed)}
        bindings.update(self._cleared)

    def constrained(self, op: Operator, inputs: Slots) -> dict[str, list[LoDValue]]:
        """What replaces the parameter among the inputs of a CRF op that was given no constraints of its own."""
        marks = [self._marked[name] for name in op.input(_SLOT) if name in self._marked]
        return {_SLOT: [LoDValue(forbid(inputs[_SLOT][0].value, marks[0]))]} if marks else {}

    def mark(self, bindings: Bindings) -> None:
        """Put the marks back: those that the program trains under, or else those that the weights came with."""
        for name in filter(bindings.__contains__, self._names):
            allowed, value = self._block.vars[name].allowed_moves, bindings[name].value
            if bindings[name] is self._cleared.get(name, self._stored.get(name)):
                bindings[name] = self._stored[name]
            elif allowed is not None:
                bindings[name] = LoDValue(where(constant(allowed), value, FORBIDDEN))
            elif name in self._cleared:
                bindings[name] = LoDValue(where(self._marked[name], FORBIDDEN, value))
