"""`fluid.contrib`: layers and helpers that never moved into Fluid proper."""

from graphcore.fluid.compat.contrib.helpers import distributed_batch_reader as distributed_batch_reader
from graphcore.fluid.compat.contrib.helpers import (
    extend_with_decoupled_weight_decay as extend_with_decoupled_weight_decay,
)
from graphcore.fluid.compat.contrib.helpers import memory_usage as memory_usage
from graphcore.fluid.compat.contrib.layers import *  # noqa: F403
