"""What the runtime needs to know of a kind of device. `cpu/backend.py` and `cuda/backend.py` each say it."""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MethodType
from typing import Any

from graphcore_ops.ir.graph import Node
from graphcore_ops.ir.primitive import ArrayModule, Primitive, Rule


class NeedsValues(Exception):
    """A kernel's Python asked for what only a run can tell, so its step cannot be part of a table."""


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
    # The length of `pack_filters`' result, given the filters' shape and dtype and the primitive's attributes.
    packed_length: Callable[..., int] = lambda *_, **__: 0
    # The `width` of `pack_matrix` that its recurrences read best, given the dtype.
    panel_width: Callable[..., int] = lambda _: 0
    # The primitives whose kernels may run on a `table_builder` in place of `xp`, which notes their calls down.
    in_tables: Collection[str] = ()
    # Those among them that can be asked, through `into`, to leave their result in some channels of a wider array.
    writes_into: Collection[str] = ()
    table_builder: Callable[[], Any] | None = None
    # Makes a plan's finished tables ready to run.
    link: Callable[[Sequence[Any]], None] = lambda tables: None
    # The folder that keeps compiled kernels, or an OSError.
    writable_cache: Callable[[], object] = lambda: None
    # What serves programs that have no inputs, if not this backend itself.
    for_startup: "Backend | None" = None

    @functools.cached_property
    def _modules(self) -> dict[str, str]:
        return {name: module for module, names in self.kernels.items() for name in names.split()}

    @staticmethod
    def is_own(primitive: Primitive[Any]) -> bool:
        """A user's primitive may have the name of one of ours."""
        return primitive.function.__module__.startswith("graphcore_ops.")

    def has_kernel(self, primitive: Primitive[Any]) -> bool:
        return primitive.name in self._modules and self.is_own(primitive)

    def kernel(self, primitive: Primitive[Any], xp: ArrayModule) -> Rule:
        """The function that computes a primitive on arrays. Its module is imported only now."""
        if not self.has_kernel(primitive):
            return primitive.portable_kernel(xp)
        module = importlib.import_module(f"{self.package}.{self._modules[primitive.name]}")
        return MethodType(getattr(module, primitive.name), xp)
