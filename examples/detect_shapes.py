"""Train a small SSD or YOLOv3 to find squares, discs and triangles, and score it on pictures that it has not seen."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import numpy as np

from graphcore import fluid

layers = fluid.layers

SIDE, BATCH, MOST_SHAPES = 64, 16, 3
# Whether a pixel is inside each shape, in a box that runs from -1 to 1 both ways.
SHAPES = {
    "square": lambda x, y: np.maximum(abs(x), abs(y)) <= 1,
    "disc": lambda x, y: x * x + y * y <= 1,
    "triangle": lambda x, y: (2 * abs(x) <= y + 1) & (y <= 1),
}
CLASSES = 1 + len(SHAPES)  # class 0 is the background
ANCHORS = [14, 14, 18, 18, 23, 23, 29, 29]


def draw_batch(rng: np.random.RandomState, count: int = BATCH) -> dict[str, object]:
    """Noisy pictures, each with up to one shape in each quarter, and their boxes as each detector wants them."""
    images = rng.uniform(0, 0.3, (count, 3, SIDE, SIDE)).astype("float32")
    centred, labels = np.zeros((count, MOST_SHAPES, 4), "float32"), np.zeros((count, MOST_SHAPES), "int32")
    y, x = (np.indices((SIDE, SIDE)) + 0.5) / SIDE
    for index, image in enumerate(images):
        for slot, quarter in enumerate(rng.permutation(4)[: rng.randint(1, MOST_SHAPES + 1)]):
            size, kind = rng.uniform(0.2, 0.48), rng.randint(len(SHAPES))
            centre = np.array(divmod(quarter, 2)) / 2 + rng.uniform(size / 2, 0.5 - size / 2, 2)
            inside = list(SHAPES.values())[kind](2 * (x - centre[0]) / size, 2 * (y - centre[1]) / size)
            image[:, inside] = rng.uniform(0.4, 1, (3, 1))
            centred[index, slot], labels[index, slot] = (*centre, size, size), kind + 1
    centres, sizes = np.split(centred[labels > 0], 2, 1)
    lengths, place = [(labels > 0).sum(1).tolist()], fluid.CPUPlace()
    return {
        "images": images,
        "boxes": fluid.create_lod_tensor(np.hstack([centres - sizes / 2, centres + sizes / 2]), lengths, place),
        "labels": fluid.create_lod_tensor(labels[labels > 0][:, None], lengths, place),
        "padded_boxes": centred,
        "padded_labels": labels,
    }


def feature_maps(images: fluid.Variable) -> list[fluid.Variable]:
    """Maps with a cell for each 8 pixels, and for each 16."""
    maps = [images]
    for channels, stride in [(16, 2), (32, 2), (32, 2), (32, 1), (64, 2), (64, 1)]:
        mixed = layers.conv2d(maps[-1], channels, 3, stride, 1, bias_attr=False)
        maps.append(layers.batch_norm(mixed, act="relu"))
    return [maps[4], maps[6]]


def ssd(inputs: dict[str, fluid.Variable]) -> tuple[fluid.Variable, fluid.Variable]:
    """The loss, and the detections."""
    sizes = {"min_sizes": [14.0, 23.0], "max_sizes": [23.0, 36.0], "aspect_ratios": [1.0, 1.0]}
    maps = feature_maps(inputs["images"])
    offsets, logits, *priors = layers.multi_box_head(
        maps, inputs["images"], SIDE, CLASSES, kernel_size=3, pad=1, **sizes
    )
    loss = layers.ssd_loss(offsets, logits, inputs["boxes"], inputs["labels"], *priors)
    return layers.reduce_sum(loss), layers.detection_output(offsets, logits, *priors, keep_top_k=20)


def yolo(inputs: dict[str, fluid.Variable]) -> tuple[fluid.Variable, fluid.Variable]:
    """The loss, and the detections."""
    truths = inputs["padded_boxes"], inputs["padded_labels"]
    weights = layers.cast(inputs["padded_labels"] > 0, "float32")
    sizes = layers.fill_constant_batch_size_like(inputs["images"], [-1, 2], "int32", SIDE)
    losses, boxes, scores = [], [], []
    for level, features in enumerate(feature_maps(inputs["images"])):
        head, stride = layers.conv2d(features, 2 * (5 + CLASSES), 3, padding=1), 8 << level
        mask, anchors = [2 * level, 2 * level + 1], ANCHORS[4 * level : 4 * level + 4]
        losses.append(layers.mean(layers.yolov3_loss(head, *truths, ANCHORS, mask, CLASSES, 0.7, stride, weights)))
        pixels, chances = layers.yolo_box(head, sizes, anchors, CLASSES, 0.01, stride)
        boxes.append(pixels / SIDE)
        scores.append(layers.transpose(chances, [0, 2, 1]))
    return layers.sums(losses), layers.multiclass_nms(layers.concat(boxes, 1), layers.concat(scores, 2), 0.01, 100, 20)


MODELS = {"ssd": ssd, "yolo": yolo}


def declare_inputs() -> dict[str, fluid.Variable]:
    return {
        "images": fluid.data("images", [None, 3, SIDE, SIDE]),
        "boxes": fluid.data("boxes", [None, 4], lod_level=1),
        "labels": fluid.data("labels", [None, 1], "int32", lod_level=1),
        "padded_boxes": fluid.data("padded_boxes", [None, MOST_SHAPES, 4]),
        "padded_labels": fluid.data("padded_labels", [None, MOST_SHAPES], "int32"),
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--steps", type=int, default=600, help="batches to learn from (default: %(default)s)")
    args = parser.parse_args(argv)
    if args.steps < 1:
        parser.error("--steps must be 1 or more")

    fluid.default_startup_program().random_seed = 1
    inputs = declare_inputs()
    loss, detections = MODELS[args.model](inputs)
    testing = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.Adam(layers.polynomial_decay(0.01, args.steps)).minimize(loss)
    with fluid.program_guard(testing):
        scored = [testing.global_block().var(each.name) for each in (detections, inputs["labels"], inputs["boxes"])]
        metric = fluid.metrics.DetectionMAP(*scored, class_num=CLASSES)

    exe, rng = fluid.Executor(fluid.CPUPlace()), np.random.RandomState(0)
    exe.run(fluid.default_startup_program())
    for step in range(1, args.steps + 1):
        (cost,) = exe.run(feed=draw_batch(rng), fetch_list=[loss])
        if step % 100 == 0:
            print(f"step {step}: loss {cost.item():.3f}")
    for _ in range(16):
        (precision,) = exe.run(testing, draw_batch(rng), [metric.accum_map])
    print(f"mean average precision on {16 * BATCH} new pictures: {precision.item():.3f}")


if __name__ == "__main__":
    main()
