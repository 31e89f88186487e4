"""Optimizers append the ops that update parameters."""

# Each name is spelled out, so that editors and type checkers see exactly the public ones.
# ruff: isort: skip_file
# fmt: off
from graphcore.fluid.compat.refused import (
    DGCMomentumOptimizer as DGCMomentumOptimizer, Dpsgd as Dpsgd, DpsgdOptimizer as DpsgdOptimizer,
    PipelineOptimizer as PipelineOptimizer,
)
from graphcore.fluid.optimizer.adam import (
    Adam as Adam, Adamax as Adamax, AdamaxOptimizer as AdamaxOptimizer, AdamOptimizer as AdamOptimizer, Lamb as Lamb,
    LambOptimizer as LambOptimizer,
)
from graphcore.fluid.optimizer.adaptive import (
    Adadelta as Adadelta, AdadeltaOptimizer as AdadeltaOptimizer, Adagrad as Adagrad,
    AdagradOptimizer as AdagradOptimizer, DecayedAdagrad as DecayedAdagrad,
    DecayedAdagradOptimizer as DecayedAdagradOptimizer, Ftrl as Ftrl, FtrlOptimizer as FtrlOptimizer,
    RMSProp as RMSProp, RMSPropOptimizer as RMSPropOptimizer,
)
from graphcore.fluid.optimizer.averages import (
    ExponentialMovingAverage as ExponentialMovingAverage, LookaheadOptimizer as LookaheadOptimizer,
    ModelAverage as ModelAverage,
)
from graphcore.fluid.optimizer.base import Optimizer as Optimizer
from graphcore.fluid.optimizer.descent import (
    LarsMomentum as LarsMomentum, LarsMomentumOptimizer as LarsMomentumOptimizer, Momentum as Momentum,
    MomentumOptimizer as MomentumOptimizer, SGD as SGD, SGDOptimizer as SGDOptimizer,
)
from graphcore.fluid.optimizer.recompute import RecomputeOptimizer as RecomputeOptimizer
