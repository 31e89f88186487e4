"""Losses over very many classes, which look at only a few of them for each row."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, require_choice, require_variable
from graphcore.fluid.initializer import NumpyArrayInitializer
from graphcore.fluid.param_attr import AttrSpec, ParamAttr
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.optypes.nn.sampled_losses import SAMPLERS
from graphcore.program.variable import Variable
from graphcore_ops.ir.primitive import Array


def _class_parameters(
    layer: LayerCall, x: Variable, count: int, param_attr: AttrSpec, bias_attr: AttrSpec
) -> tuple[Variable, Variable | None]:
    if len(x.shape) != 2:
        raise fail(f"{layer.name} needs [batch, features], not {x.describe()}")
    weight = layer.parameter(param_attr, [count, x.shape[1]], x.dtype)
    return weight, None if bias_attr is False else layer.parameter(bias_attr, [count, 1], x.dtype, is_bias=True)


def _alias_tables(chances: Array) -> tuple[Array, Array]:
    """Walker's method: draw a class evenly, keep it with the chance in the second table, or else take its alias."""
    stays, alias = chances * len(chances) / chances.sum(), np.arange(len(chances), dtype="int32")
    light, heavy = np.flatnonzero(stays < 1).tolist(), np.flatnonzero(stays >= 1).tolist()
    while light and heavy:
        taker = light.pop()
        alias[taker] = giver = heavy[-1]
        stays[giver] -= 1 - stays[taker]
        if stays[giver] < 1:
            light.append(heavy.pop())
    return alias, stays.astype("float32")


def nce(
    input: Variable,
    label: Variable,
    num_total_classes: int,
    sample_weight: Variable | None = None,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Sequence[float] | Array | None = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Variable:
    """Noise-contrastive estimation: each row's cost of telling its labels from `num_neg_samples` drawn classes.

    `sampler` is "uniform", "log_uniform", or "custom_dist" with each class's chance in `custom_dist`. There are ten
    samples by default, and the cost is divided by one more than their number.
    """
    require_variable("nce", input=input)
    require_choice("nce", "sampler", sampler, SAMPLERS)
    if (custom_dist is not None) != (sampler == "custom_dist"):
        raise fail('nce: custom_dist and sampler="custom_dist" go together')
    layer = LayerCall("nce", name)
    weight, bias = _class_parameters(layer, input, num_total_classes, param_attr, bias_attr)
    inputs = {"Input": input, "Label": label, "Weight": weight, "Bias": bias, "SampleWeight": sample_weight}
    if custom_dist is not None:
        chances = np.asarray(custom_dist, "float64")
        if chances.shape != (num_total_classes,) or chances.min() < 0 or not abs(chances.sum() - 1) < 0.01:
            raise fail(f"nce: custom_dist must be {num_total_classes} probabilities that add up to 1")
        tables = chances.astype("float32"), *_alias_tables(chances)
        for slot, table in zip(("Probs", "Alias", "AliasProbs"), tables, strict=True):
            attr = ParamAttr(initializer=NumpyArrayInitializer(table), trainable=False)
            inputs["CustomDist" + slot] = fixed = layer.parameter(attr, table.shape, table.dtype)
            fixed.stop_gradient = True
    count = 10 if num_neg_samples is None else int(num_neg_samples)
    attrs: dict[str, Any] = {"num_total_classes": num_total_classes, "num_neg_samples": count, "is_sparse": is_sparse}
    cost = layer.op("nce", inputs, output="Cost", sampler=SAMPLERS.index(sampler), seed=seed, **attrs)
    return layer.op("scale", {"X": cost}, scale=1 / (count + 1))


def hsigmoid(
    input: Variable,
    label: Variable,
    num_classes: int,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    name: str | None = None,
    path_table: Variable | None = None,
    path_code: Variable | None = None,
    is_custom: bool = False,
    is_sparse: bool = False,
) -> Variable:
    """Hierarchical softmax: each row's negative log-probability of the turns that lead to its label in a binary tree.

    With `is_custom`, `path_table` lists each row's nodes, padded with -1, and `path_code` the turn at each, 0 or 1.
    `num_classes` is then the number of nodes.
    """
    require_variable("hsigmoid", input=input)
    if any((path is not None) != bool(is_custom) for path in (path_table, path_code)):
        raise fail("hsigmoid: path_table, path_code and is_custom=True go together")
    if num_classes is None or num_classes < (1 if is_custom else 2):
        raise fail(f"hsigmoid: num_classes is {num_classes}, which is too few for a tree")
    layer = LayerCall("hierarchical_sigmoid", name)
    weight, bias = _class_parameters(layer, input, num_classes - (not is_custom), param_attr, bias_attr)
    inputs = {"X": input, "W": weight, "Label": label, "PathTable": path_table, "PathCode": path_code, "Bias": bias}
    is_uneven = is_custom or num_classes & (num_classes - 1)
    charged = is_uneven and follows_fluid("adds ln 2 in hsigmoid for each node that a path lacks")
    options: dict[str, Any] = {"is_sparse": bool(is_sparse and is_custom), "charge_padding": charged or None}
    return layer.op("hierarchical_sigmoid", inputs, num_classes=num_classes, **options)


def sampled_softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    num_samples: int,
    num_true: int = 1,
    remove_accidental_hits: bool = True,
    use_customized_samples: bool = False,
    customized_samples: Variable | None = None,
    customized_probabilities: Variable | None = None,
    seed: int = 0,
) -> Variable:
    """An estimate of the softmax loss from each row's `num_true` labels and `num_samples` classes drawn by Zipf's law.

    Customized samples are [batch, num_true + num_samples], labels first. With `remove_accidental_hits`, a sample that
    is one of the row's labels is left out.
    """
    require_variable("sampled_softmax_with_cross_entropy", label=label)
    if math.prod(label.shape[1:]) != num_true:
        raise fail(f"sampled_softmax_with_cross_entropy: num_true is {num_true}, but the label is {label.describe()}")
    layer = LayerCall("sample_logits")
    custom = {"CustomizedSamples": customized_samples, "CustomizedProbabilities": customized_probabilities}
    sampled, positions = layer.multi_op(
        "sample_logits",
        {"Logits": logits, "Labels": label, **custom},
        {"SampledLogits": 1, "SampledLabels": 1},
        num_samples=num_samples,
        use_customized_samples=use_customized_samples,
        remove_accidental_hits=remove_accidental_hits,
        seed=seed,
    )
    marks = layer.op("one_hot_v2", {"X": positions}, depth=num_true + num_samples, dtype=sampled.dtype)
    shares = layer.op("reduce_mean", {"X": marks}, dim=[1])
    return layer.op("softmax_with_cross_entropy", {"Logits": sampled, "Label": shares}, output="Loss", soft_label=True)
