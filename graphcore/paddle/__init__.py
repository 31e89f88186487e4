"""What `import paddle` gives once `graphcore.alias_paddle()` has been called."""

import sys as _sys

from graphcore import fluid as fluid
from graphcore.fluid import CPUPlace as CPUPlace
from graphcore.fluid import CUDAPinnedPlace as CUDAPinnedPlace
from graphcore.fluid import CUDAPlace as CUDAPlace
from graphcore.fluid import get_flags as get_flags
from graphcore.fluid import set_flags as set_flags
from graphcore.fluid.compat.absent import explain_missing_names as _explain_missing_names
from graphcore.fluid.io.decorators import batch as batch
from graphcore.paddle import device as device
from graphcore.paddle import reader as reader
from graphcore.paddle import version as version
from graphcore.paddle.device import *  # noqa: F403

__version__, __git_commit__ = version.full_version, version.commit


def enable_static() -> None:
    """Static graphs are the only mode, so there is nothing to switch."""


def in_dynamic_mode() -> bool:
    return False


def disable_signal_handler() -> None:
    """Paddle's report crashes of its C++ code. graphcore has no such handlers."""


_explain_missing_names(
    _sys.modules[__name__], lazy=["compat", "dataset", "distributed", "inference", "regularizer", "static", "utils"]
)
