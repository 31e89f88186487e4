import numpy as np
from support import evaluate

from graphcore.fluid import layers


def test_batches_of_integer_matrices_are_multiplied_exactly():
    x, y = 2**55 + np.arange(12).reshape(2, 2, 3), np.arange(6).reshape(3, 2)
    np.testing.assert_array_equal(evaluate(layers.matmul, x=x, y=y), x @ y, strict=True)
