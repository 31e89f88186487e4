"""Seeded random programs, built through whichever `fluid` is given. Runs on Python 3.7 and later.

A step takes a variable and gives another. The steps keep clear of the differences that the docs list.
"""

import numpy as np

UNARY = "relu tanh sigmoid abs square softsign softplus gelu swish sin cos atan erf logsigmoid tanh_shrink"
UNARY += " hard_sigmoid relu6 leaky_relu elu selu brelu stanh softshrink hard_shrink thresholded_relu"
ACTS = [None, "relu", "tanh", "sigmoid"]


class Builder:
    def __init__(self, fluid, seed):
        self.fluid, self.layers, self.rng = fluid, fluid.layers, np.random.RandomState(seed)
        self.batch, self.inputs, self.made, self.story = self.pick(2, 3, 5), [], [], []

    def pick(self, *choices):
        return choices[self.rng.randint(len(choices))]

    def flip(self):
        return self.pick(False, True)

    def axis(self, x):
        """Any but the batch's."""
        return int(self.rng.randint(1, len(x.shape)))

    def data(self, row, dtype="float32", lod_level=0):
        self.inputs.append(self.fluid.data("in%d" % len(self.inputs), [-1, *row], dtype, lod_level))
        self.inputs[-1].stop_gradient = dtype != "float32"
        return self.inputs[-1]

    def feed(self):
        lengths, feed = self.rng.randint(1, 6, self.batch).tolist(), {}
        for x in self.inputs:
            shape = (sum(lengths) if x.lod_level else self.batch, *x.shape[1:])
            array = self.rng.randint(0, 3, shape) if x.stop_gradient else self.rng.randn(*shape).astype("float32")
            feed[x.name] = (
                self.fluid.create_lod_tensor(array, [lengths], self.fluid.CPUPlace()) if x.lod_level else array
            )
        return feed

    def weights(self, *shape):
        return self.layers.create_parameter(list(shape), "float32")

    def untied(self, x):
        """Fluid does not share a gradient among tied extremes."""
        return self.layers.elementwise_add(x, self.data(x.shape[1:], lod_level=self.is_sequence))

    def like(self, x):
        """An earlier variable of the same shape and lengths, or a new one."""
        fitting = [y for y, is_sequence in self.made if y.shape == x.shape and is_sequence == self.is_sequence]
        return self.pick(*fitting, None) or self.data(x.shape[1:], lod_level=self.is_sequence)

    def build(self):
        rank, self.is_sequence = self.pick((2, 0), (3, 0), (4, 0), (2, 1))
        x = self.data([self.pick(2, 3, 4, 6) for _ in range(rank - 1)], lod_level=self.is_sequence)
        for _ in range(self.rng.randint(2, 9)):
            self.made.append((x, self.is_sequence))
            own = SEQUENCES if self.is_sequence else DENSE + 2 * IMAGES * (len(x.shape) == 4)
            step = self.pick(*(self.pick(ANY, own) if np.prod(x.shape[1:]) < 400 else [dense_layer]))
            self.story.append(step.__name__)
            x = step(self, self.layers, x)
        return x


def activation(b, layers, x):
    name = b.pick(*UNARY.split())
    b.story.append(name)
    return getattr(layers, name)(x)


def positive(b, layers, x):
    return b.pick(layers.log, layers.sqrt, layers.rsqrt, layers.reciprocal)(layers.square(x) + 0.5)


def scaled(b, layers, x):
    return layers.clip(layers.scale(x, b.pick(0.5, -1.5), b.pick(0.0, 0.3), b.flip()), -1.1, 0.9)


def arithmetic(b, layers, x):
    y = b.like(x)
    return b.pick(lambda: x + y, lambda: x - 2 * y, lambda: x * layers.tanh(y), lambda: x / (1 + y * y))()


def extreme(b, layers, x):
    return b.pick(layers.elementwise_max, layers.elementwise_min)(x, b.untied(b.like(x)))


def broadcast(b, layers, x):
    axis = b.axis(x)
    y = b.weights(*x.shape[axis : b.rng.randint(axis, len(x.shape)) + 1])
    return b.pick(layers.elementwise_add, layers.elementwise_mul, layers.elementwise_sub)(x, y, axis, b.pick(*ACTS))


def masked(b, layers, x):
    return x * layers.cast(b.untied(x) > 0.1, "float32")


def summed(b, layers, x):
    return layers.sums([x, b.like(x), x])


def dense_layer(b, layers, x):
    return layers.fc(x, b.pick(1, 3, 4, 17), b.axis(x), bias_attr=b.pick(None, False), act=b.pick(*ACTS))


def softmax(b, layers, x):
    return layers.softmax(x, axis=b.pick(-1, b.axis(x)))


def joined(b, layers, x):
    return layers.concat([x, b.like(x)], b.axis(x))


def embedded(b, layers, x):
    ids = b.data([1], "int64", b.is_sequence)
    vectors = layers.embedding(ids, [4, 3], padding_idx=b.pick(None, 0))
    return layers.concat([layers.fc(x, 2), vectors], 1)


def reduced(b, layers, x):
    reduce = b.pick(layers.reduce_sum, layers.reduce_mean, layers.reduce_max, layers.reduce_min)
    return reduce(b.untied(x), b.axis(x), keep_dim=len(x.shape) == 2 or b.flip())


def transposed(b, layers, x):
    return layers.transpose(x, [0, *(1 + b.rng.permutation(len(x.shape) - 1)).tolist()])


def reshaped(b, layers, x):
    size = int(np.prod(x.shape[1:]))
    factor = b.pick(*[k for k in range(1, size + 1) if size % k == 0])
    return layers.reshape(x, b.pick([-1, size], [0, factor, size // factor], [-1, 1, factor, size // factor]))


def sliced(b, layers, x):
    axis = b.axis(x)
    return layers.slice(x, [axis], [b.pick(0, -1, x.shape[axis] // 2)], [b.pick(x.shape[axis], 100)])


def split(b, layers, x):
    axis = b.axis(x)
    first, second = layers.split(layers.concat([x, b.like(x)], axis), 2, axis)
    return first * layers.sigmoid(second)


def padded(b, layers, x):
    return layers.pad(x, [0, 0, *b.rng.randint(0, 2, 2 * len(x.shape) - 2).tolist()], b.pick(0.0, 0.5))


def tiled(b, layers, x):
    return layers.expand(x, [1, *[b.pick(1, 2) for _ in x.shape[1:]]])


def stacked(b, layers, x):
    return layers.stack([x, b.like(x)], b.axis(x)) if len(x.shape) < 4 else layers.reverse(x, b.axis(x))


def accumulated(b, layers, x):
    return layers.cumsum(x, b.axis(x), b.flip(), b.flip())


def product(b, layers, x):
    turned = b.flip()
    y = b.weights(*(3, x.shape[-1])[:: 1 if turned else -1])
    return layers.matmul(x, y, transpose_y=turned, alpha=b.pick(1.0, 0.5))


def attention(b, layers, x):
    x = x if len(x.shape) > 2 else layers.unsqueeze(x, [2])
    return layers.matmul(layers.softmax(layers.matmul(x, b.like(x), transpose_y=True, alpha=0.3)), x)


def normalized(b, layers, x):
    x = b.untied(x)
    return b.pick(
        lambda: layers.layer_norm(x, b.flip(), b.flip(), b.axis(x), 1e-3),
        lambda: layers.batch_norm(x, b.pick(*ACTS), momentum=0.8, epsilon=1e-3),
        lambda: layers.l2_normalize(x, b.axis(x), 1e-3),
    )()


def classified(b, layers, x):
    scores, labels = layers.fc(layers.tanh(x), 3), b.data([1], "int64")
    if b.flip():
        return layers.softmax_with_cross_entropy(scores, labels)
    return layers.cross_entropy(layers.softmax(layers.tanh(scores)), labels)


def regressed(b, layers, x):
    target = layers.sigmoid(b.data(x.shape[1:]))
    target.stop_gradient = True
    return b.pick(layers.square_error_cost, layers.sigmoid_cross_entropy_with_logits, layers.smooth_l1)(x, target)


def branched(b, layers, x):
    taken = layers.reduce_sum(b.data([1])) > 0
    return layers.cond(taken, lambda: layers.tanh(x), lambda: x * 2.0)


def convolved(b, layers, x):
    groups = b.pick(1, x.shape[1])
    side, stride, dilation = b.pick(1, 2, 3), b.pick(1, 2), b.pick(1, 1, 2)
    padding = dilation * (side // 2)
    return layers.conv2d(x, groups * b.pick(1, 2), side, stride, padding, dilation, groups, act=b.pick(*ACTS))


def deconvolved(b, layers, x):
    return layers.conv2d_transpose(x, b.pick(1, 3), filter_size=3, padding=b.pick(0, 1), stride=b.pick(1, 2))


def pooled(b, layers, x):
    kind, stride = b.pick("max", "avg"), b.pick(1, 2)
    return layers.pool2d(b.untied(x), 3, kind, stride, 1, b.pick(False, False, True), exclusive=b.flip())


def resized(b, layers, x):
    resize = b.pick(layers.resize_bilinear, layers.resize_nearest)
    return resize(x, [b.pick(2, 5), b.pick(3, 4)], align_corners=b.flip())


def image_layer(b, layers, x):
    return b.pick(
        lambda: layers.pad2d(x, [1, 0, 0, 2], b.pick("constant", "edge")),
        lambda: layers.prelu(x, b.pick("all", "channel")),
        lambda: layers.lrn(x, 3),
        lambda: layers.affine_channel(x, b.weights(x.shape[1]), b.weights(x.shape[1])),
    )()


def recurrent(b, layers, x):
    if b.flip():
        return layers.dynamic_gru(layers.fc(x, 9), 3, is_reverse=b.flip(), origin_mode=b.flip())
    return layers.dynamic_lstm(layers.fc(x, 12), 12, use_peepholes=b.flip(), is_reverse=b.flip())[0]


def along_sequences(b, layers, x):
    return b.pick(
        lambda: layers.sequence_conv(x, 3, b.pick(1, 3), act=b.pick(*ACTS)),
        lambda: layers.sequence_reverse(x),
        lambda: layers.row_conv(x, 2),
        lambda: layers.sequence_softmax(layers.fc(x, 1)),
        lambda: x - layers.sequence_expand_as(layers.sequence_pool(x, "average"), x),
    )()


def stepped(b, layers, x):
    rnn = layers.DynamicRNN()
    with rnn.block():
        row, before = rnn.step_input(x), rnn.memory(shape=[3])
        state = layers.fc([row, before], 3, act="tanh")
        rnn.update_memory(before, state)
        rnn.output(state)
    return rnn()


def whole_sequences(b, layers, x):
    if b.flip():
        y = layers.sequence_pool(b.untied(x), b.pick("sum", "average", "sqrt", "max", "first", "last"))
    else:
        y = layers.linear_chain_crf(layers.fc(x, 3), b.data([1], "int64", 1), b.fluid.ParamAttr())
    b.is_sequence = 0
    return layers.reshape(y, [-1, y.shape[1]])


ANY = [activation, positive, scaled, arithmetic, extreme, broadcast, masked, summed, dense_layer, softmax, joined]
ANY += [activation, embedded]
DENSE = [reduced, transposed, reshaped, sliced, split, padded, tiled, stacked, accumulated, product, attention]
DENSE += [normalized, classified, regressed, branched]
IMAGES = [convolved, deconvolved, pooled, resized, image_layer]
SEQUENCES = [recurrent, along_sequences, stepped, whole_sequences]
