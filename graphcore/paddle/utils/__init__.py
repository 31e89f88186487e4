"""`paddle.utils`."""

import sys as _sys

from graphcore.fluid.compat.absent import explain_missing_names as _explain_missing_names
from graphcore.paddle.utils import plot as plot
from graphcore.paddle.utils.plot import Ploter as Ploter

_explain_missing_names(_sys.modules[__name__])
