"""Automatic names for layers and variables."""

from graphcore.program.names import UniqueNameGenerator, current, generate, guard, switch

__all__ = ["UniqueNameGenerator", "generate", "guard", "switch"]

generate_with_ignorable_key = generate


def __getattr__(name: str) -> UniqueNameGenerator:
    """`generator` is the one in use, which differs from thread to thread."""
    if name != "generator":
        raise AttributeError(f"fluid.unique_name has no {name!r} in graphcore", name=name)
    return current()
