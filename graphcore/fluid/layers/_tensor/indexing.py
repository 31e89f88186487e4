"""Gathering and scattering by index. An index outside its axis is an error."""

from collections.abc import Sequence

from graphcore.fluid._layer_call import LayerCall, input_or_attribute, no_gradient, require_variable
from graphcore.fluid.layers._tensor.creation import zeros
from graphcore.fluid.layers._tensor.runtime_integers import Integers
from graphcore.program.variable import Variable


def gather(input: Variable, index: Variable, overwrite: bool = True) -> Variable:
    """The rows of `input` at `index`. The gradients of a repeated row add up, whatever `overwrite` says."""
    return LayerCall("gather").op("gather", {"X": input, "Index": index}, overwrite=overwrite)


def index_select(input: Variable, index: Variable, dim: int = 0) -> Variable:
    """`gather` along any axis."""
    return LayerCall("index_select").op("index_select", {"X": input, "Index": index}, dim=dim)


def gather_nd(input: Variable, index: Variable, name: str | None = None) -> Variable:
    """`input[i, j, ...]` for each list of coordinates along the last axis of `index`."""
    return LayerCall("gather_nd", name).op("gather_nd", {"X": input, "Index": index})


def scatter(
    input: Variable, index: Variable, updates: Variable, name: str | None = None, overwrite: bool = True
) -> Variable:
    """`input` with its rows at `index` replaced: by the last update for each, or without `overwrite` by their sum."""
    return LayerCall("scatter", name).op("scatter", {"X": input, "Ids": index, "Updates": updates}, overwrite=overwrite)


def scatter_nd_add(ref: Variable, index: Variable, updates: Variable, name: str | None = None) -> Variable:
    """`ref`, with `updates` added to what `gather_nd(ref, index)` would read."""
    return LayerCall("scatter_nd_add", name).op("scatter_nd_add", {"X": ref, "Index": index, "Updates": updates})


def scatter_nd(index: Variable, updates: Variable, shape: Integers, name: str | None = None) -> Variable:
    """`scatter_nd_add` into zeros."""
    require_variable("scatter_nd", updates=updates)
    return scatter_nd_add(zeros(shape, updates.dtype), index, updates, name)


def multiplex(inputs: Sequence[Variable], index: Variable) -> Variable:
    """Row `i` of the result is row `i` of `inputs[index[i]]`."""
    return LayerCall("multiplex").op("multiplex", {"X": inputs, "Ids": index})


def encode_one_hot(op_type: str, ids: Variable, depth: int | Variable, allow_out_of_range: bool) -> Variable:
    tensor, number = input_or_attribute(depth)
    inputs = {"X": ids, "depth_tensor": tensor}
    return no_gradient(LayerCall(op_type).op(op_type, inputs, depth=number, allow_out_of_range=allow_out_of_range))


def one_hot(input: Variable, depth: int | Variable, allow_out_of_range: bool = False) -> Variable:
    """Replace the ids' last axis, of size 1, by `depth` floats. An id out of range, if allowed, gives zeros."""
    return encode_one_hot("one_hot", input, depth, allow_out_of_range)


def shard_index(input: Variable, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Variable:
    """Each id's position within one of `nshards` equal ranges, or `ignore_value` if it lies in another."""
    return LayerCall("shard_index").op(
        "shard_index", {"X": input}, index_num=index_num, nshards=nshards, shard_id=shard_id, ignore_value=ignore_value
    )
