"""Rows of the table for the primitives of click-through and recommendation models."""

import numpy as np
from table import case

from graphcore_ops.primitives.nn.recommendation import (
    distinct_choices,
    hash_rows,
    reporting,
    tagged_rows,
    tree_children,
)
from graphcore_ops.primitives.tensor.creation import constant

case("hash_rows", lambda ids: hash_rows(ids, count=2, modulus=97), lambda draw, n: [draw.ints(50, n, 3)], order=0)
case(
    "tagged_rows",
    tagged_rows,
    lambda draw, n: [2 * np.arange(n + 1), np.arange(n), np.arange(n + 1), np.array([0, 2])],
    order=0,
)
case(
    "distinct_choices",
    lambda draws: distinct_choices(draws, constant([3, 3, 5]), constant([0, 1, 0])),
    lambda draw, n: [draw.uniform(0, 1, n, 3)],
    order=0,
)
case(
    "tree_children",
    lambda tree, nodes: tree_children(tree, nodes, count=2),
    lambda draw, n: [draw.ints(4, 4, 5), draw.ints(4, n)],
    order=0,
)
case("reporting", reporting, lambda draw, n: [draw.normal(n, 2), draw.normal(n, 2)], order=0)
