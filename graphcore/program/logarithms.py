"""Finds the softmaxes whose logarithm a run takes, since their probabilities must not underflow to zero."""

from collections.abc import Iterable

from graphcore.program.operator import Operator, walk

_LOGARITHMS = {"log", "cross_entropy", "cross_entropy2"}
_SOFTMAXES = {"softmax", "sequence_softmax"}
# What comes out of these is no longer a probability. This spares attention weights the extra pass.
_PRODUCTS = {"mul", "matmul", "conv2d"}


def softmaxes_under_logarithms(ops: Iterable[Operator]) -> set[Operator]:
    """Anything else may lie between the two: reshapes, slices, mixtures, arrays, the end of a loop."""
    found: set[Operator] = set()
    logged: set[str] = set()
    for op in reversed([each for each in walk(ops) if each.forward_uid is None]):
        if op.type in _LOGARITHMS:
            logged.update(op.input("X"))
        elif op.type not in _PRODUCTS and not logged.isdisjoint(op.output_arg_names):
            if op.type in _SOFTMAXES:
                found.add(op)
            else:
                logged.update(op.input_arg_names)
    return found
