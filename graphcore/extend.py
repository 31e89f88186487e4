"""Adding your own ops. `layer` turns a formula into a layer, and `primitive` adds a kernel for formulas to use."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from graphcore.fluid._layer_call import LayerCall
from graphcore.optypes.registry import OP_TYPES, fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import ArrayModule, Primitive, Rule, Traits
from graphcore_ops.ir.sizes import same_type
from graphcore_ops.primitives.elementwise import basic as math
from graphcore_ops.primitives.tensor.creation import placeholder
from graphcore_ops.primitives.tensor.reduction import reduce_max, reduce_mean, reduce_sum
from graphcore_ops.primitives.tensor.shaping import broadcast_to, concatenate, reshape, transpose

__all__ = [
    "TensorType",
    "Value",
    "broadcast_to",
    "concatenate",
    "layer",
    "math",
    "primitive",
    "reduce_max",
    "reduce_mean",
    "reduce_sum",
    "reshape",
    "transpose",
]


def layer(formula: Callable[..., Value]) -> Callable[..., Variable]:
    """Make a layer, and an op type of the same name, from a function of values.

    Positional parameters are tensors and keyword-only ones are attributes. The gradient is derived, and
    the result has the first input's LoD.
    """
    signature, op_type = inspect.signature(formula), formula.__name__
    fluid_op(op_type, lod=next(iter(signature.parameters)))(formula)
    slots = {slot.name for slot in OP_TYPES[op_type].slots}

    @functools.wraps(formula)
    def append(*args: Any, **kwargs: Any) -> Variable:
        given = signature.bind(*args, **kwargs).arguments
        helper = LayerCall(op_type)
        inputs = {name: item for name, item in given.items() if name in slots}
        return helper.multi_op(op_type, inputs, {"Out": 1}, **{k: v for k, v in given.items() if k not in slots})[0]

    return append


class _Guarded(Primitive[Value]):
    """The compiler trusts built-in kernels to keep their shape rules and leave operands alone. These it checks."""

    def portable_kernel(self, xp: ArrayModule) -> Rule:
        def run(*operands: Any, **attrs: Any) -> Any:
            stand_ins = [placeholder(x.shape, x.dtype) if hasattr(x, "dtype") else x for x in operands]
            shape, dtype = self.infer(*stand_ins, **self.defaults | attrs)
            copies = [xp.copy(x) if hasattr(x, "dtype") else x for x in operands]
            result = xp.array(self.function(xp, *copies, **attrs), dtype)
            if result.ndim != len(shape) or any(
                dim not in (None, got) for dim, got in zip(shape, result.shape, strict=True)
            ):
                raise OperandError(f"kernel {self.name} gave shape {list(result.shape)}, not {list(shape)}")
            return result

        return run


def primitive(kernel: Rule | None = None, /, *, infer: Rule = same_type) -> Any:
    """Declare a kernel `(xp, *arrays, **attributes)`, where `xp` is the place's array module.

    The result is like the first operand, unless `infer` maps the operands' values to another TensorType.
    Give it a derivative with `.gradient(operand=lambda g, result, *operands: ...)`.
    """
    return functools.partial(primitive, infer=infer) if kernel is None else _Guarded(kernel, infer, False, Traits())
