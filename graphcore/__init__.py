"""A static-graph operator compiler and executor with Fluid's API, which is in `graphcore.fluid`."""

from graphcore.alias import alias_paddle

__all__ = ["alias_paddle"]
__version__ = "0.1.0"
