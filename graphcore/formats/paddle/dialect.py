"""Where ops in Paddle's files differ from ours."""

import math
from typing import Any

import numpy as np

from graphcore.optypes.matmul.vectors import NO_AXIS
from graphcore.optypes.registry import OP_TYPES, is_switched_off
from graphcore.program.operator import ROLE_NUMBERS, Operator
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import is_float
from graphcore_ops.ir.sizes import positive_axis

# Outputs that Fluid's kernels insist on, to keep things in for their gradients. Our layers leave them out.
OUTPUTS = {
    **dict.fromkeys(["flatten2", "reshape2", "squeeze2", "transpose2", "unsqueeze2"], "XShape"),
    **dict.fromkeys(["batch_norm", "inplace_abn", "instance_norm"], "SavedMean SavedVariance"),
    **dict.fromkeys(["group_norm", "layer_norm"], "Mean Variance"),
    "center_loss": "SampleCenterDiff",
    "cos_sim": "XNorm YNorm",
    "cross_entropy2": "XShape MatchX",
    "deformable_psroi_pooling": "TopCount",
    "dropout": "Mask",
    "filter_by_instag": "IndexMap",
    "gru": "BatchGate BatchResetHiddenPrev BatchHidden",
    "gru_unit": "Gate ResetHiddenPrev",
    "hierarchical_sigmoid": "PreOut W_Out",
    "huber_loss": "Residual",
    "linear_chain_crf": "Alpha EmissionExps TransitionExps",
    "lrn": "MidOut",
    "lstm": "BatchGate BatchCellPreAct",
    "lstmp": "BatchGate BatchCellPreAct BatchHidden",
    "margin_rank_loss": "Activated",
    "nce": "SampleLogits SampleLabels",
    "norm": "Norm",
    "roi_perspective_transform": "Out2InIdx Out2InWeights",
    "roi_pool": "Argmax",
    "sample_logits": "Samples Probabilities LogitsDim LabelsDim",
    "sequence_pool": "MaxIndex",
    "shuffle_batch": "ShuffleIdx",
    "smooth_l1_loss": "Diff",
    "softmax_with_cross_entropy": "Softmax",
    "warpctc": "WarpCTCGrad",
}

# Integer attributes that Fluid holds in 64 bits.
LONG = {
    **dict.fromkeys(["arg_max", "arg_min"], "axis"),
    **dict.fromkeys(["fill_constant", "gaussian_random", "randint", "uniform_random"], "shape"),
    **dict.fromkeys(["fused_embedding_seq_pool", "lookup_table", "lookup_table_v2"], "padding_idx"),
    "assign_value": "int64_values",
    "average_accumulates": "max_average_window min_average_window",
    "eye": "num_rows num_columns",
    "filter_by_instag": "out_val_if_empty",
    "hash": "mod_by",
    "roll": "shifts dims",
    "space_to_depth": "blocksize",
}

# These are dropped on reading, whatever they hold.
NOTES = {
    *("grad_inplace", "op_callstack", "op_device", "op_namescope", "op_role", "op_role_var", "remote_prefetch"),
    *("place_type", "use_addto", "use_onednn", "with_quant_attr"),
}

# To Paddle, floats that are closer than this are equal.
EQUAL_WITHIN = 1e-8

# Marks an activation that Fluid would silently replace by another, so that it refuses the model instead.
_OURS_ALONE = " (graphcore only)"


def imported_attributes(op_type: str, attrs: dict[str, Any], operands: list[Variable]) -> dict[str, Any]:
    if "op_role_var" in attrs:  # Fluid writes this on every op, and we on none
        attrs = attrs | as_fluid_computes(op_type, attrs, operands)
    elif op_type == "lstmp" and "proj_activation" in attrs:
        attrs = attrs | {"proj_activation": attrs["proj_activation"].removesuffix(_OURS_ALONE)}
    taken = OP_TYPES[op_type].attributes
    return {
        name: attr
        for name, attr in attrs.items()
        if name in taken or not (name in NOTES or is_switched_off(name, attr))
    }


def as_fluid_computes(op_type: str, attrs: dict[str, Any], operands: list[Variable]) -> dict[str, Any]:
    """The attributes with which our op gives what Fluid's kernel gives."""
    match op_type:
        case "lstmp" if attrs.get("proj_activation") != "identity":
            return {"proj_activation": attrs.get("cell_activation", "tanh")}
        case "trace":
            first, second = sorted(positive_axis(attrs[name], len(operands[0].shape)) for name in ("dim1", "dim2"))
            return {"dim1": first, "dim2": second}
        case "squeeze" | "squeeze2" if not attrs.get("axes") and -1 in operands[0].shape:
            return {"needs_exact_shapes": True}
        case "cross" if attrs.get("dim", NO_AXIS) == NO_AXIS and -1 in operands[0].shape:
            return {"needs_exact_shapes": True}
        case "top_k":
            return {"algorithm": "heap"}
        case "argsort":
            return {"algorithm": "sort"}
        case "equal" | "not_equal" if is_float(operands[0].layout.dtype):
            return {"tolerance": EQUAL_WITHIN}
        case "strided_slice":
            return {"count_from_end": True}
        case "hierarchical_sigmoid":
            return {"charge_padding": True}
        case "im2sequence":
            return {"whole_if_alone": True}
        case "lod_reset":
            return {"lod_replaces": True}
    return {}


def exported_attributes(op: Operator) -> dict[str, Any]:
    """The op's attributes with their defaults spelled out, since Fluid's predictor assumes that they are."""
    defaults = OP_TYPES[op.type].function.__kwdefaults__ or {} if op.forward_uid is None else {}
    attrs = {name.removesuffix("_"): attr for name, attr in defaults.items() if attr is not None} | op.attrs
    if op.type == "assign_value" and np.size(values := attrs.pop("values")):
        kind = {"f": "fp32", "b": "bool"}.get(values.dtype.kind, "int64" if values.itemsize == 8 else "int32")
        attrs[f"{kind}_values"] = values.ravel().tolist()
    if op.type == "fill_constant" and not attrs["str_value"] and math.isfinite(attrs["value"]):
        attrs["str_value"] = str(attrs["value"] * 1)  # which has every digit, unlike a float attribute
    if op.type in ("slice", "strided_slice"):  # -1 marks bounds that are known only at run time
        attrs.setdefault("infer_flags", [1 if len(op.input_arg_names) == 1 else -1] * len(attrs["axes"]))
    if op.type == "lstmp" and attrs["proj_activation"] not in ("identity", attrs["cell_activation"]):
        attrs["proj_activation"] += _OURS_ALONE
    if op.type == "trace":  # Fluid takes the two axes in rising order
        rank = len(op.block.var(op.inputs["Input"][0]).shape)
        if attrs["dim1"] % rank > attrs["dim2"] % rank:
            attrs |= {"dim1": attrs["dim2"], "dim2": attrs["dim1"], "offset": -attrs["offset"]}
    if op.type == "split":
        attrs["axis"] %= _rank_of_x(op)
    if "reduce_all" in attrs and len(attrs.get("dim", ())) == _rank_of_x(op):  # or Fluid computes nothing at all
        attrs["reduce_all"] = True
    return attrs | {"op_role": ROLE_NUMBERS[op.role], "op_namescope": op.name_scope + "/"}


def _rank_of_x(op: Operator) -> int:
    return len(op.block.var(op.inputs["X"][0]).shape)
