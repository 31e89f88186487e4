"""Compiling CUDA source through CuPy, which keeps the machine code on disk, and launching it."""

import functools
from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import ArrayModule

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
    find: Callable[[str], Any] = module.get_function
    return find


@functools.cache
def kernels(xp: ArrayModule, name: str, dtype: DType) -> Callable[[str], Any]:
    """The kernels of `<name>.cu`, where `T` is `dtype`."""
    return compile_source(xp, f"typedef {C_TYPES[dtype]} T;\n" + read_source(f"{name}.cu"))


def for_each(kernel: Any, count: int, *arguments: Any) -> None:
    """Launch a kernel whose threads share out `count` items with FOR_EACH. It gets the count first."""
    if count:
        kernel((min(-(-count // BLOCK), _LARGEST_GRID),), (BLOCK,), (count, *arguments))
