import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import evaluate, started

from graphcore.errors import ProgramError
from graphcore.fluid import layers


def test_moments():
    def build(x):
        return [
            layers.uniform_random([layers.shape(x)[0], 100], "float64", 1, 3, seed=1),
            layers.uniform_random_batch_size_like(x, [100, -1], "float64", 0, 1, 1, 3, seed=2),
            layers.gaussian_random(layers.shape(x) * 10, 2, 3**-0.5, seed=3),
            layers.gaussian_random_batch_size_like(x, [-1, 100], mean=2, std=3**-0.5, seed=4),
        ]

    results = evaluate(build, x=np.zeros((200, 1)))
    assert [each.shape for each in results] == [(200, 100), (100, 200), (2000, 10), (200, 100)]
    assert [each.dtype for each in results] == ["float64", "float64", "float32", "float32"]
    assert_allclose([(each.mean(), each.var()) for each in results], [(2, 1 / 3)] * 4, atol=0.02)
    assert 1 <= results[0].min() < results[0].max() < 3


def test_only_a_seed_repeats_numbers():
    fetches = [layers.uniform_random([8], seed=5), layers.randn([8]), layers.randn([8])]
    exe = started()
    first, second = (exe.run(fetch_list=fetches) for _ in range(2))
    assert_array_equal(first[0], second[0])
    assert len({each.tobytes() for each in first[1:] + second[1:]}) == 4


def test_integers():
    drawn, order = evaluate(lambda: [layers.randint(-2, 2, [8000], dtype="int32", seed=1), layers.randperm(50, seed=1)])
    assert drawn.dtype == "int32"
    assert_allclose(np.bincount(drawn + 2) / 8000, [0.25] * 4, atol=0.02)
    assert sorted(order) == list(range(50)) != order.tolist()
    with pytest.raises(ProgramError, match="at least one integer"):
        layers.randint(3, 3)


def test_sampling_id_follows_the_probabilities():
    chances = [0.0, 0.2, 0.0, 0.5, 0.3, 0.0]
    drawn = evaluate(lambda x: layers.sampling_id(x, seed=1), x=np.tile(chances, (8000, 1)))
    shares = np.bincount(drawn, minlength=6) / 8000
    assert_allclose(shares, chances, atol=0.02)
    assert not shares[[0, 2, 5]].any()
    assert evaluate(layers.sampling_id, x=np.zeros((2, 3))).tolist() == [2, 2]
