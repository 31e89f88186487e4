"""Optimizers append the ops that update parameters from their gradients."""

from graphcore.fluid.optimizer.base import *
from graphcore.fluid.optimizer.rules import *
