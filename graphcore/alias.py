"""Lets unmodified programs `import paddle.fluid` and get this library."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from types import ModuleType


def _target(name: str) -> str:
    """The module of ours that stands for `paddle` or one below it."""
    return "graphcore" + name.removeprefix("paddle") if name.startswith("paddle.fluid") else "graphcore." + name


def import_as_paddle(name: str) -> ModuleType:
    """What importing `paddle`, or a module below it, gives under the alias."""
    try:
        return importlib.import_module(_target(name))
    except ModuleNotFoundError as error:
        if error.name != _target(name):
            raise
        raise ModuleNotFoundError(f"{name} is not supported by graphcore", name=name) from None


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers with the very same module objects, so that both names share all state."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname.partition(".")[0] != "paddle":
            return None
        import_as_paddle(fullname)
        return importlib.util.spec_from_loader(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = sys.modules[_target(module.__name__)]

    def get_code(self, fullname: str) -> object:
        """For `python -m paddle.distributed.launch`."""
        return import_as_paddle(fullname).__loader__.get_code(_target(fullname))  # type: ignore[union-attr]


def alias_paddle() -> None:
    """From now on, `import paddle` and `import paddle.fluid` give this library. Call it before either."""
    if any(isinstance(finder, _Alias) for finder in sys.meta_path):
        return
    if "paddle" in sys.modules:
        raise RuntimeError("paddle is already imported; call graphcore.alias_paddle() first")
    sys.meta_path.insert(0, _Alias())
