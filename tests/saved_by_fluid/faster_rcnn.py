"""A small Faster R-CNN with a feature pyramid and a mask head, which finds red and green rectangles.

python faster_rcnn.py save models/faster_rcnn    with Python 3.7 and PaddlePaddle 1.8.5: makes the fixtures
graphcore run faster_rcnn.py save FOLDER
python faster_rcnn.py check FOLDER               with PaddlePaddle: does it read what we write?
"""

import contextlib
import os
import sys
import traceback
import zlib

import numpy as np

SIDE, SCALE, CLASSES, WIDTH, LEVELS, MASK = 48, 1.5, 3, 8, (2, 3), 4


def batch(fluid, seed, count=2):
    """One or two rectangles an image. Ground truth is in the pixels of an original that is `SCALE` times smaller."""
    rng = np.random.RandomState(seed)
    images, lengths, boxes = 0.1 * rng.randn(count, 2, SIDE, SIDE), rng.randint(1, 3, count).tolist(), []
    classes = rng.randint(1, CLASSES, (sum(lengths), 1))
    for image, length in zip(images, lengths):
        for half in rng.permutation(2)[:length]:
            width, height = rng.randint(10, SIDE // 2 - 1, 2)
            left, top = half * SIDE // 2 + rng.randint(SIDE // 2 - width), rng.randint(SIDE - height)
            image[classes[len(boxes), 0] - 1, top : top + height, left : left + width] += 1
            boxes.append(np.array([left, top, left + width - 1, top + height - 1]) / SCALE)
    outlines = np.array(boxes)[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 2)

    def by_image(array, dtype, *levels):
        return fluid.create_lod_tensor(np.array(array, dtype), [lengths, *levels], fluid.CPUPlace())

    return {
        "image": images.astype("float32"),
        "im_info": np.tile(np.float32([SIDE, SIDE, SCALE]), (count, 1)),
        "boxes": by_image(boxes, "float32"),
        "classes": by_image(classes, "int32"),
        "crowds": by_image(0 * classes, "int32"),
        "outlines": by_image(outlines, "float32", [1] * len(boxes), [4] * len(boxes)),
    }


def conv(layers, x, name, channels, size=3, stride=1, act="relu"):
    return layers.conv2d(x, channels, size, stride, size // 2, param_attr=name + "_w", bias_attr=name + "_b", act=act)


def dense(layers, x, name, size, act=None):
    return layers.fc(x, size, param_attr=name + "_w", bias_attr=name + "_b", act=act)


def propose(fluid):
    """The pyramid, the proposals, and the proposal network's deltas, logits, anchors and variances."""
    layers, im_info = fluid.layers, fluid.data("im_info", [None, 3])
    x = conv(layers, fluid.data("image", [None, 2, SIDE, SIDE]), "stem", WIDTH, stride=2)
    fine = conv(layers, x, "fine", WIDTH, stride=2)
    coarse = conv(layers, fine, "coarse", WIDTH, stride=2)
    pyramid, proposed, raw = [fine + layers.resize_nearest(coarse, scale=2), coarse], [], []
    for level, features in zip(LEVELS, pyramid):
        hidden = conv(layers, features, "rpn", WIDTH)
        logits, deltas = (conv(layers, hidden, name, 3 * n, 1, act=None) for name, n in (("object", 1), ("move", 4)))
        anchors = layers.anchor_generator(features, 6 * level, [0.5, 1, 2], [1.0] * 4, [2**level] * 2)
        proposed.append(layers.generate_proposals(layers.sigmoid(logits), deltas, im_info, *anchors, 60, 16, 0.7))
        rows = [layers.reshape(layers.transpose(x, [0, 2, 3, 1]), [0, -1, n]) for x, n in ((deltas, 4), (logits, 1))]
        raw.append(rows + [layers.reshape(each, [-1, 4]) for each in anchors])
    rois = layers.collect_fpn_proposals(*map(list, zip(*proposed)), *LEVELS, 200)
    return pyramid, im_info, rois, [layers.concat(list(x), axis) for x, axis in zip(zip(*raw), (1, 1, 0, 0))]


def pool(layers, pyramid, rois):
    parts, restore_index = layers.distribute_fpn_proposals(rois, *LEVELS, 3, 16)
    pooled = [layers.roi_align(x, part, MASK, MASK, 0.5**k, 2) for x, part, k in zip(pyramid, parts, LEVELS)]
    return layers.lod_reset(layers.gather(layers.concat(pooled), restore_index), rois)


def box_head(layers, pyramid, rois):
    hidden = dense(layers, pool(layers, pyramid, rois), "hidden", 24, "relu")
    return dense(layers, hidden, "class", CLASSES), dense(layers, hidden, "box", 4 * CLASSES)


def losses(fluid, use_random):
    layers, (pyramid, im_info, proposals, raw) = fluid.layers, propose(fluid)
    boxes, outlines = fluid.data("boxes", [None, 4], lod_level=1), fluid.data("outlines", [None, 2], lod_level=3)
    classes, crowds = (fluid.data(name, [None, 1], "int32", 1) for name in ("classes", "crowds"))
    logits, deltas, labels, targets, weights = layers.rpn_target_assign(
        *raw, boxes, crowds, im_info, 64, rpn_positive_overlap=0.5, use_random=use_random
    )
    costs = [layers.sigmoid_cross_entropy_with_logits(logits, layers.cast(labels, "float32"))]
    costs.append(layers.smooth_l1(deltas, targets, weights, weights, 3.0))
    rois, labels, *targets = layers.generate_proposal_labels(
        proposals, classes, crowds, boxes, im_info, 24, 0.5, 0.5, class_nums=CLASSES, use_random=use_random
    )
    logits, deltas = box_head(layers, pyramid, rois)
    costs.append(layers.softmax_with_cross_entropy(logits, layers.cast(labels, "int64")))
    costs.append(layers.smooth_l1(deltas, *targets))
    rois, _, masks = layers.generate_mask_labels(im_info, classes, crowds, outlines, rois, labels, CLASSES, MASK)
    logits = layers.flatten(conv(layers, pool(layers, pyramid, rois), "mask", CLASSES, 1, act=None))
    costs.append(layers.sigmoid_cross_entropy_with_logits(logits, layers.cast(masks, "float32"), -1))
    return [layers.mean(cost) for cost in costs]


def detections(fluid):
    layers, (pyramid, im_info, rois, _) = fluid.layers, propose(fluid)
    logits, deltas = box_head(layers, pyramid, rois)
    originals = rois / layers.sequence_expand(layers.slice(im_info, [1], [2], [3]), rois)
    deltas = layers.reshape(deltas, [-1, CLASSES, 4])
    boxes = layers.box_coder(originals, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size", False, axis=1)
    return layers.multiclass_nms(layers.box_clip(boxes, im_info), layers.softmax(logits), 0.5, -1, 4, 0.3, False)


@contextlib.contextmanager
def fresh_programs(fluid):
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        yield


def train(fluid, exe, steps, use_random=False):
    """Each step's five losses, from weights that depend only on their names. The weights stay in the scope."""
    with fresh_programs(fluid):
        costs = losses(fluid, use_random)
        fluid.optimizer.Adam(0.01).minimize(fluid.layers.sums(costs))
        exe.run(fluid.default_startup_program())
        for parameter in fluid.default_main_program().all_parameters():
            weights = 0.1 * np.random.RandomState(zlib.crc32(parameter.name.encode())).randn(*parameter.shape)
            fluid.global_scope().find_var(parameter.name).get_tensor().set(weights.astype("float32"), exe.place)
        return np.array([np.ravel(exe.run(feed=batch(fluid, step), fetch_list=costs)) for step in range(steps)])


def export(fluid, exe, folder):
    with fresh_programs(fluid):
        fluid.io.save_inference_model(folder, ["image", "im_info"], [detections(fluid)], exe, params_filename="params")


def detect(fluid, exe, folder, feed):
    """Rows of (class, score, box), and each image's offset in them."""
    with fluid.scope_guard(fluid.Scope()):
        program, names, targets = fluid.io.load_inference_model(folder, exe, params_filename="params")
        (found,) = exe.run(program, {name: feed[name] for name in names}, targets, return_numpy=False)
        return np.array(found), found.lod()[0]


def save(fluid, exe, folder):
    history = train(fluid, exe, 300)
    export(fluid, exe, folder)
    found, offsets = detect(fluid, exe, folder, batch(fluid, 1000, 4))
    np.savez(os.path.join(folder, "expected"), losses=history[:3], found=found, offsets=offsets)


def check(fluid, exe, folder):
    with np.load(os.path.join(folder, "expected.npz")) as expected:
        found, offsets = detect(fluid, exe, folder, batch(fluid, 1000, 4))
        np.testing.assert_array_equal(offsets, expected["offsets"])
        np.testing.assert_allclose(found, expected["found"], rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(train(fluid, exe, 3), expected["losses"], rtol=1e-3)


if __name__ == "__main__":
    from paddle import fluid

    traceback.format_stack = lambda: []  # Fluid would write this machine's paths into every op
    {"save": save, "check": check}[sys.argv[1]](fluid, fluid.Executor(fluid.CPUPlace()), sys.argv[2])
