"""The layers, each beside the lowering of the op types that it appends."""

import inspect as _inspect
import sys as _sys

from graphcore.fluid.layers._control.arrays import *
from graphcore.fluid.layers._control.beams import *
from graphcore.fluid.layers._control.branches import *
from graphcore.fluid.layers._control.callbacks import *
from graphcore.fluid.layers._control.decode_helpers import *
from graphcore.fluid.layers._control.decoding import *
from graphcore.fluid.layers._control.dynamic_rnn import *
from graphcore.fluid.layers._control.loops import *
from graphcore.fluid.layers._control.rank_tables import *
from graphcore.fluid.layers._control.readers import *
from graphcore.fluid.layers._control.row_branches import *
from graphcore.fluid.layers._control.static_rnn import *
from graphcore.fluid.layers._convolution.convolution import *
from graphcore.fluid.layers._convolution.images import *
from graphcore.fluid.layers._convolution.patches import *
from graphcore.fluid.layers._convolution.pooling import *
from graphcore.fluid.layers._convolution.warping import *
from graphcore.fluid.layers._elementwise.activations import *
from graphcore.fluid.layers._elementwise.arithmetic import *
from graphcore.fluid.layers._elementwise.comparisons import *
from graphcore.fluid.layers._lambda_position import *
from graphcore.fluid.layers._matmul.dense import *
from graphcore.fluid.layers._matmul.vectors import *
from graphcore.fluid.layers._nn.class_losses import *
from graphcore.fluid.layers._nn.distributions import *
from graphcore.fluid.layers._nn.dropouts import *
from graphcore.fluid.layers._nn.embeddings import *
from graphcore.fluid.layers._nn.losses import *
from graphcore.fluid.layers._nn.metrics import *
from graphcore.fluid.layers._nn.normalization import *
from graphcore.fluid.layers._nn.sampled_losses import *
from graphcore.fluid.layers._sequence.cells import *
from graphcore.fluid.layers._sequence.crf import *
from graphcore.fluid.layers._sequence.ctc import *
from graphcore.fluid.layers._sequence.editing import *
from graphcore.fluid.layers._sequence.padding import *
from graphcore.fluid.layers._sequence.pooling import *
from graphcore.fluid.layers._sequence.recurrent import *
from graphcore.fluid.layers._sequence.scoring import *
from graphcore.fluid.layers._sequence.stacked_lstm import *
from graphcore.fluid.layers._sequence.tag_schemes import *
from graphcore.fluid.layers._sequence.windows import *
from graphcore.fluid.layers._tensor.creation import *
from graphcore.fluid.layers._tensor.grids import *
from graphcore.fluid.layers._tensor.indexing import *
from graphcore.fluid.layers._tensor.inputs import *
from graphcore.fluid.layers._tensor.joining import *
from graphcore.fluid.layers._tensor.reductions import *
from graphcore.fluid.layers._tensor.sampling import *
from graphcore.fluid.layers._tensor.searching import *
from graphcore.fluid.layers._tensor.shapes import *
from graphcore.fluid.layers._tensor.slicing import *
from graphcore.fluid.layers.learning_rate_scheduler import *
from graphcore.program.rollback import all_or_nothing as _all_or_nothing

_layers = {name: item for name, item in globals().items() if _inspect.isfunction(item) and not name.startswith("_")}
globals().update({name: _all_or_nothing(layer) for name, layer in _layers.items()})

# Programs also import layers from the modules over which Fluid spread them.
nn = ops = tensor = io = loss = control_flow = metric_op = sequence_lod = _sys.modules[__name__]
for _name in ("nn", "ops", "tensor", "io", "loss", "control_flow", "metric_op", "sequence_lod"):
    _sys.modules[f"{__name__}.{_name}"] = nn
_sys.modules[f"{__name__}.learning_rate_scheduler"] = learning_rate_scheduler = _sys.modules[
    f"{__name__}.learning_rate_scheduler"
]
_sys.modules[f"{__name__}.utils"] = utils = _sys.modules[f"{__name__}._control.nesting"]
