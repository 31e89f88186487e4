"""Uniform numbers, bit for bit those of `numpy.random.default_rng(key)`.

Making a NumPy generator takes as long as drawing ten thousand numbers, and each op of each run needs its own.
Here one compiled call hashes the key as `SeedSequence` does, and then steps through PCG64.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from graphcore_ops.cpu.native.emitting import I64
from graphcore_ops.cpu.native.jit import helper, inline, instruction, kernel
from graphcore_ops.cpu.native.simd import Pointer, on_stack, pointer
from graphcore_ops.ir.primitive import Array

_U32, _U64 = np.uint32, np.uint64
_POOL = 4
_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


def fill_uniform(key: tuple[int, ...], out: Array) -> None:
    words = [word for number in key for word in (divmod(number, 2**32)[::-1] if number >> 32 else (number,))]
    _fill(np.array(words + [0] * (_POOL - len(words)), _U32), out.reshape(-1))


@inline
def _folded(word: Any) -> Any:
    return _U32(word) ^ _U32(word) >> _U32(16)


@inline
def _hashed(word: Any, factor: Pointer, step: int) -> Any:
    """Each use changes the factor."""
    word, factor[0] = word ^ factor[0], factor[0] * _U32(step)
    return _folded(word * factor[0])


@helper
def _seed(words: Array, seeds: Pointer) -> None:
    """Mix all the words into the first four, and draw four 64-bit seeds from those."""
    factor = on_stack(1, _U32)
    factor[0] = 0x43B0D7E5
    for i in range(_POOL):
        words[i] = _hashed(words[i], factor, 0x931E8875)
    for source in range(len(words)):
        for i in range(_POOL):
            if i != source:
                hashed = _hashed(words[source], factor, 0x931E8875)
                words[i] = _folded(_U32(0xCA01F9DD) * words[i] - _U32(0x4973F715) * hashed)
    factor[0] = 0x8B51F9DD
    for i in range(4):
        seeds[i] = _hashed(words[2 * i % _POOL], factor, 0x58F38DED)
        seeds[i] |= _U64(_hashed(words[(2 * i + 1) % _POOL], factor, 0x58F38DED)) << _U64(32)


def _read_wide(builder: Any, halves: Any, index: int) -> Any:
    high, low = (builder.zext(builder.load(builder.gep(halves, [I64(index + i)])), ir.IntType(128)) for i in (0, 1))
    return builder.or_(builder.shl(high, high.type(64)), low)


@instruction("void")
def _advance(builder: Any, state: Any, seeds: Any) -> None:
    """One step of the congruential generator. Its 128-bit numbers are kept in halves, the high one first."""
    old, stream = _read_wide(builder, state, 0), _read_wide(builder, seeds, 2)
    new = builder.add(builder.mul(old, old.type(_MULTIPLIER)), builder.or_(builder.add(stream, stream), old.type(1)))
    builder.store(builder.trunc(builder.lshr(new, new.type(64)), I64), state)
    builder.store(builder.trunc(new, I64), builder.gep(state, [I64(1)]))


@inline
def _next(state: Pointer, seeds: Pointer) -> Any:
    _advance(state, seeds)
    bits, turn = state[0] ^ state[1], state[0] >> _U64(58)
    return bits >> turn | bits << (-turn & _U64(63))


@kernel
def _fill(words: Array, out: Array) -> None:
    seeds, state, numbers = on_stack(4, _U64), on_stack(2, _U64), pointer(out)
    _seed(words, seeds)
    state[0] = state[1] = _U64(0)
    _advance(state, seeds)
    state[1] += seeds[1]
    state[0] += seeds[0] + _U64(state[1] < seeds[1])
    _advance(state, seeds)
    if out.itemsize == 8:
        for i in range(len(out)):
            numbers[i] = np.int64(_next(state, seeds) >> _U64(11)) * 2.0**-53
        return
    for i in range(0, len(out), 2):  # each half of a draw makes a float32
        bits = _next(state, seeds)
        numbers[min(i + 1, len(out) - 1)] = np.float32(np.int64(bits >> _U64(40))) * np.float32(2.0**-24)
        numbers[i] = np.float32(np.int64(_U32(bits) >> _U32(8))) * np.float32(2.0**-24)
