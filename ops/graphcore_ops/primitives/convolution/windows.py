"""A window sliding over the spatial axes of [batch, channels, *pixels], for convolution and pooling.

On each axis, tap k of the window at position p reads pixel `p * stride + k * dilation - before`. Whatever
falls outside the image is padding, so the padding after it need not be stated.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import Shape


class Sweep(NamedTuple):
    """Each field has one entry for each spatial axis."""

    image: tuple[int, ...]
    window: tuple[int, ...]
    positions: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]

    def taps(self) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]]]:
        """For each tap, three indices: its own, the positions where it is on the image, and the pixels there."""
        axes = [list(_axis_taps(*axis)) for axis in zip(*self, strict=True)]
        for combination in itertools.product(*axes):
            tap, positions, pixels = zip(*combination, strict=True)
            yield (..., *tap), (..., *positions), (..., *pixels)


def _axis_taps(
    image: int, window: int, positions: int, stride: int, dilation: int, before: int
) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(window):
        shift = tap * dilation - before
        first, last = max(0, -(shift // stride)), min(positions - 1, (image - 1 - shift) // stride)
        if first <= last:
            yield tap, slice(first, last + 1), slice(first * stride + shift, last * stride + shift + 1, stride)


def require_positions(image: Shape, window: Shape, positions: Sequence[Any]) -> None:
    """Shape rules check the sizes that are known, and kernels the rest."""
    if any(isinstance(size, int) and size < 1 for size in (*window, *positions)):
        raise OperandError(f"a window of {list(window)} does not fit an image of {list(image)} and its padding")
