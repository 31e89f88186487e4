"""Listing the pixels under a sliding window."""

import numpy as np

from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.row_indices import Pair, Sides
from graphcore_ops.primitives.sequence.segments import GAP


def patch_rows(
    xp: ArrayModule, batch: int, image: Pair, sizes: Array | None, *, kernel: Pair, strides: Pair, padding: Sides
) -> tuple[Array, Array]:
    positions, offsets = np.empty((batch, 2), INDEX), np.zeros(batch + 1, INDEX)
    positions[:] = image if sizes is None else sizes
    if (wrong := _count_positions(positions, kernel, strides, padding, offsets)) >= 0:
        size = list(image) if sizes is None else sizes[wrong].tolist()
        raise OperandError(f"a window of {list(kernel)} does not fit an image of {size} and its padding")
    pixels = xp.empty((offsets.item(-1), kernel[0] * kernel[1]), INDEX)
    _list_pixels(positions, image, kernel, strides, padding, pixels.ravel())
    return pixels, offsets


@kernel
def _count_positions(sizes: Array, window: Pair, strides: Pair, padding: Sides, offsets: Array) -> int:
    """Replace each size by the number of positions along it. Returns the first image that has none, or -1."""
    for image in range(len(sizes)):
        for axis in range(2):
            room = sizes[image, axis] + padding[axis] + padding[axis + 2] - window[axis]
            if room < 0:
                return image
            sizes[image, axis] = room // strides[axis] + 1
        offsets[image + 1] = offsets[image] + sizes[image, 0] * sizes[image, 1]
    return -1


@kernel
def _list_pixels(positions: Array, shape: Pair, window: Pair, strides: Pair, padding: Sides, pixels: Array) -> None:
    (height, width), count = shape, 0
    for image in range(len(positions)):
        for down in range(positions[image, 0]):
            for across in range(positions[image, 1]):
                top, left = down * strides[0] - padding[0], across * strides[1] - padding[1]
                for y in range(top, top + window[0]):
                    for x in range(left, left + window[1]):
                        pixels[count] = (image * height + y) * width + x if 0 <= y < height and 0 <= x < width else GAP
                        count += 1
