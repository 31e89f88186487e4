"""Pooling regions of interest."""

import numpy as np
from probe import case

LENGTHS = [5, 0, 4]


def images(t, channels=3):
    return t.input("x", t.normal(3, channels, 9, 11))


def rois(t, lod=True):
    """For images of 18 by 22. Some are on whole pixels, empty, upside down, partly outside or far outside."""
    corners = t.uniform(0, 12, 4, 2)
    odd = [[2, 4, 14, 16], [6, 6, 6, 6], [15, 12, 5, 3], [-7.3, -5.1, 30.7, 25.9], [40, 40, 60, 50]]
    boxes = np.concatenate([np.hstack([corners, corners + t.uniform(1, 12, 4, 2)]), odd]).astype("float32")
    return t.input("rois", boxes, [LENGTHS] if lod else None, grad=False)


def offsets(t):
    return t.input("offsets", np.cumsum([0] + LENGTHS).astype("int64"))


@case
def roi_pool(fluid, t):
    return t.run(fluid.layers.roi_pool(images(t, 19), rois(t), 3, 2, 0.5))


@case
def roi_pool_by_offsets(fluid, t):
    return t.run(fluid.layers.roi_pool(images(t), rois(t, lod=False), 2, 7, 0.5, rois_lod=offsets(t)))


@case
def roi_align(fluid, t):
    return t.run(fluid.layers.roi_align(images(t, 19), rois(t), 3, 2, 0.5))


@case
def roi_align_with_two_samples(fluid, t):
    return t.run(fluid.layers.roi_align(images(t), rois(t), 2, 3, 0.5, 2))


@case
def roi_align_by_offsets(fluid, t):
    return t.run(fluid.layers.roi_align(images(t), rois(t, lod=False), 1, 1, 4.0, rois_lod=offsets(t)))


@case
def psroi_pool(fluid, t):
    return t.run(fluid.layers.psroi_pool(images(t, 12), rois(t), 2, 0.5, 3, 2))


@case
def prroi_pool(fluid, t):
    corners = t.uniform(-4, 16, 9, 2)  # Fluid's gradient for an empty ROI is NaN
    boxes = t.input("rois", np.hstack([corners, corners + t.uniform(1, 16, 9, 2)]), [LENGTHS])
    return t.run(fluid.layers.prroi_pool(images(t), boxes, 0.5, 3, 2))


@case
def prroi_pool_by_counts(fluid, t):
    counts = t.input("counts", np.array(LENGTHS, "int64"))
    return t.run(fluid.layers.prroi_pool(images(t), rois(t, lod=False), 0.5, 2, 2, counts), grad=False)


@case
def deformable_roi_pooling(fluid, t):
    shifts = t.input("shifts", t.normal(9, 2, 3, 3))
    return t.run(fluid.layers.deformable_roi_pooling(images(t), rois(t), shifts, False, 0.5, [1, 1], 3, 3, None, 3))


@case
def deformable_roi_pooling_by_class(fluid, t):
    shifts = t.input("shifts", t.normal(9, 4, 2, 3))
    pooled = fluid.layers.deformable_roi_pooling(images(t, 4), rois(t), shifts, False, 0.5, [1, 1], 4, 5, [2, 3])
    return t.run(pooled, grad=False)  # Fluid's gradients are wrong unless the parts form a square


@case
def deformable_roi_pooling_by_position(fluid, t):
    """Fluid's layer builds this op only under Python 2."""
    block, shifts = fluid.default_main_program().global_block(), t.input("shifts", t.normal(9, 2, 3, 2), grad=False)
    pooled, counts = (block.create_var(name=name, dtype="float32") for name in ("pooled", "counts"))
    attrs = {"no_trans": True, "spatial_scale": 0.5, "output_dim": 2, "group_size": [3, 2], "part_size": [3, 2]}
    attrs.update(pooled_height=3, pooled_width=2, sample_per_part=2, trans_std=0.1)
    inputs = {"Input": images(t, 12), "ROIs": rois(t), "Trans": shifts}
    outputs = {"Output": pooled, "TopCount": counts}
    block.append_op(type="deformable_psroi_pooling", inputs=inputs, outputs=outputs, attrs=attrs)
    return t.run(pooled)


@case
def roi_perspective_transform(fluid, t):
    square = np.array([0, 0, 1, 0, 1, 1, 0, 1], "float32")
    skewed = square * t.uniform(6, 16, 6, 1) + t.uniform(0, 3, 6, 8) + t.uniform(-4, 8, 6, 1)
    quadrilaterals = np.concatenate([skewed, [square * 8 + 2, square * 40 - 9, square * 5 + 60]])
    corners = t.input("rois", quadrilaterals, [LENGTHS], grad=False)
    return t.run(*fluid.layers.roi_perspective_transform(images(t), corners, 4, 6, 0.5))
