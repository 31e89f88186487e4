"""What `import paddle` gives once `graphcore.alias_paddle()` has been called."""

from graphcore import fluid as fluid
from graphcore.fluid.decorators import batch as batch
from graphcore.paddle import reader as reader

__version__ = "1.8.5"


def enable_static() -> None:
    """Static graphs are the only mode, so there is nothing to switch."""
