"""The jobs of layers.py that take sequences, and the metrics over them."""

from layer_inputs import CLASSES, WIDTH


def pooling(kind):
    return lambda layers, b: layers.sequence_pool(b.vectors(), kind)


def sliced(layers, b):
    return layers.sequence_slice(b.vectors(), b.numbers(b.lengths[:, None] // 4), b.numbers(b.lengths[:, None] // 2))


def auc(layers, b):
    scores = b.input(b.rng.rand(b.count, 2).astype("float32"))
    return layers.auc(scores, b.numbers(b.rng.randint(0, 2, (b.count, 1))))[:2]


JOBS = {
    **{"sequence_pool " + kind: pooling(kind) for kind in ("sum", "average", "max", "last")},
    "sequence_softmax": lambda layers, b: layers.sequence_softmax(b.vectors(1)),
    "sequence_conv": lambda layers, b: layers.sequence_conv(b.vectors(), WIDTH),
    "row_conv": lambda layers, b: layers.row_conv(b.vectors(), 4),
    "sequence_expand": lambda layers, b: layers.sequence_expand(b.dense(WIDTH), b.vectors(1, False)),
    "sequence_expand_as": lambda layers, b: layers.sequence_expand_as(b.dense(WIDTH), b.vectors(1, False)),
    "sequence_concat": lambda layers, b: layers.sequence_concat([b.vectors(), b.vectors()]),
    "sequence_slice": sliced,
    "sequence_reverse": lambda layers, b: layers.sequence_reverse(b.vectors()),
    "sequence_reshape": lambda layers, b: layers.sequence_reshape(b.vectors(), WIDTH // 2),
    "sequence_scatter": lambda layers, b: layers.sequence_scatter(b.dense(WIDTH), b.tokens(WIDTH), b.vectors(1)),
    "sequence_pad": lambda layers, b: layers.sequence_pad(b.vectors(), layers.zeros([1], "float32"), 40),
    "sequence_unpad": lambda layers, b: layers.sequence_unpad(b.dense(40, WIDTH), b.numbers(b.lengths)),
    "sequence_mask": lambda layers, b: layers.sequence_mask(b.numbers(b.lengths)),
    "sequence_enumerate": lambda layers, b: layers.sequence_enumerate(b.tokens(1000), 3),
    "lod_reset": lambda layers, b: layers.lod_reset(b.vectors(), b.tokens(2)),
    "im2sequence": lambda layers, b: layers.im2sequence(b.dense(16, 4, 25), [4, 1]),
    "warpctc": lambda layers, b: layers.warpctc(b.vectors(CLASSES), b.tokens(CLASSES - 1, 3, "int32"), CLASSES - 1),
    "ctc_greedy_decoder": lambda layers, b: layers.ctc_greedy_decoder(b.vectors(CLASSES, False), 0),
    "edit_distance": lambda layers, b: layers.edit_distance(b.tokens(CLASSES), b.tokens(CLASSES)),
    "chunk_eval": lambda layers, b: layers.chunk_eval(b.tokens(9), b.tokens(9), "IOB", 4),
    "auc": auc,
    "dynamic_lstm": lambda layers, b: layers.dynamic_lstm(b.vectors(4 * WIDTH), 4 * WIDTH)[0],
    "dynamic_lstmp": lambda layers, b: layers.dynamic_lstmp(b.vectors(4 * WIDTH), 4 * WIDTH, WIDTH // 2)[0],
    "dynamic_gru": lambda layers, b: layers.dynamic_gru(b.vectors(3 * WIDTH), WIDTH),
}
