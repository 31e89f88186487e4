"""Helpers for writing LLVM's language directly, for code that is too repetitive or too small to give to Numba."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def begin(module: ir.Module, name: str, count: int) -> tuple[Any, ...]:
    """A builder for a new function from `count` int64s to one, and its parameters."""
    function = ir.Function(module, ir.FunctionType(I64, [I64] * count), name)
    return ir.IRBuilder(function.append_basic_block()), *function.args


def integer(x: Any) -> Any:
    return I64(x) if isinstance(x, int) else x


def offset(builder: Any, base: Any, index: Any) -> Any:
    """The pointer `base + index`."""
    return builder.gep(base, [integer(index)], inbounds=True)


def word(builder: Any, address: Any, index: Any = 0) -> Any:
    """A pointer to one of the int64 words that start at `address`, which is an integer."""
    return offset(builder, builder.inttoptr(address, I64.as_pointer()), index)


def read(builder: Any, address: Any, index: Any = 0, type_: Any = I64) -> Any:
    return builder.load(builder.bitcast(word(builder, address, index), type_.as_pointer()))


def variable(builder: Any, first: Any) -> Any:
    """A place on the stack that holds `first`."""
    here = builder.block
    builder.position_at_start(builder.function.entry_basic_block)
    place = builder.alloca(first.type)
    builder.position_at_end(here)
    builder.store(first, place)
    return place


def unpack(builder: Any, items: Any) -> list[Any]:
    """The members of a tuple that a kernel passed."""
    return [builder.extract_value(items, index) for index in range(len(items.type.elements))]


def call_named(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call one of LLVM's intrinsics."""
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, signature, name), values)


def call_address(builder: Any, address: Any, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), values)


def emit_prefetch(builder: Any, at: Any, level: int = 1) -> None:
    """Ask for data to be brought into this level of the cache."""
    byte = builder.bitcast(at, I8.as_pointer())
    call_named(builder, "llvm.prefetch.p0", ir.VoidType(), byte, I32(0), I32(4 - level), I32(1))


def return_if(builder: Any, condition: Any, status: Any) -> None:
    with builder.if_then(condition, likely=False):
        builder.ret(integer(status))


@contextlib.contextmanager
def while_true(builder: Any, condition: Callable[[], Any]) -> Iterator[None]:
    test, body, done = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition(), body, done)
    builder.position_at_end(body)
    yield
    builder.branch(test)
    builder.position_at_end(done)


@contextlib.contextmanager
def for_range(builder: Any, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
    """Gives the index of `for index in range(start, stop, step)`."""
    entry, indices = builder.block, []

    def goes_on() -> Any:
        indices.append(builder.phi(I64))
        indices[0].add_incoming(integer(start), entry)
        return builder.icmp_signed("<", indices[0], integer(stop))

    with while_true(builder, goes_on):
        yield indices[0]
        indices[0].add_incoming(builder.add(indices[0], I64(step), flags=["nsw"]), builder.block)


def emit_span(builder: Any, count: Any, task: Any, tasks: Any) -> tuple[Any, Any]:
    """This task's even share of `range(count)`."""
    first, last = (builder.udiv(builder.mul(count, each), tasks) for each in (task, builder.add(task, I64(1))))
    return first, last
