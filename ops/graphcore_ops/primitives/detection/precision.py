"""Scoring detections as PASCAL VOC does. A verdict is a detection's score, and 1 if it was right or else 0."""

from typing import Any

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.primitives.detection.suppression import require_single_or_double


def _tallies(detections: Value, *_: Any, classes: int, **__: Any) -> tuple[TensorType, ...]:
    require_single_or_double(detections)
    return TensorType((classes,), INDEX), TensorType((None, 2), detections.dtype), TensorType((classes + 1,), INDEX)


@primitive(infer=_tallies, several=True, host=True, abstract=True)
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
) -> None:
    """Each class's number of true boxes, the verdicts class by class, and the classes' offsets in those.

    A detection is a class, a score and a box. A truth is a class, perhaps a flag for difficult ones, and a box. Best
    first, a detection is right if the truth that it overlaps most, and by over `threshold`, is still unclaimed.
    `earlier` is a flag, and earlier results that count too if it is set.
    """


@primitive(infer=lambda counts, hits, *_, **__: TensorType((1,), hits.dtype), host=True, abstract=True)
def mean_average_precision(
    xp: ArrayModule, counts: Array, hits: Array, offsets: Array, *, eleven_points: bool, skipped: int
) -> None:
    """The mean area under the curve of precision over recall, of the classes with true boxes but `skipped`.

    `hits` says of each class's detections, best first, whether they were right.
    """
