"""Compiling CUDA source through CuPy, which keeps the machine code on disk, and launching it."""

import functools
import re
from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX, DType
from graphcore_ops.ir.primitive import Array, ArrayModule, Rule

# In a block of this size, even the most registers that a thread may take fit.
WARP, BLOCK = 32, 256
# Kernels stride over their work, so a grid need not be larger than what keeps any GPU full.
_LARGEST_GRID = 1 << 16

C_TYPES = {
    np.dtype(name): c_name
    for name, c_name in {
        "bool": "bool",
        "int8": "signed char",
        "uint8": "unsigned char",
        "int16": "short",
        "int32": "int",
        "int64": "long long",
        "float32": "float",
        "float64": "double",
    }.items()
}


@functools.cache
def read_source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


@functools.lru_cache(maxsize=1024)
def compile_source(xp: ArrayModule, source: str, *options: str) -> Callable[[str], Any]:
    """The source's kernels by name. They take dense arrays, Python ints as `Index` and floats as `double`."""
    module = xp.RawModule(code=read_source("common.cuh") + source, options=("--std=c++17", *options))
    return functools.cache(module.get_function)  # CuPy would ask the driver again for each launch


def _with_headers(source: str) -> str:
    return re.sub(r'#include "(.+)"', lambda line: _with_headers(read_source(line[1])), source)


def typed_source(source: str, dtype: DType) -> str:
    """`source` with `T` as `dtype`. Headers are pasted in, so that CuPy's cache notices when one changes."""
    return f"typedef {C_TYPES[dtype]} T;\n{_with_headers(source)}"


@functools.cache
def kernels(xp: ArrayModule, name: str, dtype: DType) -> Callable[[str], Any]:
    """The kernels of `<name>.cu`, where `T` is `dtype`."""
    return compile_source(xp, typed_source(read_source(f"{name}.cu"), dtype))


def for_each(kernel: Any, count: int, *arguments: Any) -> None:
    """Launch a kernel whose threads share out `count` items with FOR_EACH. It gets the count first."""
    if count:
        kernel((min(-(-count // BLOCK), _LARGEST_GRID),), (BLOCK,), (count, *arguments))


def whole_warps(threads: int, most: int = BLOCK) -> int:
    return min(max(-(-threads // WARP), 1) * WARP, most)


def for_each_block(kernel: Any, count: int, length: int, *arguments: Any) -> None:
    """Launch a kernel whose blocks share out `count` items with FOR_EACH_BLOCK. An item has `length` elements."""
    if count:
        kernel((min(count, _LARGEST_GRID),), (whole_warps(length),), (count, *arguments))


def as_indices(xp: ArrayModule, integers: Array) -> Any:
    """Integers of any width and layout, as the `const Index*` of a kernel."""
    return xp.ascontiguousarray(integers.astype(INDEX, copy=False))


def widening_halves(kernel: Rule) -> Rule:
    """Our sources have no float16. So if that is the first array's dtype, `kernel` is given float32."""

    def converted(item: Any, old: type, new: type) -> Any:
        if type(item) in (tuple, list):
            return type(item)(converted(each, old, new) for each in item)
        return item.astype(new) if getattr(item, "dtype", None) == old else item

    @functools.wraps(kernel)
    def widened(xp: ArrayModule, first: Array, *others: Any, out: Array | None = None, **attrs: Any) -> Any:
        if first.dtype != np.float16:
            return kernel(xp, first, *others, **attrs, **({} if out is None else {"out": out}))
        return converted(
            kernel(xp, *converted((first, *others), np.float16, np.float32), **attrs), np.float32, np.float16
        )

    return widened
