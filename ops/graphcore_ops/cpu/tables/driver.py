"""The fixed machine code that runs every call table, and shares each call's tasks among the pool's threads.

A call is a record of int64 words: its length in bytes, a kernel's address, the number of tasks, and the kernel's frame.
A table is a header, constants, instructions, and for each word of the calls the register that holds it. Running it
fills the registers, which checks the arrays and sizes, copies the calls out, and only then makes them.
"""

import ctypes
import enum
import functools
from typing import Any, NamedTuple

from llvmlite import ir

from graphcore_ops.cpu.native.emitting import (
    I32,
    I64,
    begin,
    call_address,
    call_named,
    for_range,
    read,
    return_if,
    variable,
    while_true,
    word,
)
from graphcore_ops.cpu.native.machine_code import ENTRY, Generated, MachineCode, load
from graphcore_ops.cpu.tables.arguments import DATA_FIELD
from graphcore_ops.cpu.tables.integers import Op

# What a table's run returns. A negative number is the size of the arena that it needs.
DONE, REFUSED, NOT_DENSE, TOO_FEW_THREADS = range(4)
DENSE_AND_ALIGNED, WRITABLE = 0x101, 0x400
# A thread looks for work this many times, for about a fifth of a millisecond, before it sleeps.
_LOOKS = 600
# In words: where the fields are in CPython's objects and tuples, and in NumPy's arrays.
_DATA, _ITEMS = DATA_FIELD // 8, tuple.__basicsize__ // 8
_TYPE, _SHAPE, _FLAGS = _DATA - 1, _DATA + 2, _DATA + 6


class Header(NamedTuple):
    """A table's first words. The arena starts with the registers, and the calls come after those."""

    pool: int
    constants: int
    instructions: int
    words: int
    words_before_commit: int


class Pool(enum.IntEnum):
    """The words that the threads share. Addresses are kept here, so that the code can be cached."""

    IN_USE, CALL, UNCLAIMED, UNFINISHED, STATUS = range(5)
    THREADS, YIELD, ACQUIRE, RELEASE = range(8, 12)
    SEATS = 16


class Seat(enum.IntEnum):
    """The words of one thread, which fill a cache line."""

    POOL, LOCK, ASLEEP = range(3)
    SIZE = 8


def _get(builder: Any, address: Any, index: int) -> Any:
    return builder.load_atomic(word(builder, address, int(index)), "acquire", 8)


def _set(builder: Any, address: Any, index: int, value: Any) -> None:
    builder.store_atomic(value, word(builder, address, int(index)), "release", 8)


def _swapped(builder: Any, address: Any, index: int, old: Any, new: Any) -> Any:
    return builder.extract_value(builder.cmpxchg(word(builder, address, int(index)), old, new, "acq_rel", "acquire"), 1)


def _task(builder: Any, call: Any, index: Any) -> Any:
    return call_address(builder, read(builder, call, 1), I64, builder.add(call, I64(24)), index, read(builder, call, 2))


def _emit_look(module: ir.Module) -> Any:
    """`look(pool)` runs a task if it can claim one, or else yields the core. It returns whether there was any."""
    b, pool = begin(module, "look", 1)
    left = _get(b, pool, Pool.UNCLAIMED)
    with b.if_then(b.icmp_signed("==", left, I64(0))):
        call_address(b, _get(b, pool, Pool.YIELD), I32)
        b.ret(I64(0))
    # The call is read after the claim, since only that keeps its caller waiting.
    with b.if_then(_swapped(b, pool, Pool.UNCLAIMED, left, b.sub(left, I64(1)))):
        b.atomic_rmw("or", word(b, pool, int(Pool.STATUS)), _task(b, _get(b, pool, Pool.CALL), left), "acq_rel")
        b.atomic_rmw("sub", word(b, pool, int(Pool.UNFINISHED)), I64(1), "acq_rel")
    b.ret(I64(1))
    return b.function


def _emit_serve(module: ir.Module, look: Any) -> None:
    """`serve(seat)` is the whole life of a thread. If it misses a call, the caller just does that work itself."""
    b, seat = begin(module, "serve", 1)
    pool, idle = _get(b, seat, Seat.POOL), variable(b, I64(0))
    with while_true(b, lambda: ir.IntType(1)(1)):
        with while_true(b, lambda: b.icmp_signed("<", b.load(idle), I64(_LOOKS))):
            found = b.icmp_signed("!=", b.call(look, [pool]), I64(0))
            b.store(b.select(found, I64(0), b.add(b.load(idle), I64(1))), idle)
        _set(b, seat, Seat.ASLEEP, I64(1))
        call_address(b, _get(b, pool, Pool.ACQUIRE), I32, _get(b, seat, Seat.LOCK), I32(1))
        b.store(I64(0), idle)
    b.ret(I64(0))


def _emit_call(module: ir.Module, look: Any) -> Any:
    """`call(pool, call)` runs all its tasks, one after another if the pool is in use. It ors their statuses."""
    b, pool, call = begin(module, "call", 2)
    others, status = b.sub(read(b, call, 2), I64(1)), variable(b, I64(0))
    with b.if_then(b.icmp_signed(">", others, I64(0))), b.if_then(_swapped(b, pool, Pool.IN_USE, I64(0), I64(1))):
        for index, value in ((Pool.CALL, call), (Pool.STATUS, I64(0)), (Pool.UNFINISHED, others)):
            _set(b, pool, index, value)
        _set(b, pool, Pool.UNCLAIMED, others)
        started = b.sub(_get(b, pool, Pool.THREADS), I64(1))
        with for_range(b, 0, b.select(b.icmp_signed("<", started, others), started, others)) as thread:
            seat = b.add(pool, b.add(I64(8 * Pool.SEATS), b.mul(thread, I64(8 * Seat.SIZE))))
            with b.if_then(_swapped(b, seat, Seat.ASLEEP, I64(1), I64(0))):
                call_address(b, _get(b, pool, Pool.RELEASE), ir.VoidType(), _get(b, seat, Seat.LOCK))
        own = _task(b, call, I64(0))  # always the first, whose data then stays in this core's cache
        with while_true(b, lambda: b.icmp_signed(">", _get(b, pool, Pool.UNFINISHED), I64(0))):
            b.call(look, [pool])
        result = b.or_(own, _get(b, pool, Pool.STATUS))
        _set(b, pool, Pool.IN_USE, I64(0))
        b.ret(result)
    with for_range(b, 0, b.add(others, I64(1))) as index:
        b.store(b.or_(b.load(status), _task(b, call, index)), status)
    b.ret(b.load(status))
    return b.function


def _emit_calls(module: ir.Module, call: Any) -> Any:
    """`calls(pool, first, end)` makes the calls between two addresses, until one fails."""
    b, pool, first, end = begin(module, "calls", 3)
    here = variable(b, first)
    with while_true(b, lambda: b.icmp_unsigned("<", b.load(here), end)):
        return_if(b, b.icmp_signed("!=", b.call(call, [pool, record := b.load(here)]), I64(0)), REFUSED)
        b.store(b.add(record, read(b, record)), here)
    b.ret(I64(DONE))
    return b.function


def _emit_fork(module: ir.Module, calls: Any) -> None:
    """A kernel whose frame has the pool, the length of the first side, that of both, and their calls."""
    b, frame, task, tasks = begin(module, "run_sides", 3)
    start = b.add(frame, I64(24))
    middle, end = (b.add(start, read(b, frame, index)) for index in (1, 2))
    is_first, is_last = b.icmp_signed("==", task, I64(0)), b.icmp_signed("==", b.add(task, I64(1)), tasks)
    b.ret(b.call(calls, [read(b, frame), b.select(is_first, start, middle), b.select(is_last, end, middle)]))


class _Run:
    """Emits the reading of a tuple that holds a table, an arena and the table's arrays."""

    def __init__(self, builder: Any, arrays: Any) -> None:
        self.builder, self._arrays = builder, arrays
        self.table, self.registers = (read(builder, self.array(I64(index)), _DATA) for index in (0, 1))
        self.header = Header(*[read(builder, self.table, index) for index in range(len(Header._fields))])
        self.first_call = self.after(self.registers, builder.add(self.header.constants, self.header.instructions))

    def array(self, index: Any) -> Any:
        return read(self.builder, self._arrays, self.builder.add(index, I64(_ITEMS)))

    def after(self, address: Any, words: Any) -> Any:
        return self.builder.add(address, self.builder.shl(words, I64(3)))

    def require_room(self, size: Any) -> None:
        b = self.builder
        return_if(b, b.icmp_signed("<", read(b, read(b, self.array(I64(1)), _SHAPE)), size), b.neg(size))

    def instruction(self, op: Op, first: Any, second: Any) -> Any:
        b = self.builder
        if op is Op.DATA:
            array, wanted = self.array(first), b.trunc(second, I32)
            return_if(b, b.icmp_signed("!=", read(b, array, _TYPE), read(b, self.array(I64(0)), _TYPE)), NOT_DENSE)
            return_if(b, b.icmp_signed("!=", b.and_(read(b, array, _FLAGS, I32), wanted), wanted), NOT_DENSE)
            return read(b, array, _DATA)
        if op in (Op.DIMENSION, Op.ELEMENT):
            return read(b, read(b, self.array(first), _SHAPE if op is Op.DIMENSION else _DATA), second)
        x, y = read(b, self.registers, first), read(b, self.registers, second)
        match op:
            case Op.ADD | Op.MULTIPLY:
                name = f"llvm.s{'add' if op is Op.ADD else 'mul'}.with.overflow.i64"
                pair = call_named(b, name, ir.LiteralStructType([I64, ir.IntType(1)]), x, y)
                return_if(b, b.extract_value(pair, 1), REFUSED)
                return b.extract_value(pair, 0)
            case Op.DIVIDE:  # rounding down, as in Python
                return_if(b, b.icmp_signed("<=", y, I64(0)), REFUSED)
                return b.add(b.sdiv(x, y), b.ashr(b.srem(x, y), I64(63)))
            case Op.SMALLER | Op.LARGER:
                return b.select(b.icmp_signed("<" if op is Op.SMALLER else ">", x, y), x, y)
            case Op.EQUAL | Op.AT_MOST:
                return_if(b, b.icmp_signed("!=" if op is Op.EQUAL else ">", x, y), REFUSED)
            case Op.ROOM:
                self.require_room(x)
            case Op.THREADS:
                return_if(b, b.icmp_signed("<", _get(b, self.header.pool, Pool.THREADS), x), TOO_FEW_THREADS)
        return x


def _emit_run(module: ir.Module, calls: Any) -> None:
    """`entry(arrays)` runs a table up to its commit. The first register is the arena's address."""
    b, arrays = begin(module, ENTRY, 1)
    run = _Run(b, arrays)
    header, constants = run.header, run.after(run.table, I64(len(Header._fields)))
    run.require_room(b.sub(run.after(run.first_call, header.words), run.registers))
    with for_range(b, 1, header.constants) as index:
        b.store(read(b, constants, index), word(b, run.registers, index))
    b.store(run.registers, word(b, run.registers))
    instructions, results = run.after(constants, header.constants), run.after(run.registers, header.constants)
    with for_range(b, 0, header.instructions) as index:
        code, first, second = (read(b, instructions, b.add(b.mul(index, I64(3)), I64(k))) for k in range(3))
        choice = b.switch(code, done := b.append_basic_block())
        for op in Op:
            b.position_at_end(b.append_basic_block())
            choice.add_case(I64(int(op)), b.block)
            b.store(run.instruction(op, first, second), word(b, results, index))
            b.branch(done)
        b.position_at_end(done)
    sources = run.after(instructions, b.mul(header.instructions, I64(3)))
    with for_range(b, 0, header.words) as index:
        b.store(read(b, run.registers, read(b, sources, index)), word(b, run.first_call, index))
    b.ret(b.call(calls, [header.pool, run.first_call, run.after(run.first_call, header.words_before_commit)]))


def _emit_commit(module: ir.Module, calls: Any) -> None:
    """`commit(arrays)` makes the rest of the calls, which `entry` has left in the arena."""
    b, arrays = begin(module, "commit", 1)
    run = _Run(b, arrays)
    bounds = [run.after(run.first_call, words) for words in (run.header.words_before_commit, run.header.words)]
    b.ret(b.call(calls, [run.header.pool, *bounds]))


def _emit(module: ir.Module) -> None:
    _emit_serve(module, look := _emit_look(module))
    calls = _emit_calls(module, _emit_call(module, look))
    for emit in (_emit_fork, _emit_run, _emit_commit):
        emit(module, calls)


class Driver:
    """Calling its functions releases the GIL."""

    def __init__(self, code: MachineCode) -> None:
        self.serve, self.fork = code.address("serve"), code.address("run_sides")
        on_tuple = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object)
        self.run, self.commit = on_tuple(code.entry), on_tuple(code.address("commit"))
        self.call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)(code.address("call"))


CODE = Generated(__name__, repr((_DATA, _ITEMS, list(Op))), _emit)


@functools.cache
def driver() -> Driver:
    code = load(CODE)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))  # threads go on running it while Python shuts down
    return Driver(code)
