"""What `import paddle` gives once `graphcore.alias_paddle()` has been called."""

import sys as _sys

from graphcore import fluid as fluid
from graphcore.fluid.absent import explain_missing_names as _explain_missing_names
from graphcore.fluid.decorators import batch as batch
from graphcore.fluid.version import FLUID_VERSION
from graphcore.paddle import reader as reader

__version__ = FLUID_VERSION


def enable_static() -> None:
    """Static graphs are the only mode, so there is nothing to switch."""


_explain_missing_names(_sys.modules[__name__])
