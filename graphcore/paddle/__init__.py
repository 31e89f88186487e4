"""What `import paddle` gives once `graphcore.alias_paddle()` has been called."""

import sys as _sys

from graphcore import fluid as fluid
from graphcore.fluid.compat.absent import explain_missing_names as _explain_missing_names
from graphcore.fluid.io.decorators import batch as batch
from graphcore.paddle import reader as reader
from graphcore.paddle import version as version

__version__, __git_commit__ = version.full_version, version.commit


def enable_static() -> None:
    """Static graphs are the only mode, so there is nothing to switch."""


_explain_missing_names(_sys.modules[__name__], lazy=["compat", "dataset", "distributed", "regularizer", "utils"])
