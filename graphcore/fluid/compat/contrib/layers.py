"""`fluid.contrib.layers`."""

from graphcore.fluid.compat.contrib.recurrent import BasicGRUUnit, BasicLSTMUnit, basic_gru, basic_lstm

__all__ = ["BasicGRUUnit", "BasicLSTMUnit", "basic_gru", "basic_lstm"]
