"""Fills the kernel cache ahead of time, by running programs once on made-up data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.program.program import Program

_ROWS, _SIDE, _TAGS = 6, 32, 5


def _made_up(variable: Any, levels: int) -> Any:
    """Ones suit any input: as sizes, lengths, indices, divisors and flags."""
    shape = [dim if dim >= 0 else _SIDE if axis else _ROWS for axis, dim in enumerate(variable.shape)]
    lengths = [[1] * shape[0]] * levels  # so that inputs with and without a LoD agree on the batch
    return fluid.create_lod_tensor(np.ones(shape, variable.layout.dtype), lengths, fluid.CPUPlace())


def run_once(
    program: Program, fed: list[str], fetches: list[Any], scope: fluid.Scope, lod_levels: dict[str, int]
) -> None:
    inputs = map(program.global_block().var, fed)
    feed = {each.name: _made_up(each, lod_levels.get(each.name, each.lod_level)) for each in inputs}
    fluid.Executor(fluid.CPUPlace()).run(program, feed, fetches, scope=scope, return_numpy=False)


def _tagged(emission: Any, length: Any = None) -> tuple[Any, list[Any]]:
    label = fluid.data("label", [-1, -1, 1] if length else [-1, 1], "int64", 0 if length else 1)
    weights = fluid.ParamAttr("transition")
    cost = layers.linear_chain_crf(emission, label, weights, length=length)
    return cost, [layers.crf_decoding(emission, weights, length=length)]


def _classified(features: Any) -> tuple[Any, list[Any]]:
    logits = layers.fc(layers.dropout(features, 0.1), _TAGS)
    label = fluid.data("label", [-1, 1], "int64")
    return layers.softmax_with_cross_entropy(logits, label), [layers.topk(layers.softmax(logits), 2)[1]]


def _input(*shape: int, lod_level: int = 0) -> Any:
    x = fluid.data("x", [-1, *shape], lod_level=lod_level)
    x.stop_gradient = False
    return x


def _crf() -> tuple[Any, list[Any]]:
    return _tagged(_input(_TAGS, lod_level=1))


def _partly_labelled_crf() -> tuple[Any, list[Any]]:
    emission, candidates = _input(_TAGS, lod_level=1), fluid.data("candidates", [-1, _TAGS], "bool", 1)
    cost = layers.partial_label_crf(emission, candidates, "transition")
    return cost, [layers.crf_marginals(emission, "transition"), *layers.crf_nbest(emission, "transition", 2)]


def _padded_crf() -> tuple[Any, list[Any]]:
    return _tagged(_input(-1, _TAGS), fluid.data("length", [-1, 1], "int64"))


def _tagger() -> tuple[Any, list[Any]]:
    words = layers.embedding(fluid.data("x", [-1, 1], "int64", 1), [50, 32], is_sparse=True)
    forward = layers.dynamic_lstm(layers.fc(words, 128), 128)[0]
    backward = layers.dynamic_gru(layers.fc(words, 96), 32, is_reverse=True)
    return _tagged(layers.fc(layers.concat([forward, backward], 1), _TAGS))


def _text_classifier() -> tuple[Any, list[Any]]:
    words = layers.embedding(fluid.data("x", [-1, 1], "int64", 1), [50, 32])
    hidden = layers.sequence_conv(words, 32, act="tanh")
    return _classified(layers.sequence_pool(hidden, "max") + layers.sequence_pool(hidden, "sum"))


def _attention() -> tuple[Any, list[Any]]:
    x = layers.fc(layers.layer_norm(_input(8, 32), begin_norm_axis=2), 32, num_flatten_dims=2, act="gelu")
    heads = layers.transpose(layers.reshape(x, [0, 0, 2, 16]), [0, 2, 1, 3])
    return _classified(layers.matmul(layers.softmax(layers.matmul(heads, heads, transpose_y=True)), heads))


def _convolutions() -> tuple[Any, list[Any]]:
    x = _input(3, _SIDE, _SIDE)
    for size, stride, groups in (3, 1, 1), (3, 1, 1), (3, 2, 1), (1, 1, 1), (3, 1, 32), (5, 1, 1):
        x = layers.batch_norm(layers.conv2d(x, 32, size, stride, size // 2, groups=groups), act="relu")
    return _classified(layers.pool2d(layers.pool2d(x, 2, "max", 2), pool_type="avg", global_pooling=True))


def _lambda_layers() -> tuple[Any, list[Any]]:
    local = layers.lambda_layer(_input(64, 8, 8), 64, dim_k=16, r=3, num_heads=4)
    return _classified(layers.lambda_layer(local, 64, dim_k=16, n=64, num_heads=4))


def _detector() -> tuple[Any, list[Any]]:
    boxes, scores = _input(8, 4), fluid.data("scores", [-1, _TAGS, 8])
    return layers.fc(boxes, 1), [layers.multiclass_nms(boxes, scores, 0.1, nms_top_k=4, keep_top_k=2)]


# Each builds a network, and gives its cost and its predictions.
_NETWORKS: list[Callable[[], tuple[Any, list[Any]]]] = [
    _crf,
    _partly_labelled_crf,
    _padded_crf,
    _tagger,
    _text_classifier,
    _attention,
    _convolutions,
    _lambda_layers,
    _detector,
]


def run_common_networks() -> None:
    """Train and apply small float32 networks of the usual kinds. Kernels serve any sizes, so large ones share them."""
    for build in _NETWORKS:
        main, startup, scope = Program(), Program(), fluid.Scope()
        with fluid.program_guard(main, startup), fluid.unique_name.guard():
            cost, predictions = build()
            applied = main.clone(for_test=True)
            fluid.optimizer.Adam(lazy_mode=True).minimize(loss := layers.mean(cost))
        fed = [each.name for each in main.list_vars() if each.is_data]
        run_once(startup, [], [], scope, {})
        run_once(main, fed, [loss, *[name for name in ["x@GRAD"] if main.global_block().has_var(name)]], scope, {})
        run_once(applied, fed, [cost, *predictions], scope, {})
