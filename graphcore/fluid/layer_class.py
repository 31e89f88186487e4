"""`fluid.Layer`: a base class for parts of a model that own their parameters, and add ops when they are called."""

import collections
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn, Self

from graphcore.dtypes import DTypeSpec, VarType
from graphcore.errors import fail, unsupported, wrong_type
from graphcore.fluid.initializer import Initializer
from graphcore.fluid.layer_helper import LayerHelper
from graphcore.fluid.param_attr import AttrSpec
from graphcore.program import names
from graphcore.program.program import default_main_program
from graphcore.program.variable import Parameter, Variable

Hook = Callable[..., Any]
_hook_numbers = itertools.count()


class HookHandle(NamedTuple):
    hooks: dict[int, Hook]
    number: int

    def remove(self) -> None:
        self.hooks.pop(self.number, None)


def _add_hook(hooks: dict[int, Hook], hook: Hook) -> HookHandle:
    hooks[number := next(_hook_numbers)] = hook
    return HookHandle(hooks, number)


class Layer:
    """Create parameters in `__init__` or `_build_once`, and ops in `forward`. All calls share the parameters.

    Parameters and layers that are set as attributes are found by `parameters` and `sublayers`.
    """

    def __init__(self, name_scope: str | None = None, dtype: DTypeSpec = VarType.FP32) -> None:
        words = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()
        self._full_name = names.generate(words if name_scope is None else name_scope)
        self._helper = LayerHelper(words, name=self._full_name)
        self._dtype, self._built, self.training = dtype, False, True
        self._parameters: dict[str, Parameter | None] = collections.OrderedDict()
        self._sub_layers: dict[str, Layer | None] = collections.OrderedDict()
        self._forward_pre_hooks: dict[int, Hook] = {}
        self._forward_post_hooks: dict[int, Hook] = {}

    def full_name(self) -> str:
        return self._full_name

    def _build_once(self, *inputs: Any, **kwargs: Any) -> None:
        """Called before the first `forward`, for parameters whose shapes depend on the inputs."""

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        for hook in self._forward_pre_hooks.values():
            if (changed := hook(self, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        if not self._built:
            self._build_once(*inputs, **kwargs)
            self._built = True
        outputs = self.forward(*inputs, **kwargs)
        for hook in self._forward_post_hooks.values():
            if (changed := hook(self, inputs, outputs)) is not None:
                outputs = changed
        return outputs

    def register_forward_pre_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(layer, inputs)` before each `forward`. It may return other inputs."""
        return _add_hook(self._forward_pre_hooks, hook)

    def register_forward_post_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(layer, inputs, outputs)` after each `forward`. It may return other outputs."""
        return _add_hook(self._forward_post_hooks, hook)

    def create_parameter(
        self,
        shape: list[int],
        attr: AttrSpec = None,
        dtype: DTypeSpec = "float32",
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Parameter | None:
        """A parameter of the default program, or None if `attr` is False."""
        return self._helper.create_parameter(None if attr == "" else attr, shape, dtype, is_bias, default_initializer)

    def create_variable(
        self,
        name: str | None = None,
        persistable: bool | None = None,
        dtype: DTypeSpec | None = None,
        type: VarType = VarType.LOD_TENSOR,
    ) -> Variable:
        name = f"{self._full_name}.{name}" if name else names.generate(f"{self._full_name}._generated_var")
        block = default_main_program().current_block()
        return block.create_var(name=name, persistable=persistable, dtype=dtype, type=type)

    def add_parameter(self, name: str, parameter: Parameter | None) -> Parameter | None:
        if not isinstance(parameter, Parameter | None):
            raise wrong_type(f"{name!r} must be a Parameter or None, not {type(parameter).__name__}")
        self._parameters[name] = parameter
        return parameter

    def add_sublayer(self, name: str, sublayer: "Layer | None") -> "Layer | None":
        if not isinstance(sublayer, Layer | None):
            raise wrong_type(f"{name!r} must be a Layer or None, not {type(sublayer).__name__}")
        self._sub_layers[name] = sublayer
        return sublayer

    def __setattr__(self, name: str, value: Any) -> None:
        own = vars(self)
        if isinstance(value, Parameter | Layer):
            if "_sub_layers" not in own:
                raise fail(f"{type(self).__name__} must call super().__init__() before it sets {name!r}")
            kept = self._parameters if isinstance(value, Parameter) else self._sub_layers
            for members in (own, self._parameters, self._sub_layers):
                if members is not kept:
                    members.pop(name, None)
        if isinstance(value, Parameter):
            self.add_parameter(name, value)
        elif isinstance(value, Layer) or name in own.get("_sub_layers", ()):
            self.add_sublayer(name, value)
        elif name in own.get("_parameters", ()):
            self.add_parameter(name, value)
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        for members in (vars(self).get("_parameters", {}), vars(self).get("_sub_layers", {})):
            if name in members:
                return members[name]
        return super().__getattribute__(name)

    def __delattr__(self, name: str) -> None:
        del next((each for each in (self._parameters, self._sub_layers) if name in each), vars(self))[name]

    def named_sublayers(
        self,
        prefix: str = "",
        include_sublayers: bool = True,
        include_self: bool = False,
        layers_set: set["Layer"] | None = None,
    ) -> Iterator[tuple[str, "Layer"]]:
        """Each layer below this one once, with its dotted path."""
        seen = set() if layers_set is None else layers_set
        if include_self:
            if self in seen:
                return
            seen.add(self)
            yield prefix, self
        for name, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None:
                yield from layer.named_sublayers(f"{prefix}.{name}".lstrip("."), True, True, seen)

    def named_parameters(self, prefix: str = "", include_sublayers: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, with its dotted path."""
        paths: dict[Parameter, str] = {}
        for path, layer in self.named_sublayers(prefix, include_sublayers, include_self=True):
            for name, parameter in layer._parameters.items():
                if parameter is not None:
                    paths.setdefault(parameter, f"{path}.{name}".lstrip("."))
        return ((path, parameter) for parameter, path in paths.items())

    def sublayers(self, include_sublayers: bool = True) -> list["Layer"]:
        return [layer for _, layer in self.named_sublayers(include_sublayers=include_sublayers)]

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters(include_sublayers=include_sublayers)]

    def state_dict(self, *, include_sublayers: bool = True) -> dict[str, Parameter]:
        """The parameters by their dotted paths. Their values are in the scope."""
        return dict(self.named_parameters(include_sublayers=include_sublayers))

    def train(self) -> Self:
        """Set `training` here and in all layers below. It means what their `forward` makes of it."""
        return self._set_training(True)

    def eval(self) -> Self:
        """Clear `training`. To put the ops of a program in test mode, clone it `for_test`."""
        return self._set_training(False)

    def _set_training(self, training: bool) -> Self:
        for _, layer in self.named_sublayers(include_self=True):
            layer.training = training
        return self

    def set_dict(self, *args: object, **kwargs: object) -> NoReturn:
        """Refused: only dygraph's layers hold values."""
        raise unsupported("setting a Layer's values", "they are in the scope. Use fluid.set_program_state.")

    load_dict = set_dict
