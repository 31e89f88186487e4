"""Paddle's helpers for code that ran on both Python 2 and 3, as `paddle.compat`."""

import math
from collections.abc import Callable
from typing import Any

__all__ = ["floor_division", "get_exception_message", "long_type", "round", "to_bytes", "to_text"]

int_type = long_type = int


def _convert(obj: Any, convert: Callable[[Any], Any], inplace: bool) -> Any:
    """Convert the object itself, or each item of a list, set or dict."""
    if isinstance(obj, list):
        items: Any = [convert(item) for item in obj]
    elif isinstance(obj, set):
        items = {convert(item) for item in obj}
    elif isinstance(obj, dict):
        items = {convert(key): convert(value) for key, value in obj.items()}
    else:
        return convert(obj)
    if not inplace:
        return items
    obj.clear()
    (obj.extend if isinstance(obj, list) else obj.update)(items)
    return obj


def to_text(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Decode bytes, alone or in a list, set or dict. Anything else stays as it is."""
    return _convert(obj, lambda item: item.decode(encoding) if isinstance(item, bytes) else item, inplace)


def to_bytes(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Encode text, alone or in a list, set or dict. Anything else stays as it is."""
    return _convert(obj, lambda item: item.encode(encoding) if isinstance(item, str) else item, inplace)


def round(x: float, d: int = 0) -> float:
    """Round to `d` decimals as Python 2 did, with halves going away from zero."""
    return math.copysign(math.floor(abs(x) * 10**d + 0.5) / 10**d, x)


def floor_division(x: Any, y: Any) -> Any:
    return x // y


def get_exception_message(exc: BaseException) -> str:
    return str(exc)
