"""Restates the ops of an inference model that Fluid lacks, or would not run as our layers write them."""

from typing import Any

from graphcore.dtypes import VarType
from graphcore.program.operator import Operator
from graphcore.program.program import Program

# Slots for sizes and bounds that are known only at run time. Fluid reads them as int32.
_INT32_SLOTS = {
    *("Shape", "ShapeTensor", "Offsets", "OffsetsTensor", "OutSize", "SizeTensor", "SectionsTensorList"),
    *("ExpandTimes", "expand_times_tensor", "AxesTensor", "AxesTensorList", "K", "depth_tensor", "MaxLenTensor"),
    *(bound + slot for bound in ("Starts", "Ends", "Strides") for slot in ("Tensor", "TensorList")),
}
_OPERAND_SLOTS = {
    **dict.fromkeys(["shape", "slice", "strided_slice"], ("Input",)),
    **dict.fromkeys(["one_hot", "one_hot_v2"], ("X", "depth_tensor")),
}
_BOUNDS = ("starts", "ends", "strides")
_FLOAT32_MAX = 3.4e38


def restate_for_fluid(program: Program) -> None:
    ops = [op for block in program.blocks for op in block.ops]
    differentiated = {op.forward_uid for op in ops}
    for op in ops:
        if op.forward_uid is None and op.uid not in differentiated:
            for slot in _INT32_SLOTS.intersection(op.inputs):
                op.inputs[slot] = [_as_int32(op, name) for name in op.inputs[slot]]
            if op.type in _SPELLINGS:
                _spell_out(op)
            if op.type == "strided_slice" and len(op.input_arg_names) == 1 and not op.attrs.get("count_from_end"):
                _simplify_strides(op)
    program.changed()


def _before(op: Operator, op_type: str, x: str, y: str | None = None, out: str | None = None, **attrs: Any) -> str:
    """Insert an op in front of `op`, and return the name of its result."""
    out = out or op.block.create_var(name=f"@{op_type}@{op.block.program.new_op_uid()}").name
    slots = _OPERAND_SLOTS.get(op_type, ("X", "Y"))
    op.block._insert_op(op.idx, op_type, dict(zip(slots, (x, y), strict=False)), {"Out": out}, attrs)
    return out


def _as_int32(op: Operator, name: str) -> str:
    dtype = op.block.var(name).dtype
    return _before(op, "cast", name, in_dtype=dtype, out_dtype=VarType.INT32) if dtype == VarType.INT64 else name


def _simplify_strides(op: Operator) -> None:
    """Fluid clamps no bounds here, and goes backwards rightly only in steps of one, with -1 for either end."""
    (x,), attrs = op.inputs["Input"], op.attrs
    for position, axis in enumerate(attrs["axes"]):
        start, end, stride = (attrs[name][position] for name in _BOUNDS)
        size = op.block.var(x).layout.shape[axis] or 2**31 - 2
        if stride < 0:
            start, end = -1 if start >= size else start, -1 if end < -size else end
            x = _before(op, "strided_slice", x, axes=[axis], starts=[start], ends=[end], strides=[-1])
            start, end, size = 0, size, op.block.var(x).layout.shape[axis] or size
        for name, bound in zip(_BOUNDS, (start, min(end, size), abs(stride)), strict=True):
            attrs[name][position] = bound
    op.inputs["Input"] = [x]


def _spell_out(op: Operator) -> None:
    _SPELLINGS[op.type](op)
    op.block._remove_op(op.idx)


def _log_sum(op: Operator) -> None:
    (x,), (out,) = op.inputs["X"], op.outputs["Out"]
    axes = op.attrs if op.type == "logsumexp" else {"dim": [op.attrs.get("axis", -1)]}
    kept = axes | {"keep_dim": True}
    largest = _before(op, "clip", _before(op, "reduce_max", x, **kept), min=-_FLOAT32_MAX, max=_FLOAT32_MAX)
    shifted = _before(op, "elementwise_sub", x, largest)
    logarithm = _before(op, "log", _before(op, "reduce_sum", _before(op, "exp", shifted), **kept))
    if op.type == "log_softmax":
        _before(op, "elementwise_sub", shifted, logarithm, out)
    else:  # the last sum only drops the axes of size 1, if it should
        _before(op, "reduce_sum", _before(op, "elementwise_add", logarithm, largest), out=out, **axes)


def _dice_loss(op: Operator) -> None:
    (x,), (label,), (out,) = op.inputs["X"], op.inputs["Label"], op.outputs["Out"]
    rank, dtype = len(op.block.var(x).shape), op.block.var(x).dtype
    classes = _before(op, "slice", _before(op, "shape", x), axes=[0], starts=[rank - 1], ends=[rank])
    encoding = "one_hot" if len(op.block.var(label).shape) == rank else "one_hot_v2"
    marks = _before(op, encoding, label, classes, dtype=dtype)
    overlap, sizes = (
        _before(op, "reduce_sum", _before(op, combination, x, marks), dim=list(range(1, rank)))
        for combination in ("elementwise_mul", "elementwise_add")
    )
    shares = _before(op, "elementwise_div", overlap, _before(op, "scale", sizes, bias=op.attrs.get("epsilon", 1e-5)))
    _before(op, "scale", _before(op, "mean", shares), out=out, scale=-2.0, bias=1.0)


def _npair_loss(op: Operator) -> None:
    (anchor,), (positive,), (labels,) = (op.inputs[slot] for slot in ("Anchor", "Positive", "Labels"))
    gaps = _before(op, "elementwise_sub", *[_before(op, "reshape2", labels, shape=s) for s in ([-1, 1], [1, -1])])
    same = _before(op, "equal", gaps, _before(op, "fill_zeros_like", gaps))  # which Fluid cannot broadcast both ways
    alike = _before(op, "cast", same, in_dtype=VarType.BOOL, out_dtype=op.block.var(anchor).dtype)
    targets = _before(op, "elementwise_div", alike, _before(op, "reduce_sum", alike, dim=[1], keep_dim=True))
    logarithms = _before(op, "log_softmax", _before(op, "matmul", anchor, positive, transpose_Y=True))
    _spell_out(op.block.ops[op.idx - 1])
    likelihoods = _before(op, "reduce_sum", _before(op, "elementwise_mul", targets, logarithms), dim=[1])
    squares = _before(op, "elementwise_add", *[_before(op, "square", each) for each in (anchor, positive)])
    penalties = _before(op, "scale", _before(op, "reduce_sum", squares, dim=[1]), scale=op.attrs["l2_reg"] / 4)
    _before(op, "mean", _before(op, "elementwise_sub", penalties, likelihoods), out=op.outputs["Out"][0])


# For each op that Fluid lacks: what inserts ops that it has, in front of that one, and with the same result.
_SPELLINGS = {"log_softmax": _log_sum, "logsumexp": _log_sum, "dice_loss": _dice_loss, "npair_loss": _npair_loss}
