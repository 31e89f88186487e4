"""Declaring a program's inputs."""

from collections.abc import Iterable, Sequence

from graphcore.dtypes import DTypeSpec, VarType
from graphcore.errors import unsupported
from graphcore.program.program import default_main_program
from graphcore.program.variable import Variable


def declare_input(name: str, shape: Sequence[int | None], dtype: DTypeSpec, lod_level: int, **flags: bool) -> Variable:
    block = default_main_program().global_block()
    return block.create_var(name=name, shape=shape, dtype=dtype, lod_level=lod_level, is_data=True, **flags)


def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: DTypeSpec = "float32",
    lod_level: int = 0,
    type: VarType = VarType.LOD_TENSOR,
    stop_gradient: bool = True,
) -> Variable:
    """Declare an input whose feeds, unlike those of `fluid.data`, may have any shape.

    A batch axis goes in front of `shape`, unless it already has an axis of unknown size.
    """
    if type != VarType.LOD_TENSOR:
        raise unsupported(f"an input of type {type}")
    if append_batch_size and isinstance(shape, Iterable) and not any(dim is None or dim == -1 for dim in shape):
        shape = [-1, *shape]
    return declare_input(name, shape, dtype, lod_level, stop_gradient=stop_gradient)
