"""`fluid.contrib.layers`."""

from graphcore.fluid.compat.contrib.recommendation import (
    ctr_metric_bundle,
    fused_embedding_seq_pool,
    partial_concat,
    partial_sum,
    shuffle_batch,
    tdm_child,
    tdm_sampler,
)
from graphcore.fluid.compat.contrib.recurrent import BasicGRUUnit, BasicLSTMUnit, basic_gru, basic_lstm
from graphcore.fluid.layers import index_sample
from graphcore.fluid.layers._detection.suppression import multiclass_nms2

__all__ = ["BasicGRUUnit", "BasicLSTMUnit", "basic_gru", "basic_lstm", "ctr_metric_bundle", "fused_embedding_seq_pool"]
__all__ += [
    "index_sample",
    "multiclass_nms2",
    "partial_concat",
    "partial_sum",
    "shuffle_batch",
    "tdm_child",
    "tdm_sampler",
]
