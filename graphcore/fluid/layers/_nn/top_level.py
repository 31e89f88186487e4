"""The layers that Fluid exports at its top level."""

from collections.abc import Sequence

from graphcore.dtypes import DTypeSpec
from graphcore.fluid.layers._nn.embeddings import look_up
from graphcore.fluid.layers._tensor.indexing import encode_one_hot
from graphcore.fluid.layers._tensor.inputs import declare_input
from graphcore.fluid.param_attr import AttrSpec
from graphcore.program.variable import Variable


def data(name: str, shape: Sequence[int | None], dtype: DTypeSpec = "float32", lod_level: int = 0) -> Variable:
    """Declare an input. Feeds are checked against `shape`, in which None or -1 stands for any size."""
    return declare_input(name, shape, dtype, lod_level, stop_gradient=True, need_check_feed=True)


def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: AttrSpec = None,
    dtype: DTypeSpec = "float32",
) -> Variable:
    """Like `layers.embedding`, but the vectors go on a new last axis whatever the shape of the ids."""
    return look_up("lookup_table_v2", input, size, is_sparse, is_distributed, padding_idx, param_attr, dtype)


def one_hot(input: Variable, depth: int | Variable, allow_out_of_range: bool = False) -> Variable:
    """Like `layers.one_hot`, but the floats go on a new last axis whatever the shape of the ids."""
    return encode_one_hot("one_hot_v2", input, depth, allow_out_of_range)
