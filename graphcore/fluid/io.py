"""Saving, loading and data input, under the module name that Fluid gave them."""

from graphcore.fluid.checkpoints import *
from graphcore.fluid.decorators import *
from graphcore.fluid.inference import *
from graphcore.fluid.reader import *
