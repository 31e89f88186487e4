"""Automatic names for layers and variables."""

from graphcore.program.names import UniqueNameGenerator, generate, guard, switch

__all__ = ["UniqueNameGenerator", "generate", "guard", "switch"]
