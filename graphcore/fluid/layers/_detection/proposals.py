"""From anchors to proposals, across a feature pyramid, and on to detections.

Boxes are (x1, y1, x2, y2) in pixels. `im_info` holds each image's resized height and width, and the factor of resizing.
"""

from collections.abc import Sequence

from graphcore.arguments import listed
from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.layers._detection.gradient_free import without_gradients
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.variable import Variable


def anchor_generator(
    input: Variable,
    anchor_sizes: float | Sequence[float] | None = None,
    aspect_ratios: float | Sequence[float] | None = None,
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    stride: Sequence[float] | None = None,
    offset: float = 0.5,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """On each cell, an anchor of each ratio (height over width) and size, and their variances: [H, W, anchors, 4]."""
    kind = "anchor_generator"
    if anchor_sizes is None or aspect_ratios is None or stride is None:
        raise fail(f"{kind} needs anchor_sizes, aspect_ratios, and a stride of (width, height)")
    given = {"anchor_sizes": anchor_sizes, "aspect_ratios": aspect_ratios, "variances": variance, "stride": stride}
    attrs = {attr: list(map(float, listed(numbers))) for attr, numbers in given.items()}
    return tuple(
        without_gradients(LayerCall(kind, name), kind, {"Input": input}, "Anchors Variances", offset=offset, **attrs)
    )


def generate_proposals(
    scores: Variable,
    bbox_deltas: Variable,
    im_info: Variable,
    anchors: Variable,
    variances: Variable,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    name: str | None = None,
    return_rois_num: bool = False,
) -> tuple[Variable, ...]:
    """Each image's best anchors, moved by their deltas, clipped and thinned by NMS, and their scores.

    `return_rois_num` adds the running total of boxes after each image.
    """
    results = without_gradients(
        LayerCall("generate_proposals", name),
        "generate_proposals",
        {"Scores": scores, "BboxDeltas": bbox_deltas, "ImInfo": im_info, "Anchors": anchors, "Variances": variances},
        "RpnRois RpnRoiProbs RpnRoisLod",
        pre_nms_topN=pre_nms_top_n,
        post_nms_topN=post_nms_top_n,
        nms_thresh=nms_thresh,
        min_size=min_size,
        eta=eta,
    )
    return tuple(results if return_rois_num else results[:2])


def distribute_fpn_proposals(
    fpn_rois: Variable, min_level: int, max_level: int, refer_level: int, refer_scale: int, name: str | None = None
) -> tuple[list[Variable], Variable]:
    """Each level's ROIs, and where each ROI is once those are joined. `refer_level` takes sides of `refer_scale`."""
    *levels, restore_index = LayerCall("distribute_fpn_proposals", name).multi_op(
        "distribute_fpn_proposals",
        {"FpnRois": fpn_rois},
        {"MultiFpnRois": max_level - min_level + 1, "RestoreIndex": 1},
        min_level=min_level,
        max_level=max_level,
        refer_level=refer_level,
        refer_scale=refer_scale,
    )
    return levels, restore_index


def collect_fpn_proposals(
    multi_rois: Sequence[Variable],
    multi_scores: Sequence[Variable],
    min_level: int,
    max_level: int,
    post_nms_top_n: int,
    name: str | None = None,
) -> Variable:
    """The `post_nms_top_n` best ROIs of all levels and of the whole batch, image by image."""
    kind, levels = "collect_fpn_proposals", max_level - min_level + 1
    inputs = {"MultiLevelRois": listed(multi_rois)[:levels], "MultiLevelScores": listed(multi_scores)[:levels]}
    return without_gradients(LayerCall(kind, name), kind, inputs, "FpnRois", post_nms_topN=post_nms_top_n)[0]


def box_decoder_and_assign(
    prior_box: Variable,
    prior_box_var: Variable,
    target_box: Variable,
    box_score: Variable,
    box_clip: float,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """Each box decoded for every class, and for its best class but the background. `box_clip` bounds its log growth."""
    kind = "box_decoder_and_assign"
    inputs = {"PriorBox": prior_box, "PriorBoxVar": prior_box_var, "TargetBox": target_box, "BoxScore": box_score}
    return tuple(
        LayerCall(kind, name).multi_op(kind, inputs, {"DecodeBox": 1, "OutputAssignBox": 1}, box_clip=box_clip)
    )


def retinanet_detection_output(
    bboxes: Sequence[Variable],
    scores: Sequence[Variable],
    anchors: Sequence[Variable],
    im_info: Variable,
    score_threshold: float = 0.05,
    nms_top_k: int = 1000,
    keep_top_k: int = 100,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
) -> Variable:
    """Rows of (class from 1, score, x1, y1, x2, y2) on the original images, given deltas, scores and anchors by level.

    Each level offers its `nms_top_k` best scores above `score_threshold`, or for the last level above zero.
    """
    kind = "retinanet_detection_output"
    if nms_eta < 1 and nms_threshold > 0.5 and follows_fluid(f"ignores the nms_eta of {kind}"):
        nms_eta = 1.0
    inputs = {"BBoxes": bboxes, "Scores": scores, "Anchors": anchors, "ImInfo": im_info}
    limits = {"score_threshold": score_threshold, "nms_top_k": nms_top_k, "keep_top_k": keep_top_k}
    limits |= {"nms_threshold": nms_threshold, "nms_eta": nms_eta}
    return without_gradients(LayerCall(kind), kind, inputs, "Out", **limits)[0]
