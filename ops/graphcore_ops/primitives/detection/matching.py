"""Matching priors, which are columns, to true boxes, which are rows that `offsets` group by image."""

import numpy as np

from graphcore_ops.ir.dtypes import INDEX, SINGLE
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.primitives.detection.suppression import require_single_or_double
from graphcore_ops.primitives.sequence.offsets import sequence_count


def _matches(affinities: Value, offsets: Value, enough: float | None) -> tuple[TensorType, TensorType]:
    require_single_or_double(affinities)
    shape = (sequence_count(offsets), affinities.shape[1])
    return TensorType(shape, np.dtype("int32")), TensorType(shape, affinities.dtype)


@primitive(infer=_matches, several=True, host=True, abstract=True)
def match_greedily(xp: ArrayModule, affinities: Array, offsets: Array, *, enough: float | None) -> None:
    """For each image and column, its row within the image or -1, and their affinity or 0.

    The best pair of a free row and a free column is matched, for as long as one has any affinity. Ties go to the
    first column, and then the first row. A column left over takes its best row if their affinity is `enough`.
    """


def _assignments(matches: Value, *_: object) -> tuple[TensorType, TensorType]:
    return TensorType(matches.shape, INDEX), TensorType(matches.shape, SINGLE)


@primitive(infer=_assignments, several=True, host=True, abstract=True)
def assigned_rows(
    xp: ArrayModule, matches: Array, offsets: Array, period: int, negatives: tuple[Array, Array] | None
) -> None:
    """Each column's target in a flat [rows, period] table, or GAP, and a weight: 1 if it is matched or a negative.

    The `negatives` are columns, and each image's offsets in them. They have no target.
    """
