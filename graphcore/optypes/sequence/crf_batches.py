"""What the CRF layers share: the forms that a batch may take, and the constrained parameter."""

from graphcore.optypes.registry import offsets
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Shape, Value
from graphcore_ops.ir.sizes import may_match, require_dtype
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.sequence.crf import FORBIDDEN as FORBIDDEN
from graphcore_ops.primitives.sequence.offsets import same_offsets, unmasked_rows, unpadded_rows
from graphcore_ops.primitives.tensor.rows import spread_rows, take_rows
from graphcore_ops.primitives.tensor.shaping import expect_shape, flatten, reshape
from graphcore_runtime.computation import LoDValue


class Chains:
    """A batch of sequences, whether it came with a LoD, lengths or a mask, as packed rows and their offsets."""

    def __init__(self, emission: LoDValue, length: Value | None, mask: Value | None) -> None:
        scores = emission.value
        self._lod, self._tokens, self._real_rows = emission.lod, scores.shape[:-1], None
        if length is None and mask is None:
            require(
                scores.ndim == 2, "the input must be [rows, tags] with a LoD, or [batch, steps, tags] with a length"
            )
            self.offsets, self.scores = offsets(emission), scores
            return
        require(scores.ndim == 3, "with a length or a mask, the input must be [batch, steps, tags]")
        if mask is not None:
            require(length is None, "give a length or a mask, not both")
            require_dtype("b", mask)
            self._real_rows, self.offsets = unmasked_rows(expect_shape(mask, self._tokens))
        elif length is not None:
            self._real_rows, self.offsets = unpadded_rows(flatten(length), *self._tokens)
        self.scores = take_rows(flatten(scores, 2), self._real_rows)

    def pack(self, given: LoDValue, row: Shape = ()) -> Value:
        """A row for each real token. This also holds `offsets` to the LoD of `given`."""
        x = given.value
        if x.ndim > len(self._tokens) + len(row):
            x = reshape(x, x.shape[:-1])
        x = expect_shape(x, (*self._tokens, *row)) if row or self._real_rows is not None else x
        if self._real_rows is not None:
            return take_rows(flatten(x, *[2] * len(row)), self._real_rows)
        if given.lod:
            self.offsets = same_offsets(self.offsets, given.lod[-1])
        return x

    def labels(self, label: LoDValue) -> Value:
        require_dtype("iu", label.value)
        fits = any(may_match(label.value.shape, shape) for shape in (self._tokens, (*self._tokens, 1)))
        require(fits, f"the labels must have shape {[*self._tokens, 1]}")
        return cast(self.pack(label), INDEX)

    def unpack(self, rows: Value, squeeze: bool = False) -> LoDValue:
        """A row for each real token, laid out like the input, with zeros elsewhere."""
        if self._real_rows is None:
            return LoDValue(rows, self._lod)
        batch, steps = self._tokens
        spread = spread_rows(rows, self._real_rows, batch * steps)
        return LoDValue(reshape(spread, self._tokens if squeeze else (*self._tokens, rows.shape[1])))
