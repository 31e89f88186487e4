"""Layers for click-through models."""

import operator
from collections.abc import Mapping

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.initializer import Constant
from graphcore.fluid.param_attr import ParamAttr
from graphcore.program.variable import Parameter, Variable


def _unnamed(layer: LayerCall) -> Variable:
    """Fluid numbers these outputs along with the state of `auc`, which checkpoints hold by name."""
    return layer.program.current_block().create_var()


def continuous_value_model(input: Variable, cvm: Variable, use_cvm: bool = True) -> Variable:
    """Turn the first two columns, shows and clicks, into log(shows + 1) and the log of the click rate, or drop them.

    In place of a gradient, those columns get their sample's row of `cvm`, which is [samples, 2].
    """
    layer = LayerCall("cvm")
    return layer.op("cvm", {"X": input, "CVM": cvm}, output="Y", into=_unnamed(layer), use_cvm=bool(use_cvm))


def data_norm(
    input: Variable,
    act: str | None = None,
    epsilon: float = 1e-05,
    param_attr: object = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    slot_dim: int = -1,
    sync_stats: bool = False,
    summary_decay_rate: float = 0.9999999,
    enable_scale_and_shift: bool = False,
) -> Variable:
    """Normalize each column of a matrix by a count, a sum and a sum of squared deviations, kept over all batches.

    Each step of an optimizer multiplies the three by `summary_decay_rate`, and adds the batch's. A dict as `param_attr`
    gives their first values, as "batch_size", "batch_sum" and "batch_square", and those of "scale_w" and "bias".
    With `slot_dim`, each run of that many columns that starts with 0 gives zeros and is not counted.
    """
    require_variable("data_norm", input=input)
    if len(input.shape) != 2 or input.shape[1] < 0 or data_layout not in ("NCHW", "NHWC"):
        raise fail(f"data_norm takes [rows, known features] as NCHW or NHWC, not {input.describe()} as {data_layout}")
    layer, starts = LayerCall("data_norm", name), param_attr if isinstance(param_attr, Mapping) else {}

    def parameter(key: str, start: float, suffix: str = "") -> Parameter:
        attr = ParamAttr(f"{name or 'dn'}.{key}{suffix}", Constant(float(starts.get(key, start))))
        return layer.parameter(attr, input.shape[1:], input.dtype)

    affine = {"scale_w": parameter("scale_w", 1), "bias": parameter("bias", 0)} if enable_scale_and_shift else {}
    statistics = {
        "BatchSize": parameter("batch_size", 1e4),
        "BatchSum": parameter("batch_sum", 0),
        "BatchSquareSum": parameter("batch_square", 1e4, "_sum"),
    }
    for statistic in statistics.values():
        statistic.optimize_attr["summary_decay_rate"] = float(summary_decay_rate)
    means, scales = _unnamed(layer), _unnamed(layer)
    means.stop_gradient = scales.stop_gradient = True
    y, *_ = layer.multi_op(
        "data_norm",
        {"X": input, **statistics, **affine},
        {"Y": input if in_place else _unnamed(layer), "Means": means, "Scales": scales},
        epsilon=float(epsilon),
        slot_dim=slot_dim,
        enable_scale_and_shift=bool(enable_scale_and_shift),
    )
    return layer.activate(y, act)


def filter_by_instag(
    ins: Variable, ins_tag: Variable, filter_tag: Variable, is_lod: bool, out_val_if_empty: int = 0
) -> list[Variable]:
    """The samples of `ins` that have a tag in `filter_tag`, and a loss weight of 1 for each.

    A sample is a row, or with `is_lod` a sequence, and `ins_tag` has a sequence of tags for each. If none is kept,
    there is one row of `out_val_if_empty`, with a weight of 0.
    """
    return LayerCall("filter_by_instag").multi_op(
        "filter_by_instag",
        {"Ins": ins, "Ins_tag": ins_tag, "Filter_tag": filter_tag},
        {"Out": 1, "LossWeight": 1},
        is_lod=bool(is_lod),
        out_val_if_empty=out_val_if_empty,
    )


def hash(input: Variable, hash_size: int, num_hash: int = 1, name: str | None = None) -> Variable:
    """`num_hash` hashes below `hash_size` of each row of integers: [rows, num_hash, 1].

    They are XXH64 of the row's bytes, so int32 and int64 give different ones.
    """
    attrs = {"num_hash": operator.index(num_hash), "mod_by": operator.index(hash_size)}
    return LayerCall("hash", name).multi_op("hash", {"X": input}, {"Out": 1}, **attrs)[0]
