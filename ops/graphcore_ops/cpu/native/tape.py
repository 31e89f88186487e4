"""Repeats recorded calls on other arrays, with no Python between them.

For small tensors the Python between kernels costs more than the kernels. Given the same shapes, that
Python makes the same calls again, on other addresses. So it need not run.
"""

import collections
import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore_ops.cpu.elementwise.fused_loop import FusedLoop
from graphcore_ops.cpu.native.machine_code import data_address
from graphcore_ops.cpu.native.player import ADDRESSES, FRAME, adapter, player
from graphcore_ops.cpu.native.recorder import Call, Recorder, Unrecordable, flattened, offset, root
from graphcore_ops.cpu.native.threads import Task, put_on_call
from graphcore_ops.ir.primitive import Array, ArrayModule

_ALIGNMENT = 64
_KINDS = {int: "q", float: "d", bool: "?"}
# The arrays that a track is played on are the scratch, and then the operands and results.
_SCRATCH, _FIRST_GIVEN = 1, 2
_NO_SCRATCH = np.empty(0)

# All tapes share these, so there are only as many as ever ran at once.
_idle_scratch: list[Array] = []

# An array's number, or None for a fixed address, and an offset from that.
Home = tuple[int | None, int]


class Tape:
    """`tape(*operands)` gives new results. It gives None if an operand's layout or a kernel's verdict differs."""

    def __init__(
        self, recorder: Recorder, operands: Sequence[Array], results: Sequence[Array], xp: ArrayModule
    ) -> None:
        """Memory that the calls used is taken to be scratch, unless it is an operand, a result or a constant."""
        recorder.require_untouched(*results)
        homes: dict[int, Home] = {id(root(x)): (number, 0) for number, x in enumerate(operands, _FIRST_GIVEN)}
        for number, result in enumerate(results, _FIRST_GIVEN + len(operands)):
            whole = root(result)
            is_taken = id(whole) in homes or id(whole) in recorder.constants
            if is_taken or not (result.flags.carray and result.nbytes == whole.nbytes):
                whole = recorder.copy(result)
            homes[id(whole)] = number, 0
        homes |= {key: (None, data_address(array)) for key, array in recorder.constants.items()}
        used = [recorder.roots([call.arguments for run in runs for call in run]) for runs in recorder.rounds]
        offsets, self.scratch_bytes = _lay_out([{k: x for k, x in each.items() if k not in homes} for each in used])
        homes |= {key: (_SCRATCH, start) for key, start in offsets.items()}

        self._player, main = player(), list[list[int]]()
        # Whatever the tracks have the address of.
        self._kept: list[Any] = [recorder.constants]
        for runs in recorder.rounds:
            coded = [[_encode(call, homes, recorder.tables, self._kept) for call in run] for run in runs]
            if len(coded) == 1:
                main += coded[0]
            else:
                self._kept.append(tracks := list(map(_track, coded)))
                main.append(_call(self._player.share, 0, [0, len(tracks), *map(data_address, tracks)], [0, ADDRESSES]))
        self._track, self._helpers = _track(main), max(map(len, recorder.rounds), default=1) - 1
        self._strided = [
            (index, x.strides, (slice(1),) * x.ndim) for index, x in enumerate(operands) if not x.flags.c_contiguous
        ]
        # Asking the place's pool for a small array would only take longer.
        self._makers = [
            functools.partial(np.empty if x.nbytes < 1 << 16 else xp.empty, x.shape, x.dtype) for x in results
        ]

    def __call__(self, *given: Array) -> list[Array] | None:
        if self._helpers:
            put_on_call(self._player.serve, self._helpers)
        operands = list(given)
        for index, strides, corner in self._strided:  # the player takes only dense arrays, as one element is
            if given[index].strides != strides:
                return None
            operands[index] = given[index][corner]
        results = [make() for make in self._makers]
        try:
            scratch = _idle_scratch.pop()
        except IndexError:
            scratch = _aligned(self.scratch_bytes)
        if len(scratch) < self.scratch_bytes:
            scratch = _aligned(self.scratch_bytes)
        failed = self._player.play((self._track, scratch, *operands, *results))
        _idle_scratch.append(scratch)
        return None if failed else results

    def as_tasks(self, *operands: Array) -> list[Task] | None:
        """For a tape that has no results and no scratch, but writes over dense operands."""
        if self._player.refuses(operands):
            return None
        if self._helpers:
            put_on_call(self._player.serve, self._helpers)
        return [Task(self._player.play, (self._track, _NO_SCRATCH, *operands)).holding(self)]


def _aligned(size: int) -> Array:
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-data_address(memory) % _ALIGNMENT :]


def _lay_out(used: list[dict[int, Array]]) -> tuple[dict[int, int], int]:
    """The offset of each array that the rounds use in one block, and its size. An array may take a dead one's place."""
    last_use = {key: index for index, roots in enumerate(used) for key in roots}
    offsets: dict[int, int] = {}
    vacant: dict[int, list[int]] = collections.defaultdict(list)
    total = 0
    for index, roots in enumerate(used):
        sizes = {key: array.nbytes + -array.nbytes % _ALIGNMENT for key, array in roots.items()}
        for key, size in sizes.items():
            if key not in offsets:
                offsets[key], total = (vacant[size].pop(), total) if vacant[size] else (total, total + size)
        for key, size in sizes.items():
            if last_use[key] == index:
                vacant[size].append(offsets[key])
    return offsets, total


def _track(calls: list[list[int]]) -> Array:
    return np.array([len(calls), max((call[2] for call in calls), default=0), *itertools.chain(*calls)], np.int64)


def _call(function: int, result: int, frame: list[int], links: list[int]) -> list[int]:
    return [function, result, len(frame), len(links) // 2, *frame, *links]


def _encode(call: Call, homes: dict[int, Home], tables: dict[int, Sequence[Any]], kept: list[Any]) -> list[int]:
    """The words of a call, as `player` describes them. Its code joins `kept`, since a cache may let go of it."""
    if isinstance(call.function, FusedLoop):
        packed = call.function.slots.pack(*[0 if isinstance(x, np.ndarray) else x for x in call.arguments])
        pairs = zip(call.arguments, struct.iter_unpack("q", packed), strict=True)
        function, items = call.function, [x if isinstance(x, np.ndarray) else bits for x, (bits,) in pairs]
    else:
        function, items = _kernel_frame(call)
    kept += function, call.function
    frame, links = list[int](), list[int]()
    for position, item in enumerate(items):  # a table's items join the end of the list, and so get their turn
        array: int | None = None
        word: Any = item
        if id(item) in tables:
            array, word = FRAME, 8 * len(items)
            items += tables[id(item)]
        elif isinstance(item, np.ndarray):
            array, word = homes[id(root(item))]
            word += offset(item)
        frame.append(word)
        links += () if array is None else (position, array)
    return _call(function.address, int(call.result or 0), frame, links)


def _kernel_frame(call: Call) -> tuple[Any, list[Any]]:
    """The kernel's adapter, and its frame, in which an array stands for its address."""
    if not (call.result is None or type(call.result) in (bool, int)):
        raise Unrecordable("a kernel returns data")
    compiled = call.function.overloads[tuple(map(call.function.typeof_pyval, call.arguments))]
    items, kinds = [_entry_point(compiled.library, compiled.fndesc.mangled_name)], ""
    for x in flattened(call.arguments):
        fields: list[Any]
        if isinstance(x, np.ndarray):  # memory info, parent, size, item size, data, shape, strides
            fields = [0, 0, x.size, x.itemsize, x, *x.shape, *x.strides]
        elif type(x) in _KINDS:
            fields = list(struct.unpack("q", struct.pack("d", x))) if type(x) is float else [int(x)]
        else:
            raise Unrecordable(f"a {type(x).__name__} is passed")
        items += fields
        kinds += _KINDS.get(type(x), "q") * len(fields)
    return adapter(kinds), items


@functools.cache
def _entry_point(library: Any, name: str) -> int:
    return int(library.get_pointer_to_function(name))
