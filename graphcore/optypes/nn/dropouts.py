"""Dropout."""

import numpy as np

from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.elementwise.basic import cast, keep
from graphcore_ops.primitives.tensor.random import Key, coin_flips

_IMPLEMENTATIONS = ("downgrade_in_infer", "upscale_in_train")


@fluid_op("dropout", lod="X")
def _dropout(
    X: Value,
    *,
    key: Key,
    dropout_prob: float = 0.5,
    is_test: bool = False,
    fix_seed: bool = False,
    seed: int = 0,
    dropout_implementation: str = "downgrade_in_infer",
) -> dict[str, Value]:
    require_dtype("f", X)
    require(0 <= dropout_prob <= 1, f"dropout_prob must be between 0 and 1, not {dropout_prob:g}")
    require(
        dropout_implementation in _IMPLEMENTATIONS,
        f"dropout_implementation must be one of {_IMPLEMENTATIONS}, not {dropout_implementation!r}",
    )
    upscales = dropout_implementation == "upscale_in_train"
    if is_test:
        return {"Out": X * (1 if upscales else 1 - dropout_prob)}
    key = Key((0,)) if fix_seed and not seed else key  # elsewhere a seed of zero means none
    kept = coin_flips(key, X.shape, 1 - dropout_prob)
    scaled = X * (1 / (1 - dropout_prob) if upscales and dropout_prob < 1 else 1)
    return {"Out": keep(kept, scaled) if dropout_prob else scaled, "Mask": cast(kept, np.dtype("uint8"))}
