"""From scored boxes to detections: rows of (class, score, left, top, right, bottom), with a sequence for each image.

For each class but `background_label`, the `nms_top_k` best scores above `score_threshold` are thinned. Then each
image keeps its `keep_top_k` best. A limit of -1 means none.
"""

from typing import Any

from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.layers._detection.gradient_free import without_gradients
from graphcore.program.variable import Variable


def append_suppression(
    kind: str, layer: LayerCall, bboxes: Variable, scores: Variable, return_index: bool = False, **attrs: Any
) -> Any:
    outputs = "Out Index" if kind in ("multiclass_nms2", "matrix_nms") else "Out"
    results = without_gradients(layer, kind, {"BBoxes": bboxes, "Scores": scores}, outputs, **attrs)
    return tuple(results) if return_index else results[0]


def _from_arguments(kind: str, name: str | None, **arguments: Any) -> Any:
    """Each of these layers' arguments has the name of its op's attribute."""
    return append_suppression(kind, LayerCall(kind, name), **arguments)


def multiclass_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    name: str | None = None,
) -> Variable:
    """Drop each box that overlaps a better one of its class by over `nms_threshold`. With none left, give `[[-1]]`.

    Boxes and scores are [images, M, 4] and [images, classes, M], or sequences of [M, classes, 4] and [M, classes].
    Boxes of 8, 16, 24 or 32 numbers are polygons. Each box kept scales a threshold above 0.5 by `nms_eta`.
    """
    detections: Variable = _from_arguments("multiclass_nms", **locals())
    return detections


def multiclass_nms2(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    return_index: bool = False,
    name: str | None = None,
) -> Any:
    """`multiclass_nms` that gives no rows if nothing is found, and if asked, each box's index in the batch."""
    return _from_arguments("multiclass_nms2", **locals())


def locality_aware_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = -1,
    name: str | None = None,
) -> Variable:
    """`multiclass_nms` of one class, after averaging each run of boxes that overlap and adding up their scores."""
    detections: Variable = _from_arguments("locality_aware_nms", **locals())
    return detections


def matrix_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    name: str | None = None,
) -> Any:
    """Lower the score of each box that overlaps better ones, and keep those above `post_threshold`, best first."""
    return _from_arguments("matrix_nms", **locals())
