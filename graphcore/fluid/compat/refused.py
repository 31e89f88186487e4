"""Names that can be imported, and raise an error when they are called."""

from collections.abc import Callable
from typing import NoReturn

from graphcore.errors import unsupported


def _refused(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        """Refused: this optimizer is not supported."""
        raise unsupported(name)

    return refuse


DGCMomentumOptimizer = _refused("DGCMomentumOptimizer")
Dpsgd = DpsgdOptimizer = _refused("DpsgdOptimizer")
PipelineOptimizer = _refused("PipelineOptimizer")
RecomputeOptimizer = _refused("RecomputeOptimizer")
