"""Upgrades of arithmetic, activations and reductions."""

import math

from graphcore.dtypes import VarType
from graphcore.formats.paddle.dialect import EQUAL_WITHIN
from graphcore.formats.paddle.upgrades.stated import StatedOp, renamed, upgrade
from graphcore_ops.ir.dtypes import is_bool, is_float

renamed("elementwise_mod", "floored_remainder")
renamed("softplus", "sharp_softplus")
renamed("silu", "swish")
renamed("conj", "assign")  # complex numbers are refused with their variables
renamed("atan2", X1="X", X2="Y")


@upgrade("elementwise_floordiv")
def _quotient(op: StatedOp) -> None:
    """Up to 2.5, Paddle rounds towards zero, as Fluid does."""
    if not 0 < op.version < 2_006_000:
        op.rename("floored_quotient")


@upgrade("elementwise_heaviside")
def _heaviside(op: StatedOp) -> None:
    if op.rank("X") < op.rank("Y"):
        raise op.refuse("if X has fewer axes than Y, since Paddle then swaps them")


@upgrade("scale", "clip")
def _with_numbers(op: StatedOp) -> None:
    """Paddle converts the attributes to the tensor's type."""
    if is_bool((x := op.input("X")).layout.dtype):
        op.before("X", "cast", out_dtype=VarType.INT32)
        op.after("Out", "cast", out_dtype=VarType.BOOL)
    if not is_float(x.layout.dtype):
        most = 2 ** (8 * x.layout.dtype.itemsize - 1) - 1
        for name in op.attrs.keys() & {"scale", "bias", "min", "max"}:
            number = op.attrs[name]
            op.attrs[name] = float(int(number)) if abs(number) < most else math.copysign(math.inf, number)


@upgrade("leaky_relu", "elu")
def _by_sign(op: StatedOp) -> None:
    op.attrs["by_sign"] = True


@upgrade("rrelu")
def _rrelu(op: StatedOp) -> None:
    if not op.attrs.get("is_test"):
        raise op.refuse("in training")
    op.type, op.attrs = "leaky_relu", {"alpha": (op.attrs["lower"] + op.attrs["upper"]) / 2, "by_sign": True}


@upgrade("equal", "not_equal", "equal_all")
def _equality(op: StatedOp) -> None:
    if is_float(op.input("X").layout.dtype):
        op.attrs["tolerance"] = EQUAL_WITHIN


@upgrade("elementwise_mul")
def _product(op: StatedOp) -> None:
    if is_bool(op.input("X").layout.dtype):
        op.drop(axis=-1)
        op.rename("logical_and")


@upgrade("exp", "expm1", "log", "log1p", "log2", "log10", "trunc")
def _also_on_integers(op: StatedOp) -> None:
    if not is_float(op.input("X").layout.dtype):
        if op.type == "trunc":
            op.rename("assign")
        else:
            op.before("X", "cast", out_dtype=VarType.FP32)


@upgrade("cast")
def _cast(op: StatedOp) -> None:
    if op.attrs.get("out_dtype") == VarType.FP16:
        op.before("X", "cast", out_dtype=VarType.FP32)
        op.type, op.attrs = "truncate_to_half", {}


@upgrade("logical_and", "logical_or", "logical_xor", "logical_not")
def _logical(op: StatedOp) -> None:
    for slot in op.inputs:
        if not is_bool(op.input(slot).layout.dtype):
            op.before(slot, "cast", out_dtype=VarType.BOOL)


@upgrade("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
def _bitwise(op: StatedOp) -> None:
    if not is_bool(op.input("X").layout.dtype):
        raise op.refuse("on integers")
    op.rename(op.type.replace("bitwise", "logical"))


@upgrade("allclose", "isclose")
def _close(op: StatedOp) -> None:
    for name in ("rtol", "atol"):
        op.as_attribute(name.title(), name)
        op.attrs[name] = float(op.attrs[name])  # the file has it as text


@upgrade(*[f"reduce_{each}" for each in ("sum", "mean", "prod", "max", "min", "all", "any")], "logsumexp")
def _reduction(op: StatedOp) -> None:
    op.rename(axis="dim", keepdim="keep_dim")
    if op.attrs.get("dim") == [] or not op.rank("X"):
        op.attrs["reduce_all"] = True
    if op.type == "reduce_sum" and op.attrs.get("out_dtype", -1) == -1 and not is_float(op.input("X").layout.dtype):
        op.attrs["out_dtype"] = int(op.output("Out").dtype)


@upgrade("reduce_amax", "reduce_amin")
def _shared_extreme(op: StatedOp) -> None:
    op.rename(op.type.replace("_a", "_"))
    _reduction(op)


@upgrade("frobenius_norm")
def _frobenius_norm(op: StatedOp) -> None:
    op.before("X", "square")
    op.rename("reduce_sum")
    _reduction(op)
    op.after("Out", "sqrt")


@upgrade("p_norm")
def _p_norm(op: StatedOp) -> None:
    op.attrs["may_overflow"] = True


@upgrade("cumsum", "arg_max", "arg_min")
def _along_axis(op: StatedOp) -> None:
    rank = op.rank("X")
    if op.attrs.pop("flatten", False) or not rank:
        op.before("X", "reshape2", shape=[-1])
        op.attrs["axis"] = 0
        if op.attrs.get("keepdims"):
            op.after("Out", "reshape2", shape=[1] * len(op.output("Out").shape))


@upgrade("cumprod")
def _cumprod(op: StatedOp) -> None:
    op.scalar_as_vector("X")
