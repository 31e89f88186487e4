"""The reader decorators, as `paddle.reader`."""

from graphcore.fluid.decorators import *
