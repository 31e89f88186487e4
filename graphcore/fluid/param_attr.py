"""How a layer's parameter is named, initialized and trained."""

import copy
import dataclasses
from typing import Any, TypeAlias

from graphcore.errors import wrong_type
from graphcore.fluid.initializer import Initializer

__all__ = ["ParamAttr", "WeightNormParamAttr"]


@dataclasses.dataclass(eq=False)
class ParamAttr:
    """`learning_rate` multiplies the optimizer's. Layers that are given the same `name` share the parameter."""

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: Any = None
    trainable: bool = True
    do_model_average: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.initializer, type) or not (self.initializer is None or callable(self.initializer)):
            raise wrong_type(
                f"initializer must be one such as fluid.initializer.Constant(0.1), not {self.initializer!r}"
            )
        if not isinstance(self.name, str | None):
            raise wrong_type(f"a parameter's name must be a string, not {self.name!r}")

    @staticmethod
    def _to_attr(arg: "AttrSpec") -> "AttrSpec":
        """What a layer was given as a ParamAttr, a list of them, or False."""
        if isinstance(arg, list | tuple):
            return list(map(ParamAttr._to_attr, arg))
        return False if arg is False else to_attr(arg)


class WeightNormParamAttr(ParamAttr):
    """A weight that is trained as a length and a direction: the parameters `<name>_g` and `<name>_v`.

    There is one length for each slice along axis `dim`, or with None one for the whole weight.
    """

    def __init__(
        self,
        dim: int | None = None,
        name: str | None = None,
        initializer: Initializer | None = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = False,
    ) -> None:
        super().__init__(name, initializer, learning_rate, regularizer, trainable, do_model_average)
        self.dim = dim


# Besides a ParamAttr, layers take just its name, initializer or regularizer, or False for no parameter.
AttrSpec: TypeAlias = Any


def to_attr(spec: AttrSpec) -> ParamAttr:
    if isinstance(spec, ParamAttr):
        return spec
    if spec is None or spec is True:
        return ParamAttr()
    if isinstance(spec, str):
        return ParamAttr(name=spec)
    if isinstance(spec, Initializer):
        return ParamAttr(initializer=spec)
    if callable(spec) and not isinstance(spec, type):
        return ParamAttr(regularizer=spec)
    raise wrong_type(f"{spec!r} is not a ParamAttr, a name, an initializer or a regularizer")


def changed(spec: AttrSpec, **settings: Any) -> ParamAttr:
    """A copy with other settings. Unlike `dataclasses.replace`, this keeps a subclass's own, such as `dim`."""
    vars(attr := copy.copy(to_attr(spec))).update(settings)
    return attr
