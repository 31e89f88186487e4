"""Fused elementwise kernels, generated from the primitives' scalar expressions."""

import functools
import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from graphcore_ops.cuda.launch import BLOCK, C_TYPES, compile_source, for_each
from graphcore_ops.ir.dtypes import is_float
from graphcore_ops.ir.graph import Node, Value
from graphcore_ops.ir.primitive import ArrayModule
from graphcore_ops.primitives.elementwise.basic import multiply, sigmoid
from graphcore_ops.primitives.elementwise.fused import Formula

_DTYPES = {np.dtype(name) for name in ("float32", "float64", "bool")}
# This many blocks keep any GPU full, so a member of a batch needs no more.
_MOST_BLOCKS = 2048

# Each member has a row of the table: its first block, its number of blocks, and then a lone kernel's arguments.
_BATCH = """KERNEL fused_batch(Index members, const Index* __restrict__ table) {{
    const Index* row = table + {width} * last_at_most(blockIdx.x, table, members, {width});
    {arguments}
    for (Index i = (blockIdx.x - row[0]) * blockDim.x + threadIdx.x; i < count; i += row[1] * blockDim.x) {{
        {body}
    }}
}}
"""


def can_fuse(node: Node) -> bool:
    """Integers stay out, so that those on the host need not leave it. So does `floor_divide`, which is in exact.cu."""
    tensors = [each for each in (*node.args, *node.outputs) if isinstance(each, Value)]
    return (
        node.primitive.name != "floor_divide"
        and all(tensor.dtype in _DTYPES for tensor in tensors)
        and any(is_float(tensor.dtype) for tensor in tensors)
    )


def pays_alone(node: Node) -> bool:
    """A sigmoid takes CuPy four launches. A product of two numbers, like Adam's powers, can be batched if fused."""
    return node.primitive is sigmoid or (node.primitive is multiply and node.outputs[0].shape == (1,))


def _loop(formula: Formula) -> tuple[list[tuple[str, str]], str]:
    """The parameters' types and names, and the work on element `i`, which first finds its place in the loops."""
    depth = max(len(each.varies or ()) for each in formula.inputs)

    def index(varies: tuple[bool, ...]) -> str:
        levels = [level for level in range(depth) if varies[level]]
        terms = [" * ".join([f"i{a}", *[f"n{b}" for b in levels if b > a]]) for a in levels]
        return "i" if len(levels) == depth else " + ".join(terms) or "0"

    parameters = [("Index", "count"), *[("Index", f"n{level}") for level in range(1, depth)]]
    lines = [
        "Index i0 = i;",
        *[f"Index i{level} = i0 % n{level}; i0 /= n{level};" for level in range(depth - 1, 0, -1)],
    ]
    for k, (dtype, varies) in enumerate(formula.inputs):
        parameters.append((f"const {C_TYPES[dtype]}* __restrict__" if varies else "double", f"a{k}"))
        lines.append(f"{C_TYPES[dtype]} t{k} = a{k}{f'[{index(varies)}]' if varies else ''};")
    terms = enumerate(formula.terms, len(formula.inputs))
    lines += [f"{C_TYPES[term.dtype]} t{k} = {formula.expression(term)};" for k, term in terms]
    parameters += [(f"{C_TYPES[formula.dtype(k)]}* __restrict__", f"a{k}") for k in formula.results]
    lines += [f"a{k}[i] = t{k};" for k in formula.results]
    return parameters, "\n        ".join(lines)


def kernel_source(formula: Formula) -> str:
    parameters, body = _loop(formula)
    signature = ", ".join(map(" ".join, parameters))
    return f"KERNEL fused({signature}) {{\n    FOR_EACH(i, count) {{\n        {body}\n    }}\n}}\n"


def batch_source(formula: Formula) -> str:
    parameters, body = _loop(formula)
    arguments = []
    for k, (type_, name) in enumerate(parameters, 2):
        read = "__longlong_as_double" if type_ == "double" else f"({type_.removesuffix(' __restrict__')})"
        arguments.append(f"{type_} {name} = {read}(row[{k}]);")
    return _BATCH.format(width=2 + len(parameters), arguments="\n    ".join(arguments), body=body)


@functools.lru_cache(maxsize=1024)
def _compiled(xp: ArrayModule, formula: Formula, source: Callable[[Formula], str]) -> Any:
    # Without fused multiply-adds each term rounds as it would alone. Memory, not arithmetic, sets the speed.
    return compile_source(xp, source(formula), "--fmad=false")


def _prepared(
    xp: ArrayModule, formula: Formula, loops: tuple[int, ...], shape: tuple[int, ...], *operands: Any
) -> tuple[list[Any], list[Any]]:
    """A kernel's arguments, and the results among them."""
    results = [xp.empty(shape, formula.dtype(position)) for position in formula.results]
    pairs = zip(operands, formula.inputs, strict=True)
    inputs = [float(x) if each.varies is None else xp.ascontiguousarray(x) for x, each in pairs]
    return [math.prod(shape), *loops[1:], *inputs, *results], results


def fused(xp: ArrayModule, formula: Formula, *member: Any) -> Any:
    arguments, results = _prepared(xp, formula, *member)
    for_each(_compiled(xp, formula, kernel_source)("fused"), *arguments)
    return results


def _as_word(argument: Any) -> Any:
    if isinstance(argument, float):
        return struct.unpack("q", struct.pack("d", argument))[0]
    return argument if isinstance(argument, int) else argument.data.ptr


def fused_batch(xp: ArrayModule, formula: Formula, members: tuple[tuple[Any, ...], ...]) -> Any:
    prepared = [_prepared(xp, formula, *member) for member in members]  # which keeps dense copies alive
    table, blocks = [], 0
    for arguments, _ in prepared:
        table.append([blocks, own := min(-(-arguments[0] // BLOCK), _MOST_BLOCKS), *map(_as_word, arguments)])
        blocks += own
    if blocks:
        kernel = _compiled(xp, formula, batch_source)("fused_batch")
        kernel((blocks,), (BLOCK,), (len(table), xp.asarray(np.array(table, np.int64))))
    return [result for _, results in prepared for result in results]
