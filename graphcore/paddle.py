"""What `import paddle` gives once `graphcore.alias_paddle()` has been called."""

from graphcore import fluid as fluid

__version__ = "1.8.5"
__path__: list[str] = []  # makes this a package, so that Python goes on to look for paddle.fluid


def enable_static() -> None:
    """Static graphs are the only mode, so there is nothing to switch."""
