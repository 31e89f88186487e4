"""What the CRF layers share: the forms that a batch may take, and the constrained parameter."""

from typing import Any

import numpy as np

from graphcore.errors import fail, suggestion
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._tensor.creation import assign
from graphcore.fluid.param_attr import AttrSpec, to_attr
from graphcore.optypes.sequence.crf_batches import FORBIDDEN
from graphcore.program.program import default_startup_program
from graphcore.program.variable import Variable


class ChainLayer(LayerCall):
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
            allowed = self._parameter.allowed_moves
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
                parameter.allowed_moves = self._trained_under.copy()
            startup.changed()
        return results
