"""Rows for the special functions, scans and labelled losses."""

import numpy as np
from table import case

from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise import special
from graphcore_ops.primitives.nn import labels
from graphcore_ops.primitives.tensor import reduction, scan


def matrix(draw, n):
    return [draw.normal(n, 4)]


def with_zeros(draw, n):
    """Rows with one zero, two zeros and none."""
    return [draw.normal(n, 4) * np.array([[1, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]])[:n]]


def labelled(draw, n):
    return [draw.normal(n, 4), draw.ints(4, n)]


case("expm1", special.expm1, matrix)
case("erf", special.erf, matrix)
case("softplus", special.softplus, with_zeros)
case("logistic_loss", special.logistic_loss, lambda draw, n: [*with_zeros(draw, n), draw.uniform(0, 1, 4)])
case("validated", lambda x: validated(x, x < 100, problem="{} is too large"), matrix)

case("running_sum", lambda x: scan.running_sum(x, 0), matrix)
case("remaining_sum_exclusive", lambda x: scan.remaining_sum(x, -1, exclusive=True), matrix)
case("affine_scan", scan.affine_scan, lambda draw, n: [draw.normal(n, 6), draw.normal(n, 6)])
case("product_before", scan.product_before, with_zeros)
case("product_of_rows", lambda x: scan.reduce_prod(x, (1,)), with_zeros)
case("product_of_all", lambda x: scan.reduce_prod(x, (0, 1)), matrix)

case("pick_labelled", labels.pick_labelled, labelled)
case("place_labelled", lambda x, y: labels.place_labelled(x, y, 4), lambda draw, n: [draw.normal(n), draw.ints(4, n)])
case("softmax_loss", labels.softmax_loss, labelled)

case("wide_dot", reduction.wide_dot, lambda draw, n: [draw.normal(n, 35), draw.normal(n, 35)])
