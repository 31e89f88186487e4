"""What the CRF layers share: the forms that a batch may take, and the constrained parameter."""

from typing import Any

import numpy as np

from graphcore.errors import fail, suggestion
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.layers._tensor.creation import assign
from graphcore.fluid.param_attr import AttrSpec, to_attr
from graphcore.optypes.registry import offsets
from graphcore.program.program import default_startup_program
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Shape, Value
from graphcore_ops.ir.sizes import may_match, require_dtype
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.sequence.crf import FORBIDDEN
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


class ChainLayer(Layer):
    """A CRF layer. One that `trains` may create the parameter; the others find it by name."""

    def __init__(self, kind: str, input: Variable, param_attr: AttrSpec, allowed: Any, trains: bool) -> None:
        require_variable(kind, input=input)
        super().__init__(kind)
        self._kind, self._input, name = kind, input, to_attr(param_attr).name
        if trains:
            if (tags := input.shape[-1]) < 1:
                raise fail(f"{kind} needs a known number of tags on the last axis of {input.describe()}")
            self._transition: Variable = self.parameter(param_attr, [tags + 2, tags], input.dtype)
        elif name is None or not self.program.global_block().has_var(name):
            hint = suggestion(name, [parameter.name for parameter in self.program.all_parameters()]) if name else ""
            raise fail(f"{kind} needs the name of an existing CRF parameter, not {name!r}{hint}")
        else:
            self._transition = self.program.global_block().var(name)
        self._parameter, self._trained_under = self._transition, allowed if trains else None
        if allowed is None:
            allowed = getattr(self._parameter, "allowed_moves", None)
        elif not trains:  # our lowering drops the stored constraints by itself, but Fluid may run this model too
            self._transition = self._parameter * (self._parameter != FORBIDDEN).astype(self._parameter.dtype)
        if allowed is not None:
            self._transition = self._constrained(self._transition, allowed)

    def _constrained(self, transition: Variable, allowed: Any) -> Variable:
        if not isinstance(allowed, np.ndarray) or allowed.dtype != bool or allowed.shape != transition.shape:
            given = (
                f"{allowed.dtype}{list(allowed.shape)}" if isinstance(allowed, np.ndarray) else type(allowed).__name__
            )
            raise fail(f"allowed_transitions must be a bool NumPy array of shape {list(transition.shape)}, not {given}")
        penalty = assign(np.where(allowed, 0, -np.inf).astype(transition.layout.dtype))
        penalty.stop_gradient = True
        return self.op("elementwise_add", {"X": transition, "Y": penalty}, axis=-1)

    def apply(self, inputs: dict[str, Variable | None], *outputs: str, **attrs: Any) -> list[Variable]:
        shared = {"Emission": self._input, "Transition": self._transition}
        results = self.multi_op(self._kind, shared | inputs, dict.fromkeys(outputs, 1), **attrs)
        if self._trained_under is not None:  # later layers inherit them, and runs that write the weights mark them
            startup = default_startup_program()
            for parameter in filter(None, [self._parameter, startup.global_block().find(self._parameter.name)]):
                vars(parameter)["allowed_moves"] = self._trained_under.copy()
            startup.changed()
        return results
