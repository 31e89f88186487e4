"""What Fluid scripts took for granted of other libraries: names since dropped, and packages that Paddle installed."""

import collections.abc
import contextlib
import functools
import importlib.abc
import importlib.machinery
import re
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

INSTALL = "pip install 'graphcore-fluid[legacy]'"

# The modules that the extra `legacy` installs.
MODULES = {"PIL", "astor", "cv2", "decorator", "distutils", "funcsigs", "gast", "graphviz", "imp", "matplotlib", "nltk"}
MODULES |= {"objgraph", "pkg_resources", "prettytable", "rarfile", "scipy", "six", "yaml"}

_ArgSpec = collections.namedtuple("_ArgSpec", "args varargs keywords defaults")

# For each module, its dropped names. A string is today's name in that module for the same thing.
ALIASES: dict[str, dict[str, object]] = {
    "numpy": {
        **{"int": int, "float": float, "complex": complex, "object": object, "str": str, "unicode": str},
        **{"float_": "float64", "int0": "intp", "string_": "bytes_", "unicode_": "str_"},
        **{"Inf": "inf", "infty": "inf", "NaN": "nan", "NAN": "nan", "NINF": -float("inf")},
        **{"product": "prod", "alltrue": "all", "round_": "round", "trapz": "trapezoid", "mat": "asmatrix"},
        "asscalar": lambda array: array.item(),
    },
    "collections": {name: getattr(collections.abc, name) for name in collections.abc.__all__ if name != "ByteString"},
    "inspect": {"getargspec": lambda function: _ArgSpec(*sys.modules["inspect"].getfullargspec(function)[:4])},
    "time": {"clock": "process_time"},
    "threading": {"Thread.isAlive": "Thread.is_alive"},
    "base64": {"encodestring": "encodebytes", "decodestring": "decodebytes"},
    "PIL.Image": {"ANTIALIAS": "LANCZOS", "LINEAR": "BILINEAR", "CUBIC": "BICUBIC"},
    "PIL.ImageDraw": {"ImageDraw.textsize": lambda draw, *args, **options: draw.textbbox((0, 0), *args, **options)[2:]},
    "PIL.ImageFont": {"FreeTypeFont.getsize": lambda font, text: font.getbbox(text)[2:]},
    "yaml": {},  # it has dropped a default, which `_restore` puts back
}


def _restore(name: str, module: ModuleType) -> None:
    def find(path: list[str]) -> Any:
        return functools.reduce(getattr, path, module)

    with contextlib.suppress(AttributeError):  # a project may have a module of its own by that name
        for old, new in ALIASES[name].items():
            *owner, attribute = old.split(".")
            if attribute not in vars(find(owner)):
                setattr(find(owner), attribute, find(new.split(".")) if isinstance(new, str) else new)
        if name == "yaml" and not module.load.__defaults__:
            module.load.__defaults__ = (module.FullLoader,)


class _RestoringLoader:
    """Wraps a module's own loader for the time of one import."""

    def __init__(self, spec: importlib.machinery.ModuleSpec) -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _restore(self._spec.name, module)


class _RestoringFinder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname not in ALIASES:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(fullname, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _RestoringLoader(spec)  # type: ignore[assignment]
        return spec


@functools.cache
def restore_aliases() -> None:
    """Put the dropped names back: now in the modules that are loaded, and in the others when they are imported."""
    for name in ALIASES.keys() & sys.modules.keys():
        _restore(name, sys.modules[name])
    sys.meta_path.insert(0, _RestoringFinder())


class _LostHabit(NamedTuple):
    """What NumPy cannot be given back from outside."""

    habit: str
    error: str  # a pattern
    since: tuple[int, int]  # the release that began to raise that
    python: str  # the last that earlier releases run on


_LOST_HABITS = [
    _LostHabit(
        "converts an array of shape [1] to a number",
        r"only 0-dimensional arrays|is required, not numpy\.ndarray",
        since=(2, 4),
        python="3.14",
    ),
    _LostHabit(
        "has fromstring and tostring",
        r"binary mode of fromstring|'numpy\.\w+' object has no attribute 'tostring'",
        since=(2, 3),
        python="3.13",
    ),
]


def advice(error: BaseException) -> str | None:
    """What to say of an error that the extra `legacy` would have prevented."""
    if isinstance(error, ModuleNotFoundError) and error.name in MODULES:
        return f"Fluid scripts could count on {error.name}. To get it, and the rest that Paddle brought: {INSTALL}"
    version = tuple(map(int, re.findall(r"\d+", getattr(sys.modules.get("numpy"), "__version__", ""))[:2]))
    for habit, pattern, since, python in _LOST_HABITS:
        if version >= since and re.search(pattern, f"{error} {error.__cause__}"):
            return f"NumPy before {since[0]}.{since[1]} still {habit}. To get one, on Python up to {python}: {INSTALL}"
    return None
