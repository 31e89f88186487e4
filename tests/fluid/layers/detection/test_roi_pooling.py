"""What Fluid's recorded values do not show: exact gradients, empty batches, wild boxes and mistakes."""

import numpy as np
import pytest
from support import check_gradients, evaluate, sequences

from graphcore import fluid
from graphcore.fluid import layers

RNG = np.random.default_rng(0)
IMAGES = RNG.standard_normal((2, 12, 6, 7))
BOXES = np.array([[0.3, 1.2, 9.1, 7.7], [-3.4, -2.2, 5.3, 14.9], [6.1, 4.3, 12.2, 9.4]])
CORNERS = [0, 1, 2, 1, 2, 3, 0, 3]


def deformable(x, rois):
    shifts = layers.reshape(layers.sin(layers.concat([rois] * 3, 1)), [-1, 2, 3, 2])
    shifts.stop_gradient = True
    return layers.deformable_roi_pooling(x, rois, shifts, False, 0.5, [3, 2], 3, 2, None, 2, position_sensitive=True)


def perspective(x, rois):
    corners = layers.lod_reset(layers.index_select(rois, layers.assign(np.array(CORNERS, "int32")), 1), rois)
    return layers.roi_perspective_transform(x, corners, 3, 2, 0.5)[0]


POOLS = {
    "max": lambda x, rois: layers.roi_pool(x, rois, 3, 2, 0.5),
    "align": lambda x, rois: layers.roi_align(x, rois, 3, 2, 0.5),
    "align by 2": lambda x, rois: layers.roi_align(x, rois, 3, 2, 0.5, 2),
    "sensitive": lambda x, rois: layers.psroi_pool(x, rois, 2, 0.5, 3, 2),
    "precise": lambda x, rois: layers.prroi_pool(x, rois, 0.5, 3, 2),
    "deformable": deformable,
    "perspective": perspective,
}
every_pool = pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)


@pytest.mark.cpu_only
@every_pool
def test_gradients(pool):
    def build(x, rois):
        rois.stop_gradient = pool is not POOLS["precise"]
        return pool(x, rois)

    check_gradients(build, x=IMAGES, rois=sequences(BOXES, [2, 1]))


def test_gradient_of_shifts_for_two_classes_in_parts_that_are_no_square():
    def build(x, rois, shifts):
        rois.stop_gradient = True
        return layers.deformable_roi_pooling(x, rois, shifts, False, 0.5, [1, 1], 4, 3, [2, 3], 2)

    check_gradients(build, x=IMAGES[:, :4], rois=sequences(BOXES, [2, 1]), shifts=RNG.standard_normal((3, 4, 2, 3)))


def test_an_empty_roi_has_no_gradient_in_precise_pooling():
    def build(x, rois):
        return fluid.gradients(layers.prroi_pool(x, rois, 1.0, 2, 2), rois)

    assert not evaluate(build, x=IMAGES, rois=sequences(np.array([[2.0, 2, 2, 5], [4, 4, 1, 1]]), [1, 1]))[0].any()


def with_gradient(pool):
    return lambda x, rois: [pooled := pool(x, rois), *fluid.gradients(pooled, x)]


@every_pool
def test_no_rois(pool):
    """As on a level of a pyramid that gets none."""
    pooled, gradient = evaluate(with_gradient(pool), x=IMAGES, rois=sequences(BOXES[:0], [0, 0]))
    assert (pooled.shape[0], *pooled.shape[2:]) == (0, 3, 2)
    np.testing.assert_array_equal(gradient, 0 * IMAGES)


@every_pool
def test_wild_rois_cost_little_and_leave_the_others_alone(pool):
    wild = np.array([[np.nan] * 4, [-np.inf, 0, np.inf, 3], [-1e12, -1e12, 1e12, 1e12], [1e30] * 4])
    pooled, _ = evaluate(with_gradient(pool), x=IMAGES, rois=sequences(np.concatenate([BOXES, wild]), [2, 5]))
    np.testing.assert_allclose(pooled[:3], evaluate(pool, x=IMAGES, rois=sequences(BOXES, [2, 1])), atol=1e-12)


@pytest.mark.parametrize(
    ("pool", "rois", "message"),
    [
        (POOLS["align"], BOXES, "no LoD"),
        (POOLS["align"], sequences(BOXES, [1, 1, 1]), "ROIs for 3 images, but 2 images"),
        (POOLS["max"], sequences(BOXES, [3]), "ROIs for 1 images, but 2 images"),
        (POOLS["max"], sequences(BOXES[:, :3], [2, 1]), r"rois must be \[R, 4\]"),
        (lambda x, rois: layers.roi_align(x, rois, 0, 2), sequences(BOXES, [2, 1]), "must be positive"),
        (lambda x, rois: layers.psroi_pool(x, rois, 2, 1.0, 3, 3), sequences(BOXES, [2, 1]), "needs 18 channels"),
    ],
)
def test_mistakes(pool, rois, message):
    with pytest.raises(fluid.core.EnforceNotMet, match=message):
        evaluate(pool, x=IMAGES, rois=rois)
