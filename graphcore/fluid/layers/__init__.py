"""The layers, each beside the lowering of the op types that it appends."""

import inspect as _inspect
import sys as _sys

from graphcore.fluid.layers.activations import *
from graphcore.fluid.layers.arithmetic import *
from graphcore.fluid.layers.arrays import *
from graphcore.fluid.layers.beams import *
from graphcore.fluid.layers.branches import *
from graphcore.fluid.layers.callbacks import *
from graphcore.fluid.layers.cells import *
from graphcore.fluid.layers.class_losses import *
from graphcore.fluid.layers.comparisons import *
from graphcore.fluid.layers.convolution import *
from graphcore.fluid.layers.creation import *
from graphcore.fluid.layers.crf import *
from graphcore.fluid.layers.ctc import *
from graphcore.fluid.layers.decode_helpers import *
from graphcore.fluid.layers.decoding import *
from graphcore.fluid.layers.dense import *
from graphcore.fluid.layers.distributions import *
from graphcore.fluid.layers.dropouts import *
from graphcore.fluid.layers.dynamic_rnn import *
from graphcore.fluid.layers.embeddings import *
from graphcore.fluid.layers.grids import *
from graphcore.fluid.layers.images import *
from graphcore.fluid.layers.indexing import *
from graphcore.fluid.layers.inputs import *
from graphcore.fluid.layers.joining import *
from graphcore.fluid.layers.lambdas import *
from graphcore.fluid.layers.loops import *
from graphcore.fluid.layers.losses import *
from graphcore.fluid.layers.metrics import *
from graphcore.fluid.layers.normalization import *
from graphcore.fluid.layers.patches import *
from graphcore.fluid.layers.pooling import *
from graphcore.fluid.layers.rank_tables import *
from graphcore.fluid.layers.readers import *
from graphcore.fluid.layers.recurrent import *
from graphcore.fluid.layers.reductions import *
from graphcore.fluid.layers.row_branches import *
from graphcore.fluid.layers.sampled_losses import *
from graphcore.fluid.layers.sampling import *
from graphcore.fluid.layers.schedules import *
from graphcore.fluid.layers.searching import *
from graphcore.fluid.layers.sequence_editing import *
from graphcore.fluid.layers.sequence_metrics import *
from graphcore.fluid.layers.sequence_padding import *
from graphcore.fluid.layers.sequence_pooling import *
from graphcore.fluid.layers.sequence_windows import *
from graphcore.fluid.layers.shapes import *
from graphcore.fluid.layers.slicing import *
from graphcore.fluid.layers.stacked_lstm import *
from graphcore.fluid.layers.static_rnn import *
from graphcore.fluid.layers.tag_schemes import *
from graphcore.fluid.layers.vectors import *
from graphcore.fluid.layers.warping import *
from graphcore.program.rollback import all_or_nothing as _all_or_nothing

_layers = {name: item for name, item in globals().items() if _inspect.isfunction(item) and not name.startswith("_")}
globals().update({name: _all_or_nothing(layer) for name, layer in _layers.items()})

# Programs also import layers from the modules over which Fluid spread them.
nn = ops = tensor = io = loss = control_flow = metric_op = sequence_lod = _sys.modules[__name__]
for _name in ("nn", "ops", "tensor", "io", "loss", "control_flow", "metric_op", "sequence_lod"):
    _sys.modules[f"{__name__}.{_name}"] = nn
_sys.modules[f"{__name__}.learning_rate_scheduler"] = learning_rate_scheduler = _sys.modules[f"{__name__}.schedules"]
_sys.modules[f"{__name__}.utils"] = utils = _sys.modules[f"{__name__}.nesting"]
