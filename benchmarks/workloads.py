"""The timed jobs and their seeded inputs. Runs on Python 3.7 and later."""

import itertools

import numpy as np

BATCHES = 8  # a timed pass has this many batches

# name: (job, sizes, the speed to reach as a multiple of the fastest peer's)
WORKLOADS = {
    "crf_train_one": ("crf_train", {"batch": 1, "longest": 30, "tags": 9}, 10.0),
    "crf_train_ner": ("crf_train", {"batch": 64, "longest": 50, "tags": 17}, 5.0),
    "crf_train_wide": ("crf_train", {"batch": 32, "longest": 200, "tags": 128}, 5.0),
    "crf_decode_one": ("crf_decode", {"batch": 1, "longest": 30, "tags": 9}, 4.0),
    "crf_decode_ner": ("crf_decode", {"batch": 64, "longest": 50, "tags": 17}, 4.0),
    "crf_decode_wide": ("crf_decode", {"batch": 32, "longest": 200, "tags": 128}, 14.0),
    "mlp_train_small": ("mlp_train", {"batch": 32, "width": 64, "depth": 4}, 2.0),
    "mlp_train_large": ("mlp_train", {"batch": 256, "width": 1024, "depth": 3}, 1.1),
    "lambda_train_r23": ("lambda_train", {"batch": 8, "channels": 256, "side": 14, "r": 23, "u": 1}, 10.0),
    "lambda_train_r7": ("lambda_train", {"batch": 8, "channels": 128, "side": 28, "r": 7, "u": 4}, 4.0),
    "lambda_train_global": ("lambda_train", {"batch": 8, "channels": 256, "side": 14, "r": None, "u": 1}, 1.8),
    "conv_train": ("conv_train", {"batch": 32, "side": 32, "width": 32}, 1.5),
    "tagger_train": ("tagger_train", {"batch": 32, "longest": 50, "vocab": 20000, "width": 128, "tags": 23}, 3.5),
    "tagger_infer_one": ("tagger_infer", {"batch": 1, "longest": 30, "vocab": 20000, "width": 128, "tags": 23}, 4.0),
    "tagger_infer_batch": ("tagger_infer", {"batch": 64, "longest": 50, "vocab": 20000, "width": 128, "tags": 23}, 3.3),
}


def multiply_adds(kind, size):
    """What a step needs at the least, in its matrix products and recurrences. Training makes three passes."""
    batch, width, passes = size["batch"], size.get("width"), 3 if kind.endswith("train") else 1
    if kind.startswith(("crf", "tagger")):
        rows = np.mean([len(x) for _, x, _ in itertools.islice(sequences(**size), 200)])
        return passes * rows * (size["tags"] ** 2 + (16 * width**2 + 2 * width * size["tags"] if width else 0))
    if kind == "mlp_train":  # the first layer's input has no gradient
        return batch * width * ((3 * size["depth"] - 1) * width + 30)
    if kind == "conv_train":
        return batch * 9 * size["side"] ** 2 * width * (2 * 3 + 3 * width)
    side, channels, u, reach = size["side"], size["channels"], size["u"], (size["r"] or 2 * size["side"]) // 2
    context = np.mean([min(at + reach + 1, side) - max(at - reach, 0) for at in range(side)]) ** 2
    v = channels // 4
    return 3 * batch * side**2 * (channels * (64 + (16 + v) * u) + 16 * v * (u + 4) + 4 * context * u * (16 + v))


def normal(rng, *shape):
    return rng.standard_normal(shape).astype("float32")


def sequences(batch, longest, tags, vocab=None, **_):
    """Packed batches of (lengths, emissions or word ids, labels), without end. Each has new lengths."""
    rng = np.random.RandomState(0)
    while True:
        lengths = rng.randint(max(1, longest // 5), longest + 1, batch)
        rows = int(lengths.sum())
        x = rng.randint(0, vocab, (rows, 1)).astype("int64") if vocab else normal(rng, rows, tags)
        yield lengths, x, rng.randint(0, tags, (rows, 1)).astype("int64")


def pad(packed, lengths, steps=None):
    """[rows, ...] to ([batch, steps, ...], mask)."""
    mask = np.arange(steps or lengths.max()) < lengths[:, None]
    out = np.zeros(mask.shape + packed.shape[1:], packed.dtype)
    out[mask] = packed
    return out, mask


def transition(tags):
    """Start weights, end weights, then the tag-to-tag matrix."""
    return 0.3 * normal(np.random.RandomState(1), tags + 2, tags)


def labelled(batch, *shape):
    rng = np.random.RandomState(0)
    return [(normal(rng, batch, *shape), rng.randint(0, 10, (batch, 1)).astype("int64")) for _ in range(BATCHES)]
