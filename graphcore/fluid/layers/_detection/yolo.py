"""YOLOv3's head, which is [images, anchors * (5 + classes), height, width]. `anchors` are widths and heights."""

from collections.abc import Sequence

from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.layers._detection.gradient_free import without_gradients
from graphcore.program.variable import Variable


def yolo_box(
    x: Variable,
    img_size: Variable,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> tuple[Variable, Variable]:
    """The boxes, [images, M, 4] in the pixels of each `img_size` (height, width), and scores, [images, M, classes].

    Both are zero where the objectness is below `conf_thresh`.
    """
    attrs = {"anchors": anchors, "class_num": class_num, "conf_thresh": conf_thresh, "clip_bbox": clip_bbox}
    attrs |= {"downsample_ratio": downsample_ratio, "scale_x_y": scale_x_y}
    inputs = {"X": x, "ImgSize": img_size}
    boxes, scores = without_gradients(LayerCall("yolo_box", name), "yolo_box", inputs, "Boxes Scores", **attrs)
    return boxes, scores


def yolov3_loss(
    x: Variable,
    gt_box: Variable,
    gt_label: Variable,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Variable | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Variable:
    """Each image's loss, for a head that has the anchors numbered in `anchor_mask`.

    `gt_box` is [images, boxes, 4]: centres and sizes as shares of the image, padded with zeros. Each is to be found by
    the anchor nearest its shape, and counts `gt_score` times. Other cells are to find nothing, unless their box
    overlaps a true one by over `ignore_thresh`.
    """
    inputs = {"X": x, "GTBox": gt_box, "GTLabel": gt_label, "GTScore": gt_score}
    attrs = {"anchors": anchors, "anchor_mask": anchor_mask, "class_num": class_num, "ignore_thresh": ignore_thresh}
    attrs |= {"downsample_ratio": downsample_ratio, "use_label_smooth": use_label_smooth, "scale_x_y": scale_x_y}
    outputs = {"Loss": 1, "ObjectnessMask": 1, "GTMatchMask": 1}
    return LayerCall("yolov3_loss", name).multi_op("yolov3_loss", inputs, outputs, **attrs)[0]
