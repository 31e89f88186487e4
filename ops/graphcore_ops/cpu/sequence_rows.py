"""Listing the pixels under a sliding window."""

import numpy as np

from graphcore_ops.cpu.jit import kernel
from graphcore_ops.errors import OperandError
from graphcore_ops.primitive import Array, ArrayModule
from graphcore_ops.rows import INDEX
from graphcore_ops.segments import GAP
from graphcore_ops.sequence_rows import Pair, Sides


def patch_rows(
    xp: ArrayModule, batch: int, image: Pair, sizes: Array | None, *, kernel: Pair, strides: Pair, padding: Sides
) -> tuple[Array, Array]:
    sizes = np.full((batch, 2), image) if sizes is None else sizes
    room = sizes + [padding[axis] + padding[axis + 2] - kernel[axis] for axis in (0, 1)]
    if room.min(initial=0) < 0:
        size = sizes[room.min(1).argmin()].tolist()
        raise OperandError(f"a window of {list(kernel)} does not fit an image of {size} and its padding")
    positions, offsets = room // strides + 1, np.zeros(batch + 1, INDEX)
    np.add.accumulate(positions[:, 0] * positions[:, 1], out=offsets[1:])
    pixels = xp.empty((offsets.item(-1), kernel[0] * kernel[1]), INDEX)
    _list_pixels(xp.ascontiguousarray(positions), *image, *kernel, *strides, *padding[:2], pixels.ravel())
    return pixels, offsets


@kernel
def _list_pixels(
    positions: Array,
    height: int,
    width: int,
    window_height: int,
    window_width: int,
    stride_down: int,
    stride_across: int,
    above: int,
    before: int,
    pixels: Array,
) -> None:
    count = 0
    for image in range(len(positions)):
        for down in range(positions[image, 0]):
            for across in range(positions[image, 1]):
                top, left = down * stride_down - above, across * stride_across - before
                for y in range(top, top + window_height):
                    for x in range(left, left + window_width):
                        pixels[count] = (image * height + y) * width + x if 0 <= y < height and 0 <= x < width else GAP
                        count += 1
