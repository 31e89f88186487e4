"""What every layer does: name things, create parameters and append ops."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from graphcore.arguments import listed
from graphcore.dtypes import DTypeSpec, numpy_type
from graphcore.errors import fail, wrong_type
from graphcore.fluid.initializer import Constant, Initializer, Xavier
from graphcore.fluid.param_attr import AttrSpec, ParamAttr, WeightNormParamAttr, to_attr
from graphcore.program import names
from graphcore.program.block import Arguments, Block
from graphcore.program.program import Program, default_main_program, default_startup_program, program_guard
from graphcore.program.variable import Parameter, Variable
from graphcore_ops.ir.dtypes import is_float

# Appends the ops that give a variable its first value, as an Initializer does.
Start: TypeAlias = Callable[[Variable, Block], object]
Fixed = TypeVar("Fixed")


class LayerCall:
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
            layer = LayerCall("weight_norm")
            squares = layer.op("square", {"X": v})
            total = layer.op("reduce_sum", {"X": squares}, dim=axes, keep_dim=True) if axes else squares
            return layer.op("sqrt", {"X": total}, into=into)

        def start_as_norm(g: Variable, block: Block) -> None:
            with program_guard(block.program):
                norm(block.var(v.name), into=g)

        v = self._declare(attr, name + "_v", shape, dtype, initializer)
        g = self._declare(attr, name + "_g", [1 if k in axes else n for k, n in enumerate(shape)], dtype, start_as_norm)
        return LayerCall("weight_norm").op("elementwise_mul", {"X": v, "Y": g / norm(v)})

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


def require_choice(layer: str, argument: str, given: object, choices: Sequence[object]) -> None:
    if given not in choices:
        raise fail(f"{layer}: {argument} must be {' or '.join(map(repr, choices))}, not {given!r}")


def input_or_attribute(given: Variable | Fixed) -> tuple[Variable | None, Fixed | None]:
    """An argument that an op takes as an input if it is a Variable, and otherwise as an attribute."""
    return (given, None) if isinstance(given, Variable) else (None, given)


def no_gradient(result: Variable) -> Variable:
    result.stop_gradient = True
    return result
