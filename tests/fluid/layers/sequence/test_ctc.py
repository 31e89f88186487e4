"""CTC's cost against a sum over every alignment, and its greedy decoder."""

import itertools
import math

import numpy as np
import pytest
from support import check_gradients, declare, evaluate, sequences, started

from graphcore import fluid
from graphcore.errors import ProgramError
from graphcore.fluid import layers


def tokens(*rows):
    return sequences(np.array([token for row in rows for token in row], "int64").reshape(-1, 1), map(len, rows))


def scores(*lengths):
    return sequences(2 * np.random.default_rng(0).standard_normal((sum(lengths), 3)), lengths)


def collapse(path, blank):
    return tuple(token for token, _ in itertools.groupby(path) if token != blank)


def cost_and_slope(x, label, **options):
    return evaluate(lambda x, y: [cost := layers.warpctc(x, y, **options), *fluid.gradients(cost, x)], x=x, y=label)


@pytest.mark.parametrize("blank", [0, 1])
@pytest.mark.parametrize("steps", range(6))
def test_every_short_label_costs_what_its_alignments_add_up_to(steps, blank):
    x = np.array(scores(steps))
    chances = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    labels = [label for size in range(5) for label in itertools.product((1 - blank, 2), repeat=size)]
    totals = dict.fromkeys(labels, 0.0)
    for path in itertools.product(range(3), repeat=steps):
        if (label := collapse(path, blank)) in totals:
            totals[label] += chances[range(steps), path].prod()
    cost, slope = cost_and_slope(
        sequences(np.vstack([x] * len(labels)), [steps] * len(labels)), tokens(*labels), blank=blank
    )
    np.testing.assert_allclose(np.exp(-cost.ravel()), list(totals.values()), rtol=1e-12)
    impossible = np.isinf(cost.ravel()).repeat(steps)
    assert np.isfinite(slope).all() and not slope[impossible].any()


def test_gradients():
    check_gradients(layers.warpctc, x=scores(6, 0, 2, 4), label=tokens([1, 1, 2], [], [], [2, 1, 2, 1]))


def test_padded_input_matches_lod_input_whatever_the_padding_holds():
    x, padded = scores(3, 0, 2), np.full((4, 3, 3), np.nan)
    padded[:3, 0], padded[:2, 2] = np.split(np.array(x), [3])

    def build(x, label, steps, sizes):
        cost = layers.warpctc(x, label, 0, True, steps, sizes)
        return [cost, *fluid.gradients(cost, x)]

    label = np.array([[1, 2], [-1, -1], [2, 9]], "int32")
    cost, slope = evaluate(build, x=padded, label=label, steps=np.array([3, 0, 2]), sizes=np.array([2, 0, 1]))
    expected_cost, expected_slope = cost_and_slope(x, tokens([1, 2], [], [2]))
    np.testing.assert_allclose(cost, expected_cost)
    np.testing.assert_allclose(np.vstack([3 * slope[:3, 0], 2 * slope[:2, 2]]), expected_slope)
    assert not slope[np.isnan(padded)].any()


def test_long_sequences_neither_overflow_nor_underflow():
    """With even scores, only the number of alignments matters. It is far beyond the range of float64."""
    steps, size = 1500, 300
    cost, slope = cost_and_slope(sequences(np.zeros((2 * steps, 3)), [steps] * 2), tokens(*[[1, 2] * (size // 2)] * 2))
    np.testing.assert_allclose(cost, steps * math.log(3) - math.log(math.comb(steps + size, 2 * size)), rtol=1e-12)
    np.testing.assert_allclose(slope.sum(1), 0, atol=1e-12)


def test_the_only_alignment_may_be_very_unlikely():
    x = sequences(np.array([[0, -1e4, -np.inf], [0, -np.inf, -1e4]], "float32"), [2])
    cost, slope = cost_and_slope(x, tokens([1, 2]))
    assert cost.item() == 2e4
    np.testing.assert_array_equal(slope, [[1, -1, 0], [1, 0, -1]])


def test_an_empty_batch():
    cost, slope = cost_and_slope(scores(), tokens())
    assert (cost.shape, slope.shape) == ((0, 1), (0, 3))


@pytest.mark.parametrize(
    ("label", "blank", "message"),
    [
        (tokens([3]), 0, r"label 3 is outside \[0, 3\)"),
        (tokens([-1]), 0, "label -1 is outside"),
        (tokens([1, 0]), 0, "holds the blank"),
        (tokens([1]), 3, "blank 3 is outside"),
        (tokens([1], [1]), 0, "2 labels for 1 sequences"),
    ],
)
def test_mistakes_are_named(label, blank, message):
    with pytest.raises(ProgramError, match=message):
        cost_and_slope(scores(4), label, blank=blank)


def test_one_length_alone_is_refused():
    x, label, length = declare(x=scores(4), label=tokens([1]), length=np.array([4]))
    with pytest.raises(ProgramError, match="both input_length and label_length"):
        layers.warpctc(x, label, input_length=length)


@pytest.mark.parametrize("paths", [[[1, 1, 0, 1], [], [1, 2, 2], [2], [0, 0]], [[0], []], []], ids=str)
def test_greedy_decoding(paths):
    lengths, expected = list(map(len, paths)), [list(collapse(path, 0)) for path in paths]
    feed = {"x": sequences(np.eye(3)[np.array(tokens(*paths)).ravel()], lengths)}
    (x,) = declare(**feed)
    padded, length = layers.sequence_pad(x, layers.assign(np.array([0.0, 0, 1])), 4)
    fetches = [layers.ctc_greedy_decoder(x, 0), *layers.ctc_greedy_decoder(padded, 0, length, -1)]
    packed, grid, sizes = started().run(feed=feed, fetch_list=fetches, return_numpy=False)
    assert packed.lod() == tokens(*expected).lod()
    np.testing.assert_array_equal(np.array(packed), np.array(tokens(*expected)), strict=True)
    assert np.array(grid).tolist() == [row + [-1] * (4 - len(row)) for row in expected]
    assert np.array(sizes).tolist() == [[len(row)] for row in expected]
