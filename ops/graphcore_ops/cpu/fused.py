"""Fused elementwise kernels, generated from the primitives' scalar expressions.

A body runs as separate NumPy calls until it has done enough work to repay compiling it. Only exactly
rounded operations are fused, so both ways give the same bits, and it never matters when the switch came.
NumPy's own exponentials are vectorised, and far faster than Numba's.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from graphcore_ops.cpu.threads import even_ranges, run_tasks, task_count
from graphcore_ops.fused import Body
from graphcore_ops.graph import Node, Value
from graphcore_ops.primitive import ArrayModule

_EXACT_FUNCTIONS = {"abs", "sqrt", "floor", "ceil", "sign", "maximum", "minimum", "select"}
_DTYPES = {np.dtype(name) for name in ("float32", "float64", "bool")}

# Work is counted in elements, and a NumPy call costs about as much as this many.
_CALL = 2_000
_HOT = 20_000_000
_WORK_PER_ACCESS = 12


@functools.cache
def _is_exact(expression: str) -> bool:
    return _EXACT_FUNCTIONS.issuperset(re.findall(r"(\w+)\(", expression))


def can_fuse(node: Node) -> bool:
    tensors = [each for each in (*node.args, *node.outputs) if isinstance(each, Value)]
    return _is_exact(node.primitive.traits["scalar"]) and all(tensor.dtype in _DTYPES for tensor in tensors)


class _Kernel:
    def __init__(self, xp: ArrayModule, body: Body) -> None:
        self._xp, self._body, self._work = xp, body, 0
        self._steps = [(step.primitive.kernel("cpu", xp), step.arguments) for step in body.steps]
        self.run: Callable[..., Any] = self._step_by_step

    def _step_by_step(self, loops: tuple[int, ...], shape: tuple[int, ...], *operands: Any) -> Any:
        self._work += len(self._steps) * (math.prod(shape) + _CALL)
        if self._work >= _HOT:
            self.run = _compile(self._xp, self._body)
            return self.run(loops, shape, *operands)
        values = list(operands)
        for function, arguments in self._steps:
            values.append(function(*[values[each] if type(each) is int else each for each in arguments]))
        return [values[position] for position in self._body.results]


_kernel = functools.lru_cache(maxsize=1024)(_Kernel)


def fused(xp: ArrayModule, body: Body, *arguments: Any) -> Any:
    return _kernel(xp, body).run(*arguments)


def _loop_source(body: Body) -> str:
    """A nest of loops over flat arrays. Each operand is loaded in the innermost loop along which it varies."""
    depth = max(len(each.varies or ()) for each in body.inputs)
    inputs, outputs = range(len(body.inputs)), body.results

    def index(varies: tuple[bool, ...]) -> str:
        levels = [level for level in range(depth) if varies[level]]
        return " + ".join(" * ".join([f"i{a}", *[f"n{b}" for b in levels if b > a]]) for a in levels) or "0"

    def loads(level: int) -> list[str]:
        return [
            f"t{k} = {dtype.type.__name__}_({f'pointer(a{k})[{index(varies)}]' if varies else f'a{k}'})"
            for k, (dtype, varies) in enumerate(body.inputs)
            if max((each for each, flag in enumerate(varies or ()) if flag), default=-1) == level
        ]

    parameters = [*[f"a{k}" for k in (*inputs, *outputs)], *[f"n{level}" for level in range(1, depth)], "first", "last"]
    lines = [f"def loop({', '.join(parameters)}):", *["    " + line for line in loads(-1)]]
    for level in range(depth):
        lines.append("    " * (level + 1) + f"for i{level} in range({f'n{level}' if level else 'first, last'}):")
        lines += ["    " * (level + 2) + line for line in loads(level)]
    steps = enumerate(body.steps, len(inputs))
    innermost = [f"t{k} = {step.dtype.type.__name__}_({body.expression(step)})" for k, step in steps]
    innermost += [f"pointer(a{k})[{index((True,) * depth)}] = t{k}" for k in outputs]
    return "\n".join(lines + ["    " * (depth + 1) + line for line in innermost])


def _compile(xp: ArrayModule, body: Body) -> Callable[..., Any]:
    from graphcore_ops.cpu.scalars import compile_loop

    result_types = [body.dtype(position) for position in body.results]
    loop = compile_loop(_loop_source(body))
    is_tensor = [each.varies is not None for each in body.inputs]
    work = _WORK_PER_ACCESS * (sum(all(each.varies or [False]) for each in body.inputs) + len(result_types))
    empty, dense = xp.empty, xp.ascontiguousarray

    def run(loops: tuple[int, ...], shape: tuple[int, ...], *operands: Any) -> Any:
        results = [empty(shape, dtype) for dtype in result_types]
        flat = [dense(each).ravel() if tensor else each for each, tensor in zip(operands, is_tensor)]  # noqa: B905
        flat += [result.ravel() for result in results]
        tasks = task_count(work * results[0].size, loops[0])
        if tasks == 1:
            loop(*flat, *loops[1:], 0, loops[0])
        else:
            run_tasks(loop, [(*flat, *loops[1:], *span) for span in even_ranges(loops[0], tasks)])
        return results

    return run
