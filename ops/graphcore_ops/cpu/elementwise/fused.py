"""Fused elementwise kernels, generated from the primitives' scalar expressions.

A formula runs step by step until it has done enough work to repay compiling it. Its exactly rounded terms are
then NumPy's, and its transcendental ones always our own. So both ways give the same bits, and it never
matters when the switch came.
"""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.threads import Task, even_ranges, run_tasks, task_count
from graphcore_ops.interrupts import signals_deferred
from graphcore_ops.ir.dtypes import DType, is_float, is_integer
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Node, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, Primitive
from graphcore_ops.primitives.elementwise.basic import cast, maximum, minimum, power, select, sign
from graphcore_ops.primitives.elementwise.fused import Formula, Input, Term

_EXACT_FUNCTIONS = {"abs", "sqrt", "floor", "ceil", "sign", "maximum", "minimum", "select"}
_INTEGER_FUNCTIONS = {"fmod", "floor_divide"}
_OWN_FUNCTIONS = {"exp", "expm1", "tanh", "erf", "log", "log1p", "atan", "asin", "acos"}
_DTYPES = {np.dtype(name) for name in ("float32", "float64", "int64", "bool")}

# Work is counted in elements, and a NumPy call costs about as much as this many.
_CALL = 2_000
_HOT = 5_000_000
# In multiply-adds, for deciding on threads.
_WORK_PER_ACCESS, _WORK_PER_FUNCTION = 12, 30


@functools.cache
def _functions(primitive: Primitive[Any]) -> set[str]:
    return set(re.findall(r"(\w+)\(", primitive.traits["scalar"]))


def _is_inexact(primitive: Primitive[Any]) -> bool:
    return not _functions(primitive) <= _EXACT_FUNCTIONS | _INTEGER_FUNCTIONS


def _is_costly(primitive: Primitive[Any]) -> bool:
    return not _functions(primitive) <= _EXACT_FUNCTIONS


def can_fuse(node: Node) -> bool:
    """Integers may not meet fractions or come from floats, since NumPy's rules for those are its own."""
    dtypes = [each.dtype for each in (*node.args, *node.outputs) if isinstance(each, Value)]
    if node.primitive is power:
        return dtypes[0] == np.float32
    known = _EXACT_FUNCTIONS | (_OWN_FUNCTIONS if is_float(dtypes[0]) else _INTEGER_FUNCTIONS)
    if not _functions(node.primitive) <= known or not _DTYPES.issuperset(dtypes):
        return False
    if node.primitive is cast:
        return not is_float(dtypes[0]) or not is_integer(dtypes[1])
    numbers = [each for each in node.args if not isinstance(each, Value)]
    return is_float(dtypes[0]) or not numbers or (is_integer(dtypes[0]) and all(map(_fits_int64, numbers)))


def _fits_int64(number: Any) -> bool:
    return not isinstance(number, float) and (not isinstance(number, int) or abs(number) < 2**63)


def pays_alone(node: Node) -> bool:
    """A lone node is one pass already. But NumPy branches on each element to choose, and its tanh is slower."""
    return node.primitive in (select, sign, maximum, minimum) or _is_costly(node.primitive)


def work_per_element(formula: Formula) -> int:
    accesses = sum(all(each.varies or [False]) for each in formula.inputs) + len(formula.results)
    return _WORK_PER_ACCESS * accesses + _WORK_PER_FUNCTION * sum(_is_costly(term.primitive) for term in formula.terms)


@functools.cache
def _one_step(xp: ArrayModule, primitive: Primitive[Any], dtype: DType) -> Callable[[Array], Any]:
    kernel = _Kernel(xp, Formula((Input(dtype, (True,)),), (Term(primitive, (0,), dtype),), (1,)))
    return lambda x: kernel.compiled((x.size,), x.shape, x)[0]


class _Kernel:
    def __init__(self, xp: ArrayModule, formula: Formula) -> None:
        self._xp, self._formula, self._work = xp, formula, 0
        # Only a function of one tensor can be compiled as a step by itself.
        self._is_hot = any(p is power or (len(formula.terms) == 1 and _is_inexact(p)) for p, _, _ in formula.terms)
        self._terms: list[tuple[Any, Any]] = [
            (_one_step(xp, p, dtype) if _is_inexact(p) else p.portable_kernel(xp), arguments)
            for p, arguments, dtype in (() if self._is_hot else formula.terms)
        ]
        self._dtypes = [formula.dtype(position) for position in formula.results]
        self._cost = work_per_element(formula)
        self._loop = functools.cache(self._compile)  # a cached_property has a lock, which a fork may leave held
        self.run: Callable[..., Any] = self.compiled if self._is_hot else self._step_by_step

    def _warm_up(self, shape: tuple[int, ...]) -> bool:
        self._work += len(self._terms) * (math.prod(shape) + _CALL)
        self._is_hot |= self._work >= _HOT
        return self._is_hot

    def _step_by_step(self, loops: tuple[int, ...], shape: tuple[int, ...], *operands: Any) -> Any:
        if self._warm_up(shape):
            self.run = self.compiled
            return self.run(loops, shape, *operands)
        values = list(operands)
        for function, arguments in self._terms:
            values.append(function(*[values[each] if type(each) is int else each for each in arguments]))
        return [values[position] for position in self._formula.results]

    @signals_deferred()
    def _compile(self) -> Any:
        from graphcore_ops.cpu.elementwise.fused_loop import fused_loop

        return fused_loop(self._formula)

    def compiled(self, loops: tuple[int, ...], shape: tuple[int, ...], *operands: Any) -> Any:
        loop, empty = self._loop(), self._xp.empty
        results, count = [empty(shape, dtype) for dtype in self._dtypes], loop.tensor_count
        if task_count(self._cost * results[0].size, loops[0]) > 1 or loop.on_arrays(
            loop.slots.pack(*map(id, operands[:count]), *map(id, results), *operands[count:], *loops[1:], 0, loops[0])
        ):
            run_tasks(Task.__call__, [(task,) for task in self._tasks(results, loops, operands)])
        return results

    def _tasks(self, results: Sequence[Array], loops: tuple[int, ...], operands: Sequence[Any]) -> list[Task]:
        loop = self._loop()
        arrays = [*[self._xp.ascontiguousarray(np.asarray(x)) for x in operands[: loop.tensor_count]], *results]
        slots = (*map(id, arrays), *operands[loop.tensor_count :], *loops[1:])
        spans = even_ranges(loops[0], task_count(self._cost * results[0].size, loops[0]))
        return [Task(loop.on_arrays, loop.slots.pack(*slots, *span)).holding(arrays) for span in spans]

    def in_place(self, targets: Sequence[Array], loops: tuple[int, ...], shape: tuple[int, ...], *operands: Any) -> Any:
        if (self._is_hot or self._warm_up(shape)) and all(target.flags.carray for target in targets):
            return self._tasks(targets, loops, operands)
        require(all(target.flags.writeable for target in targets), "the state to update is read-only")
        pairs = zip(targets, self.run(loops, shape, *operands), strict=True)
        return [Task(target.__setitem__, ..., result) for target, result in pairs]


_kernel = functools.lru_cache(maxsize=1024)(_Kernel)


def fused(xp: ArrayModule, formula: Formula, *arguments: Any) -> Any:
    return _kernel(xp, formula).run(*arguments)


def fused_in_place(xp: ArrayModule, targets: Sequence[Array], formula: Formula, *arguments: Any) -> list[Task]:
    """Tasks that put the results into `targets`, which may be among the operands. Nothing is written until they run."""
    tasks: list[Task] = _kernel(xp, formula).in_place(targets, *arguments)
    return tasks
