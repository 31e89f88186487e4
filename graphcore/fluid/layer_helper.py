"""The helper with which Fluid programs write layers of their own."""

from collections.abc import Iterator, Sequence
from typing import Any

from graphcore.arguments import listed
from graphcore.dtypes import DTypeSpec
from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, initialize
from graphcore.fluid.initializer import Initializer
from graphcore.fluid.param_attr import AttrSpec, ParamAttr
from graphcore.program.operator import Operator
from graphcore.program.program import Program, default_startup_program
from graphcore.program.variable import Parameter, Variable


class LayerHelper(LayerCall):
    """Fluid's helper for layers of your own: `LayerHelper("my_layer", **locals())`.

    It reads `name`, `input`, `param_attr`, `bias_attr` and `act` from the keywords.
    """

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        super().__init__(layer_type, kwargs.get("name"))
        self.layer_type, self.kwargs = layer_type, kwargs

    main_program = LayerCall.program

    @property
    def startup_program(self) -> Program:
        return default_startup_program()

    def append_op(self, *args: Any, **kwargs: Any) -> Operator:
        """Add an op of a built-in type, or of one made with `graphcore.extend`."""
        return self.program.current_block().append_op(*args, **kwargs)

    def multiple_input(self, input_param_name: str = "input") -> list[Variable]:
        return listed(self.kwargs.get(input_param_name, []))

    def input(self, input_param_name: str = "input") -> Variable:
        if len(inputs := self.multiple_input(input_param_name)) != 1:
            raise fail(f"{self.layer_type} takes one {input_param_name}, not {len(inputs)}")
        return inputs[0]

    def input_dtype(self, input_param_name: str = "input") -> DTypeSpec | None:
        if len(dtypes := {x.dtype for x in self.multiple_input(input_param_name)}) > 1:
            raise fail(f"{self.layer_type}: the inputs have different dtypes, {sorted(dtypes)}")
        return next(iter(dtypes), None)

    @property
    def param_attr(self) -> AttrSpec:
        return ParamAttr._to_attr(self.kwargs.get("param_attr"))

    @property
    def bias_attr(self) -> AttrSpec:
        return ParamAttr._to_attr(self.kwargs.get("bias_attr"))

    def multiple_param_attr(self, length: int) -> list[AttrSpec]:
        if len(attrs := listed(self.param_attr)) not in (1, length):
            raise fail(f"{self.layer_type} has {length} inputs but {len(attrs)} param_attr entries")
        return (attrs * length)[:length]

    def iter_inputs_and_params(self, input_param_name: str = "input") -> Iterator[tuple[Variable, AttrSpec]]:
        inputs = self.multiple_input(input_param_name)
        return zip(inputs, self.multiple_param_attr(len(inputs)), strict=True)

    def create_parameter(
        self,
        attr: AttrSpec,
        shape: Sequence[int],
        dtype: DTypeSpec,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
        stop_gradient: bool = False,
        type: object = None,
    ) -> Parameter | None:
        if attr is False:
            return None
        parameter = self.parameter(attr, shape, dtype, default_initializer, is_bias)
        parameter.stop_gradient |= stop_gradient
        return parameter

    def get_parameter(self, name: str) -> Parameter:
        if not isinstance(found := self.program.global_block().var(name), Parameter):
            raise fail(f"{name!r} is not a parameter")
        return found

    def create_variable_for_type_inference(self, dtype: DTypeSpec | None, stop_gradient: bool = False) -> Variable:
        """A variable whose shape is set by the op that writes it."""
        return self.temporary(dtype=dtype, stop_gradient=stop_gradient)

    def create_variable(self, **properties: Any) -> Variable:
        return self.program.current_block().create_var(**properties)

    def create_global_variable(self, persistable: bool = False, **properties: Any) -> Variable:
        return self.program.global_block().create_var(persistable=persistable, **properties)

    def create_or_get_global_variable(self, name: str, **properties: Any) -> tuple[Variable, bool]:
        """The variable, and whether it is new."""
        found = self.program.global_block().find(name)
        return (self.create_global_variable(name=name, **properties), True) if found is None else (found, False)

    def set_variable_initializer(self, var: Variable, initializer: Initializer) -> None:
        initialize(var, initializer)

    def append_bias_op(self, input_var: Variable, dim_start: int = 1, dim_end: int | None = None) -> Variable:
        return self.add_bias(input_var, self.bias_attr, dim_start, dim_end)

    def append_activation(self, input_var: Variable, act: str | None = None) -> Variable:
        return self.activate(input_var, act or self.kwargs.get("act"))


LayerHelperBase = LayerHelper
