"""The machine code that plays a track: a list of compiled calls, held as int64 words.

A track is the number of its calls, the length of the longest frame, and then the calls. A call is

    the function's address, the result it must give, the length of its frame, the number of its links,
    the frame, and for each link a position in the frame and an array's number.

The function gets a copy of the frame, in which the address of each link's array has been added at its position.
So a track fits any arrays, and making one needs no compiler.
"""

import ctypes
import functools
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from graphcore_ops.cpu.native.handover import emit_serve, emit_share
from graphcore_ops.cpu.native.machine_code import (
    MachineCode,
    array_data,
    begin,
    call_address,
    read,
    return_if,
    tuple_item,
    tuple_length,
    word,
)
from graphcore_ops.cpu.native.simd import I32, I64

# Two numbers that links may use: the copy of the frame, and the table of all the arrays' addresses.
FRAME, ADDRESSES = -1, 0
_WORD_TYPES = {"q": I64, "d": ir.DoubleType(), "?": ir.IntType(8)}


class Player(NamedTuple):
    # `play((track, *arrays))` gives 1 at once if an array is not dense, and as soon as a call's result is wrong.
    play: Any
    # `refuses(arrays)` gives 1 unless all are dense and writable.
    refuses: Any
    # These two are described in `handover`. The first is an address, for use in a track.
    share: int
    serve: Any


@functools.cache
def player() -> Player:
    module = ir.Module()
    run = _emit_run(module)
    emit_share(module, run)
    emit_serve(module, run)
    builder, items = begin(module, "refuses")
    with cgutils.for_range(builder, tuple_length(builder, items)) as item:
        array_data(builder, tuple_item(builder, items, item.index))
    builder.ret(I64(0))
    builder, items = begin(module, "play")
    addresses = builder.ptrtoint(builder.alloca(I64, count := tuple_length(builder, items)), I64)
    with cgutils.for_range(builder, count) as item:
        start = array_data(builder, tuple_item(builder, items, item.index), writable=False)
        builder.store(start, word(builder, addresses, item.index))
    track = read(builder, addresses, 0)
    builder.store(addresses, word(builder, addresses, ADDRESSES))
    builder.ret(builder.call(run, [track, addresses]))
    code = MachineCode(module)
    play, refuses = (code.function(name, ctypes.py_object) for name in ("play", "refuses"))
    return Player(play, refuses, code.address("share"), code.function("serve", ctypes.c_int64))


def _emit_run(module: ir.Module) -> ir.Function:
    """`run(track, addresses)`."""
    function = ir.Function(module, ir.FunctionType(I64, [I64, I64]), "run")
    builder, (track, addresses) = ir.IRBuilder(function.append_basic_block()), function.args
    cursor, frame = builder.alloca(I64), builder.ptrtoint(builder.alloca(I64, read(builder, track, 8)), I64)
    builder.store(builder.add(track, I64(16)), cursor)

    def take() -> Any:
        builder.store(builder.add(at := builder.load(cursor), I64(8)), cursor)
        return read(builder, at, 0)

    with cgutils.for_range(builder, read(builder, track, 0)):
        address, expected, length, links = take(), take(), take(), take()
        with cgutils.for_range(builder, length) as copying:
            builder.store(take(), word(builder, frame, copying.index))
        with cgutils.for_range(builder, links):
            target, array = word(builder, frame, take()), take()
            is_frame = builder.icmp_signed("==", array, I64(FRAME))
            start = builder.load(word(builder, addresses, builder.select(is_frame, I64(ADDRESSES), array)))
            builder.store(builder.add(builder.load(target), builder.select(is_frame, frame, start)), target)
        return_if(builder, builder.icmp_signed("!=", call_address(builder, address, I64, [frame]), expected), 1)
    builder.ret(I64(0))
    return function


@functools.cache
def adapter(kinds: str) -> Any:
    """A function that calls a Numba kernel. Its frame is the kernel's address, and then words of these kinds."""
    module = ir.Module()
    builder, frame = begin(module, "adapter")
    # Numba's convention: where the result and an exception go, then each argument's fields. It returns a status.
    result, exception = builder.alloca(I64), builder.alloca(I64)
    builder.store(I64(0), result)
    values = [read(builder, frame, 8 * index, _WORD_TYPES[kind]) for index, kind in enumerate(kinds, 1)]
    call_address(builder, read(builder, frame, 0), I32, [result, exception, *values])
    builder.ret(builder.load(result))
    return MachineCode(module, optimised=False).function("adapter", ctypes.c_int64)
