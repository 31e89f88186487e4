"""Judging detections against true boxes, and the area under their precision."""

import numpy as np

from graphcore_ops.cpu.detection.overlaps import overlap_in_table, store_box
from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError, require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor.rows import check_indices


def judge_detections(
    xp: ArrayModule,
    detections: Array,
    offsets: Array,
    truths: Array,
    truth_offsets: Array,
    earlier: tuple[Array, Array, Array, Array] | None,
    *,
    classes: int,
    threshold: float,
    count_difficult: bool,
) -> tuple[Array, Array, Array]:
    if detections.shape == (1, 1):  # the mark for no detections in any image
        detections, offsets = np.zeros((0, 6), detections.dtype), np.zeros_like(truth_offsets)
    require(detections.shape[1] == 6, f"a detection has 6 numbers, not {detections.shape[1]}")
    require(truths.shape[1] in (5, 6), f"a true box has 5 or 6 numbers with its class, not {truths.shape[1]}")
    images = len(truth_offsets) - 1
    require(len(offsets) - 1 == images, f"there are detections for {len(offsets) - 1} images, and truths for {images}")
    detections, truths = detections.copy(), xp.ascontiguousarray(truths)
    counts, claimants = np.zeros(classes, INDEX), np.empty(len(truths), INDEX)
    table = np.empty((5, len(truths) + 1), detections.dtype)
    skips = truths.shape[1] == 6 and not count_difficult
    offsets, truth_offsets = map(xp.ascontiguousarray, (offsets, truth_offsets))
    operands = detections, offsets, truths, truth_offsets
    if (count := xp.launch(_judge, *operands, float(threshold), skips, table, claimants, counts)) < 0:
        check_indices(np.concatenate((truths[:, 0], detections[:, 0])).astype(INDEX), classes, "class")
        raise OperandError("a class is not a whole number")
    labels, verdicts = detections[:count, 0], detections[:count, 1:3]
    if earlier is not None and earlier[0].any():
        _, old_counts, old_verdicts, old_offsets = earlier
        fits = old_counts.size == len(old_offsets) - 1 == classes and old_verdicts.shape == (old_offsets[-1], 2)
        require(fits, f"the earlier states are not those of {classes} classes")
        counts += old_counts.ravel()
        labels = np.concatenate((np.arange(classes).repeat(np.diff(old_offsets)), labels))
        verdicts = np.concatenate((old_verdicts, verdicts), dtype=verdicts.dtype)
    labels = labels.astype(np.min_scalar_type(classes))  # narrow integers are sorted by radix
    order = labels.argsort(kind="stable")
    return counts, verdicts.take(order, 0), labels.take(order).searchsorted(np.arange(classes + 1))


@kernel
def _judge(
    detections: Array,
    offsets: Array,
    truths: Array,
    truth_offsets: Array,
    threshold: float,
    skips_difficult: bool,
    table: Array,
    claimants: Array,
    counts: Array,
) -> int:
    """The number of verdicts, or -1 for an unknown class. They go over the first detections, each after its class.

    Finding a box that is skipped earns none. A better detection takes a truth from a worse one, so none is sorted.
    """
    count, last, pixel = 0, len(truths), np.float32(0)
    verdicts = detections[:, 1:]
    for truth in range(len(truths)):
        if not 0 <= truths[truth, 0] < len(counts):
            return -1
        store_box(truths[truth, -4:], pixel, table, truth)
        claimants[truth] = -1
        counts[int(truths[truth, 0])] += not (skips_difficult and truths[truth, 1])
    for image in range(len(offsets) - 1):
        for row in range(offsets[image], offsets[image + 1]):
            label, box = detections[row, 0], detections[row, 2:]
            if not 0 <= label < len(counts):
                return -1
            for k in range(4):
                box[k] = max(min(box[k], 1), 0)
            store_box(box, pixel, table, last)
            best, top = -1, threshold
            for truth in range(truth_offsets[image], truth_offsets[image + 1]):
                if truths[truth, 0] == label and overlap_in_table(table, last, truth, pixel) > top:
                    best, top = truth, overlap_in_table(table, last, truth, pixel)
            if best >= 0 and skips_difficult and truths[best, 1]:
                continue
            detections[count, 0], verdicts[count, 0], verdicts[count, 1] = label, detections[row, 1], 0
            if best >= 0 and (claimants[best] < 0 or verdicts[count, 0] > verdicts[claimants[best], 0]):
                claimants[best] = count
            count += 1
    for claimant in claimants:
        if claimant >= 0:
            verdicts[claimant, 1] = 1
    return count


def mean_average_precision(
    xp: ArrayModule, counts: Array, hits: Array, offsets: Array, *, eleven_points: bool, skipped: int
) -> Array:
    result: Array = xp.empty((1,), hits.dtype)
    xp.launch(_average, *map(xp.ascontiguousarray, (counts, hits, offsets)), eleven_points, skipped, result)
    return result


@kernel
def _average(counts: Array, hits: Array, offsets: Array, eleven_points: bool, skipped: int, result: Array) -> None:
    """Going from the worst detection to the best, `peak` is the best precision at this recall or more."""
    total, classes = 0.0, 0
    for label in range(len(counts)):
        if label == skipped or not counts[label]:
            continue
        own = hits[offsets[label] : offsets[label + 1]]
        found, peak, point = 0, 0.0, 10
        for hit in own:
            found += hit > 0
        for rank in range(len(own), 0, -1):
            while eleven_points and np.float32(found / counts[label]) < point / 10:
                total, point = total + peak / 11, point - 1
            peak = max(peak, found / rank)
            if own[rank - 1]:
                total += 0 if eleven_points else found / rank / counts[label]
                found -= 1
        total += peak * (point + 1) / 11 if eleven_points else 0
        classes += 1
    result[0] = total / max(classes, 1)
