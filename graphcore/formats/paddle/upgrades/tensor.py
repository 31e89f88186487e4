"""Upgrades of the ops that make, reshape, index and sort tensors."""

import numpy as np

from graphcore.dtypes import VarType, numpy_type
from graphcore.formats.paddle.dialect import as_fluid_computes
from graphcore.formats.paddle.upgrades.stated import StatedOp, renamed, upgrade
from graphcore.formats.paddle.upgrades.versions import PADDLE_3

renamed("empty", "fill_constant")
renamed("flip", axis="dims")
renamed("roll", axis="dims")
renamed("expand_as_v2", "expand_v2", target_shape="shape", Y="Like", target_tensor="Like")
renamed("masked_select", Y="Out")
renamed("tril_indices", out="Out")
renamed("triu_indices", out="Out")

_VALUES = ["values", "fp64_values", "fp32_values", "fp16_values", "int64_values", "int32_values", "bool_values"]


def _take_values(op: StatedOp) -> np.ndarray:
    """The elements that the op holds, in whichever attribute this version of Paddle keeps them."""
    given = [op.attrs.pop(name, None) for name in _VALUES]
    return np.array(next(filter(None, given), []), numpy_type(op.attrs["dtype"]))


@upgrade("cross", "hierarchical_sigmoid", "im2sequence", "lod_reset", "lstmp")
def _as_in_fluid(op: StatedOp) -> None:
    """These kept the quirks of Fluid's kernels."""
    op.attrs |= as_fluid_computes(op.type, op.attrs, [op.input(slot) for slot in op.inputs])


@upgrade("trace")
def _trace(op: StatedOp) -> None:
    op.rename(axis1="dim1", axis2="dim2")
    _as_in_fluid(op)


@upgrade("assign_value")
def _assign_value(op: StatedOp) -> None:
    op.attrs["values"] = _take_values(op)


@upgrade("fill_constant")
def _fill_constant(op: StatedOp) -> None:
    """Paddle 2.6 reads even an integer's digits as a double."""
    if op.version // 1000 == 2006 and op.attrs.get("str_value", "").removeprefix("-").isdecimal():
        op.attrs["str_value"] = f"{float(op.attrs['str_value']):.0f}"


@upgrade("set_value")
def _set_value(op: StatedOp) -> None:
    values, shape, dtype = _take_values(op), op.attrs.pop("shape", []), op.attrs.pop("dtype")
    if "ValueTensor" not in op.inputs:
        op.inputs["ValueTensor"] = op.computed("assign_value", {}, values=values, shape=shape, dtype=dtype)
    op.attrs["clamps_start"] = op.version < PADDLE_3


@upgrade("concat", "split")
def _joining(op: StatedOp) -> None:
    op.as_attribute("AxisTensor", "axis")


@upgrade("unbind")
def _unbind(op: StatedOp) -> None:
    op.rename("unstack", Out="Y")
    op.attrs["num"] = len(op.outputs["Y"])


@upgrade("unsqueeze2")
def _unsqueeze(op: StatedOp) -> None:
    op.as_attribute("AxesTensor", "axes")
    op.as_attribute("AxesTensorList", "axes")


@upgrade("squeeze2")
def _squeeze(op: StatedOp) -> None:
    """An axis that is not 1 long stays. One whose length is unknown is squeezed if the file expects that."""
    shape, wanted = op.input("X").shape, op.attrs.get("axes")
    if not wanted or not shape:
        op.attrs |= {"axes": [], "needs_exact_shapes": -1 in shape}
        return
    sure, unsure = ({axis % len(shape) for axis in wanted if shape[axis] == length} for length in (1, -1))
    op.attrs["axes"] = sorted(sure if len(op.output("Out").shape) == len(shape) - len(sure) else sure | unsure)
    if not op.attrs["axes"]:
        op.type, op.attrs = "assign", {}


@upgrade("expand_v2")
def _expand(op: StatedOp) -> None:
    op.attrs["shape"] = [max(size, -1) for size in op.attrs.get("shape", ())]  # -2 marks a size that is in a tensor


@upgrade("meshgrid")
def _meshgrid(op: StatedOp) -> None:
    op.inputs["X"] = [op.computed("reshape2", {"X": [name]}, shape=[-1])[0] for name in op.inputs["X"]]


@upgrade("scatter")
def _scatter(op: StatedOp) -> None:
    if not op.rank("Ids"):
        op.scalar_as_vector("Ids")
        op.before("Updates", "unsqueeze2", axes=[0])


@upgrade("gather")
def _gather(op: StatedOp) -> None:
    op.as_attribute("Axis", "axis")
    op.attrs.pop("overwrite", None)
    if op.version < PADDLE_3 and op.attrs.get("axis", 0) < 0:
        raise op.refuse("with a negative axis, for which Paddle 2 reads outside the tensor")
    op.rename("index_select", axis="dim")
    if not op.rank("Index"):
        op.before("Index", "reshape2", shape=[1])
        op.after("Out", "squeeze2", axes=[op.attrs.get("dim", 0)])


@upgrade("put_along_axis", "take_along_axis")
def _along_axis(op: StatedOp) -> None:
    """For a negative index, Paddle 2 goes into the row before, or outside the tensor."""
    op.attrs["from_end"] = op.version >= PADDLE_3
    op.drop(Include_self=True)
    op.rename(Input="X", Value="Updates", Result="Out", Axis="axis", Reduce="reduce")


@upgrade("index_put")
def _index_put(op: StatedOp) -> None:
    op.rename(x="X", indices="Indices", value="Updates", out="Out")


@upgrade("top_k", "top_k_v2")
def _top_k(op: StatedOp) -> None:
    op.scalar_as_vector("X")
    op.attrs["algorithm"] = "heap" if op.type == "top_k" else "select" if op.attrs.pop("sorted", True) else "partition"
    op.rename("top_k")


@upgrade("kthvalue")
def _kthvalue(op: StatedOp) -> None:
    op.scalar_as_vector("X")
    axis, keeps = op.attrs["axis"] % op.rank("X"), op.attrs.pop("keepdim", False)
    op.rename("top_k")
    op.attrs |= {"largest": False, "algorithm": "partition"}
    for slot in op.outputs:
        op.after(slot, "slice", axes=[axis], starts=[-1], ends=[op.attrs["k"]], decrease_axis=[] if keeps else [axis])


@upgrade("argsort")
def _argsort(op: StatedOp) -> None:
    op.scalar_as_vector("X")
    op.attrs["algorithm"] = "stable" if op.attrs.pop("stable", False) else "sort"


@upgrade("strided_slice")
def _strided_slice(op: StatedOp) -> None:
    """Going backwards, an end of -1 lies before the first element. In Paddle 3 it is the last, as in Python."""
    bounds = zip(op.attrs.get("ends", ()), op.attrs.get("strides", ()), strict=False)
    if op.version >= PADDLE_3 and any(end == -1 and stride < 0 for end, stride in bounds):
        raise op.refuse("going backwards to -1, in a file of Paddle 3")
    op.attrs["clamps_start"] = op.attrs["clamps_end"] = op.version < PADDLE_3


@upgrade("unique")
def _unique(op: StatedOp) -> None:
    if op.attrs.pop("is_sorted", False):
        _unique_elements(op)
        op.rename("sorted_unique")


@upgrade("unique_consecutive")
def _unique_elements(op: StatedOp) -> None:
    """Ours give every output, and take no axis."""
    op.drop(axis=[])
    op.attrs = {name: attr for name, attr in op.attrs.items() if not name.startswith("return_")}


@upgrade("linspace")
def _linspace(op: StatedOp) -> None:
    for slot in ("Start", "Stop"):
        op.before(slot, "cast", out_dtype=op.attrs.get("dtype", VarType.FP32))
        op.before(slot, "cast", out_dtype=VarType.FP64)
    op.after("Out", "cast", out_dtype=op.attrs.pop("dtype", VarType.FP32))
