"""Arguments that users may give in more than one form."""

from typing import Any


def listed(given: Any) -> list[Any]:
    """An argument that may be one item or several, as a list."""
    return list(given) if isinstance(given, list | tuple) else [given]
