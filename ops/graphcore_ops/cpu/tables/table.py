"""A finished call table: its words for the driver, and running it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcore_ops.cpu.native import machine_code
from graphcore_ops.cpu.native.machine_code import Code, Generated, MachineCode
from graphcore_ops.cpu.tables import driver, threads
from graphcore_ops.cpu.tables.arena import Call, assign_slots
from graphcore_ops.cpu.tables.arrays import StagedArray
from graphcore_ops.cpu.tables.integers import Atom, Integer, Op, Staged, key_of

if TYPE_CHECKING:
    from graphcore_ops.cpu.tables.builder import TableBuilder

_LINE = 64
# A constant's register is its position, and a result's the complement of its instruction's.
Register = int


class _Encoder:
    """Turns staged integers into instructions, each once."""

    def __init__(self) -> None:
        self.constants: dict[object, Register] = {"the arena": 0}
        self.instructions: dict[tuple[Op, int, int], Register] = {}
        self.atoms: dict[Atom, Register] = {}
        self._integers: dict[object, Register] = {}

    def emit(self, op: Op, first: int, second: int) -> Register:
        return self.instructions.setdefault((op, first, second), ~len(self.instructions))

    def fold(self, op: Op, registers: Iterable[Register]) -> Register:
        return functools.reduce(functools.partial(self.emit, op), registers)

    def register(self, x: Integer) -> Register:
        if type(x) is StagedArray:
            base, start = self.atom(x.memory.address), x.start * x.itemsize
            return base if key_of(start) == 0 else self.emit(Op.ADD, base, self.register(start))
        if type(x) is not Staged:
            return self.constants.setdefault(int(x), len(self.constants))
        if (key := key_of(x)) not in self._integers:
            self._integers[key] = self.fold(Op.ADD, [self._term(*term) for term in x.terms.items()])
        return self._integers[key]

    def _term(self, atoms: tuple[Atom, ...], factor: int) -> Register:
        return self.fold(
            Op.MULTIPLY, [*map(self.atom, atoms), *([self.register(factor)] if factor != 1 or not atoms else [])]
        )

    def atom(self, atom: Atom) -> Register:
        if atom not in self.atoms:
            assert atom.op is not None
            self.atoms[atom] = self.emit(
                atom.op, *(atom.operands if atom.op in _READS else map(self.register, atom.operands))
            )
        return self.atoms[atom]


def _half_lines(size: Integer) -> Integer:
    """Half an array's room. It starts on a cache line, and spare ones keep equal sizes off each other's cache sets."""
    return (size + (4 * _LINE - 1)) // (2 * _LINE) * _LINE


_READS = (Op.DATA, Op.DIMENSION, Op.ELEMENT)


def _flattened(calls: Iterable[Call]) -> Iterator[Call]:
    for call in calls:
        yield call
        if call.code is None:
            yield from _flattened(inner for side in call.words for inner in side)


def _words(calls: Iterable[Call], loaded: Mapping[Code, MachineCode]) -> list[Any]:
    words = []
    for code, tasks, frame in calls:
        if code is None:
            first, second = (_words(side, loaded) for side in frame)
            frame = [threads.ADDRESS, 8 * len(first), 8 * len(first + second), *first, *second]
        frame = [loaded[word].entry if type(word) is Generated else word for word in frame]
        words += [8 * (3 + len(frame)), loaded[code].entry if code else driver.driver().fork, tasks, *frame]
    return words


def _encode(builder: TableBuilder, loaded: Mapping[Code, MachineCode]) -> list[int]:
    encoder = _Encoder()
    for atom in builder.arrays:  # first, since the rest may take them to be arrays
        encoder.atom(atom)
    for op, a, b in builder.arithmetic.guards.values():
        encoder.emit(op, encoder.register(a), encoder.register(b))
    # The temporaries come after the registers and the calls, whose size is known only at the end.
    end = head = encoder.constants.setdefault("the head", len(encoder.constants))
    for slot in assign_slots(builder.calls):
        sizes = [encoder.register(_half_lines(memory.size)) for memory in slot]
        half = encoder.fold(Op.LARGER, dict.fromkeys(sizes))
        middle = encoder.emit(Op.ADD, encoder.emit(Op.ADD, 0, end), half)
        for memory in slot:
            encoder.atoms[memory.address] = encoder.emit(Op.ADD, middle, encoder.register(-_half_lines(memory.size)))
        end = encoder.emit(Op.ADD, end, encoder.emit(Op.ADD, half, half))
    encoder.emit(Op.ROOM, end, 0)
    tasks = encoder.fold(
        Op.LARGER, dict.fromkeys(map(encoder.register, [1, *[call.tasks for call in _flattened(builder.calls)]]))
    )
    encoder.emit(Op.THREADS, encoder.emit(Op.SMALLER, tasks, encoder.register(threads.size())), 0)

    before = _words(builder.calls[: builder.commit_start], loaded)
    after = _words(builder.calls[builder.commit_start :], loaded)
    sources = list(map(encoder.register, before + after))
    constants = [number if isinstance(number, int) else 0 for number in encoder.constants]
    constants[head] = -(-8 * (len(constants) + len(encoder.instructions) + len(sources)) // _LINE) * _LINE

    def final(register: Register) -> int:
        return register if register >= 0 else len(constants) + ~register

    header = driver.Header(threads.ADDRESS, len(constants), len(encoder.instructions), len(sources), len(before))
    instructions = [word for op, *pair in encoder.instructions for word in (op, *map(final, pair))]
    return [*header, *constants, *instructions, *map(final, sources)]


class Table:
    """`step_by_step` gets what it declines: empty arrays, shapes that do not fit, or data that a kernel reports."""

    def __init__(
        self,
        builder: TableBuilder,
        idle: list[Any],
        new_arena: Callable[[int], Any],
        dense: Callable[[Any], Any],
        step_by_step: Callable[..., None],
    ) -> None:
        """`idle` holds arenas that no run is using, and `new_arena` makes one of so many bytes, on a cache line."""
        self._builder: Any = builder
        self._idle, self._new_arena, self._dense, self._step_by_step = idle, new_arena, dense, step_by_step
        self._written = {number for number, atom in enumerate(builder.arrays) if atom.operands[1] & driver.WRITABLE}
        self.codes = [x for call in _flattened(builder.calls) for x in (call.code, *call.words) if isinstance(x, Code)]

    def _finish(self, loaded: Mapping[Code, MachineCode]) -> None:
        self._words = np.array(_encode(self._builder, loaded), np.int64)
        self._kept = self._builder.constants, [loaded[code] for code in self.codes]
        self._run, self._commit = driver.driver().run, driver.driver().commit
        del self._builder

    def run(self, arrays: Sequence[Any], commit: list[Callable[[], object]] | None = None) -> None:
        """The calls that will change state, if there are any, are added to `commit`."""
        try:
            arena = self._idle.pop()
        except IndexError:
            arena = self._new_arena(0)
        is_dense = False
        while status := self._run(given := (self._words, arena, *arrays)):
            if status < 0:
                del arena, given
                arena = self._new_arena(-status)
            elif status == driver.TOO_FEW_THREADS:
                threads.start(threads.started() + 1)
            elif status == driver.NOT_DENSE and not is_dense:
                arrays, is_dense = (
                    [x if k in self._written else self._dense(np.asarray(x)) for k, x in enumerate(arrays)],
                    True,
                )
            else:
                del arena, given
                return self._step_by_step(arrays, commit)
        if commit is None:
            return self._idle.append(arena)
        commit += functools.partial(self._commit, given), functools.partial(self._idle.append, arena)
        return None


def link(tables: Sequence[Table]) -> None:
    """Make tables ready to run. All their kernels that are not in the cache are compiled side by side."""
    loaded = machine_code.link([driver.CODE, *[code for table in tables for code in table.codes]])
    for table in tables:
        table._finish(loaded)
