"""A strict stand-in for CuPy that needs no GPU.

Its arrays refuse to mix with NumPy's. It offers a name only if the installed CuPy has it, holds each call
to CuPy's own signature, has CuPy's known departures from NumPy, and counts every transfer, launch and wait for the
device. Kernels run in `emulation`.
"""

import collections
import contextlib
import functools
import inspect
import operator
import os
import re
import types

import cupy as real
import emulation
import numpy as np

# "upload", "download" (which waits too), "wait", "lookup" and "launch" (of our kernels), and "library" (about what
# CuPy launches).
counts = collections.Counter()
_PROCESS = os.getpid()

# CuPy reads a result's size back from the device in these.
_WAITING = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "compress", "extract", "item", "tolist"}
_SCATTERED = {"add": "iefdIL", "maximum": "ifdIL", "minimum": "ifdIL"}


def _fmod(x, y, out=None):
    """Integers go through doubles."""
    return np.positive(np.fmod(x, y, dtype="float64").astype(np.result_type(x, y)), out=out)


def _floor_divide(x, y, out=None):
    return np.floor(x / y, out=out) if np.result_type(x, y).kind == "f" else np.floor_divide(x, y, out=out)


def _min(x, axis=None, out=None, keepdims=False):
    if out is not None:
        raise TypeError("CuPy's `min` takes `out` for a dtype")
    return np.min(x, axis, keepdims=keepdims)


def _at_last_nan(search):
    def find(x, axis=None, keepdims=False):
        unordered = np.isnan(x.ravel() if axis is None else x)
        last = unordered.shape[axis or 0] - 1 - np.flip(unordered, axis).argmax(axis, keepdims=keepdims)
        return np.where(unordered.any(axis, keepdims=keepdims), last, search(x, axis, keepdims=keepdims))

    return find


def _astype(x, dtype, *args, **kwargs):
    """Floats saturate on their way to narrow integers."""
    if x.dtype.kind == "f" and np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize < 4:
        x = np.asarray(x.clip(np.iinfo(dtype).min, np.iinfo(dtype).max))
    return x.astype(dtype, *args, **kwargs)


def _argsort(x, axis=-1, kind=None):
    """A vector goes through a radix sort, which puts a NaN first if its sign is set."""
    if x.ndim == 1 and x.dtype.kind == "f":
        return np.lexsort((x, ~(np.isnan(x) & np.signbit(x))))
    return np.argsort(x, axis, kind="stable")


_DEPARTURES = {"fmod": _fmod, "floor_divide": _floor_divide, "min": _min, "astype": _astype, "argsort": _argsort}
_DEPARTURES |= {search.__name__: _at_last_nan(search) for search in (np.argmax, np.argmin)}


def _count(kind, number=1):
    if os.getpid() != _PROCESS:
        raise RuntimeError("cudaErrorInitializationError: CUDA does not survive a fork")
    counts[kind] += number


def _launches(name, operands, result):
    """A view takes none. Products copy what cuBLAS cannot read, and list the addresses of what they broadcast."""
    if name in ("matmul", "__matmul__", "dot"):
        x, y = operands[:2]
        copies = sum(not (each.flags.c_contiguous or (result.ndim == 2 and each.flags.f_contiguous)) for each in (x, y))
        return 1 + copies + 3 * (x.shape[:-2] != y.shape[:-2])
    if name == "concatenate":
        return len(operands[0])
    if not isinstance(result, np.ndarray | np.generic):
        return name in ("fill", "copyto")
    may_be_view = name in ("astype", "ascontiguousarray") or result.base is not None
    return not (may_be_view and isinstance(operands[0], np.ndarray) and np.may_share_memory(operands[0], result))


def _unwrap(item):
    if isinstance(item, np.ndarray):
        raise TypeError(f"Unsupported type {type(item)}: a host array was mixed with device arrays")
    if type(item) in (tuple, list):
        return type(item)(map(_unwrap, item))
    return item._data if isinstance(item, ndarray) else item


def _wrap(item):
    if isinstance(item, tuple | list):
        return (tuple if isinstance(item, tuple) else list)(map(_wrap, item))
    return ndarray(np.asarray(item)) if isinstance(item, np.ndarray | np.generic) else item


@functools.cache
def _signature(function):
    """CuPy's compiled functions state their parameters in the first line of their docstrings."""
    if isinstance(function, real.ufunc):
        text = ", ".join([*(f"x{k}" for k in range(function.nin)), "/", "out=None", "*", "dtype=None", "casting=None"])
    else:
        with contextlib.suppress(ValueError, TypeError):
            return inspect.signature(function)
        stated = re.match(r"[\w.]+\((.*?)\)( ->.*)?$", function.__doc__.strip().splitlines()[0])
        text = re.sub(r"\b\w+ (?=\w)", "", stated[1]) if stated else "*args, **kwargs"
    return inspect.signature(eval(f"lambda {text}: None"))


def _checked(name, genuine, function):
    function = _DEPARTURES.get(name, function)

    def call(*args, **kwargs):
        _signature(genuine).bind(*args, **kwargs)
        counts["wait"] += name in _WAITING or (name == "where" and len(args) == 1)
        if name == "take":  # CuPy wraps indices that are out of range
            kwargs["mode"] = "wrap"
        if name in ("cumsum", "cumprod") and not args[0].size and args[0].shape[args[1]]:
            raise RuntimeError("CUDA_ERROR_INVALID_VALUE: CuPy launches a scan of no rows with no blocks")
        result = function(*(operands := _unwrap(args)), **{key: _unwrap(item) for key, item in kwargs.items()})
        _count("library", _launches(name, operands, result))
        if name in ("item", "tolist", "result_type", "promote_types", "broadcast_shapes"):
            return result
        given = [each for each in (*args, *kwargs.values()) if isinstance(each, ndarray) and each._data is result]
        return given[0] if given else _wrap(result)

    return call


class ndarray:
    __array_priority__ = 100
    device = types.SimpleNamespace(id=0)

    def __init__(self, data):
        self._data = data

    shape, dtype, ndim, size, itemsize, nbytes, strides = (
        property(operator.attrgetter(f"_data.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides")
    )
    T = property(lambda self: ndarray(self._data.T))
    data = property(lambda self: types.SimpleNamespace(ptr=self._data.ctypes.data))

    @property
    def flags(self):
        return types.SimpleNamespace(c_contiguous=self._data.flags.c_contiguous)

    @property
    def __cuda_array_interface__(self):
        return self._data.__array_interface__

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """The array itself stands for the capsule, which only `from_dlpack` below can open."""
        if copy:
            raise BufferError("copy=True only supported for copy to CPU.")
        return self

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return _Ufunc(ufunc.__name__)(
            *[x.item() if type(x) is np.ndarray and not x.ndim else x for x in args], **kwargs
        )

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return types.MethodType(_checked(name, getattr(real.ndarray, name), getattr(np.ndarray, name)), self)

    def get(self):
        _count("download")
        return self._data.copy()

    def _index(self, index):
        """Masks make the host wait. Integers out of range wrap around."""
        parts = list(_unwrap(index if isinstance(index, tuple) else (index,)))
        masks = [part for part in parts if isinstance(part, np.ndarray) and part.dtype == bool]
        counts["wait"] += bool(masks)
        axis = 0
        for position, part in enumerate([] if masks else parts):
            if isinstance(part, np.ndarray) and self.shape[axis]:
                parts[position] = part % self.shape[axis]
            axis += self.ndim - sum(each is not None for each in parts) + 1 if part is ... else part is not None
        return tuple(parts)

    def __getitem__(self, index):
        index = self._index(index)
        _count("library", any(isinstance(part, np.ndarray) for part in index))
        return _wrap(self._data[index if any(part is ... for part in index) else (*index, ...)])

    def __setitem__(self, index, item):
        index, item = self._index(index), _unwrap(item)
        if any(isinstance(part, np.ndarray) for part in index):  # CuPy then drops no leading axes of length one
            item = np.broadcast_to(item, self._data[index].shape)
        self._data[index] = item
        _count("library")

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __format__(self, spec):
        return format(self.get(), spec)

    def __repr__(self):
        return repr(self.get())


def _operator(name):
    def apply(self, *others):
        result = getattr(self._data, name)(*_unwrap(others))
        _count("library", _launches(name, _unwrap((self, *others)), result))
        return self if name.startswith("__i") and name != "__invert__" else _wrap(result)

    return apply


for _name in "add sub mul truediv floordiv mod pow matmul and or xor".split():  # noqa: SIM905
    for _prefix in ("", "r", "i"):
        setattr(ndarray, f"__{_prefix}{_name}__", _operator(f"__{_prefix}{_name}__"))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
for _type in (bool, int, float):
    setattr(ndarray, f"__{_type.__name__}__", lambda self, convert=_type: convert(self.item()))


class _Ufunc:
    def __init__(self, name):
        self._name, self._call = name, _checked(name, getattr(real, name), getattr(np, name))

    def __call__(self, *args, **kwargs):
        return self._call(*args, **kwargs)

    def at(self, table, index, values):
        if table.dtype.char not in _SCATTERED.get(self._name, ""):
            raise TypeError(f"cupy.{self._name}.at does not support {table.dtype}")
        getattr(np, self._name).at(table._data, table._index(index), _unwrap(values))
        _count("library")
        if self._name != "add" and table.dtype == "float64":  # its atomic maximum and minimum round to float32
            table._data[...] = table._data.astype("float32")


def asarray(given, dtype=None):
    if isinstance(given, ndarray):
        return given.astype(dtype or given.dtype, copy=False)
    if hasattr(given, "__cuda_array_interface__"):
        seen = types.SimpleNamespace(__array_interface__=given.__cuda_array_interface__, owner=given)
        return asarray(ndarray(np.asarray(seen)), dtype)
    _count("upload")
    return ndarray(np.array(given, dtype))


def array(given, dtype=None):
    return asarray(given, dtype).copy()


def from_dlpack(given):
    return given.__dlpack__(stream=1, max_version=(1, 0))


def empty(shape, dtype=float):
    data = np.empty(shape, dtype)
    data.reshape(-1).view("uint8").fill(0xFF if data.dtype != bool else 1)
    return ndarray(data)


class RawModule:
    def __init__(self, *, code, options=()):
        self._module = emulation.Module(code, options)

    def get_function(self, name):
        _count("lookup")

        def launch(grid, block, args):
            _count("launch")
            self._module.launch(name, *grid, *block, _unwrap(args))

        return launch


def _build():
    module = types.ModuleType("cupy")
    for name in set(dir(real)) & set(dir(np)):
        genuine, function = inspect.getattr_static(real, name, None), inspect.getattr_static(np, name, None)
        if name.startswith("_") or genuine is None or inspect.ismodule(genuine):
            continue
        if genuine is function or not callable(function):
            setattr(module, name, genuine)
        else:
            setattr(module, name, _Ufunc(name) if isinstance(function, np.ufunc) else _checked(name, genuine, function))
    vars(module).update(ndarray=ndarray, asarray=asarray, array=array, empty=empty, RawModule=RawModule)
    module.from_dlpack = from_dlpack
    runtime = types.SimpleNamespace(getDeviceCount=lambda: 1, CUDARuntimeError=real.cuda.runtime.CUDARuntimeError)
    module.get_default_memory_pool = lambda: types.SimpleNamespace(free_all_blocks=lambda: None)
    module.cuda = types.SimpleNamespace(runtime=runtime, Device=lambda number: contextlib.nullcontext())
    return module


cupy = _build()
