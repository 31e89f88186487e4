"""Nests: lists, tuples and dicts of variables, which control flow takes and gives. This is `layers.utils`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from graphcore.errors import fail


def flatten(nest: Any) -> list[Any]:
    """The leaves of nested lists, tuples and dicts, the last in the order of their keys."""
    if isinstance(nest, Mapping):
        nest = [nest[key] for key in sorted(nest)]
    return [leaf for item in nest for leaf in flatten(item)] if isinstance(nest, list | tuple) else [nest]


def map_structure(function: Callable[..., Any], *nests: Any) -> Any:
    """A nest like the first, of `function` applied to the matching leaves of all. Lists match tuples."""
    first = nests[0]
    if len({_outline(nest) for nest in nests}) > 1:
        raise fail(f"these must be nested alike: {' and '.join(map(repr, nests))}")
    if isinstance(first, Mapping):
        mapped = {key: map_structure(function, *[nest[key] for nest in nests]) for key in sorted(first)}
        return {key: mapped[key] for key in first}
    if not isinstance(first, list | tuple):
        return function(*nests)
    items = [map_structure(function, *group) for group in zip(*nests, strict=True)]
    return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """The inverse of `flatten`: a nest like `structure`, with these leaves."""
    if len(flat_sequence) != len(flatten(structure)):
        raise fail(f"there are {len(flat_sequence)} values for the {len(flatten(structure))} leaves of {structure!r}")
    leaves = iter(flat_sequence)
    return map_structure(lambda _: next(leaves), structure)


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Refuse nests that differ in their lengths or keys or, with `check_types`, as a list does from a tuple."""
    map_structure(lambda *_: None, nest1, nest2)
    if check_types and map_structure(lambda _: None, nest1) != map_structure(lambda _: None, nest2):
        raise TypeError(f"{nest1!r} and {nest2!r} are made of different types")


def is_sequence(seq: Any) -> bool:
    """Whether it is a nest and not a leaf."""
    return _outline(seq) is not None


def convert_to_list(value: Any, n: int, name: str, dtype: type = int) -> list[Any]:
    """A list of `n` numbers, from one or from that many."""
    numbers = list(value) if isinstance(value, Iterable) else [value] * n
    if len(numbers) != n or not all(isinstance(each, Integral if dtype is int else Real) for each in numbers):
        raise fail(f"{name} must be one {dtype.__name__} or {n} of them, not {value!r}")
    return numbers


def _outline(nest: Any) -> object:
    return frozenset(nest) if isinstance(nest, Mapping) else len(nest) if isinstance(nest, list | tuple) else None
