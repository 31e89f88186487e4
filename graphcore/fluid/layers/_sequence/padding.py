"""Between the two forms of a batch: packed rows with a LoD, and a padded grid with lengths. Also setting a LoD."""

from collections.abc import Iterable, Sequence

from graphcore.dtypes import DTypeSpec, var_type
from graphcore.errors import fail, wrong_type
from graphcore.fluid._layer_call import LayerCall, input_or_attribute, no_gradient
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import is_float


def sequence_pad(
    x: Variable, pad_value: Variable, maxlen: int | None = None, name: str | None = None
) -> tuple[Variable, Variable]:
    """The innermost sequences as [sequences, maxlen, ...], and their lengths.

    `pad_value` is one number or one row, and takes no gradient. `maxlen` defaults to the longest length.
    """
    inputs, width = {"X": x, "PadValue": pad_value}, -1 if maxlen is None else maxlen
    out, length = LayerCall("sequence_pad", name).multi_op(
        "sequence_pad", inputs, {"Out": 1, "Length": 1}, padded_length=width
    )
    length.stop_gradient = True
    return out, length


def sequence_unpad(x: Variable, length: Variable, name: str | None = None) -> Variable:
    """The first `length[i]` steps of each `x[i]`, packed with a LoD. [sequences, steps] becomes [rows, 1]."""
    return LayerCall("sequence_unpad", name).op("sequence_unpad", {"X": x, "Length": length})


def sequence_mask(
    x: Variable, maxlen: int | Variable | None = None, dtype: DTypeSpec = "int64", name: str | None = None
) -> Variable:
    """For each length in `x`, that many ones and then zeros, along a new last axis of `maxlen` or the longest."""
    tensor, number = input_or_attribute(maxlen)
    layer, inputs = LayerCall("sequence_mask", name), {"X": x, "MaxLenTensor": tensor}
    return no_gradient(layer.op("sequence_mask", inputs, output="Y", maxlen=number, out_dtype=var_type(dtype)))


def lod_reset(x: Variable, y: Variable | None = None, target_lod: Sequence[int] | None = None) -> Variable:
    """`x` with the LoD of `y`; or, if `y` has none, with the offsets that `y` or else `target_lod` holds."""
    if y is None and target_lod is None:
        raise fail("lod_reset needs y or target_lod")
    given = None if y is not None or target_lod is None else list(target_lod)
    return LayerCall("lod_reset").op("lod_reset", {"X": x, "Y": y}, target_lod=given)


def lod_append(x: Variable, level: Variable | Iterable[int]) -> Variable:
    """`x` with a new innermost LoD level: a list of offsets, or a variable as for `lod_reset`."""
    if not isinstance(level, Variable | Iterable):
        raise wrong_type(f"lod_append: level must be a list of offsets or a Variable, not {level!r}")
    y, given = (level, None) if isinstance(level, Variable) else (None, list(level))
    has_lod = y is not None and (y.lod_level > 0 or is_float(y.layout.dtype))
    replaces = has_lod and follows_fluid("replaces the LoD in lod_append if level has one")
    inputs = {"X": x, "Y": y}
    return LayerCall("lod_append").op("lod_reset", inputs, target_lod=given, append=True, lod_replaces=replaces or None)
