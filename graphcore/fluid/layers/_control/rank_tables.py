"""Cutting a batch of sequences into time steps and joining them again: the ops that DynamicRNN is made of.

A rank table's variable carries the LoD that it was made from, down to the level that it ranks.
"""

from graphcore.dtypes import VarType
from graphcore.fluid._layer_call import LayerCall
from graphcore.program.variable import Variable


def lod_rank_table(x: Variable, level: int = 0) -> Variable:
    """The order of the sequences on one LoD level, longest first. Those of equal length keep their order."""
    layer = LayerCall("lod_rank_table")
    table = layer.program.current_block().create_var(name=layer.name, type=VarType.LOD_RANK_TABLE)
    return layer.op("lod_rank_table", {"X": x}, into=table, level=level)


def max_sequence_len(rank_table: Variable) -> Variable:
    """The length of the longest sequence in the table."""
    return LayerCall("max_sequence_len").op("max_sequence_len", {"RankTable": rank_table})


def lod_tensor_to_array(x: Variable, table: Variable) -> Variable:
    """An array whose item t holds member t of each sequence that has one, in the table's order."""
    return LayerCall("lod_tensor_to_array").op("lod_tensor_to_array", {"X": x, "RankTable": table})


def array_to_lod_tensor(x: Variable, table: Variable) -> Variable:
    """The inverse of `lod_tensor_to_array`."""
    return LayerCall("array_to_lod_tensor").op("array_to_lod_tensor", {"X": x, "RankTable": table})


def reorder_lod_tensor_by_rank(x: Variable, rank_table: Variable) -> Variable:
    """The outermost sequences of `x` or, without a LoD, its rows, in the table's order."""
    return LayerCall("reorder_lod_tensor_by_rank").op("reorder_lod_tensor_by_rank", {"X": x, "RankTable": rank_table})


def shrink_memory(x: Variable, i: Variable, table: Variable) -> Variable:
    """The first sequences, or rows, of `x`: one for each sequence of the table that is longer than `i`."""
    return LayerCall("shrink_memory").op("shrink_rnn_memory", {"X": x, "I": i, "RankTable": table})
