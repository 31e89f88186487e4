"""The single-shot detector's head, loss and detections, each built from other layers."""

from collections.abc import Sequence
from typing import Any

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, no_gradient, require_variable
from graphcore.fluid.layers._convolution.convolution import conv2d
from graphcore.fluid.layers._detection.boxes import box_coder, iou_similarity
from graphcore.fluid.layers._detection.matching import bipartite_match, target_assign
from graphcore.fluid.layers._detection.priors import VARIANCES, Numbers, prior_box
from graphcore.fluid.layers._detection.suppression import append_suppression
from graphcore.fluid.layers._elementwise.activations import softmax
from graphcore.fluid.layers._elementwise.arithmetic import cast
from graphcore.fluid.layers._nn.class_losses import softmax_with_cross_entropy
from graphcore.fluid.layers._nn.losses import smooth_l1
from graphcore.fluid.layers._tensor.joining import concat
from graphcore.fluid.layers._tensor.reductions import reduce_sum
from graphcore.fluid.layers._tensor.shapes import flatten, reshape, shape, transpose
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.variable import Variable


def _size_ladder(maps: int, base: float, least: int | None, most: int | None) -> tuple[list[float], list[float]]:
    """The first map has sizes of 10% to 20% of `base`, and the others share the percentages from `least` to `most`."""
    if maps < 3 or least is None or most is None or (step := (most - least) // (maps - 2)) < 1:
        raise fail("multi_box_head needs min_sizes and max_sizes, or three inputs and a rising min_ratio and max_ratio")
    ranges = [(10, 20), *((percent, percent + step) for percent in range(least, most + 1, step))][:maps]
    return [base * low / 100 for low, _ in ranges], [base * high / 100 for _, high in ranges]


def multi_box_head(
    inputs: Sequence[Variable],
    image: Variable,
    base_size: int,
    num_classes: int,
    aspect_ratios: Sequence[Numbers] | None,
    min_ratio: int | None = None,
    max_ratio: int | None = None,
    min_sizes: Sequence[Numbers] | None = None,
    max_sizes: Sequence[Numbers] | None = None,
    steps: Sequence[float] | None = None,
    step_w: Sequence[float] | None = None,
    step_h: Sequence[float] | None = None,
    offset: float = 0.5,
    variance: Sequence[float] = VARIANCES,
    flip: bool = True,
    clip: bool = False,
    kernel_size: int = 1,
    pad: int = 0,
    stride: int = 1,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Variable, Variable, Variable, Variable]:
    """Offsets [images, priors, 4], logits [images, priors, classes], and the priors and variances [priors, 4].

    Each feature map gets a `prior_box` and two convolutions. Each list has an entry for each map.
    """
    if not isinstance(inputs, list | tuple):
        raise fail(f"multi_box_head: inputs must be a list of feature maps, not {type(inputs).__name__}")
    if min_sizes is None and max_sizes is None:
        min_sizes, max_sizes = _size_ladder(len(inputs), base_size, min_ratio, max_ratio)
    step_w, step_h = (step_w, step_h) if steps is None else (steps, steps)

    def for_each_map(argument: str, given: Any, default: Any) -> Sequence[Any]:
        if given and (not isinstance(given, list | tuple) or len(given) < len(inputs)):
            raise fail(f"multi_box_head: {argument} must have an entry for each of {len(inputs)} inputs, not {given}")
        return given or [default] * len(inputs)

    def predict(features: Variable, channels: int) -> Variable:
        return flatten(transpose(conv2d(features, channels, kernel_size, stride, pad), [0, 2, 3, 1]))

    lists = {"min_sizes": min_sizes, "max_sizes": max_sizes, "aspect_ratios": aspect_ratios}
    shapes = zip(*(for_each_map(argument, given, ()) for argument, given in lists.items()), strict=False)
    spacings = zip(for_each_map("step_w", step_w, 0), for_each_map("step_h", step_h, 0), strict=False)
    heads = []
    for features, (least, most, ratios), spacing in zip(inputs, shapes, spacings, strict=False):
        layout = (variance, flip, clip, spacing, offset, None, min_max_aspect_ratios_order)
        boxes, variances = prior_box(features, image, least, most, ratios, *layout)
        count = boxes.shape[2]
        heads.append((predict(features, count * 4), predict(features, count * num_classes), boxes, variances))
    if len(heads) == 1:  # which Fluid leaves in these shapes
        return heads[0]
    offsets, logits, *priors = zip(*heads, strict=True)
    boxes, variances = (no_gradient(concat([flatten(x, 3) for x in each])) for each in priors)
    locations = reshape(concat(offsets, 1), [0, -1, 4])
    return locations, reshape(concat(logits, 1), [0, -1, num_classes]), boxes, variances


def ssd_loss(
    location: Variable,
    confidence: Variable,
    gt_box: Variable,
    gt_label: Variable,
    prior_box: Variable,
    prior_box_var: Variable | None = None,
    background_label: int = 0,
    overlap_threshold: float = 0.5,
    neg_pos_ratio: float = 3.0,
    neg_overlap: float = 0.5,
    loc_loss_weight: float = 1.0,
    conf_loss_weight: float = 1.0,
    match_type: str = "per_prediction",
    mining_type: str = "max_negative",
    normalize: bool = True,
    sample_size: int | None = None,
) -> Variable:
    """Each image's loss, [images, 1]. With `normalize` it is divided by the batch's number of matched priors.

    `gt_box` and `gt_label` have a sequence for each image. Matched priors learn their box and class. For each of
    them, the `neg_pos_ratio` worst priors that overlap nothing by `neg_overlap` learn the background.
    """
    require_variable("ssd_loss", confidence=confidence, gt_label=gt_label)
    if mining_type != "max_negative":
        raise fail(f"ssd_loss: mining_type must be 'max_negative', not {mining_type!r}")
    layer = LayerCall("ssd_loss")
    matches, overlaps = bipartite_match(iou_similarity(gt_box, prior_box), match_type, overlap_threshold)
    labels = reshape(gt_label, [0] * (len(gt_label.shape) - 1) + [-1, 1])

    def by_prior(x: Variable) -> Variable:
        return reshape(x, [-1, max(matches.shape[1], 0)], actual_shape=shape(matches))

    # Negatives have the label that any unmatched prior has, so the loss that picks them is also the one to learn from.
    classes, _ = target_assign(labels, matches, mismatch_value=background_label)
    class_loss = softmax_with_cross_entropy(flatten(confidence, 2), flatten(cast(classes, "int64"), 2))
    assert isinstance(class_loss, Variable)
    negatives, matches = layer.multi_op(
        "mine_hard_examples",
        {"ClsLoss": by_prior(class_loss), "MatchIndices": matches, "MatchDist": overlaps},
        {"NegIndices": 1, "UpdatedMatchIndices": 1},
        neg_pos_ratio=neg_pos_ratio,
        neg_dist_threshold=neg_overlap,
        mining_type=mining_type,
        sample_size=sample_size,
    )
    _, learns_class = target_assign(labels, matches, negatives)
    boxes, learns_box = target_assign(box_coder(prior_box, prior_box_var, gt_box), matches)
    box_loss = smooth_l1(flatten(location, 2), flatten(boxes, 2))

    def weights(x: Variable) -> Variable:
        return flatten(x if x.dtype == location.dtype else cast(x, location.dtype), 2)

    learns_box = weights(learns_box)
    total = conf_loss_weight * (class_loss * weights(learns_class)) + loc_loss_weight * (box_loss * learns_box)
    loss = reduce_sum(by_prior(total), 1, keep_dim=True)
    # A batch with no true boxes costs nothing, where Fluid's 0 / 0 would ruin the weights.
    return loss / layer.op("clip", {"X": reduce_sum(learns_box)}, min=1.0, max=3e38) if normalize else loss


def detection_output(
    loc: Variable,
    scores: Variable,
    prior_box: Variable,
    prior_box_var: Variable,
    background_label: int = 0,
    nms_threshold: float = 0.3,
    nms_top_k: int = 400,
    keep_top_k: int = 200,
    score_threshold: float = 0.01,
    nms_eta: float = 1.0,
    return_index: bool = False,
) -> Any:
    """`multiclass_nms` of the boxes and the softmax of what `multi_box_head` gives."""
    layer = LayerCall("detection_output")
    if (background_label, nms_eta) != (0, 1) and follows_fluid(
        "ignores detection_output's background_label and nms_eta"
    ):
        background_label, nms_eta = 0, 1.0
    return append_suppression(
        "multiclass_nms2" if return_index else "multiclass_nms",
        layer,
        box_coder(prior_box, prior_box_var, loc, "decode_center_size"),
        transpose(softmax(scores), [0, 2, 1]),
        return_index,
        background_label=background_label,
        nms_threshold=nms_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        score_threshold=score_threshold,
        nms_eta=nms_eta,
    )
