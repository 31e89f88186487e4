"""Checks feeds and state against their declarations, and converts them where nothing is lost."""

import reprlib
from typing import Any

import numpy as np

from graphcore.errors import ProgramError, error_at
from graphcore.program.variable import Parameter, Variable
from graphcore_ops.ir.dtypes import is_float, is_real
from graphcore_ops.ir.primitive import Array
from graphcore_runtime.computation import Layout
from graphcore_runtime.passes.placement import is_counter
from graphcore_runtime.places import Place, is_on_device, to_host
from graphcore_runtime.state.scope import Scope
from graphcore_runtime.state.tensor import Contents, LoDTensor, from_dlpack


def _problem(variable: Variable, text: str) -> ProgramError:
    return error_at(
        variable.site, f"{variable.name!r}, declared as {variable.layout.dtype}{list(variable.shape)}, {text}"
    )


def _imported(variable: Variable, given: Any) -> Any:
    """A tensor of PyTorch, JAX or another library as an array on the same memory. The rest stays as it is."""
    try:
        return from_dlpack(given)
    except TypeError as error:
        raise _problem(variable, f"cannot take its value: {error}") from None


def contents_of(variable: Variable, given: Any) -> tuple[Any, tuple[Array, ...]]:
    """A feed's data, which may still be a list, and its LoD."""
    return given.contents if isinstance(given, LoDTensor) else (_imported(variable, given), ())


def convert(variable: Variable, given: Any) -> Array:
    """`given` as an array of the variable's dtype. Floats may be rounded; integers must come through exactly."""
    given = _imported(variable, given)
    try:
        array = np.asarray(to_host(given) if is_on_device(given) and not isinstance(given, LoDTensor) else given)
    except ValueError:
        raise _problem(variable, f"was given rows of unequal lengths, {reprlib.repr(given)}") from None
    if not is_real(array.dtype):
        raise _problem(variable, f"was given {reprlib.repr(given)}, which is not an array of numbers")
    if array.dtype == variable.layout.dtype:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(variable.layout.dtype)
    lost = np.isinf(converted) != np.isinf(array) if is_float(converted.dtype) else converted != array
    if lost.any():
        raise _problem(variable, f"cannot hold the value {array[lost][0]}")
    return converted


def check_feed(variable: Variable, given: Any, keep_dtype: bool, place: Place) -> LoDTensor:
    """A feed in the form that plans take. With `keep_dtype`, an array for an unchecked variable stays as it is."""
    array, lod = contents_of(variable, given)
    is_checked = variable.need_check_feed or (variable.persistable and not variable.is_data)
    if is_on_device(array):
        array = place.adopt(array)
    elif isinstance(array, np.ndarray):
        array = np.asarray(array)
    dtype = array.dtype if is_on_device(array) or isinstance(array, np.ndarray) else np.dtype(object)
    as_given = keep_dtype and not is_checked and dtype.isbuiltin == 1 and dtype.char in "?bBhilqfd"
    if not as_given and dtype != variable.layout.dtype:
        array = convert(variable, array)
    tensor = LoDTensor((array if array.ndim else array.reshape(1), lod))
    _check(variable, tensor, is_checked, "was fed")
    return tensor


def with_declared_rank(variable: Variable, tensor: LoDTensor) -> LoDTensor:
    """The feed with the last axes of size 1 that its variable has and it lacks, if those are all that it lacks."""
    array, lod = tensor.contents
    shape = array.shape + (1,) * (len(variable.shape) - array.ndim)
    return LoDTensor((array.reshape(shape), lod)) if shape != array.shape and variable.layout.admits(shape) else tensor


def unexpected(variable: Variable, given: Any) -> str | None:
    """How an accepted feed differs from its declaration, if it does."""
    array, lod = contents_of(variable, given)
    if not variable.layout.admits(shape := np.shape(array) or (1,)):
        return f"{variable.name!r} was fed shape {list(shape)}, not {list(variable.shape)}"
    if len(lod) < variable.lod_level:
        return f"{variable.name!r} has lod_level={variable.lod_level}, but was fed {len(lod)} levels"
    return None


def check_state(variable: Variable, scope: Scope, place: Place | None = None) -> Contents:
    """The variable's contents in the scope. An array of another dtype or place is converted there."""
    tensor = scope.tensors[variable.name]
    if not tensor._is_initialized():
        raise _problem(variable, "has no value in the scope; run the startup program first")
    _check(variable, tensor, isinstance(variable, Parameter), "is stored with")
    if variable.layout.shape and tensor.contents[0].dtype != variable.layout.dtype:
        tensor.set(convert(variable, tensor.contents[0]))
    array, lod = tensor.contents
    stays = not is_on_device(array) and is_counter(array.shape, array.dtype)
    if place and not stays and (moved := place.adopt(array)) is not array:
        tensor.contents = moved, lod
    return tensor.contents


def _check(variable: Variable, tensor: LoDTensor, check_shape: bool, verb: str) -> None:
    array, lod = tensor.contents
    if check_shape and variable.layout.shape and not variable.layout.admits(array.shape):
        raise _problem(variable, f"{verb} shape {list(array.shape)}")
    if not tensor.has_valid_recursive_sequence_lengths():
        raise _problem(variable, f"{verb} {len(array)} rows, but its sequence lengths add up to {lod[-1][-1]}")


def layout_of(variable: Variable, contents: Contents) -> Layout:
    """What a plan may assume of these contents: only the dimensions that are both declared and true."""
    array, lod = contents
    declared = (1,) if variable.is_scalar else variable.layout.shape
    declared = declared if len(declared) == array.ndim else (None,) * array.ndim
    shape = tuple([dim if dim == actual else None for dim, actual in zip(declared, array.shape, strict=True)])
    if lod:  # a reshape keeps a LoD only if it surely keeps the rows, which an axis of one element may decide
        shape = (shape[0], *[1 if actual == 1 else dim for dim, actual in zip(shape[1:], array.shape[1:], strict=True)])
    return Layout(shape, array.dtype, len(lod), is_on_device(array))
