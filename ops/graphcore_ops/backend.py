"""What the runtime needs to know of a kind of device. `cpu/backend.py` and `cuda/backend.py` each say it."""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any

from graphcore_ops.ir.graph import Node
from graphcore_ops.ir.primitive import ArrayModule, Primitive, Rule


@dataclasses.dataclass(frozen=True, eq=False)
class Backend:
    package: str
    # By module of the package, the primitives that have a kernel of the same name there. Others use their portable one.
    kernels: Mapping[str, str]
    # The runtime's passes that suit the device, in order.
    passes: tuple[str, ...]
    # Whether an elementwise node can be part of a fused loop, and whether it is worth one by itself.
    can_fuse: Callable[[Node], bool]
    pays_alone: Callable[[Node], bool]
    # How many filters a convolution takes together, given a group's filters, channels and dtype.
    panel_width: Callable[..., int] = lambda *_: 1
    # Whether fused loops may write their results over old state.
    fuses_in_place: bool = False
    # Whether a region of steps can run as one compiled call.
    compiles_regions: bool = False

    @functools.cached_property
    def _modules(self) -> dict[str, str]:
        return {name: module for module, names in self.kernels.items() for name in names.split()}

    def has_kernel(self, primitive: Primitive[Any]) -> bool:
        """Whether the device has its own kernel for it."""
        return primitive.name in self._modules and primitive.function.__module__.startswith("graphcore_ops.")

    def kernel(self, primitive: Primitive[Any], xp: ArrayModule) -> Rule:
        """The function that computes a primitive on arrays. Its module is imported only now."""
        if not self.has_kernel(primitive):
            return primitive.portable_kernel(xp)
        module = importlib.import_module(f"{self.package}.{self._modules[primitive.name]}")
        return MethodType(getattr(module, primitive.name), xp)
