"""Variables name the tensors of a program."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from graphcore.dtypes import DTypeSpec, VarType, numpy_type, var_type
from graphcore.errors import caller, fail, unsupported, wrong_type
from graphcore.program import names, python_operators
from graphcore.program.desc import VarDesc
from graphcore.program.python_operators import binary_operator
from graphcore_ops.ir.graph import TensorList
from graphcore_ops.ir.primitive import Array
from graphcore_ops.primitives.tensor.shaping import reshape
from graphcore_runtime.computation import Layout, LoDValue

if TYPE_CHECKING:
    from graphcore.program.block import Block
    from graphcore.program.operator import Operator


class Variable:
    """A named tensor. `shape` has -1 where the size is known only at run time.

    A `persistable` variable lives in the scope between runs. No gradient flows into one that has
    `stop_gradient`.
    """

    __array_ufunc__ = None  # makes `np.float32(2) * x` call our __rmul__
    # Of a CRF's parameter: the constraints that it is trained under, laid out like its weights.
    allowed_moves: Array | None = None

    def __init__(
        self,
        block: Block,
        type: VarType = VarType.LOD_TENSOR,
        name: str | None = None,
        shape: Sequence[int | None] | None = None,
        dtype: DTypeSpec | None = None,
        lod_level: int | None = None,
        persistable: bool | None = None,
        stop_gradient: bool = False,
        is_data: bool = False,
        need_check_feed: bool = False,
        *,
        error_clip: Any = None,
        belong_to_optimizer: bool = False,
        capacity: int | None = None,
    ) -> None:
        """Joins `block`. If that has a variable of this name, they must agree, and it keeps the earlier one."""
        if name is not None and not isinstance(name, str):
            raise wrong_type(f"a variable's name must be a string, not {name!r}")
        self.block, self._type, self.site = block, type, caller()
        self.name = names.generate("_generated_var") if name is None else name
        self.stop_gradient, self.is_data, self.need_check_feed = stop_gradient, is_data, need_check_feed
        self.error_clip, self.belong_to_optimizer = error_clip, belong_to_optimizer
        self.op: Operator | None = None
        # Fluid's scalars have shape [1]. Those in a model of Paddle 2.5 or later have no axes.
        self.is_scalar = False
        self._persistable = bool(persistable)
        dims = () if shape is None else self._dimensions(shape)
        is_list = type == VarType.LOD_TENSOR_ARRAY
        self.layout = Layout(dims, numpy_type("float32" if dtype is None else dtype), lod_level or 0, is_list=is_list)
        self._join(shape=shape, dtype=dtype, lod_level=lod_level)

    def _join(self, **stated: object) -> None:
        old = self.block.vars.setdefault(self.name, self)
        for feature, given in () if old is self else stated.items():
            if given is not None and getattr(old, feature) != getattr(self, feature):
                raise fail(f"{self.to_string()} clashes with the earlier {old.to_string()}")
        self.block.program.changed()

    def holding(self, x: LoDValue) -> LoDValue:
        """`x` as this variable's value."""
        if not self.is_scalar or type(x.value) is TensorList or x.value.shape != (1,):
            return x
        return LoDValue(reshape(x.value, ()))

    @property
    def desc(self) -> VarDesc:
        return VarDesc(self)

    @property
    def grad_name(self) -> str:
        return self.name + "@GRAD"

    def _set_error_clip(self, error_clip: Any) -> None:
        """Have `minimize` clip the gradient that flows back through this variable."""
        self.error_clip = error_clip

    def _dimensions(self, shape: Sequence[int | None]) -> tuple[int | None, ...]:
        try:
            dims = tuple([None if dim is None or dim == -1 else operator.index(dim) for dim in shape])
        except TypeError:
            raise wrong_type(f"the shape of {self.name!r} must be a list of integers, not {shape!r}") from None
        if min(filter(None, dims), default=0) < 0:
            raise fail(f"the shape of {self.name!r} is {list(shape)}, but only -1 may be negative")
        return dims

    @property
    def type(self) -> VarType:
        return VarType.LOD_TENSOR_ARRAY if self.layout.is_list else self._type

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([-1 if dim is None else dim for dim in self.layout.shape])

    @property
    def dtype(self) -> VarType:
        return var_type(self.layout.dtype)

    @property
    def lod_level(self) -> int:
        return self.layout.lod_depth

    @property
    def persistable(self) -> bool:
        return self._persistable and not self.layout.is_list  # an array lasts for one run

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        self._persistable = persistable
        self.block.program.changed()

    def astype(self, dtype: DTypeSpec) -> Variable:
        """This variable converted to another element type."""
        return python_operators.cast(self, dtype)

    def numpy(self) -> NoReturn:
        """Refused: only dygraph's variables hold values."""
        raise fail(f"{self.name!r} has no value until a program runs; pass it in the fetch_list of Executor.run")

    def _needs_dygraph(self, *args: object, **kwargs: object) -> NoReturn:
        """Refused: in a static graph, use `stop_gradient`, `fluid.gradients` and the scope's tensors."""
        raise unsupported(f"using {self.name!r} as a variable of dygraph mode", "it has no value until a program runs.")

    backward = clear_gradient = detach = gradient = set_value = _needs_dygraph

    def describe(self) -> str:
        return f"{self.name}: {self.layout.dtype}{list(self.shape)}"

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        kind = "param" if isinstance(self, Parameter) else "data" if self.is_data else "var"
        kind = "array" if self.layout.is_list else kind
        notes = [f"lod_level={self.lod_level}"] if self.lod_level else []
        notes += ["persistable"] if self.persistable and kind != "param" else []
        notes += ["stop_gradient"] if self.stop_gradient and with_details else []
        return ", ".join([f"{kind} {self.describe()}", *notes])

    def __repr__(self) -> str:
        return self.to_string()

    def __getitem__(self, index: Any) -> Variable:
        return python_operators.subscript(self, index)

    def __iter__(self) -> Any:
        if not self.shape or self.shape[0] < 0:
            raise TypeError(f"cannot iterate over {self.describe()}, whose length is unknown")
        return (self[index] for index in range(self.shape[0]))

    def __neg__(self) -> Variable:
        return self * -1

    __add__ = __radd__ = binary_operator("elementwise_add")
    __mul__ = __rmul__ = binary_operator("elementwise_mul")
    __sub__, __rsub__ = binary_operator("elementwise_sub"), binary_operator("elementwise_sub", reflected=True)
    __truediv__, __rtruediv__ = binary_operator("elementwise_div"), binary_operator("elementwise_div", reflected=True)
    __pow__, __rpow__ = binary_operator("elementwise_pow"), binary_operator("elementwise_pow", reflected=True)
    __mod__, __rmod__ = binary_operator("elementwise_mod"), binary_operator("elementwise_mod", reflected=True)
    __floordiv__ = binary_operator("elementwise_floordiv")
    __rfloordiv__ = binary_operator("elementwise_floordiv", reflected=True)
    __lt__, __le__ = binary_operator("less_than"), binary_operator("less_equal")
    __gt__, __ge__ = binary_operator("greater_than"), binary_operator("greater_equal")
    __eq__, __ne__ = binary_operator("equal"), binary_operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__


class Parameter(Variable):
    """A persistable variable that optimizers train, unless `trainable` is false."""

    def __init__(
        self,
        block: Block,
        shape: Sequence[int],
        dtype: DTypeSpec,
        name: str | None = None,
        trainable: bool = True,
        optimize_attr: dict[str, Any] | None = None,
        regularizer: Any = None,
        do_model_average: bool | None = None,
        *,
        gradient_clip_attr: Any = None,
        is_distributed: bool = False,
        **properties: Any,
    ) -> None:
        """`properties` are those of a Variable. A persistable variable of this name becomes the parameter."""
        if shape is None or not len(shape) or any(dim is None or dim == -1 for dim in shape):
            raise fail(f"parameter {name!r} needs a known shape, not {shape if shape is None else list(shape)}")
        if name in block.vars and not block.vars[name].persistable:
            raise fail(f"{name!r} already names a variable that is not a parameter")
        properties["persistable"] = True
        super().__init__(block, name=name, shape=shape, dtype=dtype, **properties)
        self.trainable, self.regularizer, self.do_model_average = trainable, regularizer, do_model_average
        self.optimize_attr = optimize_attr or {"learning_rate": 1.0}
        self.gradient_clip_attr, self.is_distributed = gradient_clip_attr, is_distributed
        # Those who hold the earlier variable see it change. As in Fluid, the latest declaration says how to train.
        if (old := block.vars[self.name]) is not self:
            clip = gradient_clip_attr or getattr(old, "gradient_clip_attr", None)
            old.__class__ = Parameter
            vars(old).update(vars(self), op=old.op, site=old.site, gradient_clip_attr=clip)
