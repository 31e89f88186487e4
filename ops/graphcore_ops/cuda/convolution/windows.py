"""A sliding window, as the kernels of windows.cuh take it."""

from graphcore_ops.primitives.convolution.windows import Sweep

AXES = 3
_UNIT_AXIS = (1, 1, 1, 1, 1, 0)


def sweep_arguments(sweep: Sweep) -> list[int]:
    """Fewer axes than three are led by axes of one pixel."""
    axes = [_UNIT_AXIS] * (AXES - len(sweep.image)) + list(zip(*sweep, strict=True))
    return [int(number) for axis in axes for number in axis]
