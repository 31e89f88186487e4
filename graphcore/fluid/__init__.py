"""Fluid 1.8's static-graph API: `import graphcore.fluid as fluid`."""

import sys as _sys

from graphcore.fluid import backward as backward
from graphcore.fluid import compiler as compiler
from graphcore.fluid import core as core
from graphcore.fluid import distributed as distributed
from graphcore.fluid import executor as executor
from graphcore.fluid import framework as framework
from graphcore.fluid import initializer as initializer
from graphcore.fluid import io as io
from graphcore.fluid import layer_helper as layer_helper
from graphcore.fluid import layers as layers
from graphcore.fluid import metrics as metrics
from graphcore.fluid import nets as nets
from graphcore.fluid import optimizer as optimizer
from graphcore.fluid import param_attr as param_attr
from graphcore.fluid import profiler as profiler
from graphcore.fluid import unique_name as unique_name
from graphcore.fluid.backward import gradients as gradients
from graphcore.fluid.compat import average as average
from graphcore.fluid.compat import debugger as debugger
from graphcore.fluid.compat import evaluator as evaluator
from graphcore.fluid.compat import install_check as install_check
from graphcore.fluid.compat import parallel_executor as parallel_executor
from graphcore.fluid.compat import wrapped_decorator as wrapped_decorator
from graphcore.fluid.compat.absent import explain_missing_names as _explain_missing_names
from graphcore.fluid.compat.parallel_executor import *
from graphcore.fluid.compiler import *
from graphcore.fluid.core import *
from graphcore.fluid.executor import *
from graphcore.fluid.framework import *
from graphcore.fluid.io import data_feeder as data_feeder
from graphcore.fluid.io import reader as reader
from graphcore.fluid.io.checkpoints import load as load
from graphcore.fluid.io.checkpoints import load_program_state as load_program_state
from graphcore.fluid.io.checkpoints import save as save
from graphcore.fluid.io.checkpoints import set_program_state as set_program_state
from graphcore.fluid.io.data_feeder import *
from graphcore.fluid.io.lod_tensor import *
from graphcore.fluid.layers._nn.top_level import *
from graphcore.fluid.optimizer import clip as clip
from graphcore.fluid.optimizer import regularizer as regularizer
from graphcore.fluid.param_attr import *

for _name, _module in list(_sys.modules.items()):
    if _name.split(".")[:2] == __name__.split("."):
        _explain_missing_names(_module)
