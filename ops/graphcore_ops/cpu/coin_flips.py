"""Dropout's masks, from SplitMix64. Its state advances by a constant, so threads can share out one stream."""

import hashlib
from typing import Any

import numpy as np

from graphcore_ops.cpu.jit import kernel
from graphcore_ops.cpu.simd import pointer
from graphcore_ops.cpu.threads import even_ranges, run_tasks, task_count
from graphcore_ops.primitive import Array, ArrayModule

_STEP, _FIRST_MIX, _SECOND_MIX = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
_WORK_PER_DRAW = 100


def coin_flips(xp: ArrayModule, key: tuple[int, ...], shape: tuple[int, ...], chance: float) -> Any:
    flips = xp.empty(shape, np.dtype(bool))
    seed = int.from_bytes(hashlib.blake2b(repr([*map(int, key)]).encode(), digest_size=8).digest(), signed=True)
    draws = (flips.size + 1) // 2
    spans = even_ranges(draws, task_count(_WORK_PER_DRAW * draws, draws))
    run_tasks(_flip, [(flips.reshape(-1), seed, round(chance * 2**32), *span) for span in spans])
    return flips


@kernel
def _flip(flips: Array, seed: int, bound: int, first: int, last: int) -> None:
    """The two halves of a draw decide one flip from the front and one from the back."""
    front, back = pointer(flips), pointer(flips) + len(flips) // 2
    for i in range(first, last):
        x = np.uint64(seed) + np.uint64(i) * _STEP
        x = (x ^ (x >> np.uint64(30))) * _FIRST_MIX
        x = (x ^ (x >> np.uint64(27))) * _SECOND_MIX
        x ^= x >> np.uint64(31)
        back[i] = np.int64(x >> np.uint64(32)) < bound
        if i < len(flips) // 2:
            front[i] = np.int64(x & np.uint64(0xFFFFFFFF)) < bound
