"""Saves inference models with sub-blocks, and checks them. It is run in the same ways as exchange.py."""

import os
import sys
import traceback

import numpy as np


def branches(fluid, x, words):
    layers = fluid.layers

    def choose(flag):
        return layers.cond(flag, lambda: layers.fc(x, 2, act="tanh"), lambda: layers.fc(x * 2.0, 2))

    rows = layers.IfElse(layers.reduce_sum(x, 1, keep_dim=True) > 0.0)
    with rows.true_block():
        rows.output(layers.fc(rows.input(x), 2))
    with rows.false_block():
        rows.output(layers.fc(rows.input(x), 2, act="tanh"))
    size = layers.reduce_sum(x * x)
    return [choose(size > 1.0), choose(size < 1.0), rows()[0]]


def loop(fluid, x, words):
    layers = fluid.layers

    def body(i, y):
        return [i + 1, layers.cond(i == 1, lambda: y * y, lambda: layers.fc(y, 4, act="tanh"))]

    return layers.while_loop(lambda i, y: i < 3, body, [layers.fill_constant([1], "int64", 0), x * 1.0])


def static_rnn(fluid, x, words):
    layers = fluid.layers
    padded, lengths = layers.sequence_pad(words, layers.zeros([1], "float32"), 4)
    return list(layers.rnn(layers.GRUCell(4), padded, x, lengths, is_reverse=True))


def dynamic_rnn(fluid, x, words):
    layers = fluid.layers
    rnn = layers.DynamicRNN()
    with rnn.block():
        word, sentence = rnn.step_input(words), rnn.static_input(words)
        state, total = rnn.memory(init=x, need_reorder=True), rnn.memory(shape=[4], value=0.5)
        hidden = layers.fc([word, state, total, layers.sequence_pool(sentence, "max")], 4, act="tanh")
        rnn.update_memory(state, hidden)
        rnn.update_memory(total, total + state)
        rnn.output(hidden)
    return [rnn()]


def embed(fluid, ids):
    table = fluid.ParamAttr("table", initializer=fluid.initializer.Normal())
    return fluid.embedding(ids, [7, 4], param_attr=table)


def lod_beam_search(fluid, x, words):
    layers = fluid.layers
    step, limit = layers.fill_constant([1], "int64", 0), layers.fill_constant([1], "int64", 5)
    first, state = fluid.data("first", [None, 1], "int64", 2), layers.assign(x)
    all_ids = layers.array_write(first, step)
    all_scores = layers.array_write(layers.cast(first, "float32"), step)
    going = layers.less_than(step, limit)
    with layers.While(going).block():
        ids, scores = layers.array_read(all_ids, step), layers.array_read(all_scores, step)
        hidden = layers.fc([layers.embedding(ids, [7, 4]), state], 4, act="tanh")
        top, tokens = layers.topk(layers.softmax(layers.fc(hidden, 7) * 3.0), 3)
        found = layers.beam_search(ids, scores, tokens, top, 3, 1, is_accumulated=False, return_parent_idx=True)
        layers.array_write(found[0], layers.increment(step), all_ids)
        layers.array_write(found[1], step, all_scores)
        layers.assign(layers.gather(hidden, found[2]), state)
        layers.logical_and(layers.less_than(step, limit), layers.logical_not(layers.is_empty(found[0])), out=going)
    return list(layers.beam_search_decode(all_ids, all_scores, 3, 1))


def beam_decoder(fluid, x, words):
    layers = fluid.layers

    def logits(hidden):
        return layers.fc(hidden, 7, num_flatten_dims=2) * 3.0

    decoder = layers.BeamSearchDecoder(layers.GRUCell(4), 0, 1, 3, lambda ids: embed(fluid, ids), logits)
    ids, states = layers.dynamic_decode(decoder, x, max_step_num=4)
    return [ids, states.log_probs]


def greedy_decoder(fluid, x, words):
    layers = fluid.layers
    helper = layers.GreedyEmbeddingHelper(lambda ids: embed(fluid, ids), layers.argmax(x, 1), 1)
    decoder = layers.BasicDecoder(layers.GRUCell(4), helper, lambda hidden: layers.fc(hidden, 7))
    outputs, state, lengths = layers.dynamic_decode(decoder, x, 4, impute_finished=True, return_length=True)
    return [outputs.sample_ids, state, lengths]


MODELS = [branches, loop, static_rnn, dynamic_rnn, lod_beam_search, beam_decoder, greedy_decoder]


def results(fluid, exe, program, names, targets):
    rng, place = np.random.RandomState(0), fluid.CPUPlace()
    feed = {
        "x": rng.randn(3, 4).astype("float32"),
        "words": fluid.create_lod_tensor(rng.randn(8, 2).astype("float32"), [[3, 1, 4]], place),
        "first": fluid.create_lod_tensor(np.zeros((3, 1), "int64"), [[1, 1, 1]] * 2, place),
    }
    fetched = exe.run(program, {name: feed[name] for name in names}, targets, return_numpy=False)
    return [np.array(each) for each in fetched] + [np.array(level, "int64") for level in fetched[0].lod()]


def save(fluid, exe, model, folder):
    """Record what the program gives before it is saved."""
    main, startup = fluid.Program(), fluid.Program()
    startup.random_seed = 1
    with fluid.scope_guard(fluid.Scope()), fluid.program_guard(main, startup), fluid.unique_name.guard():
        targets = model(fluid, fluid.data("x", [None, 4]), fluid.data("words", [None, 2], lod_level=1))
        read = {name for op in main.global_block().ops for name in op.input_arg_names}
        names = sorted(read & {"x", "words", "first"})
        exe.run(startup)
        expected = results(fluid, exe, main, names, targets)
        fluid.io.save_inference_model(folder, names, targets, exe, params_filename="params")
    np.savez(os.path.join(folder, "expected"), *expected)


def check(fluid, exe, model, folder):
    with fluid.scope_guard(fluid.Scope()), np.load(os.path.join(folder, "expected.npz")) as expected:
        found = results(fluid, exe, *fluid.io.load_inference_model(folder, exe, params_filename="params"))
        assert len(found) == len(expected)
        for index, array in enumerate(found):
            np.testing.assert_allclose(array, expected[f"arr_{index}"], rtol=1e-4, atol=1e-6)


if __name__ == "__main__":
    from paddle import fluid

    traceback.format_stack = lambda: []  # Fluid would write this machine's paths into every op
    for model in MODELS:
        action = {"save": save, "check": check}[sys.argv[1]]
        action(fluid, fluid.Executor(fluid.CPUPlace()), model, os.path.join(sys.argv[2], model.__name__))
        print(model.__name__, "ok")
