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

__all__ = ["BasicGRUUnit", "BasicLSTMUnit", "basic_gru", "basic_lstm", "ctr_metric_bundle", "fused_embedding_seq_pool"]
__all__ += ["index_sample", "partial_concat", "partial_sum", "shuffle_batch", "tdm_child", "tdm_sampler"]
