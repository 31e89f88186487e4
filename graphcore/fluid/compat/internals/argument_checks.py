"""The checks in `fluid.data_feeder`, which users' own layers call as Fluid's do."""

from collections.abc import Collection
from typing import Any

from graphcore.dtypes import DTypeSpec, numpy_type
from graphcore.errors import wrong_type
from graphcore.program.variable import Variable


def convert_dtype(dtype: DTypeSpec) -> str:
    """The dtype's name, such as "float32"."""
    return numpy_type(dtype).name


def check_type(input: object, input_name: str, expected_type: Any, op_name: str, extra_message: str = "") -> None:
    if not isinstance(input, expected_type):
        raise wrong_type(f"{op_name}: {input_name} must be {expected_type}, not {type(input)}. {extra_message}")


def check_dtype(
    input_dtype: DTypeSpec, input_name: str, expected_dtype: Collection[str], op_name: str, extra_message: str = ""
) -> None:
    if (name := convert_dtype(input_dtype)) not in expected_dtype:
        raise wrong_type(f"{op_name}: the dtype of {input_name} must be {expected_dtype}, not {name}. {extra_message}")


def check_variable_and_dtype(
    input: Variable, input_name: str, expected_dtype: Collection[str], op_name: str, extra_message: str = ""
) -> None:
    check_type(input, input_name, Variable, op_name, extra_message)
    check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)
