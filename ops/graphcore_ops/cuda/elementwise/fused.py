"""Fused elementwise kernels, generated from the primitives' scalar expressions."""

import functools
import math
from typing import Any

import numpy as np

from graphcore_ops.cuda.launch import C_TYPES, compile_source, for_each
from graphcore_ops.ir.dtypes import is_float
from graphcore_ops.ir.graph import Node, Value
from graphcore_ops.ir.primitive import ArrayModule
from graphcore_ops.primitives.elementwise.basic import sigmoid
from graphcore_ops.primitives.elementwise.fused import Formula

_DTYPES = {np.dtype(name) for name in ("float32", "float64", "bool")}


def can_fuse(node: Node) -> bool:
    """Integers stay out, so that those on the host need not leave it. So does a division that C lacks."""
    tensors = [each for each in (*node.args, *node.outputs) if isinstance(each, Value)]
    return (
        node.primitive.name != "floor_divide"
        and all(tensor.dtype in _DTYPES for tensor in tensors)
        and any(is_float(tensor.dtype) for tensor in tensors)
    )


def pays_alone(node: Node) -> bool:
    """CuPy launches one kernel for any other primitive too."""
    return node.primitive is sigmoid


def kernel_source(formula: Formula) -> str:
    """One thread for each element, which finds its place in an operand from its place in the loops."""
    depth = max(len(each.varies or ()) for each in formula.inputs)

    def index(varies: tuple[bool, ...]) -> str:
        levels = [level for level in range(depth) if varies[level]]
        terms = [" * ".join([f"i{a}", *[f"n{b}" for b in levels if b > a]]) for a in levels]
        return "i" if len(levels) == depth else " + ".join(terms) or "0"

    parameters = ["Index count", *[f"Index n{level}" for level in range(1, depth)]]
    lines = [
        "Index i0 = i;",
        *[f"Index i{level} = i0 % n{level}; i0 /= n{level};" for level in range(depth - 1, 0, -1)],
    ]
    for k, (dtype, varies) in enumerate(formula.inputs):
        parameters.append(f"const {C_TYPES[dtype]}* __restrict__ a{k}" if varies else f"double a{k}")
        lines.append(f"{C_TYPES[dtype]} t{k} = a{k}{f'[{index(varies)}]' if varies else ''};")
    terms = enumerate(formula.terms, len(formula.inputs))
    lines += [f"{C_TYPES[term.dtype]} t{k} = {formula.expression(term)};" for k, term in terms]
    parameters += [f"{C_TYPES[formula.dtype(k)]}* __restrict__ a{k}" for k in formula.results]
    lines += [f"a{k}[i] = t{k};" for k in formula.results]
    return (
        "\n        ".join([f"KERNEL fused({', '.join(parameters)}) {{\n    FOR_EACH(i, count) {{", *lines])
        + "\n    }\n}\n"
    )


@functools.lru_cache(maxsize=1024)
def _compiled(xp: ArrayModule, formula: Formula) -> Any:
    # Without fused multiply-adds each term rounds as it would alone. Memory, not arithmetic, sets the speed.
    return compile_source(xp, kernel_source(formula), "--fmad=false")


def fused(xp: ArrayModule, formula: Formula, loops: tuple[int, ...], shape: tuple[int, ...], *operands: Any) -> Any:
    results = [xp.empty(shape, formula.dtype(position)) for position in formula.results]
    pairs = zip(operands, formula.inputs, strict=True)
    arguments = [float(x) if each.varies is None else xp.ascontiguousarray(x) for x, each in pairs]
    for_each(_compiled(xp, formula)("fused"), math.prod(shape), *loops[1:], *arguments, *results)
    return results
