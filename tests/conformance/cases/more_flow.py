"""Decoders, nested sequences in DynamicRNN, and the ops that it and IfElse are made of."""

import numpy as np
from probe import case


def _values(result):
    """Leave out the declared shapes, for layers whose outputs Fluid declares wrongly."""
    return {key: value for key, value in result.items() if not key.endswith(":declared")}


def _cell(fluid, kind, size):
    return kind(size, param_attr=fluid.ParamAttr(name="w"), bias_attr=fluid.ParamAttr(name="b"))


def _embedding(fluid, tokens):
    return lambda ids: fluid.embedding(ids, [tokens, 3], param_attr="table") * 4.0


def _logits(fluid, tokens):
    return lambda x: fluid.layers.fc(x, tokens, len(x.shape) - 1, "out.w", "out.b") * 3.0


@case
def beam_search_decoder(fluid, t):
    layers = fluid.layers
    cell = _cell(fluid, layers.LSTMCell, 4)
    decoder = layers.BeamSearchDecoder(cell, 0, 1, 3, _embedding(fluid, 6), _logits(fluid, 6))
    start = [t.input("h", t.normal(5, 4)), t.input("c", t.normal(5, 4))]
    ids, states = layers.dynamic_decode(decoder, start, max_step_num=5)
    return _values(t.run(ids, states.log_probs, states.lengths, *states.cell_states, grad=False))


@case
def beam_search_decoder_with_tiled_context(fluid, t):
    layers = fluid.layers

    class Cell(layers.RNNCell):
        def call(self, inputs, states, context):
            hidden = layers.tanh(layers.fc([inputs, states], 4, param_attr=["u", "v"], bias_attr=False) + context)
            return hidden, hidden

    context = layers.BeamSearchDecoder.tile_beam_merge_with_batch(t.input("context", t.normal(3, 4)), 2)
    decoder = layers.BeamSearchDecoder(Cell(), 2, 0, 2, _embedding(fluid, 9), _logits(fluid, 9))
    ids, states = layers.dynamic_decode(decoder, t.input("h", t.normal(3, 4)), 3, True, context=context)
    return _values(t.run(ids, states.log_probs, context, grad=False))


def _teacher_forced(fluid, t, **options):
    layers = fluid.layers
    helper = layers.TrainingHelper(t.input("x", t.normal(3, 5, 2)), t.input("n", np.array([2, 4, 1], "int64")))
    decoder = layers.BasicDecoder(_cell(fluid, layers.GRUCell, 4), helper, _logits(fluid, 6))
    outputs, state, lengths = layers.dynamic_decode(
        decoder, t.input("h", t.normal(3, 4)), return_length=True, **options
    )
    return _values(t.run(*outputs, state, lengths))


@case
def training_helper(fluid, t):
    return _teacher_forced(fluid, t)


@case
def training_helper_imputing(fluid, t):
    return _teacher_forced(fluid, t, impute_finished=True, output_time_major=True)


@case
def greedy_helper(fluid, t):
    layers = fluid.layers
    helper = layers.GreedyEmbeddingHelper(_embedding(fluid, 4), t.input("first", t.ints(4, 6)), 2)
    decoder = layers.BasicDecoder(_cell(fluid, layers.GRUCell, 4), helper, _logits(fluid, 4))
    outputs, state, lengths = layers.dynamic_decode(decoder, t.input("h", t.normal(6, 4)), 6, return_length=True)
    return _values(t.run(*outputs, state, lengths, grad=False))


@case
def gather_tree(fluid, t):
    ids, parents = t.input("ids", t.ints(50, 5, 2, 3)), t.input("parents", t.ints(3, 5, 2, 3))
    return t.run(fluid.layers.gather_tree(ids, parents), grad=False)


@case
def beam_search_over_all_tokens_drops_a_finished_source(fluid, t):
    lod = [[2, 2, 1], [1] * 5]
    last = t.input("last", np.array([[2], [0], [0], [0], [3]], "int64"), lod=lod)
    so_far, scores = t.input("so_far", t.normal(5, 1), lod=lod), t.input("scores", t.normal(5, 7), lod=lod)
    return _values(
        t.run(*fluid.layers.beam_search(last, so_far, None, scores, 3, 0, return_parent_idx=True), grad=False)
    )


@case
def dynamic_rnn_over_sentences(fluid, t):
    layers = fluid.layers
    x = t.input("x", t.normal(11, 2), lod=[[2, 3, 1], [1, 3, 2, 2, 1, 2]])
    rnn = layers.DynamicRNN()
    with rnn.block():
        sentence = rnn.step_input(x)
        previous = rnn.memory(shape=[2], value=0.5)
        hidden = layers.tanh(previous + layers.sequence_pool(sentence, "sum"))
        rnn.update_memory(previous, hidden)
        rnn.output(hidden, sentence * 2.0)
    return _values(t.run(*rnn(), grad=False))


@case
def rank_table_of_the_inner_level(fluid, t):
    ops = fluid.layers.control_flow
    x = t.input("x", t.normal(9, 2), lod=[[2, 2], [1, 3, 2, 3]])
    table = ops.lod_rank_table(x, 1)
    steps, one = ops.lod_tensor_to_array(x, table), fluid.layers.fill_constant([1], "int64", 1)
    second = fluid.layers.array_read(steps, one)
    return _values(t.run(ops.array_to_lod_tensor(steps, table), second, ops.max_sequence_len(table), grad=False))


@case
def reorder_and_shrink_sequences(fluid, t):
    ops = fluid.layers.control_flow
    table = ops.lod_rank_table(t.input("x", t.normal(6, 1), lod=[[1, 3, 2]], grad=False))
    ranked = ops.reorder_lod_tensor_by_rank(t.input("y", t.normal(7, 2), lod=[[2, 1, 4]]), table)
    return _values(t.run(ops.shrink_memory(ranked, fluid.layers.fill_constant([1], "int64", 1), table), ranked))


@case
def split_and_merge_sequences(fluid, t):
    ops = fluid.layers.control_flow
    x, mask = t.input("x", t.normal(7, 2), lod=[[2, 1, 4]]), t.input("mask", np.array([[True], [False], [True]]))
    yes, no = ops.split_lod_tensor(x, mask)
    return _values(t.run(ops.merge_lod_tensor(yes * 2.0, no * 3.0, x, mask), yes, no))


@case
def if_else_skips_a_block_without_rows(fluid, t):
    layers = fluid.layers
    x, calls = t.input("x", t.normal(3, 2)), layers.fill_constant([1], "float32", 0)
    branch = layers.IfElse(t.input("mask", np.ones((3, 1), bool)))
    with branch.true_block():
        layers.increment(calls, 1)
        branch.output(branch.input(x) * 2.0)
    with branch.false_block():
        layers.increment(calls, 10)
        branch.output(branch.input(x) * 3.0)
    return _values(t.run(branch()[0], calls, grad=False))
