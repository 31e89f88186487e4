"""Optimizers append the ops that update parameters. Each rule is written once, for dense and sparse gradients."""

from collections.abc import Callable
from typing import NoReturn

from graphcore.errors import unsupported
from graphcore.fluid.optimizer.adam import *
from graphcore.fluid.optimizer.adaptive import *
from graphcore.fluid.optimizer.averages import *
from graphcore.fluid.optimizer.base import *
from graphcore.fluid.optimizer.descent import *


def _refused(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        """Refused: this optimizer is not supported."""
        raise unsupported(name)

    return refuse


DGCMomentumOptimizer = _refused("DGCMomentumOptimizer")
Dpsgd = DpsgdOptimizer = _refused("DpsgdOptimizer")
PipelineOptimizer = _refused("PipelineOptimizer")
RecomputeOptimizer = _refused("RecomputeOptimizer")
