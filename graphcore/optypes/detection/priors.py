"""Prior boxes: the same few shapes around each cell of a feature map, as shares of the image."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from graphcore.optypes.detection.boxes import require_rank
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.elementwise.basic import as_tensor, floor, where
from graphcore_ops.primitives.elementwise.special import clamp
from graphcore_ops.primitives.tensor.creation import arange, constant
from graphcore_ops.primitives.tensor.shaping import broadcast_to, expand_dims, flatten, reshape


def _steps(features: Value, image: Value, step_h: float, step_w: float) -> list[Value]:
    """The pixels between cells, down and across."""
    require_dtype("f", features)
    require_rank(4, "[batch, channels, height, width]", Input=features, Image=image)
    require(step_h >= 0 and step_w >= 0, f"the steps cannot be negative, as {[step_w, step_h]} are")
    if step_h and step_w:
        return [as_tensor(step, features) for step in (step_h, step_w)]
    return [as_tensor(image.shape[axis], features) / features.shape[axis] for axis in (2, 3)]


def _from_centre(sizes: Sequence[tuple[float, float]], like: Value) -> Value:
    """For boxes of these widths and heights, how far each of their four numbers is from the centre, end to end."""
    return constant([(-width / 2, -height / 2, width / 2, height / 2) for width, height in sizes], like.dtype)


def _on_each_cell(
    features: Value,
    image: Value,
    steps: Sequence[Value],
    offset: float,
    variances: Sequence[float],
    place: Callable[[Value, Dim], Value],
) -> dict[str, Value]:
    """`place` maps a column of centres on one axis, and the image's extent on it, to a row of numbers for each."""
    require(len(variances) == 4, f"there must be 4 variances, not {len(variances)}")
    down, across = (
        place(expand_dims((arange(features.shape[axis], features.dtype) + offset) * step, 1), image.shape[axis])
        for axis, step in zip((2, 3), steps, strict=True)
    )
    numbers = across.shape[1]
    assert isinstance(numbers, int)
    boxes = where(constant([True, False] * (numbers // 2)), across, expand_dims(down, 1))
    spreads = broadcast_to(constant(list(variances) * (numbers // 4), features.dtype), boxes.shape)
    shape = (*features.shape[2:], numbers // 4, 4)
    return {"Boxes": reshape(boxes, shape), "Variances": reshape(spreads, shape)}


def _require_positive(**lists: Sequence[float]) -> None:
    for name, numbers in lists.items():
        require(len(numbers) and min(numbers) > 0, f"{name} must be some positive numbers, not {list(numbers)}")


@fluid_op("prior_box", inert=["use_quantizer"])
def _prior_box(
    Input: Value,
    Image: Value,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> dict[str, Value]:
    _require_positive(min_sizes=min_sizes, aspect_ratios=aspect_ratios or [1])
    paired = len(max_sizes) == len(min_sizes) and all(map(np.greater, max_sizes, min_sizes))
    require(paired or not max_sizes, f"max_sizes {list(max_sizes)} must exceed min_sizes {list(min_sizes)} one by one")
    ratios = [np.float32(1)]
    for ratio in map(np.float32, aspect_ratios):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for least, most in itertools.zip_longest(min_sizes, max_sizes):
        square, *oblongs = [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios]
        larger = [(math.sqrt(least * most),) * 2] if most else []
        sizes += [square, *larger, *oblongs] if min_max_aspect_ratios_order else [square, *oblongs, *larger]

    def place(centres: Value, extent: Dim) -> Value:
        shares = (centres + flatten(_from_centre(sizes, Input))) / extent
        return clamp(shares, 0, 1) if clip else shares

    return _on_each_cell(Input, Image, _steps(Input, Image, step_h, step_w), offset, variances, place)


@fluid_op("density_prior_box")
def _density_prior_box(
    Input: Value,
    Image: Value,
    *,
    densities: Sequence[int] = (),
    fixed_sizes: Sequence[float] = (),
    fixed_ratios: Sequence[float] = (),
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
) -> dict[str, Value]:
    _require_positive(densities=densities, fixed_sizes=fixed_sizes, fixed_ratios=fixed_ratios)
    require(len(densities) == len(fixed_sizes), f"there are {len(densities)} densities for {len(fixed_sizes)} sizes")
    sizes, spots, counts = [], [], []
    for (size, density), ratio in itertools.product(zip(fixed_sizes, densities, strict=True), fixed_ratios):
        for row, column in np.ndindex(density, density):
            sizes.append((size * math.sqrt(ratio), size / math.sqrt(ratio)))
            spots += [column, row] * 2
            counts += [density] * 4
    steps = _steps(Input, Image, step_h, step_w)
    cell = floor((steps[0] + steps[1]) * 0.5)  # the spots are a whole number of pixels apart
    gaps = floor(cell / constant(counts, Input.dtype))
    shifts = gaps * (constant(spots, Input.dtype) + 0.5) - cell * 0.5
    # Even without `clip`, no box starts before the image or ends after it.
    limits = [(0, 0, 0, 0), (1, 1, 1, 1)] if clip else [(0, 0, -np.inf, -np.inf), (np.inf, np.inf, 1, 1)]
    low, high = (constant(limit * len(sizes), Input.dtype) for limit in limits)

    def place(centres: Value, extent: Dim) -> Value:
        return clamp((centres + shifts + flatten(_from_centre(sizes, Input))) / extent, low, high)

    results = _on_each_cell(Input, Image, steps, offset, variances, place)
    return {slot: flatten(x, 3) if flatten_to_2d else x for slot, x in results.items()}
