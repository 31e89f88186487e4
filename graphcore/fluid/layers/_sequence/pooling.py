"""Reductions within each sequence: pooling it into one row, and softmax over its rows."""

from graphcore.errors import wrong_type
from graphcore.fluid._layer_call import LayerCall
from graphcore.program.variable import Variable


def sequence_pool(input: Variable, pool_type: str, is_test: bool = False, pad_value: float = 0.0) -> Variable:
    """One row for each innermost sequence, or `pad_value` if it is empty. Outer LoD levels remain.

    `pool_type` is "sum", "average", "sqrt" (the sum over the root of the length), "max", "first" or "last".
    """
    if not isinstance(pool_type, str):
        raise wrong_type(f"sequence_pool: pool_type must be a name such as 'max', not {pool_type!r}")
    return LayerCall("sequence_pool").op(
        "sequence_pool", {"X": input}, pooltype=pool_type.upper(), is_test=is_test, pad_value=float(pad_value)
    )


def sequence_first_step(input: Variable) -> Variable:
    """Each sequence's first row, or zeros if it is empty."""
    return sequence_pool(input, "first")


def sequence_last_step(input: Variable) -> Variable:
    """Each sequence's last row, or zeros if it is empty."""
    return sequence_pool(input, "last")


def sequence_softmax(input: Variable, use_cudnn: bool = False, name: str | None = None) -> Variable:
    """The softmax over each innermost sequence of scores, which have shape [rows] or [rows, 1]."""
    return LayerCall("sequence_softmax", name).op("sequence_softmax", {"X": input})
