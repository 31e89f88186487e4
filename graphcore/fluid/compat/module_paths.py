"""Makes Fluid's module paths importable, and has `dir()` show only public names."""

import functools
import sys
from types import ModuleType

from graphcore.fluid.compat.absent import explain_missing_names

_ROOT = "graphcore.fluid"

# For each of Fluid's modules that lives under another name here, that name.
_HOMES = {
    **{name: f"compat.{name}" for name in ("average", "debugger", "evaluator", "install_check")},
    **{name: f"compat.{name}" for name in ("parallel_executor", "wrapped_decorator")},
    **{name: f"io.{name}" for name in ("data_feeder", "lod_tensor", "reader")},
    **{name: f"optimizer.{name}" for name in ("clip", "regularizer")},
    "input": "layers._nn.top_level",
    **{f"layers.{name}": "layers" for name in ("control_flow", "io", "loss", "metric_op", "nn", "ops")},
    **{f"layers.{name}": "layers" for name in ("sequence_lod", "tensor")},
    "layers.distributions": "layers._nn.distributions",
    "layers.utils": "layers._control.nesting",
}
_INTERNAL = {"compat"}


def publish() -> None:
    """Called once the whole of `graphcore.fluid` has been imported."""
    for path, home in _HOMES.items():
        parent, _, name = f"{_ROOT}.{path}".rpartition(".")
        sys.modules[f"{parent}.{name}"] = vars(sys.modules[parent])[name] = sys.modules[f"{_ROOT}.{home}"]
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(f"{_ROOT}."):
            explain_missing_names(module, name)
            vars(module)["__dir__"] = functools.partial(_public_names, module)


def _public_names(module: ModuleType) -> list[str]:
    if "__all__" in vars(module):
        return list(module.__all__)
    hidden = (
        _INTERNAL
        if module.__name__ == _ROOT
        else {name for name, item in vars(module).items() if isinstance(item, ModuleType)}
    )
    return [name for name in vars(module) if not name.startswith("_") and name not in hidden]
