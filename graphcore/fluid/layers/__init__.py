"""The layers, each beside the lowering of the op types that it appends."""

from graphcore.fluid.layers.activations import *
from graphcore.fluid.layers.arithmetic import *
from graphcore.fluid.layers.comparisons import *
from graphcore.fluid.layers.convolution import *
from graphcore.fluid.layers.creation import *
from graphcore.fluid.layers.crf import *
from graphcore.fluid.layers.dense import *
from graphcore.fluid.layers.dropouts import *
from graphcore.fluid.layers.embeddings import *
from graphcore.fluid.layers.images import *
from graphcore.fluid.layers.indexing import *
from graphcore.fluid.layers.inputs import *
from graphcore.fluid.layers.lambdas import *
from graphcore.fluid.layers.losses import *
from graphcore.fluid.layers.metrics import *
from graphcore.fluid.layers.normalization import *
from graphcore.fluid.layers.pooling import *
from graphcore.fluid.layers.reductions import *
from graphcore.fluid.layers.sampling import *
from graphcore.fluid.layers.schedules import *
from graphcore.fluid.layers.searching import *
from graphcore.fluid.layers.sequence_pooling import *
from graphcore.fluid.layers.shapes import *
from graphcore.fluid.layers.slicing import *
