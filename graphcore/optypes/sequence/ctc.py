"""Connectionist temporal classification: its loss, and greedy decoding."""

from graphcore.optypes.registry import fluid_op, offsets
from graphcore.optypes.sequence.editing import rearranged
from graphcore.optypes.sequence.padding import pack_tokens
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import cast, floor_divide, fmod
from graphcore_ops.primitives.sequence.ctc import ctc_cost
from graphcore_ops.primitives.sequence.offsets import sequence_lengths, unpadded_rows
from graphcore_ops.primitives.sequence.row_indices import kept_rows, padded_rows
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import constant
from graphcore_ops.primitives.tensor.shaping import expand_dims, flatten
from graphcore_runtime.computation import LoDValue


@fluid_op("warpctc", output="Loss")
def _warpctc(
    Logits: LoDValue,
    Label: LoDValue,
    LogitsLength: Value | None = None,
    LabelLength: Value | None = None,
    *,
    blank: int = 0,
    norm_by_times: bool = False,
) -> Value:
    if LogitsLength is None:
        require(Logits.value.ndim == 2, "without lengths, the input must be [rows, classes] with a LoD")
        scores, bounds = Logits.value, offsets(Logits)
    else:
        require(Logits.value.ndim == 3, "with lengths, the input must be [steps, batch, classes]")
        steps, batch, _ = Logits.value.shape
        real, bounds = unpadded_rows(flatten(LogitsLength), batch, steps)
        scores = copy_rows(flatten(Logits.value, 2), fmod(real, steps) * batch + floor_divide(real, steps))
    labels, label_bounds = pack_tokens(Label, LabelLength)
    operands = (scores, bounds, cast(labels, INDEX), label_bounds)
    return expand_dims(ctc_cost(*operands, blank=blank, per_step=bool(norm_by_times))[0], 1)


@fluid_op("ctc_align")
def _ctc_align(
    Input: LoDValue,
    InputLength: Value | None = None,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> dict[str, Value | LoDValue]:
    tokens, bounds = pack_tokens(Input, InputLength)
    rows, bounds = kept_rows(tokens, bounds, dropped=(blank,), merge=merge_repeated)
    if InputLength is None:
        return {"Output": rearranged(Input, rows, bounds)}
    grid, fill = padded_rows(bounds, Input.value.shape[1]), constant(padding_value, tokens.dtype)
    padded = copy_rows(copy_rows(tokens, rows), grid, fill=fill)
    return {"Output": padded, "OutputLength": expand_dims(sequence_lengths(bounds), 1)}
