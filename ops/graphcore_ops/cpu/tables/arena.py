"""Decides which of a table's temporary arrays share memory. Their sizes are not known yet, so it goes by guesses."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphcore_ops.cpu.native.machine_code import Code
from graphcore_ops.cpu.tables.arrays import Memory, StagedArray
from graphcore_ops.cpu.tables.integers import Integer, is_known, typical

# A slot is reused for an array of up to this many times its size, or that many times smaller.
_MISMATCH = 2.5
# Only the slots that were freed last are looked at. They are also the likeliest to be in the cache.
_CANDIDATES = 64


class Call(NamedTuple):
    """Without `code`, it runs the two sides of a fork at once, and its words are their lists of calls."""

    code: Code | None
    tasks: Integer
    words: list[Any]


def _temporaries(call: Call) -> Iterator[Memory]:
    for word in call.words:
        if type(word) is list:
            yield from (memory for inner in word for memory in _temporaries(inner))
        elif type(word) is StagedArray and word.memory.address.op is None:
            yield word.memory


def assign_slots(calls: list[Call]) -> list[list[Memory]]:
    """Groups of arrays, no two of which are in use at once."""
    used = [dict.fromkeys(_temporaries(call)) for call in calls]
    last_use = {memory: time for time, memories in enumerate(used) for memory in memories}
    slots: list[list[Memory]] = []
    sizes: list[float] = []
    homes: dict[Memory, int] = {}
    free = collections.deque[int](maxlen=_CANDIDATES)
    for time, memories in enumerate(used):
        for memory in (each for each in memories if each not in homes):
            size = max(typical(memory.size), 1)
            # Or a small gradient that waits for the commit could hold a slot that grows with the batch.
            alike = (slot for slot in free if is_known(slots[slot][0].size) == is_known(memory.size))
            fitting = [slot for slot in alike if 1 / _MISMATCH <= sizes[slot] / size <= _MISMATCH]
            home = homes[memory] = min(
                fitting, key=lambda slot: (sizes[slot] < size, abs(sizes[slot] - size)), default=len(slots)
            )
            if fitting:
                free.remove(home)
                slots[home].append(memory)
                sizes[home] = max(sizes[home], size)
            else:
                slots.append([memory])
                sizes.append(size)
        free.extendleft(homes[memory] for memory in memories if last_use[memory] == time)
    return slots
