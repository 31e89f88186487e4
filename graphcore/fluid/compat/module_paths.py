"""Makes Fluid's module paths importable, and has `dir()` show only public names."""

import functools
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

from graphcore.fluid.compat.absent import explain_missing_names
from graphcore.fluid.compat.internals import file_ops  # noqa: F401 (it registers its ops)
from graphcore.fluid.framework import OpProtoHolder, Variable
from graphcore.fluid.layer_helper import LayerHelper

_ROOT = "graphcore.fluid"

# For each of Fluid's modules that lives under another name here, that name.
_HOMES = {
    **{name: f"compat.{name}" for name in ("average", "debugger", "evaluator", "install_check")},
    **{name: f"compat.{name}" for name in ("parallel_executor", "wrapped_decorator")},
    **{name: f"io.{name}" for name in ("data_feeder", "lod_tensor", "reader")},
    **{name: f"optimizer.{name}" for name in ("clip", "regularizer")},
    "core_avx": "core",
    "layer_helper_base": "layer_helper",
    "input": "layers._nn.top_level",
    **{f"layers.{name}": "layers" for name in ("control_flow", "io", "loss", "metric_op", "nn", "ops")},
    **{f"layers.{name}": "layers" for name in ("detection", "sequence_lod", "tensor")},
    "layers.core": "core",
    "layers.unique_name": "unique_name",
    "layers.distributions": "layers._nn.distributions",
    "layers.utils": "layers._control.nests",
}
# The same, for those that few programs need. Each is imported when it is first asked for.
_LAZY_HOMES = {
    "log_helper": "compat.internals.log_helper",
    "transpiler": "compat.internals.transpiler",
    "proto": "compat.internals.proto",
    "proto.framework_pb2": "compat.internals.framework_pb2",
    "dygraph": "compat.dygraph",
    **{f"dygraph.{name}": "compat.dygraph" for name in ("base", "checkpoint", "container", "jit", "layers", "nn")},
    **{f"dygraph.{name}": "compat.dygraph" for name in ("learning_rate_scheduler", "parallel")},
    "contrib": "compat.contrib",
    **{f"contrib.layers{name}": "compat.contrib.layers" for name in ("", ".metric_op", ".nn", ".rnn_impl")},
    **{f"contrib.{name}": "compat.contrib.helpers" for name in ("extend_optimizer", "memory_usage_calc", "reader")},
    "contrib.reader.distributed_reader": "compat.contrib.helpers",
    "data_generator": "compat.incubate.data_generator",
    **{path: f"compat.{path}" for path in ("dataset", "incubate", "incubate.data_generator", "incubate.fleet")},
    **{f"incubate.fleet.{path}": f"compat.incubate.fleet.{path}" for path in ("base", "base.role_maker", "collective")},
}
# Names of `fluid` that come from those modules.
_LAZY_NAMES = dict.fromkeys(["DatasetFactory", "InMemoryDataset", "QueueDataset"], "dataset")
_INTERNAL = {"compat", "core_avx", "layer_helper_base", *_LAZY_HOMES}


# What Fluid's layers import for themselves, and programs then take from them.
_LEAKED_FROM_LAYERS = {"LayerHelper": LayerHelper, "OpProtoHolder": OpProtoHolder, "Variable": Variable}


class _LazyHomes(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        is_ours = fullname.startswith(f"{_ROOT}.") and fullname.removeprefix(f"{_ROOT}.") in _LAZY_HOMES
        return importlib.util.spec_from_loader(fullname, self) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        home = importlib.import_module(f"{_ROOT}.{_LAZY_HOMES[module.__name__.removeprefix(f'{_ROOT}.')]}")
        sys.modules[module.__name__] = home
        _explain(home, module.__name__)
        _explain(home, home.__name__)  # `from path import name` looks for a submodule under this name


def publish() -> None:
    """Called once the whole of `graphcore.fluid` has been imported."""
    for path, home in _HOMES.items():
        parent, _, name = f"{_ROOT}.{path}".rpartition(".")
        sys.modules[f"{parent}.{name}"] = vars(sys.modules[parent])[name] = sys.modules[f"{_ROOT}.{home}"]
    layers = sys.modules[f"{_ROOT}.layers"]
    vars(layers).update(_LEAKED_FROM_LAYERS)
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(f"{_ROOT}."):
            _explain(module, name)
            vars(module)["__dir__"] = functools.partial(_public_names, module)
    sys.meta_path.insert(0, _LazyHomes())
    root = vars(sys.modules[_ROOT])
    root["__getattr__"] = functools.partial(_lazy_name, root["__getattr__"])


def _lazy_name(find: Callable[[str], object], name: str) -> object:
    return getattr(find(_LAZY_NAMES[name]), name) if name in _LAZY_NAMES else find(name)


def _explain(module: ModuleType, path: str) -> None:
    lazy = [f"{_ROOT}.{each}".rpartition(".") for each in _LAZY_HOMES]
    explain_missing_names(module, path, [name for parent, _, name in lazy if parent == path])


def _public_names(module: ModuleType) -> list[str]:
    if "__all__" in vars(module):
        return list(module.__all__)
    hidden = (
        _INTERNAL
        if module.__name__ == _ROOT
        else {
            name for name, item in vars(module).items() if isinstance(item, ModuleType) or name in _LEAKED_FROM_LAYERS
        }
    )
    return [name for name in vars(module) if not name.startswith("_") and name not in hidden]
