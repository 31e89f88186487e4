"""Upgrades of products, image layers, softmaxes and losses."""

from graphcore.dtypes import VarType
from graphcore.formats.paddle.upgrades.stated import StatedOp, renamed, upgrade
from graphcore.program.logarithms import softmaxes_under_logarithms
from graphcore.program.program import Program

renamed("mv", "matmul", Vec="Y")

# Paddle's CPU raises the logits that are further than this below the largest.
_LOGIT_RANGE = 64.0


def limit_softmaxes(program: Program) -> None:
    """A softmax needs the limit only where its logarithm is taken. Elsewhere it would only cost time."""
    for op in softmaxes_under_logarithms(program.global_block().ops):
        if op.type == "softmax":
            op.attrs["logit_range"] = _LOGIT_RANGE


@upgrade("softmax", "log_softmax")
def _softmax(op: StatedOp) -> None:
    op.scalar_as_vector("X")
    if op.type == "log_softmax":
        op.attrs["logit_range"] = _LOGIT_RANGE


@upgrade("matmul_v2")
def _matmul(op: StatedOp) -> None:
    op.rename("matmul", trans_x="transpose_X", trans_y="transpose_Y")
    for slot in "XY":
        op.attrs[f"transpose_{slot}"] = op.attrs.get(f"transpose_{slot}", False) and op.rank(slot) > 1


@upgrade("dot")
def _dot(op: StatedOp) -> None:
    if op.rank("X") == 2 and len(op.output("Out").shape) == 1:  # since 2.5
        op.after("Out", "reshape2", shape=[-1])


@upgrade("multi_dot")
def _multi_dot(op: StatedOp) -> None:
    first, *middle, last = op.inputs["X"]
    for name in middle:
        (first,) = op.computed("matmul", {"X": [first], "Y": [name]})
    op.type, op.inputs = "matmul", {"X": [first], "Y": [last]}


@upgrade("pool2d", "pool3d")
def _pool(op: StatedOp) -> None:
    op.attrs["divisor_ends_with_padding"] = True


@upgrade(*[f"{method}_interp_v2" for method in ("nearest", "linear", "bilinear", "trilinear", "bicubic")])
def _resize(op: StatedOp) -> None:
    op.rename(op.type.removesuffix("_v2"), scale="scales", Scale="Scales")
    if "SizeTensor" in op.inputs:
        op.attrs |= dict.fromkeys(["out_d", "out_h", "out_w"], -1)
    if op.input("X").dtype == VarType.UINT8 and op.type != "nearest_interp":  # whose results Paddle truncates
        op.before("X", "cast", out_dtype=VarType.FP32)
        op.after("Out", "cast", out_dtype=VarType.UINT8)


@upgrade("affine_grid")
def _affine_grid(op: StatedOp) -> None:
    if op.attrs.get("align_corners", True) and 1 in op.attrs.get("output_shape", ())[2:]:
        raise op.refuse("with aligned corners on an axis of one pixel, for which Paddle gives NaN")


@upgrade("pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "temporal_shift", "prelu")
def _in_either_layout(op: StatedOp) -> None:
    is_last, last = op.attrs.pop("data_format", "NCHW").endswith("C"), op.rank("X") - 1
    if is_last and op.attrs.get("mode", "channel") == "channel":
        op.before("X", "transpose2", axis=[0, last, *range(1, last)])
        op.after("Out", "transpose2", axis=[0, *range(2, last + 1), 1])
    if op.type == "channel_shuffle":
        op.rename("shuffle_channel", groups="group")


@upgrade("batch_norm", "sync_batch_norm")
def _batch_norm(op: StatedOp) -> None:
    op.rename("batch_norm")
    for slot, neutral in (("Scale", 1.0), ("Bias", 0.0)):
        if slot not in op.inputs:
            op.inputs[slot] = op.computed("fill_any_like", {"X": op.inputs["Mean"]}, value=neutral)


@upgrade("lookup_table_v2")
def _lookup_table(op: StatedOp) -> None:
    op.drop(slot=0)


@upgrade("softmax_with_cross_entropy")
def _cross_entropy(op: StatedOp) -> None:
    if op.attrs.pop("use_softmax", True):
        op.attrs["logit_range"] = _LOGIT_RANGE
    else:
        if op.attrs.pop("axis", -1) not in (-1, op.rank("Logits") - 1):
            raise op.refuse("on probabilities along an axis other than the last")
        op.attrs.pop("numeric_stable_mode", None)
        op.rename("cross_entropy", Logits="X", Loss="Y")
