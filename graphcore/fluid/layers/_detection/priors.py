"""Prior boxes: the same few shapes around each cell of a feature map. Sizes and steps are in pixels."""

from collections.abc import Sequence
from typing import Any

from graphcore.arguments import listed
from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.layers._detection.gradient_free import without_gradients
from graphcore.program.variable import Variable

Numbers = float | Sequence[float]
VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _floats(given: Numbers | None) -> list[float]:
    return [] if given is None else [float(number) for number in listed(given)]


def _priors(
    kind: str, name: str | None, input: Variable, image: Variable, steps: Sequence[float], **attrs: Any
) -> tuple[Variable, Variable]:
    if len(steps := _floats(steps)) != 2:
        raise fail(f"{kind}: steps must be a width and a height, not {steps}")
    inputs, attrs = {"Input": input, "Image": image}, {"step_w": steps[0], "step_h": steps[1], **attrs}
    boxes, variances = without_gradients(LayerCall(kind, name), kind, inputs, "Boxes Variances", **attrs)
    return boxes, variances


def prior_box(
    input: Variable,
    image: Variable,
    min_sizes: Numbers,
    max_sizes: Numbers | None = None,
    aspect_ratios: Numbers = (1.0,),
    variance: Sequence[float] = VARIANCES,
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Variable, Variable]:
    """SSD's priors, as shares of the image, and their variances: both [height, width, priors, 4].

    Each of `min_sizes` gives a square, a box of that area for each other ratio (and with `flip`, its inverse), and
    a square halfway to its `max_sizes` entry. Steps of 0 spread the cells over the image.
    """
    largest = _floats(max_sizes)
    attrs = {
        "min_sizes": _floats(min_sizes),
        "max_sizes": largest if largest and largest[0] > 0 else None,
        "aspect_ratios": _floats(aspect_ratios),
        "min_max_aspect_ratios_order": min_max_aspect_ratios_order,
    }
    common = {"variances": _floats(variance), "flip": flip, "clip": clip, "offset": offset}
    return _priors("prior_box", name, input, image, steps, **attrs, **common)


def density_prior_box(
    input: Variable,
    image: Variable,
    densities: Sequence[int] | None = None,
    fixed_sizes: Sequence[float] | None = None,
    fixed_ratios: Sequence[float] | None = None,
    variance: Sequence[float] = VARIANCES,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    flatten_to_2d: bool = False,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Like `prior_box`, but each size and ratio is laid on a `density` by `density` grid within each cell."""
    attrs = {
        "densities": [int(density) for density in _floats(densities)],
        "fixed_sizes": _floats(fixed_sizes),
        "fixed_ratios": _floats(fixed_ratios),
    }
    common = {"variances": _floats(variance), "clip": clip, "offset": offset, "flatten_to_2d": flatten_to_2d}
    return _priors("density_prior_box", name, input, image, steps, **attrs, **common)
