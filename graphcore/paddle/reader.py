"""The reader decorators, as `paddle.reader`."""

import sys as _sys

from graphcore.fluid.compat.absent import explain_missing_names as _explain_missing_names
from graphcore.fluid.io import decorators as _decorators
from graphcore.fluid.io.decorators import *

_sys.modules[f"{__name__}.decorator"] = decorator = _decorators
_explain_missing_names(_sys.modules[__name__])
