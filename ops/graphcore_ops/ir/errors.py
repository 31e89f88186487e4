"""What shape rules and kernels raise. The layers above add the variable names and the user's line."""

from typing import Any


class OperandError(ValueError):
    """An operand has a shape or a value that the primitive cannot take."""


class DtypeError(OperandError):
    """An operand has the wrong element type."""


def require(condition: object, message: str) -> None:
    """Raise OperandError unless `condition` holds."""
    if not condition:
        raise OperandError(message)


def require_gradient(g: Any, x: Any) -> None:
    if g.shape != x.shape:
        raise OperandError(f"a gradient of shape {list(g.shape)} does not fit {list(x.shape)}")
