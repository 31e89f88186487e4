"""Saving, loading and data input, under the module name that Fluid gave them."""

from graphcore.fluid.io.checkpoints import *
from graphcore.fluid.io.decorators import *
from graphcore.fluid.io.inference import *
from graphcore.fluid.io.reader import *
