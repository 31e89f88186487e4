"""Losses over very many classes, which look at only a few of them for each row."""

import math
from collections.abc import Sequence

import numpy as np

from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.dtypes import DOUBLE, INDEX
from graphcore_ops.ir.errors import OperandError, require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise.basic import (
    cast,
    equal,
    exp,
    floor_divide,
    fmod,
    keep,
    log,
    log1p,
    maximum,
    minimum,
    where,
)
from graphcore_ops.primitives.elementwise.special import expm1, logistic_loss, softplus
from graphcore_ops.primitives.tensor.creation import arange, constant, full
from graphcore_ops.primitives.tensor.random import Key, uniform
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.rows import take_rows
from graphcore_ops.primitives.tensor.searching import sorted_positions, take_positions
from graphcore_ops.primitives.tensor.shaping import (
    broadcast_to,
    concatenate,
    expand_dims,
    expect_shape,
    flatten,
    narrow,
    reshape,
    swap_axes,
)

SAMPLERS = ["uniform", "log_uniform", "custom_dist"]


def _labels(label: Value, rows: Dim, classes: Dim) -> Value:
    """As an int64 matrix with a row for each sample."""
    require_dtype("iu", label)
    labels = cast(flatten(label, 1), INDEX)
    labels = expect_shape(labels, (rows, labels.shape[1]))
    return validated(labels, (labels >= 0) & (labels < classes), problem="label {} is not one of the classes")


def _at(table: Value, ids: Value, sparse: bool = False) -> Value:
    return reshape(take_rows(table, flatten(ids), sparse=sparse), (*ids.shape, *table.shape[1:]))


def _scores(x: Value, weight: Value, bias: Value | None, ids: Value, sparse: bool) -> Value:
    """`x[i] @ weight[ids[i, j]] + bias[ids[i, j]]`."""
    require(x.ndim == 2, "the input must be [batch, features]")
    scores = reshape(expand_dims(x, 1) @ swap_axes(_at(weight, ids, sparse)), ids.shape)
    return scores if bias is None else scores + reshape(_at(bias, ids), ids.shape)


def _log_uniform_chance(ids: Value, count: int) -> Value:
    """Zipf's law over the first `count` classes, which suits words that are numbered by frequency."""
    return log1p(1 / cast(ids + 1, DOUBLE)) / math.log(count + 1)


def _draw(key: Key, shape: Shape, classes: int, sampler: int, alias: Value | None, stays: Value | None) -> Value:
    drawn = uniform(key, shape, DOUBLE)
    if SAMPLERS[sampler] == "log_uniform":
        return minimum(cast(exp(drawn * math.log(classes)), INDEX) - 1, classes - 2)
    ids = minimum(cast(drawn * classes, INDEX), classes - 1)
    if alias is None or stays is None:
        return ids
    return where(drawn * classes - cast(ids, DOUBLE) < cast(_at(stays, ids), DOUBLE), ids, cast(_at(alias, ids), INDEX))


@fluid_op("nce", output="Cost", inert=["seed"])
def _nce(
    Input: Value,
    Label: Value,
    Weight: Value,
    Bias: Value | None = None,
    SampleWeight: Value | None = None,
    CustomDistProbs: Value | None = None,
    CustomDistAlias: Value | None = None,
    CustomDistAliasProbs: Value | None = None,
    *,
    key: Key,
    num_total_classes: int,
    num_neg_samples: int = 10,
    sampler: int = 0,
    is_sparse: bool = False,
    custom_neg_classes: Sequence[int] = (),
) -> Value:
    require(num_total_classes > 1 and num_neg_samples > 0, "it needs two classes or more, and a negative sample")
    labels, shape = _labels(Label, Input.shape[0], num_total_classes), (Input.shape[0], num_neg_samples)
    if custom_neg_classes:
        noise = broadcast_to(constant(custom_neg_classes, INDEX), shape)
    else:
        noise = _draw(key, shape, num_total_classes, sampler, CustomDistAlias, CustomDistAliasProbs)
    ids = concatenate((labels, noise), 1)
    if CustomDistProbs is not None:
        chances = _at(CustomDistProbs, ids)
    else:
        chances = (
            _log_uniform_chance(ids, num_total_classes - 1) if sampler else full((), 1 / num_total_classes, DOUBLE)
        )
    # Fluid takes the sigmoid of a score, not its exponential, for the model's probability.
    odds = -softplus(-_scores(Input, Weight, Bias, ids, is_sparse)) - cast(log(chances * num_neg_samples), Input.dtype)
    cost = reduce_sum(softplus(where(arange(ids.shape[1], INDEX) < labels.shape[1], -odds, odds)), (1,))
    return cost if SampleWeight is None else cost * reshape(SampleWeight, cost.shape)


@fluid_op("hierarchical_sigmoid", lod="X")
def _hierarchical_sigmoid(
    X: Value,
    W: Value,
    Label: Value,
    PathTable: Value | None = None,
    PathCode: Value | None = None,
    Bias: Value | None = None,
    *,
    num_classes: int = 2,
    is_sparse: bool = False,
    charge_padding: bool = False,
) -> Value:
    if PathTable is None or PathCode is None:
        # The tree is a heap whose root is 1 and whose leaves start at `num_classes`. Shifting a leaf walks up.
        leaves = reshape(_labels(Label, X.shape[0], num_classes), (X.shape[0], 1)) + num_classes
        children = floor_divide(leaves, constant(2 ** np.arange((num_classes - 1).bit_length()), INDEX))
        nodes, turns = floor_divide(children, 2) - 1, fmod(children, 2)
    else:
        require_dtype("iu", PathTable)
        nodes = expect_shape(PathTable, (X.shape[0], PathTable.shape[-1]))
        turns = expect_shape(PathCode, nodes.shape)
    scores = _scores(X, W, Bias, maximum(nodes, 0), is_sparse)
    costs = keep(nodes >= 0, logistic_loss(scores, cast(turns, X.dtype)))
    if charge_padding:  # Fluid scores each node that a short path lacks as an even chance
        costs = costs + cast(nodes < 0, X.dtype) * math.log(2)
    return reduce_sum(costs, (1,))


def _distinct_samples(key: Key, labels: Value, classes: Dim, count: int) -> tuple[Value, Value]:
    """The labels and then `count` different classes, with the logarithm of each one's chance of being drawn.

    Classes race, each arriving after an exponential time whose rate is its probability. The first `count` are drawn.
    """
    assert isinstance(classes, int)
    rates = _log_uniform_chance(arange(classes, INDEX), classes)
    times = -log1p(-uniform(key, (classes,), DOUBLE)) / rates
    first = sorted_positions(-times, count, descending=True)
    finish, shape = take_rows(times, narrow(first, 0, count - 1, 1)), (labels.shape[0], count)
    own, shared = (log(-expm1(-_at(rates, ids) * finish)) for ids in (labels, first))
    return concatenate((labels, broadcast_to(first, shape)), 1), concatenate((own, broadcast_to(shared, shape)), 1)


@fluid_op("sample_logits", inert=["seed"])
def _sample_logits(
    Logits: Value,
    Labels: Value,
    CustomizedSamples: Value | None = None,
    CustomizedProbabilities: Value | None = None,
    *,
    key: Key,
    num_samples: int,
    use_customized_samples: bool = False,
    remove_accidental_hits: bool = True,
    uniq: bool = True,
) -> dict[str, Value]:
    require(Logits.ndim == 2 and isinstance(Logits.shape[1], int), "the logits must be [batch, a known class count]")
    require(uniq and num_samples > 0, "it draws one or more distinct samples")
    (rows, classes), labels = Logits.shape, _labels(Labels, *Logits.shape)
    true_count = labels.shape[1]
    if use_customized_samples:
        if CustomizedSamples is None or CustomizedProbabilities is None:
            raise OperandError("it needs both customized_samples and customized_probabilities")
        ids = expect_shape(_labels(CustomizedSamples, rows, classes), (rows, true_count + num_samples))
        log_chances = log(expect_shape(CustomizedProbabilities, ids.shape))
    else:
        ids, log_chances = _distinct_samples(key, labels, classes, num_samples)
    sampled = take_positions(Logits, ids) - cast(log_chances, Logits.dtype)
    if remove_accidental_hits:
        hits = reduce_sum(cast(equal(expand_dims(ids, 2), expand_dims(labels, 1)), INDEX), (2,))
        sampled = where((reshape(hits, ids.shape) > 0) & (arange(ids.shape[1], INDEX) >= true_count), -1e20, sampled)
    return {"SampledLogits": sampled, "SampledLabels": broadcast_to(arange(true_count, INDEX), labels.shape)}
