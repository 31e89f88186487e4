"""What a two-stage detector is trained towards. Ground truth has a LoD, and is in the original image's pixels."""

from collections.abc import Sequence

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.layers._detection.gradient_free import without_gradients
from graphcore.fluid.layers._tensor.indexing import gather
from graphcore.fluid.layers._tensor.shapes import reshape
from graphcore.program.variable import Variable

_ANCHOR_TARGETS = "LocationIndex ScoreIndex TargetLabel TargetBBox BBoxInsideWeight"


def _with_predictions(
    deltas: Variable, logits: Variable, classes: int, assigned: list[Variable]
) -> tuple[Variable, ...]:
    located, scored, *targets = assigned
    logits, deltas = reshape(logits, (-1, classes)), reshape(deltas, (-1, 4))
    return gather(logits, scored), gather(deltas, located), *targets


def rpn_target_assign(
    bbox_pred: Variable,
    cls_logits: Variable,
    anchor_box: Variable,
    anchor_var: Variable,
    gt_boxes: Variable,
    is_crowd: Variable,
    im_info: Variable,
    rpn_batch_size_per_im: int = 256,
    rpn_straddle_thresh: float = 0.0,
    rpn_fg_fraction: float = 0.5,
    rpn_positive_overlap: float = 0.7,
    rpn_negative_overlap: float = 0.3,
    use_random: bool = True,
) -> tuple[Variable, ...]:
    """Sample anchors, and return their logits, the positive ones' deltas, the targets of both, and the deltas' weights.

    An anchor is positive if it overlaps a truth enough, or best. Crowds are left out, and so are anchors that stick out
    by over `rpn_straddle_thresh`, unless that is negative. As in Fluid, the targets are not divided by `anchor_var`.
    """
    assigned = without_gradients(
        LayerCall("rpn_target_assign"),
        "rpn_target_assign",
        {"Anchor": anchor_box, "GtBoxes": gt_boxes, "IsCrowd": is_crowd, "ImInfo": im_info},
        _ANCHOR_TARGETS,
        rpn_batch_size_per_im=rpn_batch_size_per_im,
        rpn_straddle_thresh=rpn_straddle_thresh,
        rpn_positive_overlap=rpn_positive_overlap,
        rpn_negative_overlap=rpn_negative_overlap,
        rpn_fg_fraction=rpn_fg_fraction,
        use_random=use_random,
    )
    return _with_predictions(bbox_pred, cls_logits, 1, assigned)


def retinanet_target_assign(
    bbox_pred: Variable,
    cls_logits: Variable,
    anchor_box: Variable,
    anchor_var: Variable,
    gt_boxes: Variable,
    gt_labels: Variable,
    is_crowd: Variable,
    im_info: Variable,
    num_classes: int = 1,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> tuple[Variable, ...]:
    """As `rpn_target_assign`, with all anchors and with classes. Last comes each image's count of positives, plus 1."""
    assigned = without_gradients(
        LayerCall("retinanet_target_assign"),
        "retinanet_target_assign",
        {"Anchor": anchor_box, "GtBoxes": gt_boxes, "GtLabels": gt_labels, "IsCrowd": is_crowd, "ImInfo": im_info},
        _ANCHOR_TARGETS + " ForegroundNumber",
        positive_overlap=positive_overlap,
        negative_overlap=negative_overlap,
    )
    return _with_predictions(bbox_pred, cls_logits, num_classes, assigned)


def generate_proposal_labels(
    rpn_rois: Variable,
    gt_classes: Variable,
    is_crowd: Variable,
    gt_boxes: Variable,
    im_info: Variable,
    batch_size_per_im: int = 256,
    fg_fraction: float = 0.25,
    fg_thresh: float = 0.25,
    bg_thresh_hi: float = 0.5,
    bg_thresh_lo: float = 0.0,
    bbox_reg_weights: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    class_nums: int | None = None,
    use_random: bool = True,
    is_cls_agnostic: bool = False,
    is_cascade_rcnn: bool = False,
) -> tuple[Variable, ...]:
    """Sample ROIs from the proposals and the ground truth, foreground first.

    Returns them, their classes, and [ROIs, 4 * class_nums] target deltas with their inside and outside weights.
    A later stage of a cascade keeps all its ROIs and adds no ground truth.
    """
    if class_nums is None:
        raise fail("generate_proposal_labels needs class_nums, the number of classes with the background")
    results = without_gradients(
        LayerCall("generate_proposal_labels"),
        "generate_proposal_labels",
        {"RpnRois": rpn_rois, "GtClasses": gt_classes, "IsCrowd": is_crowd, "GtBoxes": gt_boxes, "ImInfo": im_info},
        "Rois LabelsInt32 BboxTargets BboxInsideWeights BboxOutsideWeights",
        batch_size_per_im=batch_size_per_im,
        fg_fraction=fg_fraction,
        fg_thresh=fg_thresh,
        bg_thresh_hi=bg_thresh_hi,
        bg_thresh_lo=bg_thresh_lo,
        bbox_reg_weights=list(bbox_reg_weights),
        class_nums=class_nums,
        use_random=use_random,
        is_cls_agnostic=is_cls_agnostic,
        is_cascade_rcnn=is_cascade_rcnn,
    )
    return tuple(results)


def generate_mask_labels(
    im_info: Variable,
    gt_classes: Variable,
    is_crowd: Variable,
    gt_segms: Variable,
    rois: Variable,
    labels_int32: Variable,
    num_classes: int,
    resolution: int,
) -> tuple[Variable, ...]:
    """The foreground ROIs, their places among their image's, and their masks, which are -1 for other classes.

    `gt_segms` holds (x, y) points, with three LoD levels: an image's objects, their polygons, and the polygons' points.
    """
    kind, outputs = "generate_mask_labels", "MaskRois RoiHasMaskInt32 MaskInt32"
    truth = {"ImInfo": im_info, "GtClasses": gt_classes, "IsCrowd": is_crowd, "GtSegms": gt_segms}
    inputs = truth | {"Rois": rois, "LabelsInt32": labels_int32}
    return tuple(
        without_gradients(LayerCall(kind), kind, inputs, outputs, num_classes=num_classes, resolution=resolution)
    )
