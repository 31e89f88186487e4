"""Upgrades of control flow, as `to_static` makes it of Python's.

There, a variable that only a loop or a branch gives a value starts as a dummy of any type. We need one of its own type.
"""

from graphcore.dtypes import VarType
from graphcore.formats.paddle.upgrades.stated import StatedOp, upgrade
from graphcore.program.operator import Operator
from graphcore.program.pruning import prune
from graphcore.program.variable import Variable

_DUMMY = "undefined_var"  # how their names start


def _is_constant(op: Operator | None) -> bool:
    return op is not None and op.type in ("fill_constant", "assign_value") and not op.input_arg_names


def _retype(start: Operator, like: Variable) -> None:
    """Follow the op that makes a dummy with one that makes it again, if its rank or dtype is not that of `like`."""
    dummy, layout = start.block.var(start.output_arg_names[0]), like.layout
    rank = len(start.attr("shape")) or (not dummy.is_scalar)
    if (rank, start.attr("dtype")) != (len(layout.shape), like.dtype):
        attrs = {"shape": [max(dim, 0) for dim in like.shape], "dtype": like.dtype}
        dummy.is_scalar = like.is_scalar
        start.block.append_op("fill_constant", {}, {"Out": dummy.name}, attrs)
        dummy.layout = layout


@upgrade("while")
def _while(op: StatedOp) -> None:
    read = prune(op.attrs["sub_block"], op.outputs["Out"], ()).inputs
    writers = {name: each for each in op.block.ops for name in each.output_arg_names}
    for name in op.outputs["Out"]:
        # An inner loop seems to read the dummies that it passes on.
        if (name not in read or name.startswith(_DUMMY)) and _is_constant(writers.get(name)):
            _retype(writers[name], op.block.var(name))


@upgrade("select_input")
def _select_input(op: StatedOp) -> None:
    """In a loop, branches can take turns within a run, so their results must have one type."""
    if not op.block.idx:
        return
    choices = list(map(op.block.var, op.inputs["X"]))
    for each, other in zip(choices, reversed(choices), strict=True):
        if each.name.startswith(_DUMMY) and each.op and _is_constant(each.op):
            _retype(each.op, other)
    if {len(each.shape) for each in choices} == {0, 1}:  # a counter, say, which gets the rank that the file states
        op.inputs["X"] = [op.computed("reshape2", {"X": [each.name]}, shape=[-1])[0] for each in choices]
        if op.output("Out").is_scalar:
            op.after("Out", "reshape2", shape=[1])


@upgrade("slice")
def _slice(op: StatedOp) -> None:
    """A Python list has become an array, and indexing it a slice."""
    if not op.input("Input").layout.is_list:
        return
    array, start = op.inputs["Input"], _bound(op, "Starts")
    if op.attrs.get("decrease_axis"):
        op.type, op.inputs, op.attrs = "read_from_array", {"X": array, "I": start}, {"from_end": True}
    else:
        op.type, op.inputs, op.attrs = "slice_array", {"X": array, "Start": start, "End": _bound(op, "Ends")}, {}


def _bound(op: StatedOp, side: str) -> list[str]:
    given = op.inputs.get(f"{side}Tensor") or op.inputs.get(f"{side}TensorList")
    return given or op.computed("fill_constant", {}, shape=[1], value=op.attrs[side.lower()][0], dtype=VarType.INT64)
