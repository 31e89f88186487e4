"""The arrays that users get back."""

from typing import Any

import numpy as np

from graphcore_ops.ir.primitive import Array
from graphcore_ops.primitives.control.lists import Items
from graphcore_runtime.places import to_host
from graphcore_runtime.state.tensor import LoDTensor


class Single(np.ndarray[Any, Any]):
    """An array of one element. Fluid programs pass those to `float` and "%f", which NumPy no longer allows."""

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar or not array.ndim else as_result(np.asarray(array))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def as_result(array: Array) -> Any:
    """A host array, which converts to a number if it holds just one."""
    array = array if type(array) is np.ndarray else to_host(array)
    return array.view(Single) if array.size == 1 else array


def as_fetched(array: Any, lod: Any, as_array: bool) -> Any:
    """A tensor array comes back as a list, with None where nothing was written."""
    if isinstance(array, Items):
        return [
            None
            if (item := array.get(index)) is None
            else as_fetched(item, [to_host(level.get(index)) for level in lod], as_array)
            for index in range(array.length)
        ]
    return as_result(array) if as_array else LoDTensor((array, tuple(lod)))
