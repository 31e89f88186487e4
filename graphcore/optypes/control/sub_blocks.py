"""Blocks that an op repeats or skips. Each becomes a loop; a conditional is one that runs at most once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import Dim, ListType, Size, Symbol, Value
from graphcore_ops.ir.primitive import made_by
from graphcore_ops.primitives.control.lists import common_type, empty_list, lasting_type
from graphcore_ops.primitives.control.loops import LoopBuilder
from graphcore_ops.primitives.tensor.creation import full
from graphcore_runtime.computation import LoDValue

Bindings = dict[str, LoDValue]
# The types of a value and of each level of its LoD.
Types = tuple[Any, ...]


class Wiring(Protocol):
    """The names of the variables in each of an op's slots."""

    def input(self, name: str) -> list[str]: ...
    def output(self, name: str) -> list[str]: ...


class Iteration(NamedTuple):
    """What one pass through the block gives: the next carried values, whether to go on, and values to collect."""

    updated: Bindings
    going: Value | bool = True
    collected: Sequence[Value] = ()


class SubBlock:
    """What the lowering of a control-flow op gets as its `sub_block`."""

    def __init__(
        self,
        op: Wiring,
        inputs: Bindings,
        lower: Callable[[Bindings, Size], tuple[Mapping[str, LoDValue], list[Value]]],
        known_types: dict[str, Types],
    ) -> None:
        """`known_types` keeps what was learned of the carried types, so that nested loops do not learn it anew."""
        self.op, self.inputs, self._lower, self._known_types = op, inputs, lower, known_types
        self.effects: list[Value] = []

    def run(self, loop: LoopBuilder, given: Bindings) -> Mapping[str, LoDValue]:
        """Lower the block's ops, with `given` in place of the outer values, and return the bindings after them."""
        bindings, self.effects = self._lower(self.inputs | given, loop.index)
        return bindings

    def repeat(
        self,
        initial: Bindings,
        step: Callable[[LoopBuilder, Bindings], Iteration],
        going: Value | bool = True,
        count: Dim | None = None,
        backwards: bool = False,
    ) -> tuple[Bindings, list[Value]]:
        """The last carried values, and a list for each collected one. A value may start to be carried in the body.

        The body is built again until the types that it is given admit those that it gives. The first guess is that
        every size stays as it was, even one known only at run time.
        """
        known = {name: value for name, value in initial.items() if not made_by(value.value, empty_list)}
        exact = {name: tuple(part.type for part in _parts(x)) for name, x in known.items()}
        types = _widened(exact | self._known_types, known.items())
        while True:
            loop = LoopBuilder()
            inner = {name: _carry(loop, known.get(name), each) for name, each in types.items()}
            result = step(loop, inner)
            wider = _widened(types, result.updated.items())
            # A new tensor was written before any read, so the body stands. A new array was added to.
            if all(
                each == types.get(name, None if type(each[0]) is ListType else each) for name, each in wider.items()
            ):
                break
            types = wider
        self._known_types.update(wider)
        inner |= {name: _carry(loop, None, each) for name, each in wider.items() if name not in inner}
        return self._finish(loop, inner, result, going, count, backwards)

    def maybe(self, condition: Value, names: Sequence[str]) -> Bindings:
        """The values of `names` after the block has run if `condition` holds.

        Otherwise any that had none is left empty, and so is any whose rank or dtype the block changes.
        """
        loop = LoopBuilder()
        bindings = self.run(loop, {})
        updated = {name: bindings[name] for name in names if name in bindings}
        known = {name: x for name, x in self.inputs.items() if name in updated and not made_by(x.value, empty_list)}
        known = {name: x for name, x in known.items() if not is_retyped(x, updated[name])}
        types = _widened({}, [*known.items(), *updated.items()])
        inner = {name: _carry(loop, known.get(name), each) for name, each in types.items()}
        return self._finish(loop, inner, Iteration(updated, False), condition)[0]

    def _finish(
        self,
        loop: LoopBuilder,
        inner: Bindings,
        result: Iteration,
        going: Value | bool,
        count: Dim | None = None,
        backwards: bool = False,
    ) -> tuple[Bindings, list[Value]]:
        for name, x in inner.items():
            loop.updated.update(zip(_parts(x), _parts(result.updated.get(name, x), len(x.lod)), strict=True))
        collect: list[Symbol] = [*result.collected, *self.effects]
        last, lists = loop.finish((going, result.going), count, collect, backwards)
        self.effects = [lists[effect] for effect in self.effects]
        finals = {name: LoDValue(last[x.value], tuple(last[level] for level in x.lod)) for name, x in inner.items()}
        return finals, [lists[x] for x in result.collected]


def is_retyped(old: LoDValue, new: LoDValue) -> bool:
    """Whether they are tensors that differ in rank or dtype, which no one value can stand for."""
    a, b = old.value, new.value
    return type(a) is type(b) is Value and (a.ndim, a.dtype) != (b.ndim, b.dtype)


def _parts(x: LoDValue, depth: int | None = None) -> tuple[Value, ...]:
    return (x.value, *(x.lod if depth is None else x.lod[len(x.lod) - depth :]))


def _widened(types: Mapping[str, Types], values: Iterable[tuple[str, LoDValue]]) -> dict[str, Types]:
    """Types that also admit these values. Where LoDs differ in depth, only the inner levels are kept."""
    wider = dict(types)
    for name, x in values:
        own = tuple(part.type for part in _parts(x))
        old = wider.get(name) or tuple(map(lasting_type, _parts(x)))
        depth = min(len(own), len(old)) - 1
        pairs = zip((old[0], *old[len(old) - depth :]), (own[0], *own[len(own) - depth :]), strict=True)
        try:
            wider[name] = tuple(common_type(*pair) for pair in pairs)
        except OperandError as error:
            raise type(error)(f"the block changes the type of {name!r}: {error}") from None
    return wider


def _carry(loop: LoopBuilder, initial: LoDValue | None, types: Types) -> LoDValue:
    starts = _parts(initial, len(types) - 1) if initial else [_nothing(each, k > 0) for k, each in enumerate(types)]
    value, *lod = map(loop.carry, starts, types)
    return LoDValue(value, tuple(lod))


def _nothing(type_: Any, is_offsets: bool) -> Value:
    """What a variable holds if the block that would have given it a value never ran."""
    if type(type_) is ListType:
        return empty_list(type_)
    return full(tuple(int(is_offsets) if dim is None else dim for dim in type_.shape), 0, type_.dtype)
