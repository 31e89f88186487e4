"""Pooling regions of interest. `rois` holds a row (x1, y1, x2, y2) for each, with a LoD that gives each image's.

They are in the pixels of the network's input, and `spatial_scale` takes them to those of the feature map.
"""

from collections.abc import Sequence
from typing import Any

from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._convolution.image_layout import channel_axis, channel_count, per_axis
from graphcore.program.variable import Variable


def _grid(height: int, width: int, scale: float) -> dict[str, Any]:
    return {"pooled_height": height, "pooled_width": width, "spatial_scale": scale}


def roi_pool(
    input: Variable,
    rois: Variable,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    rois_lod: Variable | None = None,
) -> Variable:
    """The maximum of each bin of each ROI, whose corners are rounded. `rois_lod` holds offsets, in place of a LoD."""
    inputs = {"X": input, "ROIs": rois, "RoisLod": rois_lod}
    return LayerCall("roi_pool").op("roi_pool", inputs, **_grid(pooled_height, pooled_width, spatial_scale))


def roi_align(
    input: Variable,
    rois: Variable,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    name: str | None = None,
    rois_lod: Variable | None = None,
) -> Variable:
    """The mean of a square of bilinear samples in each bin: `sampling_ratio` a side, or by default one a pixel."""
    inputs, grid = {"X": input, "ROIs": rois, "RoisLod": rois_lod}, _grid(pooled_height, pooled_width, spatial_scale)
    return LayerCall("roi_align", name).op("roi_align", inputs, sampling_ratio=sampling_ratio, **grid)


def psroi_pool(
    input: Variable,
    rois: Variable,
    output_channels: int,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    name: str | None = None,
) -> Variable:
    """R-FCN's position-sensitive average: each bin of each output channel has an input channel of its own."""
    inputs, grid = {"X": input, "ROIs": rois}, _grid(pooled_height, pooled_width, spatial_scale)
    return LayerCall("psroi_pool", name).op("psroi_pool", inputs, output_channels=output_channels, **grid)


def prroi_pool(
    input: Variable,
    rois: Variable,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
    batch_roi_nums: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """The exact mean of the interpolated image over each bin, which has a gradient for the ROIs too.

    `batch_roi_nums` holds each image's number of ROIs, in place of a LoD.
    """
    inputs = {"X": input, "ROIs": rois, "BatchRoINums": batch_roi_nums}
    return LayerCall("prroi_pool", name).op("prroi_pool", inputs, **_grid(pooled_height, pooled_width, spatial_scale))


def deformable_roi_pooling(
    input: Variable,
    rois: Variable,
    trans: Variable,
    no_trans: bool = False,
    spatial_scale: float = 1.0,
    group_size: Sequence[int] = (1, 1),
    pooled_height: int = 1,
    pooled_width: int = 1,
    part_size: Sequence[int] | None = None,
    sample_per_part: int = 1,
    trans_std: float = 0.1,
    position_sensitive: bool = False,
    name: str | None = None,
) -> Variable:
    """The mean of bilinear samples in bins that `trans`, [R, 2, *part_size], moves by `trans_std` of the ROI's size.

    If it is `position_sensitive`, there is an output channel for each `pooled_height * pooled_width` of the input's.
    """
    kind = "deformable_roi_pooling"
    require_variable(kind, input=input)
    channels = channel_count(kind, input, channel_axis(kind, input, "NCHW", 2))
    return LayerCall("deformable_psroi_pooling", name).op(
        "deformable_psroi_pooling",
        {"Input": input, "ROIs": rois, "Trans": trans},
        output="Output",
        output_dim=channels // max(pooled_height * pooled_width, 1) if position_sensitive else channels,
        no_trans=no_trans,
        group_size=per_axis(kind, "group_size", group_size, 2),
        part_size=per_axis(kind, "part_size", part_size or (pooled_height, pooled_width), 2),
        sample_per_part=sample_per_part,
        trans_std=trans_std,
        **_grid(pooled_height, pooled_width, spatial_scale),
    )


def roi_perspective_transform(
    input: Variable,
    rois: Variable,
    transformed_height: int,
    transformed_width: int,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """Each quadrilateral (four corners, clockwise from the top left) straightened, its mask, and its matrix."""
    results = LayerCall("roi_perspective_transform", name).multi_op(
        "roi_perspective_transform",
        {"X": input, "ROIs": rois},
        {"Out": 1, "Mask": 1, "TransformMatrix": 1},
        transformed_height=transformed_height,
        transformed_width=transformed_width,
        spatial_scale=spatial_scale,
    )
    return tuple(results)
