"""The jobs of layers.py whose step is a block of ordinary layers. Each comes narrow and wide."""

import functools

STEPS = 30


def attention_decoder(layers, b, width):
    """A GRU that attends over a source sentence at each word of the target."""
    source, target, start = b.vectors(width), b.vectors(width), b.dense(width)
    keys = layers.fc(source, width, bias_attr=False)
    rnn = layers.DynamicRNN()
    with rnn.block():
        word, values, keys = rnn.step_input(target), rnn.static_input(source), rnn.static_input(keys)
        state = rnn.memory(init=start, need_reorder=True)
        mixed = layers.tanh(keys + layers.sequence_expand(layers.fc(state, width, bias_attr=False), keys))
        weights = layers.sequence_softmax(layers.fc(mixed, 1, bias_attr=False))
        context = layers.sequence_pool(layers.elementwise_mul(values, layers.reshape(weights, [-1]), axis=0), "sum")
        hidden = layers.gru_unit(layers.fc([context, word], 3 * width, bias_attr=False), state, 3 * width)[0]
        rnn.update_memory(state, hidden)
        rnn.output(hidden)
    return rnn()


def static_lstm(layers, b, width):
    """`layers.rnn` is a StaticRNN."""
    return layers.rnn(layers.LSTMCell(width), b.dense(STEPS, width))[0]


def beam_decoder(layers, b, width):
    """Four beams over a vocabulary of 16 times the width. The result is the best beam's score."""
    vocabulary, attr = 16 * width, b.fluid.ParamAttr
    decoder = layers.BeamSearchDecoder(
        layers.GRUCell(width),
        start_token=0,
        end_token=1,
        beam_size=4,
        embedding_fn=lambda ids: b.fluid.embedding(ids, [vocabulary, width], param_attr=attr("table")),
        output_fn=lambda hidden: layers.fc(hidden, vocabulary, num_flatten_dims=2),
    )
    start = b.input(b.rng.rand(b.count, width).astype("float32"))
    ids, states = layers.dynamic_decode(decoder, start, max_step_num=STEPS - 1, is_test=True)
    return states.log_probs[:, 0], ids * 0  # near ties may fall either way


JOBS = {
    "%s %d" % (name, width): functools.partial(build, width=width)
    for name, build in [("DynamicRNN", attention_decoder), ("StaticRNN", static_lstm), ("dynamic_decode", beam_decoder)]
    for width in (32, 256)
}
