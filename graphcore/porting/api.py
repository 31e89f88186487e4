"""Asks the library itself what it supports, so that `graphcore check` has no list of its own to go stale."""

import contextlib
import inspect
import typing
from types import ModuleType
from typing import Any, NamedTuple

from graphcore.alias import import_as_paddle
from graphcore.errors import suggestion


class Missing(Exception):
    """A name that is not there. Any reason, and any near miss, come from the message that a program would get."""

    def __init__(self, path: str, message: str) -> None:
        explanation, semicolon, closest = message.partition("; the closest name")
        self.path, self.hint = path, semicolon + closest
        self.reason = explanation.partition(" is not supported: ")[2] or "graphcore has no such name."


class Known(NamedTuple):
    """A part of the API that an expression stands for."""

    path: str
    item: Any
    is_instance: bool = False  # then `item` is its class

    @property
    def refusal(self) -> str | None:
        """Why using it raises an error, if it exists only to do so. Such things say so in their docstring."""
        doc = str(getattr(self.item, "__doc__", ""))
        return " ".join(doc.split()).replace("Refused: graphcore", "graphcore") if doc.startswith("Refused") else None


def module(path: str) -> Known:
    """`paddle`, or a module below it."""
    try:
        return Known(path, import_as_paddle(path))
    except ImportError as error:
        raise Missing(path, str(error)) from None


def member(owner: Known, name: str) -> Known | None:
    """What `owner.name` is, or None if it is there but nothing more can be told."""
    path = f"{owner.path}.{name}"
    if owner.is_instance:
        return _instance_member(owner.item, name)
    if not isinstance(owner.item, ModuleType | type):
        return None
    try:
        item = getattr(owner.item, name)
    except AttributeError as error:
        if isinstance(owner.item, ModuleType):
            with contextlib.suppress(Missing):  # perhaps a submodule, which the program imports here or elsewhere
                return module(path)
        raise Missing(path, str(error)) from None
    return Known(path, item) if callable(item) or isinstance(item, ModuleType) else _instance_of(type(item))


def result(function: Known) -> Known | None:
    """What a call gives, going by the annotations."""
    if function.is_instance or function.refusal:
        return None
    if isinstance(function.item, type):
        return _instance_of(function.item)
    try:
        return _instance_of(typing.get_type_hints(function.item).get("return"))
    except (NameError, TypeError):
        return None


def check_keyword(function: Known, name: str) -> None:
    if function.is_instance or function.refusal:
        return
    try:
        parameters = inspect.signature(function.item).parameters
    except (TypeError, ValueError):
        return
    if name not in parameters and not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        raise Missing(f"{function.path}({name}=)", suggestion(name, parameters))


def _instance_of(kind: object) -> Known | None:
    is_ours = isinstance(kind, type) and kind.__module__.startswith("graphcore")
    return Known(typing.cast(type, kind).__name__, kind, is_instance=True) if is_ours else None


def _instance_member(kind: type, name: str) -> Known | None:
    path = f"{kind.__name__}.{name}"
    if (item := inspect.getattr_static(kind, name, None)) is not None:
        if isinstance(item, property):
            getter = Known(path, item.fget)
            return getter if getter.refusal else result(getter)
        return Known(path, item) if inspect.isfunction(item) else None
    if hasattr(kind, "__getattr__") or name in _possible_attributes(kind):
        return None
    raise Missing(path, suggestion(name, [each for each in dir(kind) if not each.startswith("_")]))


def _possible_attributes(kind: type) -> set[str]:
    """Every name that the class, its bases or its subclasses define, or that their methods mention."""
    names = set[str]().union(*map(_possible_attributes, kind.__subclasses__()))
    for base in kind.__mro__:
        names.update(vars(base), inspect.get_annotations(base))
        for method in filter(inspect.isfunction, vars(base).values()):
            names.update(inspect.unwrap(method).__code__.co_names)
    return names
