"""What all optimizers share: learning rates, accumulators, and the choice between dense and sparse updates."""

from collections.abc import Callable, Sequence

from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import static_size
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.tensor.rows import as_rows, put_rows, take_rows
from graphcore_ops.primitives.tensor.shaping import reshape


def scalar(what: str, x: Value, like: Value) -> Value:
    """A tensor that holds one number, such as the learning rate, ready to combine with `like`."""
    require(static_size(x.shape) in (1, None), f"{what} must be a single number, not {x}")
    return cast(reshape(x, (1,)), like.dtype)


def blend(average: Value, new: Value, decay: Value | float) -> Value:
    """One step of an exponential moving average."""
    return decay * average + (1 - decay) * new


def update_rows(
    rule: Callable[..., Sequence[Value]], gradient: Value, *state: Value, only_if_declared: bool = False
) -> Sequence[Value]:
    """`rule(gradient, *state)`, applied to just the rows that have a gradient if there are few such.

    That is the dense result for a rule that leaves alone what has zero gradient. Other rules pass
    `only_if_declared`, and then skip rows only for an embedding that the user declared sparse.
    """
    sparse = as_rows(gradient)
    if sparse is None or (only_if_declared and not sparse.declared_sparse):
        return rule(gradient, *state)
    ids, rows, _ = sparse.merged()
    updated = rule(rows, *[take_rows(table, ids) for table in state])
    return [put_rows(table, ids, new) for table, new in zip(state, updated, strict=True)]
