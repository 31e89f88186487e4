"""Checks feeds and state against their declarations, and converts them where nothing is lost."""

import reprlib
from typing import Any

import numpy as np

from graphcore.errors import ProgramError, error_at
from graphcore.program.variable import Parameter, Variable
from graphcore_ops.primitive import Array
from graphcore_runtime.computation import Layout
from graphcore_runtime.scope import Scope
from graphcore_runtime.tensor import Contents, LoDTensor


def _problem(variable: Variable, text: str) -> ProgramError:
    return error_at(
        variable.site, f"{variable.name!r}, declared as {variable.layout.dtype}{list(variable.shape)}, {text}"
    )


def convert(variable: Variable, given: Any) -> Array:
    """`given` as an array of the variable's dtype. Floats may be rounded; integers must come through exactly."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise _problem(variable, f"was given rows of unequal lengths, {reprlib.repr(given)}") from None
    if array.dtype.kind not in "biuf":
        raise _problem(variable, f"was given {reprlib.repr(given)}, which is not an array of numbers")
    if array.dtype == variable.layout.dtype:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(variable.layout.dtype)
    lost = np.isinf(converted) != np.isinf(array) if converted.dtype.kind == "f" else converted != array
    if lost.any():
        raise _problem(variable, f"cannot hold the value {array[lost][0]}")
    return converted


def check_feed(variable: Variable, given: Any, keep_dtype: bool) -> LoDTensor:
    """A feed in the form that plans take. With `keep_dtype`, an array for an unchecked variable stays as it is."""
    array, lod = given.contents if isinstance(given, LoDTensor) else (given, ())
    is_checked = variable.need_check_feed or variable.persistable
    as_given = keep_dtype and not is_checked and isinstance(array, np.ndarray) and array.dtype.isbuiltin == 1
    array = np.asarray(array) if as_given and array.dtype.char in "?bBhilqfd" else convert(variable, array)
    tensor = LoDTensor((np.atleast_1d(array), lod))
    _check(variable, tensor, is_checked, "was fed")
    return tensor


def check_state(variable: Variable, scope: Scope) -> Contents:
    """The variable's contents in the scope. An array that was set with another dtype is converted there."""
    tensor = scope.tensors[variable.name]
    if not tensor._is_initialized():
        raise _problem(variable, "has no value in the scope; run the startup program first")
    _check(variable, tensor, isinstance(variable, Parameter), "is stored with")
    if variable.layout.shape and tensor.contents[0].dtype != variable.layout.dtype:
        tensor.set(convert(variable, tensor.contents[0]))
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
    declared = variable.layout.shape if len(variable.layout.shape) == array.ndim else (None,) * array.ndim
    shape = tuple([dim if dim == actual else None for dim, actual in zip(declared, array.shape, strict=True)])
    return Layout(shape, array.dtype, len(lod))
