"""Writes docs/coverage.md and docs/api.md from the code. `make docs` runs it, and a test keeps them current."""

import collections
import importlib
import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import graphcore.extend
from graphcore import fluid
from graphcore.fluid.compat.absent import GAPS, find_gap
from graphcore.optypes.registry import OP_TYPES

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Written by `make docs` from the code. Do not edit. -->"

# Modules that only hold what `fluid` itself, or `fluid.io`, exports.
REPEATS = {"compiler", "data_feeder", "executor", "framework", "parallel_executor", "param_attr", "reader"}
REPEATS |= {"input", "lod_tensor"}


# These have public names only because other parts of the library call them.
INTERNAL = {"adopt", "checking", "kernel", "selecting", "unsupported"}


def fluid_names() -> Iterator[tuple[str, str, str | None]]:
    """The module, name and parameters of each of Fluid's public names."""
    for line in (ROOT / "tools" / "fluid_names.txt").read_text().splitlines()[1:]:
        path, bracket, parameters = line.removesuffix(")").partition("(")
        module, _, name = path.rpartition(".")
        yield module, name, parameters if bracket else None


def module_named(path: str) -> ModuleType:
    return importlib.import_module(f"graphcore.{path}")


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
    parts = [
        "# Coverage",
        NOTICE,
        "How much of Fluid 1.8.5's public API is here, counting the names in each module's `__all__`. The\n"
        "[API reference](api.md) describes them, and [Differences](differences.md) says where they behave otherwise.",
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
    ]
    return "\n\n".join(parts) + "\n"


def signature(item: Any) -> inspect.Signature:
    """Without annotations or `self`."""
    parameters = [p for p in inspect.signature(item).parameters.values() if p.name != "self"]
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def _is_public(name: str) -> bool:
    return not name.startswith("_") and name not in INTERNAL


def _is_ours(item: object) -> bool:
    return (inspect.isfunction(item) or inspect.isclass(item)) and str(item.__module__).startswith("graphcore")


def _call(name: str, item: Any) -> str:
    takes_nothing_of_ours = inspect.isclass(item) and not _is_ours(item.__init__)
    return name if takes_nothing_of_ours else name + re.sub(r" at 0x\w+", "", str(signature(item)))


def _entry(names: list[str], item: Any) -> str:
    """A dataclass without a docstring has its signature for one."""
    text = inspect.cleandoc(item.__doc__ or "")
    parts = [f"#### {names[0]}", f"`{_call(names[0], item)}`", "" if text.startswith(f"{item.__name__}(") else text]
    if names[1:]:
        parts.append(f"Also named {_listed(names[1:])}.")
    methods = [
        f"- `{_call(name, method)}`" + (f": {' '.join(doc.split())}" if (doc := inspect.getdoc(method)) else "")
        for name, method in (inspect.getmembers(item, inspect.isfunction) if inspect.isclass(item) else ())
        if _is_public(name) and _is_ours(method) and (name in vars(item) or method.__doc__)
    ]
    return "\n\n".join(filter(None, [*parts, "\n".join(methods)]))


def _public(module: ModuleType) -> dict[Any, list[str]]:
    """Each function and class that the module exports, with its names."""
    found = collections.defaultdict(list)
    for name in dir(module):
        if _is_public(name) and _is_ours(item := getattr(module, name)):
            found[inspect.unwrap(item)].append(name)
    return {item: sorted(names, key=lambda name: name != item.__name__) for item, names in found.items()}


def api() -> str:
    exported = [name for name in dir(fluid) if inspect.ismodule(item := getattr(fluid, name)) and not is_refused(item)]
    modules = [fluid, *[getattr(fluid, name) for name in exported if name not in REPEATS], graphcore.extend]
    titles = {module: re.sub(r"^graphcore\.fluid(\.\w+(?=\.))?", "fluid", module.__name__) for module in modules}
    contents = ", ".join(f"[`{title}`](#{title.replace('.', '')})" for title in titles.values())
    parts, seen = ["# API reference", NOTICE, contents], set()
    for module, title in titles.items():
        parts += [f"## {title}", inspect.cleandoc(module.__doc__ or "")]
        families = collections.defaultdict(list)
        for item, names in _public(module).items():
            if item not in seen and (module is not fluid.layer_helper or names == ["LayerHelper"]):
                seen.add(item)
                families[inspect.getmodule(item) if module is fluid.layers else module].append(_entry(names, item))
        for family in sorted(families, key=lambda each: each.__name__):
            if family is not module:
                heading = family.__name__.rpartition(".")[2].replace("_", " ").strip().capitalize()
                parts += [f"### {heading}", inspect.cleandoc(family.__doc__)]
            parts += families[family]
    return "\n\n".join(parts) + "\n"


PAGES = {ROOT / "docs" / "coverage.md": coverage, ROOT / "docs" / "api.md": api}

if __name__ == "__main__":
    for path, write in PAGES.items():
        path.write_text(write(), encoding="utf-8")
