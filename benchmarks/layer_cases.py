"""The jobs of layers.py that are one layer on dense tensors.

A row is a job's name, which begins with the layer's, and the layer's arguments. An argument that is a function
is called with the Batch.
"""

import numpy as np
from layer_inputs import CLASSES, WIDTH

WIDE, VOCABULARY = 1000, 10000


def rows(*row, **options):
    return lambda b: b.floats(b.count, *row, **options)


def fixed(*shape, **options):
    return lambda b: b.floats(*shape, fixed=True, **options)


def integers(high, *row, **options):
    return lambda b: b.integers(high, *row, **options)


def images(channels=16, **options):
    return lambda b: b.images(channels, **options)


def volumes(b):
    return b.floats(b.image_count, 8, 4, b.side // 2 * 2, b.side // 2 * 2)


def shape(b):
    return [b.count, WIDE]


def sides(factor, *leading):
    return lambda b: [*leading, int(factor * b.side), int(factor * b.side)]


def order(b):
    return b.numbers(b.rng.permutation(b.count))


def places(b):
    return b.numbers(b.rng.randint(0, min(b.count, 20), (b.count, 2)))


X, CONSTANT, POSITIVE = rows(WIDE), rows(WIDE, gradient=False), rows(WIDE, low=0.1)
CUBE, NARROW, COLUMN = rows(20, 50), rows(WIDTH), rows(1)
TARGET, CHANCE = rows(WIDE, low=0, gradient=False), rows(1, low=0.1, high=0.9)
FLAG, LABEL, INTEGERS = integers(2, 1, dtype="float32"), integers(WIDE, 1), integers(100, WIDE, low=1)
MASK, IMAGES, SQUARES = integers(2, WIDE, dtype="bool"), images(), rows(32, 32)

ELEMENTWISE = [
    *[(name, X) for name in ("abs", "acos", "asin", "atan", "ceil", "cos", "elu", "erf", "exp", "floor", "gelu")],
    *[(name, X) for name in ("hard_shrink", "hard_sigmoid", "hard_swish", "leaky_relu", "logsigmoid", "mish")],
    *[(name, X) for name in ("relu", "relu6", "round", "selu", "sigmoid", "sin", "soft_relu", "softplus")],
    *[(name, X) for name in ("softshrink", "softsign", "square", "stanh", "swish", "tanh", "tanh_shrink")],
    *[(name, POSITIVE) for name in ("log", "log1p", "reciprocal", "rsqrt", "sqrt")],
    ("gelu approximate", X, True),
    ("brelu", X, -0.5, 0.5),
    ("thresholded_relu", X, 0.5),
    ("sign", CONSTANT),
    ("pow", POSITIVE, 1.5),
    ("scale", X, 2.0, 1.0),
    ("clip", X, -0.5, 0.5),
    ("clamp", X, -0.5, 0.5),
    ("cast", X, "float64"),
    ("cast to int32", CONSTANT, "int32"),
    ("addcmul", X, X, X),
    ("sum", [X, X, X]),
    ("sums", [X, X]),
    ("dropout", X, 0.3),
    ("dropout test", CONSTANT, 0.3, True),
    *[("elementwise_" + name, POSITIVE, POSITIVE) for name in ("add", "sub", "mul", "div", "max", "min", "pow")],
    ("elementwise_add bias", X, fixed(WIDE)),
    ("elementwise_mul channels", IMAGES, fixed(16), 1),
    ("elementwise_mod", INTEGERS, INTEGERS),
    ("elementwise_floordiv", INTEGERS, INTEGERS),
    *[(name, CONSTANT, CONSTANT) for name in ("equal", "not_equal", "less_than", "less_equal", "greater_than")],
    *[(name, CONSTANT, CONSTANT) for name in ("greater_equal", "elementwise_equal", "allclose")],
    *[(name, CONSTANT) for name in ("has_inf", "has_nan", "isfinite")],
    *[("logical_" + name, MASK, MASK) for name in ("and", "or", "xor")],
    ("logical_not", MASK),
]

REDUCTIONS = [
    *[("reduce_" + name, X) for name in ("sum", "mean", "max")],
    *[("reduce_%s rows" % name, X, 1) for name in ("sum", "mean", "max", "min")],
    *[("reduce_%s middle" % name, CUBE, 1) for name in ("sum", "max")],
    ("reduce_sum columns", X, 0),
    ("reduce_prod", rows(20, 50, low=0.8, high=1.2), 1),
    ("reduce_all", MASK, 1),
    ("reduce_any", MASK, 1),
    ("mean", X),
    ("logsumexp", X, 1),
    ("softmax", X),
    ("softmax channels", IMAGES, False, None, 1),
    ("log_softmax", X),
    ("cumsum", X, 1),
    ("clip_by_norm", rows(4, gradient=False), 1.0),  # Fluid takes quadratic time
    ("l2_normalize", X, 1),
    ("cos_sim", X, X),
    ("dist", X, X),
    ("argmax", CONSTANT, 1),
    ("argmin", CONSTANT, 0),
    ("argsort", rows(100, gradient=False)),
    ("topk", CONSTANT, 5),
    ("nonzero", MASK),
    ("where", MASK),
    ("unique", lambda b: b.numbers(b.rng.randint(0, WIDE, 100 * b.count))),
    ("unique_with_counts", lambda b: b.numbers(b.rng.randint(0, WIDE, 100 * b.count))),
    ("accuracy", CONSTANT, LABEL),
    ("mean_iou", integers(20, WIDE, dtype="int32"), integers(20, WIDE, dtype="int32"), 20),
]

PRODUCTS = [
    ("fc", rows(256), 256),
    ("mul", rows(256), fixed(256, 100)),
    ("matmul", rows(25, WIDTH), rows(25, WIDTH), False, True),
    ("bmm", CUBE, rows(50, 20)),
    ("addmm", fixed(100, 100), fixed(100, 256), fixed(256, 100)),
    ("bilinear_tensor_product", NARROW, NARROW, 16),
    ("dot", X, X),
    ("fsp_matrix", IMAGES, IMAGES),
    ("kron", rows(16), fixed(4, 4)),
    ("trace", SQUARES, 0, 1, 2),
    ("cross", rows(3, 100), rows(3, 100), 1),
    ("spectral_norm", rows(256, fixed=True)),
    ("gru_unit", rows(3 * WIDTH), NARROW, 3 * WIDTH),
    ("lstm_unit", NARROW, NARROW, NARROW),
    ("add_position_encoding", CUBE, 1.0, 1.0),
]

LOSSES = [
    ("cross_entropy", POSITIVE, LABEL),
    ("cross_entropy soft", POSITIVE, TARGET, True),
    ("softmax_with_cross_entropy", X, LABEL),
    ("softmax_with_cross_entropy soft", X, lambda b: b.input(np.full(shape(b), 1 / WIDE, "float32")), True),
    ("sigmoid_cross_entropy_with_logits", X, TARGET),
    ("sigmoid_focal_loss", X, integers(WIDE, 1, dtype="int32"), lambda b: b.numbers(np.array([3]), "int32")),
    ("bpr_loss", X, LABEL),
    ("center_loss", NARROW, integers(CLASSES, 1), CLASSES, 0.1, None),
    ("dice_loss", POSITIVE, LABEL),
    ("label_smooth", TARGET),
    (
        "npair_loss",
        *[rows(WIDTH, fixed=True)] * 2,
        lambda b: b.input(np.arange(b.count, dtype="f") % 3, shape=[b.count]),
    ),
    ("huber_loss", COLUMN, COLUMN, 0.5),
    ("kldiv_loss", X, TARGET),
    ("log_loss", CHANCE, FLAG),
    ("margin_rank_loss", FLAG, COLUMN, COLUMN),
    ("rank_loss", FLAG, COLUMN, COLUMN),
    ("teacher_student_sigmoid_loss", COLUMN, FLAG),
    ("mse_loss", X, CONSTANT),
    ("square_error_cost", X, CONSTANT),
    ("smooth_l1", X, CONSTANT),
    ("hsigmoid", NARROW, LABEL, WIDE),
    ("nce", NARROW, LABEL, WIDE),
    ("sampled_softmax_with_cross_entropy", X, LABEL, 20),
]

MOVES = [
    ("assign", X),
    ("reshape", X, [-1, 20, 50]),
    ("flatten", CUBE),
    ("squeeze", rows(1, WIDE), [1]),
    ("unsqueeze", X, [1]),
    ("transpose", CUBE, [0, 2, 1]),
    ("transpose heads", rows(16, 4, 16), [0, 2, 1, 3]),
    ("t", X),
    ("expand", rows(1, 50), [1, 20, 1]),
    ("expand_as", rows(50, gradient=False), CONSTANT),
    ("concat", [X, NARROW, NARROW], 1),
    ("split", X, 4),
    ("stack", [rows(250)] * 4, 1),
    ("unstack", rows(4, 250), 1),
    ("slice", CUBE, [1, 2], [2, 5], [18, 45]),
    ("strided_slice", CUBE, [2], [0], [50], [2]),
    ("crop", CUBE, lambda b: [b.count, 16, 40], [0, 2, 5]),
    ("crop_tensor", CUBE, lambda b: [b.count, 16, 40], [0, 2, 5]),
    ("pad", CUBE, [0, 0, 1, 1, 2, 2]),
    ("pad_constant_like", rows(24, 56, gradient=False), CUBE),
    ("flip", X, [1]),
    ("reverse", CUBE, 1),
    ("roll", X, 3, 1),
    ("tril", SQUARES),
    ("triu", SQUARES),
    ("diag", rows(gradient=False)),
    ("diag_embed", rows(32, gradient=False)),
    ("meshgrid", [rows(), fixed(100)]),
    ("embedding", integers(VOCABULARY, 25, 1), [VOCABULARY, WIDTH]),
    ("gather", X, order),
    ("gather_nd", CUBE, places),
    ("index_select", X, integers(WIDE), 1),
    ("index_sample", X, integers(WIDE, 100)),
    ("multiplex", [X, X, X], integers(3, 1, dtype="int32")),
    ("scatter", X, order, X),
    ("scatter_nd", places, rows(50), lambda b: [b.count, 20, 50]),
    ("scatter_nd_add", CUBE, places, rows(50)),
    ("one_hot", LABEL, WIDE),
    ("shard_index", LABEL, WIDE, 4, 1),
    ("gather_tree", *[lambda b: b.numbers(b.rng.randint(0, 4, (30, b.count, 4)))] * 2),
    *[(name, CONSTANT) for name in ("shape", "size", "rank", "is_empty")],
]

CREATION = [
    *[(name, shape, "float32") for name in ("zeros", "ones")],
    *[(name, CONSTANT) for name in ("zeros_like", "ones_like")],
    ("fill_constant", shape, "float32", 2.0),
    ("fill_constant_batch_size_like", CONSTANT, [-1, WIDE], "float32", 2.0),
    ("full", shape, 2.0),
    ("full_like", CONSTANT, 2.0),
    ("increment", fixed(1, gradient=False), 1.0, False),
    ("eye", lambda b: b.count),
    *[(name, 0, lambda b: 100 * b.count, 1, "float32") for name in ("range", "arange")],
    ("linspace", 0, 1, lambda b: 100 * b.count, "float32"),
    *[(name, shape) for name in ("uniform_random", "gaussian_random", "randn")],
    *[(name + "_random_batch_size_like", CONSTANT, [-1, WIDE]) for name in ("uniform", "gaussian")],
    ("randint", 0, 100, shape),
    ("randperm", lambda b: 100 * b.count),
    ("sampling_id", rows(WIDE, low=0, high=2 / WIDE, gradient=False)),
    ("autoincreased_step_counter",),
    *[(name + "_decay", 0.1, 100, 0.9) for name in ("exponential", "natural_exp", "inverse_time")],
    ("polynomial_decay", 0.1, 100),
    ("cosine_decay", 0.1, 100, 10),
    ("noam_decay", 512, 100),
    ("piecewise_decay", [100, 200], [0.1, 0.01, 0.001]),
    ("linear_lr_warmup", 0.1, 100, 0.01, 0.1),
]

VISION = [
    ("conv2d", IMAGES, 16, 3, 1, 1),
    ("conv2d depthwise", IMAGES, 16, 3, 1, 1, 1, 16),
    ("conv2d_transpose", IMAGES, 16, None, 2, 0, 2),
    ("conv3d", volumes, 8, 3),
    ("conv3d_transpose", volumes, 8, None, 2),
    ("deformable_conv", images(4), images(18), images(9), 16, 3, 1, 1, 1, 1, 1, 1),
    *[("pool2d " + kind, IMAGES, 2, kind, 2) for kind in ("max", "avg")],
    ("pool3d", volumes, 2, "max", 2),
    ("adaptive_pool2d", IMAGES, 3, "avg"),
    ("adaptive_pool3d", volumes, 2, "avg"),
    ("maxout", IMAGES, 2),
    *[(name, IMAGES) for name in ("batch_norm", "lrn")],
    ("instance_norm", rows(4, 4, 4)),  # Fluid takes quadratic time in the pixels
    ("inplace_abn", images(gradient=False)),
    ("group_norm", IMAGES, 4),
    ("layer_norm", X),
    ("affine_channel", IMAGES, fixed(16), fixed(16)),
    ("prelu", IMAGES, "channel"),
    *[(name, IMAGES, sides(1.5)) for name in ("image_resize", "interpolate", "resize_bilinear", "resize_nearest")],
    ("image_resize_short", IMAGES, lambda b: b.side // 2),
    ("resize_trilinear", volumes, sides(1.5, 6)),
    ("pad2d", IMAGES, [1, 1, 1, 1]),
    ("pad2d reflect", IMAGES, [1, 1, 1, 1], "reflect"),
    ("pixel_shuffle", IMAGES, 2),
    ("shuffle_channel", IMAGES, 4),
    ("space_to_depth", IMAGES, 2),
    ("temporal_shift", IMAGES, lambda b: b.image_count),
    ("unfold", images(4), [3, 3]),
    ("random_crop", images(gradient=False), sides(0.75, 16)),
    ("affine_grid", lambda b: b.floats(b.image_count, 2, 3), lambda b: [b.image_count, 16, b.side, b.side]),
    ("grid_sampler", IMAGES, lambda b: b.floats(b.image_count, b.side, b.side, 2)),
]


def _made(argument, b):
    if isinstance(argument, list):
        return [_made(each, b) for each in argument]
    return argument(b) if callable(argument) else argument


def jobs(table):
    def job(name, *arguments):
        return lambda layers, b: getattr(layers, name.split()[0])(*_made(list(arguments), b))

    return {row[0]: job(*row) for row in table}
