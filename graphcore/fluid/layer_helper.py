"""What every layer does: name things, create parameters and append ops."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, cast

from graphcore.arguments import listed
from graphcore.dtypes import DTypeSpec, numpy_type
from graphcore.errors import fail, wrong_type
from graphcore.fluid.initializer import Constant, Initializer, Xavier
from graphcore.fluid.param_attr import AttrSpec, ParamAttr, WeightNormParamAttr, to_attr
from graphcore.program import names
from graphcore.program.block import Arguments, Block
from graphcore.program.operator import Operator
from graphcore.program.program import Program, default_main_program, default_startup_program, program_guard
from graphcore.program.variable import Parameter, Variable
from graphcore_ops.ir.dtypes import is_float

# Appends the ops that give a variable its first value, as an Initializer does.
Start: TypeAlias = Callable[[Variable, Block], object]


class Layer:
    """One call of a layer function. Its `name`, such as `fc_0`, prefixes all that it creates."""

    def __init__(self, kind: str, name: str | None = None) -> None:
        self.name = name or names.generate(kind)

    @property
    def program(self) -> Program:
        return default_main_program()

    def temporary(self, **properties: Any) -> Variable:
        block = self.program.current_block()
        while block.find(name := names.generate(self.name + ".tmp")) is not None:
            pass  # a unique_name.guard has restarted the numbering within one program
        return block.create_var(name=name, **properties)

    def op(
        self, op_type: str, inputs: Arguments, /, *, output: str = "Out", into: Variable | None = None, **attrs: Any
    ) -> Variable:
        """Append an op with one output, and return that: `into` if it is given, else a new variable."""
        return self.multi_op(op_type, inputs, {output: 1 if into is None else into}, **attrs)[0]

    def multi_op(
        self, op_type: str, inputs: Arguments, outputs: Mapping[str, int | Variable | list[Variable]], /, **attrs: Any
    ) -> list[Variable]:
        """Append an op and return all its outputs. Each slot gets that many new variables, or those given."""
        slots = {
            slot: [self.temporary() for _ in range(given)] if isinstance(given, int) else listed(given)
            for slot, given in outputs.items()
        }
        self.program.current_block().append_op(op_type, inputs, slots, attrs)
        return [variable for variables in slots.values() for variable in variables]

    def parameter(
        self,
        attr: AttrSpec,
        shape: Sequence[int],
        dtype: DTypeSpec,
        default: Initializer | None = None,
        is_bias: bool = False,
    ) -> Parameter:
        """Create a parameter, or share the one that `attr` names. Biases start at zero, weights by Xavier."""
        attr = to_attr(attr)
        name = attr.name or names.generate(self.name + (".b" if is_bias else ".w"))
        zero_by_default = is_bias or not is_float(numpy_type(dtype))
        initializer = attr.initializer or default or (Constant(0) if zero_by_default else Xavier())
        if isinstance(attr, WeightNormParamAttr):
            return cast(Parameter, self._normalized_weight(attr, name, shape, dtype, initializer))
        return self._declare(attr, name, shape, dtype, initializer)

    def _declare(
        self, attr: ParamAttr, name: str, shape: Sequence[int], dtype: DTypeSpec, initializer: Start
    ) -> Parameter:
        parameter = self.program.global_block().create_parameter(
            name=name,
            shape=shape,
            dtype=dtype,
            trainable=attr.trainable,
            optimize_attr={"learning_rate": attr.learning_rate},
            regularizer=attr.regularizer,
            do_model_average=attr.do_model_average,
        )
        initialize(parameter, initializer)
        return parameter

    def _normalized_weight(
        self, attr: WeightNormParamAttr, name: str, shape: Sequence[int], dtype: DTypeSpec, initializer: Start
    ) -> Variable:
        """`g * v / |v|`, which starts out as `v`."""
        if attr.dim is not None and not -len(shape) <= attr.dim < len(shape):
            raise fail(f"WeightNormParamAttr: {name!r}, of shape {list(shape)}, has no axis {attr.dim}")
        axes = [axis for axis in range(len(shape)) if attr.dim is None or axis != attr.dim % len(shape)]

        def norm(v: Variable, into: Variable | None = None) -> Variable:
            layer = Layer("weight_norm")
            squares = layer.op("square", {"X": v})
            total = layer.op("reduce_sum", {"X": squares}, dim=axes, keep_dim=True) if axes else squares
            return layer.op("sqrt", {"X": total}, into=into)

        def start_as_norm(g: Variable, block: Block) -> None:
            with program_guard(block.program):
                norm(block.var(v.name), into=g)

        v = self._declare(attr, name + "_v", shape, dtype, initializer)
        g = self._declare(attr, name + "_g", [1 if k in axes else n for k, n in enumerate(shape)], dtype, start_as_norm)
        return Layer("weight_norm").op("elementwise_mul", {"X": v, "Y": g / norm(v)})

    def add_bias(self, x: Variable, attr: AttrSpec, start: int = 1, stop: int | None = None) -> Variable:
        """Add a bias that spans the axes from `start` to `stop`, unless `attr` is False."""
        if attr is False:
            return x
        bias = self.parameter(attr, x.shape[start:stop], x.dtype, is_bias=True)
        return self.op("elementwise_add", {"X": x, "Y": bias}, axis=start)

    def activate(self, x: Variable, act: str | None) -> Variable:
        """Apply the op named `act`, such as "relu", if there is one."""
        if act is not None and not isinstance(act, str):
            raise wrong_type(f"act must be the name of an activation, not {act!r}")
        return x if act is None else self.op(act, {"X": x})


class LayerHelper(Layer):
    """Fluid's helper for layers of your own: `LayerHelper("my_layer", **locals())`.

    It reads `name`, `input`, `param_attr`, `bias_attr` and `act` from the keywords.
    """

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        super().__init__(layer_type, kwargs.get("name"))
        self.layer_type, self.kwargs = layer_type, kwargs

    main_program = Layer.program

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


def initialize(variable: Variable, initializer: Start) -> None:
    """Have the startup program give a persistable variable its first value. The first initializer wins."""
    block = default_startup_program().global_block()
    properties = {"name": variable.name, "shape": variable.shape, "dtype": variable.dtype}
    if isinstance(variable, Parameter):
        twin: Variable = block.create_parameter(**properties, trainable=variable.trainable)
    else:
        twin = block.create_var(**properties, persistable=True)
    if twin.op is None:
        initializer(twin, block)


def require_variable(layer: str, **arguments: object) -> None:
    """For layers that look at their inputs before appending an op, which would otherwise check them."""
    for name, given in arguments.items():
        if not isinstance(given, Variable):
            raise wrong_type(f"{layer}: {name} must be a Variable, not {type(given).__name__}")
