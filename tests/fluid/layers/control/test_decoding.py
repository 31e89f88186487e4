"""Beam search and decoders, on a Markov chain whose best sequences can be enumerated."""

import itertools

import numpy as np
import pytest
from support import PLACE, check_gradients, declare, evaluate, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.fluid.core import EnforceNotMet

END, TOKENS = 0, 4
RNG = np.random.default_rng(3)
CHAINS = np.log(RNG.dirichlet(np.ones(TOKENS), (6, TOKENS)))  # by source, last token and next token


def search(chain, beam, steps):
    """(score, tokens) of the best sequences that start after token 1."""
    found = [(0.0, (1,))]
    for _ in range(steps):
        longer = [(s + chain[y[-1], k], (*y, k)) for s, y in found if y[-1] != END for k in range(TOKENS)]
        found = sorted(longer + [(s, y) for s, y in found if y[-1] == END], reverse=True)[:beam]
    return found


def assert_best(chain, found, scores, steps):
    """Sequences with the same transitions in another order tie, so they are compared by what they score."""
    expected = [score for score, _ in search(chain, len(found), steps)]
    assert len(set(found)) == len(found)
    assert all(END not in tokens[:-1] and (tokens[-1] == END or len(tokens) > steps) for tokens in found)
    np.testing.assert_allclose([chain[tokens[:-1], tokens[1:]].sum() for tokens in found], expected)
    np.testing.assert_allclose(scores, expected)


class Chain(layers.RNNCell):
    """Its state is a source's table, which it reads at the last token."""

    def call(self, inputs, states):
        chosen = layers.cast(fluid.one_hot(inputs, TOKENS), "float64")
        return layers.reduce_sum(layers.elementwise_mul(states, chosen, axis=0), 1), states


@pytest.mark.parametrize("beam", [1, 3, 4])
def test_the_decoder_gives_the_best_beams_and_their_own_lengths(beam):
    def model(chains):
        decoder = layers.BeamSearchDecoder(Chain(), 1, END, beam)
        ids, states, lengths = layers.dynamic_decode(decoder, chains, max_step_num=7, return_length=True)
        return [ids, states.log_probs, lengths]

    for chain, ids, scores, lengths in zip(CHAINS, *evaluate(model, chains=CHAINS), strict=True):
        assert_best(chain, [(1, *ids[:n, k]) for k, n in enumerate(lengths)], scores, 8)
    assert evaluate(model, chains=CHAINS[:0])[0].size == 0


def test_a_state_may_grow_from_nothing_and_tokens_may_be_ruled_out():
    class Remembering(Chain):
        def call(self, inputs, states):
            logits, chains = super().call(inputs, states[0])
            logits += layers.assign(np.array([0, 0, -np.inf, 0]))
            return logits, [chains, layers.concat([states[1], layers.unsqueeze(inputs, 1)], 1)]

    def model(chains):
        start = [chains, layers.fill_constant_batch_size_like(chains, [-1, 0], "int64", 0)]
        ids, states = layers.dynamic_decode(layers.BeamSearchDecoder(Remembering(), 1, END, 2), start, 3)
        return [ids, states.cell_states[1], states.log_probs]

    ids, seen, scores = evaluate(model, chains=CHAINS)
    np.testing.assert_array_equal(seen[..., 1:], ids.transpose(0, 2, 1)[..., :-1])
    assert np.isfinite(scores).all() and 2 not in ids


@pytest.mark.parametrize(("sources", "beam"), [(6, 1), (6, 3), (2, 6), (0, 2)])
def test_beam_search_over_lod_tensors(sources, beam):
    feed = {"first": fluid.create_lod_tensor(np.ones((sources, 1), "int64"), [[1] * sources] * 2, PLACE)}
    first, chains = declare(**feed, chains=CHAINS)
    start = layers.fill_constant([1], "int64", 0)
    all_ids, all_scores = (layers.array_write(x, start) for x in (first, layers.cast(first, "float64") * 0.0))

    def step(i, chains):
        ids, scores = layers.array_read(all_ids, i), layers.array_read(all_scores, i)
        offered = layers.elementwise_add(layers.cast(layers.one_hot(ids, TOKENS), "float64") * 0.0, scores)
        offered += Chain()(layers.reshape(ids, [-1]), chains)[0]
        ids, scores, parents = layers.beam_search(ids, scores, None, offered, beam, END, return_parent_idx=True)
        layers.array_write(ids, i + 1, all_ids)
        layers.array_write(scores, i + 1, all_scores)
        return [i + 1, layers.gather(chains, parents)]

    layers.while_loop(lambda i, _: i < 6, step, [start, chains])
    fetches = layers.beam_search_decode(all_ids, all_scores, beam, END)
    ids, scores = started().run(feed=feed | {"chains": CHAINS[:sources]}, fetch_list=fetches, return_numpy=False)
    assert ids.recursive_sequence_lengths()[0] == [beam] * sources
    for source, chain in enumerate(CHAINS[:sources]):
        spans = list(itertools.pairwise(ids.lod()[1]))[source * beam :][:beam]
        assert_best(
            chain, [tuple(np.array(ids)[a:b]) for a, b in spans], [np.array(scores)[b - 1] for _, b in spans], 6
        )


def test_sampling_follows_the_tempered_chain_at_each_step():
    def model(chains, first):
        helper = layers.SampleEmbeddingHelper(lambda ids: layers.ones_like(ids), first, -1, 2.0, seed=5)
        return layers.dynamic_decode(layers.BasicDecoder(Chain(), helper), chains, 1)[0].sample_ids

    ids = evaluate(model, chains=CHAINS[[0] * 2000], first=np.ones(2000, "int64"))
    odds = np.exp(CHAINS[0, 1] / 2)
    pairs = np.bincount(ids[:, 0] * TOKENS + ids[:, 1], minlength=TOKENS**2) / len(ids)
    np.testing.assert_allclose(pairs, np.outer(odds, odds).ravel() / odds.sum() ** 2, atol=0.03)


def test_gradients_of_teacher_forcing():
    def model(x, h, lengths):
        decoder = layers.BasicDecoder(layers.GRUCell(2, dtype="float64"), layers.TrainingHelper(x, lengths))
        outputs, state = layers.dynamic_decode(decoder, h, impute_finished=True)
        return layers.reduce_sum(outputs.cell_outputs, 1) + state

    check_gradients(model, x=RNG.random((3, 4, 2)), h=RNG.random((3, 2)), lengths=np.array([4, 0, 2]))


def test_misuses_are_named():
    with pytest.raises(EnforceNotMet, match=r"parent 2 is outside \[0, 2\)"):
        evaluate(layers.gather_tree, ids=np.ones((2, 1, 2), int), parents=np.full((2, 1, 2), 2))
    with pytest.raises(EnforceNotMet, match="needs sequences"):
        evaluate(lambda i, s: layers.beam_search(i, s, i, s, 1, END), i=np.ones((2, 1), int), s=np.ones((2, 1)))
    with pytest.raises(EnforceNotMet, match="with the end token among them"):
        evaluate(lambda x: layers.dynamic_decode(layers.BeamSearchDecoder(Chain(), 1, TOKENS, 2), x), x=CHAINS)
