"""The reader decorators, as `paddle.reader`."""

from graphcore.fluid.io.decorators import *
