"""`paddle.distributed`, of which there is only the launcher."""

import sys as _sys

from graphcore.fluid.compat.absent import explain_missing_names as _explain_missing_names

_explain_missing_names(_sys.modules[__name__], lazy=["launch"])
