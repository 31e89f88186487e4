"""Hands tracks to the pool's threads within a microsecond. Through Python, and from sleep, it takes tens.

A thread that is on call watches the pool's board, from machine code and without the GIL. It yields its core
between looks, and goes back to sleep when nothing has come for a while. Whoever posts tracks claims them
too, so if no thread is on call, or the board is in use, they are simply played one after another.
"""

import ctypes
import os
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from graphcore_ops.cpu.native.machine_code import begin, call_address, read, word
from graphcore_ops.cpu.native.simd import I32, I64
from graphcore_ops.cpu.native.threads import DISMISSED, board

_IN_USE, _UNCLAIMED, _UNFINISHED, _FAILED, _POSTED = range(DISMISSED + 1, DISMISSED + 6)
# About a fifth of a millisecond.
_LOOKS = 600
_YIELD = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield


def _cell(builder: Any, index: int) -> Any:
    return word(builder, I64(board.ctypes.data), index)


def _get(builder: Any, index: int) -> Any:
    return builder.load_atomic(_cell(builder, index), "acquire", 8)


def _set(builder: Any, index: int, value: Any) -> None:
    builder.store_atomic(value, _cell(builder, index), "release", 8)


def _replaced(builder: Any, index: int, old: Any, new: Any) -> Any:
    return builder.extract_value(builder.cmpxchg(_cell(builder, index), old, new, "acq_rel", "acquire"), 1)


def _play(builder: Any, run: Any, frame: Any, index: Any) -> Any:
    track = builder.load(word(builder, frame, builder.add(index, I64(2))))
    return builder.call(run, [track, read(builder, frame, 0)])


def _look(builder: Any, run: Any) -> Any:
    """Emit one try at claiming a track and playing it. The result tells whether there was any to claim."""
    left = _get(builder, _UNCLAIMED)
    with builder.if_else(was_any := builder.icmp_signed(">", left, I64(0))) as (some, none):
        # The frame is read after the claim, since only that keeps its poster waiting.
        with some, builder.if_then(_replaced(builder, _UNCLAIMED, left, builder.sub(left, I64(1)))):
            builder.atomic_rmw(
                "or", _cell(builder, _FAILED), _play(builder, run, _get(builder, _POSTED), left), "acq_rel"
            )
            builder.atomic_rmw("sub", _cell(builder, _UNFINISHED), I64(1), "acq_rel")
        with none:
            call_address(builder, I64(ctypes.cast(_YIELD, ctypes.c_void_p).value), I32, [])
    return was_any


def _repeat_while(builder: Any, condition: Any, body: Any) -> None:
    test, loop, done = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition(), loop, done)
    builder.position_at_end(loop)
    body()
    builder.branch(test)
    builder.position_at_end(done)


def emit_share(module: ir.Module, run: ir.Function) -> None:
    """`share(frame)` plays tracks side by side. The frame has the table of addresses, their count, and the tracks."""
    builder, frame = begin(module, "share")
    count, failed = read(builder, frame, 8), builder.alloca(I64)
    with builder.if_then(_replaced(builder, _IN_USE, I64(0), I64(1))):
        others = builder.sub(count, I64(1))
        for index, value in ((_POSTED, frame), (_FAILED, I64(0)), (_UNFINISHED, others), (_UNCLAIMED, others)):
            _set(builder, index, value)
        own = _play(builder, run, frame, I64(0))  # always the first, whose weights then stay in this core's cache
        _repeat_while(
            builder, lambda: builder.icmp_signed(">", _get(builder, _UNFINISHED), I64(0)), lambda: _look(builder, run)
        )
        result = builder.or_(own, _get(builder, _FAILED))
        _set(builder, _IN_USE, I64(0))
        builder.ret(result)
    builder.store(I64(0), failed)
    with cgutils.for_range(builder, count) as each:
        builder.store(builder.or_(builder.load(failed), _play(builder, run, frame, each.index)), failed)
    builder.ret(builder.load(failed))


def emit_serve(module: ir.Module, run: ir.Function) -> None:
    """`serve(0)` keeps a thread on call."""
    builder, _ = begin(module, "serve")
    builder.store(I64(0), idle := builder.alloca(I64))

    def is_wanted() -> Any:
        is_patient = builder.icmp_signed("<", builder.load(idle), I64(_LOOKS))
        return builder.and_(is_patient, builder.icmp_signed("==", _get(builder, DISMISSED), I64(0)))

    def look() -> None:
        builder.store(builder.select(_look(builder, run), I64(0), builder.add(builder.load(idle), I64(1))), idle)

    _repeat_while(builder, is_wanted, look)
    builder.ret(I64(0))
