"""Ops that run Python: a user's own function, printing, and reading a file."""

import os
from collections.abc import Sequence
from typing import Any

from graphcore.arguments import listed
from graphcore.errors import fail, wrong_type
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.formats.folders import PathLike
from graphcore.optypes.control.callbacks import Function, UserCode
from graphcore.program.variable import Variable


def py_func(
    func: Function,
    x: Variable | Sequence[Variable] | None,
    out: Variable | Sequence[Variable] | None,
    backward_func: Function | None = None,
    skip_vars_in_backward_input: Variable | Sequence[Variable] | None = None,
) -> Any:
    """On each run, call `func` with `x` as LoDTensors and put its results into `out`, whose shapes must be declared.

    A result keeps its own shape and LoD, and its values must fit the dtype of its `out`.

    `backward_func` gets `x` and `out`, but for those to skip, and then the gradient, or None, of each `out`. It
    returns a gradient, or None, for each `x`. Without it, no gradient passes.
    """
    inputs, outputs, skipped = ([] if each is None else listed(each) for each in (x, out, skip_vars_in_backward_input))
    if not callable(func) or not (backward_func is None or callable(backward_func)):
        raise wrong_type("py_func: func and backward_func must be functions")
    for each in (*inputs, *outputs, *skipped):
        require_variable("py_func", **{"each input and output": each})
    if shapeless := [each.name for each in outputs if not each.shape]:
        raise fail(f"py_func: give the output {shapeless[0]!r} a shape when you create it")
    names, hidden = [each.name for each in (*inputs, *outputs)], {each.name for each in skipped}
    if not hidden.issubset(names):
        raise fail(
            f"py_func: {min(hidden.difference(names))!r} is to be skipped, but is neither an input nor an output"
        )
    layouts, shown = [each.layout for each in outputs], [name not in hidden for name in names]
    code = UserCode(func, backward_func, layouts, list(layouts), shown)
    LayerCall("py_func").multi_op("py_func", {"X": inputs}, {"Out": outputs}, code=code)
    return out


def Print(
    input: Variable,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Variable:
    """Print the first `summarize` elements of `input`, or with -1 all, the `first_n` times that it is computed.

    Returns a copy. The gradient that passes through that is printed too, unless `print_phase` is "forward".
    """
    require_variable("Print", input=input)
    flags = {"name": print_tensor_name, "type": print_tensor_type, "shape": print_tensor_shape, "lod": print_tensor_lod}
    attrs: dict[str, Any] = {f"print_tensor_{fact}": bool(flag) for fact, flag in flags.items()}
    attrs |= {"first_n": first_n, "message": message or "", "summarize": summarize, "print_phase": print_phase.upper()}
    return LayerCall("print").op("print", {"In": input}, name=input.name, **attrs)


def load(out: Variable, file_path: PathLike, load_as_fp16: bool | None = None) -> None:
    """On each run, read into `out` the tensor in a file that `save_vars` wrote."""
    require_variable("load", out=out)
    LayerCall("load").op("load", {}, into=out, file_path=os.fspath(file_path), load_as_fp16=load_as_fp16)
