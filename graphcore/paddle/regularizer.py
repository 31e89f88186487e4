"""Weight decay, as `paddle.regularizer`."""

from graphcore.fluid.optimizer.regularizer import L1Decay as L1Decay
from graphcore.fluid.optimizer.regularizer import L2Decay as L2Decay
