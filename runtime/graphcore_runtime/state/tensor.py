"""LoDTensor: an array, and the offsets that cut its rows into sequences (its levels of detail)."""

import contextlib
import itertools
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphcore_ops.ir.dtypes import is_integer, is_real
from graphcore_ops.ir.primitive import Array
from graphcore_runtime import cuda
from graphcore_runtime.cuda import CUDAPlace
from graphcore_runtime.places import CPUPlace, Place, is_on_device, to_host

# An array with its offsets, outermost level first. Offsets are never changed or shown to users.
Contents: TypeAlias = tuple[Array, tuple[Array, ...]]

# No variable has this dtype, so no plan accepts it.
NOTHING: Contents = (np.empty((0,), object), ())

# DLPack's numbers for the kinds of memory that CuPy takes: a GPU's own, and managed.
_CUDA_MEMORY = (2, 13)


class LoDTensor:
    """A tensor whose rows may be grouped into sequences, and those into longer ones."""

    __slots__ = ("contents", "is_state")

    def __init__(self, contents: Contents = NOTHING) -> None:
        # One attribute, so that another thread sees either the old pair or the new.
        self.contents = contents
        # Whether a scope has handed it out as its own.
        self.is_state = False

    def set(self, array: ArrayLike, place: Place | None = None) -> None:
        """Hold a copy of `array`, on `place` or else where the array is. The LoD stays as it is."""
        given: Any = array._array() if isinstance(array, LoDTensor) else from_dlpack(array)
        copy = given.reshape(given.shape or 1).copy() if is_on_device(given) else np.array(given, order="C", ndmin=1)
        if not is_real(copy.dtype):
            raise TypeError(f"a tensor holds numbers, not {reprlib.repr(array)}")
        self.contents = copy if place is None else place.adopt(copy), self.contents[1]

    def _place(self) -> Place:
        array: Any = self.contents[0]
        return CUDAPlace(array.device.id) if is_on_device(array) else CPUPlace()

    def _copy(self, place: Place) -> "LoDTensor":
        """A copy on `place`."""
        result = LoDTensor(self.contents)
        result.set(self, place)
        return result

    @property
    def __cuda_array_interface__(self) -> Any:
        """Lets CuPy, PyTorch and others see a tensor that is on a GPU without a copy."""
        return self.contents[0].__cuda_array_interface__  # type: ignore[attr-defined]

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array().__dlpack_device__()

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Lets `torch.from_dlpack` and its like share the array. A scope's is copied, since runs update it in place."""
        if self.is_state and copy is False:
            raise BufferError("a scope's tensor cannot be shared, since runs update it in place")
        if self.is_state or copy:  # CuPy would refuse to make the copy itself
            return self._array().copy().__dlpack__(**options)
        return self._array().__dlpack__(copy=copy, **options)

    def _array(self) -> Array:
        if (array := self.contents[0]) is NOTHING[0]:
            raise ValueError("this tensor has not been given a value")
        return array

    def lod(self) -> list[list[int]]:
        """The offsets of each level."""
        return [level.tolist() for level in self.contents[1]]

    def set_lod(self, lod: Iterable[Sequence[int]]) -> None:
        """Set the offsets of each level, such as `[[0, 2, 5]]` for sequences of two and three rows."""
        levels = tuple(_integers(level) for level in lod)
        for level in levels:
            if not len(level) or level[0] != 0 or (level[1:] < level[:-1]).any():
                raise ValueError(f"offsets must start at 0 and never fall, unlike {reprlib.repr(level.tolist())}")
        self._nest(levels)

    def _nest(self, levels: tuple[Array, ...]) -> None:
        for outer, inner in itertools.pairwise(levels):
            if outer[-1] != len(inner) - 1:
                raise ValueError(f"a LoD level covers {outer[-1]} sequences, but the next one has {len(inner) - 1}")
        self.contents = self.contents[0], levels

    def recursive_sequence_lengths(self) -> list[list[int]]:
        """The lengths of each level."""
        return [np.diff(level).tolist() for level in self.contents[1]]

    def set_recursive_sequence_lengths(self, recursive_sequence_lengths: Iterable[Sequence[int]]) -> None:
        """Set the lengths of each level, such as `[[2, 3]]`."""
        levels = [_integers(level) for level in recursive_sequence_lengths]
        for level in levels:
            if len(level) and level.min() < 0:
                raise ValueError(f"a sequence cannot have length {level.min()}")
        self._nest(tuple(map(_offsets, levels)))

    def has_valid_recursive_sequence_lengths(self) -> bool:
        """Whether the innermost lengths add up to the number of rows."""
        array, lod = self.contents
        return not lod or bool(lod[-1][-1] == len(array))

    def shape(self) -> list[int]:
        return list(self.contents[0].shape)

    _get_dims = shape

    def _get_float_element(self, index: int) -> float:
        """One element, counted along the flat array."""
        return float(self._array().ravel()[index])

    def _clear(self) -> None:
        """Let go of the array."""
        self.contents = NOTHING

    def _is_initialized(self) -> bool:
        return self.contents[0] is not NOTHING[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if (array := self.contents[0]) is NOTHING[0]:  # as in Fluid, whose users copy whole scopes this way
            return np.empty(0, dtype)
        # Runs update state in place, so it is shared only on request.
        if type(array) is np.ndarray and dtype is None and copy is not False:
            return array.copy()
        result: Array = np.array(to_host(array), dtype, copy=copy is not False)
        if result is array:  # a write to it would go unnoticed by the hoisted work that is cached from it
            result = array.view()
            result.flags.writeable = False
        return result

    def __repr__(self) -> str:
        return f"LoDTensor({self.contents[0]!r}, lod={self.lod()})" if self._is_initialized() else "LoDTensor()"


def from_dlpack(given: Any) -> Any:
    """Another library's tensor as a NumPy or CuPy array on the same memory. Anything else is returned as it is."""
    if isinstance(given, np.ndarray | LoDTensor):
        return given
    if not hasattr(given, "__dlpack__"):  # Numba's device arrays have only the older protocol
        return cuda.import_cupy().asarray(given) if is_on_device(given) else given
    try:
        module = cuda.import_cupy() if given.__dlpack_device__()[0] in _CUDA_MEMORY else np
        return given if isinstance(given, module.ndarray) else module.from_dlpack(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        with contextlib.suppress(AttributeError, RuntimeError, TypeError):
            return given.__array__()  # it may yet be copied, as Arrow's packed bools can
        dtype = getattr(given, "dtype", "data")
        raise TypeError(f"a {type(given).__name__} of {dtype} cannot be read: {error}") from None


def _offsets(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    if offsets.min() < 0:
        raise ValueError("the sequence lengths add up to more than an int64 holds")
    return offsets


def _integers(level: Any) -> Array:
    array = np.asarray(level)
    if array.ndim != 1 or (array.size and not is_integer(array.dtype)):
        raise ValueError(f"a LoD is a list of lists of integers, but one level is {reprlib.repr(level)}")
    return array.astype(np.int64)
