"""The ops of click-through models."""

from graphcore.optypes.registry import fluid_op, offsets
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import may_equal, require_dtype
from graphcore_ops.primitives.elementwise.basic import absolute, cast, keep, log, maximum, minimum, sqrt, square
from graphcore_ops.primitives.nn.recommendation import hash_rows, reporting, tagged_rows
from graphcore_ops.primitives.sequence.offsets import row_owners, sequence_count
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import arange, constant, from_sizes
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.shaping import (
    broadcast_to,
    concatenate,
    expand_dims,
    expect_shape,
    flatten,
    narrow,
    reshape,
    split,
    stop_gradient,
)
from graphcore_runtime.computation import LoDValue


@fluid_op("cvm", output="Y", lod="X")
def _cvm(X: LoDValue, CVM: Value, *, use_cvm: bool = True) -> Value:
    x = X.value
    require_dtype("f", x, CVM)
    require(x.ndim == 2 and not (isinstance(x.shape[1], int) and x.shape[1] < 2), f"{x} lacks shows and clicks")
    require(CVM.ndim == 2 and may_equal(CVM.shape[1], 2), f"cvm must be [samples, 2], not {CVM}")
    counts, rest = split(x, 1, (2, x.shape[1] - 2))
    seen = expect_shape(CVM, (sequence_count(X.lod[-1]) if X.lod else x.shape[0], 2))
    counts = reporting(counts, copy_rows(seen, row_owners(offsets(X), x.shape[0])) if X.lod else seen)
    if not use_cvm:  # through the join, so that the counts still get their report
        return narrow(concatenate((counts, rest), 1), 1, 2, x.shape[1] - 2)
    shows, clicks = (log(each + 1) for each in split(counts, 1, (1, 1)))
    return concatenate((shows, clicks - shows, rest), 1)


@fluid_op("data_norm", lod="X", inert=["data_layout", "summary_decay_rate", "sync_stats"])
def _data_norm(
    X: Value,
    BatchSize: Value,
    BatchSum: Value,
    BatchSquareSum: Value,
    scale_w: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-4,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
) -> dict[str, Value]:
    """In place of gradients, the three statistics get what this batch adds to them."""
    statistics = BatchSize, BatchSum, BatchSquareSum
    require_dtype("f", X, *statistics)
    require(X.ndim == 2, f"the input must be [rows, features], not {X}")
    require(enable_scale_and_shift == (scale_w is not None) == (bias is not None), "scale_w and bias go together")
    x = expect_shape(X, (X.shape[0], *BatchSize.shape))
    shown = _shown(x, slot_dim) if slot_dim > 0 else None
    added = _batch_statistics(x, BatchSum / BatchSize, shown, epsilon)
    size, total, squares = map(reporting, statistics, added)
    means, scales = total / size, sqrt(size / squares)
    y = (x - means) * scales
    if scale_w is not None and bias is not None:
        y = y * scale_w + bias
    return {"Y": y if shown is None else keep(shown, y), "Means": means, "Scales": scales}


def _shown(x: Value, slot_dim: int) -> Value:
    """For each element, whether its slot has been shown. A slot is `slot_dim` columns, and the first counts shows."""
    rows, width = x.shape
    require(not isinstance(width, int) or width % slot_dim == 0, f"slot_dim {slot_dim} does not divide {width} columns")
    slots = reshape(x, (rows, width // slot_dim, slot_dim))
    return reshape(broadcast_to(absolute(narrow(slots, 2, 0, 1)) >= 1e-7, slots.shape), x.shape)


def _batch_statistics(x: Value, means: Value, shown: Value | None, epsilon: float) -> list[Value]:
    def totals(terms: Value) -> Value:
        return flatten(reduce_sum(terms if shown is None else keep(shown, terms), (0,)))

    total, squares = totals(x), totals(square(x - means))
    if shown is None:
        count = broadcast_to(from_sizes(x.shape[:1], x.dtype), total.shape)
        return [count, total, squares + count * epsilon]
    count = totals(cast(shown, x.dtype))  # with slots, a whole batch counts as one sample
    return [minimum(count, 1), total / maximum(count, 1), squares / maximum(count, 1) + count * epsilon]


@fluid_op("accumulate_statistic", output="ParamOut")
def _accumulate_statistic(Param: Value, Grad: Value, *, decay: float) -> Value:
    return Param * decay + Grad


@fluid_op("filter_by_instag")
def _filter_by_instag(
    Ins: LoDValue, Ins_tag: LoDValue, Filter_tag: Value, *, is_lod: bool, out_val_if_empty: int = 0
) -> dict[str, LoDValue]:
    x, tags = Ins.value, Ins_tag.value
    require(x.ndim == 2, f"ins must be a matrix, not {x}")
    starts = offsets(Ins) if is_lod else arange(x.shape[0] + 1, INDEX)
    tags = expect_shape(flatten(tags), tags.shape[:1])
    rows, kept, weights = tagged_rows(starts, tags, offsets(Ins_tag), flatten(Filter_tag))
    return {
        "Out": LoDValue(copy_rows(x, rows, fill=constant(out_val_if_empty, x.dtype)), (kept,)),
        "LossWeight": LoDValue(stop_gradient(weights), (arange(weights.shape[0] + 1, INDEX),)),
    }


@fluid_op("hash", lod="X", inert=["@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"])
def _hash(X: Value, *, num_hash: int = 1, mod_by: int = 100000) -> Value:
    require(X.ndim == 2 and X.shape[1] != 0, f"the input must be a matrix of ids, not {X}")
    require(min(num_hash, mod_by) >= 1, f"hash_size and num_hash must be positive, not {mod_by} and {num_hash}")
    return expand_dims(hash_rows(X, count=num_hash, modulus=mod_by), 2)
