"""Writes docs/coverage.md and docs/api.md from the code. `make docs` runs it, and a test keeps them current.

Many layers are made by factories, and many of Fluid's module paths exist only at run time, so this asks the running
library where other generators read the source.
"""

import collections
import importlib
import inspect
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from graphcore import fluid
from graphcore.fluid.compat.absent import GAPS, find_gap
from graphcore.formats.paddle.upgrades.stated import UPGRADES
from graphcore.optypes.registry import OP_TYPES

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Written by `make docs` from the code. Do not edit. -->"

# In the reference's order. A name that several of them have is described under the first.
MODULES = """
    graphcore graphcore.tagging graphcore.torch graphcore.onnx graphcore.extend
    fluid fluid.layers fluid.nets fluid.io fluid.optimizer fluid.initializer fluid.regularizer fluid.clip fluid.backward
    fluid.metrics fluid.core fluid.distributed fluid.profiler fluid.unique_name fluid.contrib fluid.dataset
    fluid.incubate.data_generator fluid.average fluid.debugger fluid.evaluator fluid.install_check fluid.layer_helper
    fluid.wrapped_decorator paddle.inference paddle.static paddle.device
"""

# Where a module's `__all__` or `dir` has too few of the names that users need, or too many.
NAMES = {
    "fluid.core": f"""{" ".join(fluid.core.__all__)} AnalysisConfig AnalysisPredictor BlockDesc EOFException
        NativeConfig OpDesc PaddleBuf PaddleDType PaddleTensor ZeroCopyTensor create_paddle_predictor size_of_dtype""",
    "fluid.layer_helper": "LayerHelper",
    "paddle.static": "Executor load_inference_model save_inference_model",
}

# These have public names only because other parts of the library, or PyTorch, call them.
INTERNAL = """
    UniqueNameGenerator adopt all_ops attach changed checking declares describe error extra_repr for_startup holding
    kernel new_op_uid next_feed recipe role_guard selecting set_test_mode unsupported walk
"""


def fluid_names() -> Iterator[tuple[str, str, str | None]]:
    """The module, name and parameters of each of Fluid's public names."""
    for line in (ROOT / "tools" / "fluid_names.txt").read_text().splitlines()[1:]:
        path, bracket, parameters = line.removesuffix(")").partition("(")
        module, _, name = path.rpartition(".")
        yield module, name, parameters if bracket else None


def module_named(path: str) -> ModuleType:
    return importlib.import_module(path if path.startswith("graphcore") else f"graphcore.{path}")


def is_refused(item: object) -> bool:
    """Whether it exists only to raise an error that names it."""
    return (getattr(item, "__doc__", None) or "").startswith("Refused")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def coverage() -> str:
    present, counts, missing = collections.defaultdict(list), collections.Counter(), collections.defaultdict(list)
    for module, name, _ in fluid_names():
        counts[module] += 1
        item = getattr(module_named(module), name, None)
        if item is not None and not is_refused(item):
            present[module].append(name)
        else:
            gap = find_gap(module, name)
            missing[gap.subject if gap else "refused" if item else "unexplained"].append(f"{module}.{name}")
    if "unexplained" in missing:
        raise LookupError(
            f"implement these, or list them in graphcore/fluid/compat/absent.py: {missing['unexplained']}"
        )
    built_in = sorted(name for name, op in OP_TYPES.items() if op.function.__module__.startswith("graphcore."))
    upgraded = sorted(UPGRADES.keys() - OP_TYPES.keys())
    parts = [
        "# Coverage",
        NOTICE,
        "How much of Fluid 1.8.5's public API is here, counting the names in each module's `__all__`. The\n"
        "[API reference](api.md) describes them. [Migrating](migrating.md#what-can-change-your-results) and\n"
        "[Differences](differences.md) say where they behave otherwise.",
        "| Module | Here | In Fluid |\n|---|--:|--:|\n"
        + "\n".join(f"| `{module}` | {len(present[module])} | {count} |" for module, count in counts.items()),
        "## Left out",
        "These can be imported and subclassed, so a program that never reaches them runs. Calling one raises\n"
        "`NotImplementedError`, with the advice below. Names that Fluid 1.8.5 lacks too raise `AttributeError`.",
        "| What | Instead | Names |\n|---|---|---|\n"
        + "\n".join(
            f"| {_sentence(gap.subject)} | {_sentence(gap.instead)}. | "
            + _listed(f"{module}.{name}" for module, names in gap.names.items() for name in names.split())
            + " |"
            for gap in GAPS
        ),
        f"These exist, but raise `NotImplementedError` when called: {_listed(missing['refused'])}.",
        "## Here",
        *[f"**`{module}`**: {_listed(names)}" for module, names in present.items()],
        "## Op types",
        f"A saved model may use these {len(built_in)}, and their gradients. `graphcore inspect` lists any others.",
        _listed(built_in),
        f"A model of Paddle 2 may also use these {len(upgraded)}, which are restated as the others when it is read.",
        _listed(upgraded),
    ]
    return "\n\n".join(parts) + "\n"


def signature(item: Any) -> inspect.Signature:
    """Without annotations or `self`."""
    parameters = [p for p in inspect.signature(item).parameters.values() if p.name != "self"]
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def _is_ours(item: object) -> bool:
    return (inspect.isfunction(item) or inspect.isclass(item)) and str(item.__module__).startswith("graphcore")


def _is_shown(name: str, item: object) -> bool:
    return not name.startswith("_") and name not in INTERNAL.split() and not is_refused(item)


def _call(name: str, item: Any) -> str:
    if inspect.isclass(item) and not _is_ours(item.__init__) and not issubclass(item, tuple):
        return name
    # An enum's member shows as its name, and any other object without a literal as an ellipsis.
    return name + re.sub(r"<[^<>]*>", "...", re.sub(r"<\w+\.(\w+): [^<>]*>", r"\1", str(signature(item))))


def _methods(cls: type, described: Collection[Any]) -> Iterator[str]:
    """Those that it does not just inherit from a class with an entry of its own."""
    for name, method in inspect.getmembers(cls, inspect.isroutine):
        owner = next((base for base in cls.__mro__ if name in vars(base)), None)
        is_new = owner is cls or (owner not in described and owner is not fluid.layer_helper.LayerCall)
        if is_new and _is_ours(getattr(method, "__func__", method)) and _is_shown(name, method):
            text = " ".join((inspect.getdoc(method) or "").split())
            yield f"- `{_call(name, method)}`" + (f": {text}" if text else "")


def _entry(names: list[str], item: Any, described: Collection[Any], example: str) -> str:
    """A dataclass without a docstring has its signature for one."""
    text = inspect.cleandoc(item.__doc__ or "")
    parts = [f"`{_call(names[0], item)}`", "" if text.startswith(f"{item.__name__}(") else text]
    if names[1:]:
        parts.append(f"Also named {_listed(names[1:])}.")
    if inspect.isclass(item):
        if base := next((base for base in item.__mro__[1:] if base in described), None):
            parts.append(f"It has the methods of `{base.__name__}`.")
        parts.append("\n".join(_methods(item, described)))
    return "\n\n".join(filter(None, [*parts, example]))


def _public(path: str) -> tuple[dict[Any, list[str]], list[str]]:
    """Each function and class that the module exports, with its names; and the rest of its `__all__`."""
    module, found, others = module_named(path), collections.defaultdict(list), []
    stated = NAMES.get(path, "").split() or vars(module).get("__all__")
    for name in sorted(stated or dir(module), key=str.lower):
        if not _is_shown(name, item := getattr(module, name)):
            continue
        if _is_ours(item):
            found[inspect.unwrap(item)].append(name)
        elif stated:
            others.append(name)
    return {item: sorted(names, key=lambda name: name != item.__name__) for item, names in found.items()}, others


def _family(module_name: str) -> ModuleType:
    """The package in `fluid.layers` that a layer comes from, such as that of the sequence layers."""
    return importlib.import_module(".".join(module_name.split(".")[:4]))


def _examples() -> dict[str, str]:
    text = (ROOT / "tools" / "api_examples.md").read_text(encoding="utf-8")
    return dict(re.findall(r"^## (\S+)\n\n(```.*?\n```)", text, re.DOTALL | re.MULTILINE))


def api() -> str:
    public, examples, seen = {path: _public(path) for path in MODULES.split()}, _examples(), {}
    described = {item for items, _ in public.values() for item in items}
    parts = [
        "# API reference",
        NOTICE,
        "`fluid` is `graphcore.fluid`, and `paddle` is `graphcore.paddle`. [Coverage](coverage.md) lists what is left\n"
        "out, and [Data sets](datasets.md) has `paddle.dataset`.",
        ", ".join(f"[`{path}`](#{path.replace('.', '')})" for path in public),
    ]
    for path, (items, others) in public.items():
        parts += [f"## {path}", inspect.cleandoc(module_named(path).__doc__)]
        if others:
            parts.append(f"It also has {_listed(others)}.")
        if repeated := [f"`{names[0]}` (`{seen[item]}`)" for item, names in items.items() if item in seen]:
            parts.append(f"These are described under the name in brackets: {', '.join(repeated)}.")
        families = collections.defaultdict(list)
        for item, names in items.items():
            if item not in seen:
                seen[item] = f"{path}.{names[0]}"
                family = _family(item.__module__) if path == "fluid.layers" else None
                entry = _entry(names, item, described, examples.pop(seen[item], ""))
                families[family].append(f"{'####' if family else '###'} {names[0]}\n\n{entry}")
        for family in sorted(families, key=lambda each: each and each.__name__):
            if family:
                parts.append(f"### {re.split(r'[.:] |[.]$', family.__doc__, flags=re.MULTILINE)[0]}")
            parts += families[family]
    if examples:
        raise LookupError(f"these have examples, but no entries: {list(examples)}")
    return "\n\n".join(parts) + "\n"


PAGES = {ROOT / "docs" / "coverage.md": coverage, ROOT / "docs" / "api.md": api}

if __name__ == "__main__":
    for path, write in PAGES.items():
        path.write_text(write(), encoding="utf-8")
