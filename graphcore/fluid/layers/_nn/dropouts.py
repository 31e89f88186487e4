"""Dropout."""

from graphcore.fluid._layer_call import LayerCall
from graphcore.program.variable import Variable


def dropout(
    x: Variable,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Variable:
    """Set each element to zero with probability `dropout_prob`, except at test time.

    "downgrade_in_infer" multiplies by `1 - dropout_prob` at test time, and "upscale_in_train" divides by
    it in training. A `seed` drops the same elements on every run.
    """
    layer = LayerCall("dropout", name)
    out, mask = layer.multi_op(
        "dropout",
        {"X": x},
        {"Out": 1, "Mask": 1},
        dropout_prob=float(dropout_prob),
        is_test=is_test,
        fix_seed=bool(seed) or (seed == 0 and not layer.program.random_seed),
        seed=seed or 0,
        dropout_implementation=dropout_implementation,
    )
    mask.stop_gradient = True
    return out
