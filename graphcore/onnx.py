"""Exports programs as standard ONNX. It needs the `onnx` extra."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from graphcore.arguments import listed
from graphcore.errors import ProgramError, caller, fail, shorten, suggestion
from graphcore.fluid._execution import state
from graphcore.fluid._execution.data_parallel import saving
from graphcore.fluid.compiler import AnyProgram, plain_program
from graphcore.fluid.io.checkpoints import scope_for
from graphcore.fluid.io.inference import keep_inference
from graphcore.formats.folders import PathLike
from graphcore.lowering.inputs import check_state, layout_of
from graphcore.lowering.lower import RANDOM_STEP, lower
from graphcore.program.block import Block
from graphcore.program.operator import Operator
from graphcore.program.pruning import prune
from graphcore.program.variable import Variable
from graphcore.tables import printable
from graphcore_runtime.computation import Computation, Layout
from graphcore_runtime.errors import NodeError
from graphcore_runtime.places import to_host
from graphcore_runtime.state.scope import Scope

try:
    from graphcore.formats.onnx.model import Model
except ModuleNotFoundError as error:
    if error.name != "onnx":
        raise
    raise ModuleNotFoundError("exporting needs onnx: pip install 'graphcore-fluid[onnx]'", name="onnx") from None

__all__ = ["export"]

_Variables = Variable | str | Sequence[Variable | str]


def export(
    path: PathLike,
    inputs: _Variables,
    outputs: _Variables,
    program: AnyProgram | None = None,
    *,
    scope: Scope | None = None,
    lod_levels: Mapping[str, int] | None = None,
) -> None:
    """Write what computes `outputs` from `inputs`, in test mode and with its weights, as the ONNX file `path`.

    Each size declared as -1 or None stays dynamic. A variable `x` with a LoD becomes `x` and `x.lengths`.
    `lod_levels` gives the depth of LoD of inputs, by name, that are not fed as they were declared.
    `program` is by default that of the outputs. It is never changed.
    """
    if not isinstance(path, str | os.PathLike):
        raise fail(f"path, the first argument, must be a path, not {type(path).__name__}")
    if (target := Path(path)).exists() and not target.is_file():
        raise fail(f"cannot export to {str(target)!r}: it is not a file")
    feeds, fetches = _names("inputs", inputs), _names("outputs", outputs)
    if not fetches:
        raise fail("there must be at least one output")
    if program is None:
        program = next((x.block.program for x in listed(outputs) if isinstance(x, Variable)), None)
    program = plain_program(program).clone()
    keep_inference(program, feeds, fetches, "inputs")
    block = program.global_block()
    for op in (op for outer in block.ops for op in outer.walk() if op.type == "print"):
        op.type, op.inputs, op.attrs = "assign", {"X": op.input("In")}, {}

    pruned = prune(block, fetches, (), given=feeds)
    weights = [block.var(name) for name in pruned.inputs if name not in feeds]
    scope = scope_for(weights, scope)
    layouts = {x.name: layout_of(x, check_state(x, scope))._replace(on_device=False) for x in weights}
    try:
        computation = lower(block, pruned, _input_layouts(block, feeds, lod_levels or {}), layouts, fetches)
        if arrays := [name for name in (*feeds, *fetches) if block.var(name).layout.is_list]:
            raise fail(f"cannot export {arrays[0]!r}: it is an array, but inputs and outputs must be tensors")
        model = Model(computation, fetches)
    except NodeError as error:
        assert isinstance(error.origin, Operator)
        problem = str(error.__cause__)
        if "no LoD" in problem:
            problem = "it needs sequences, but got no LoD; name the input that has one in lod_levels, or with --lod"
        raise error.origin.error(problem) from None
    if obstacles := [*_obstacles(block, computation), *model.obstacles]:
        raise _refusal(obstacles, program.loaded_weights is not None)

    def write(tensors: state.Tensors) -> None:
        arrays = {name: [to_host(x.contents[0]), *x.contents[1]] for name, x in tensors.items()}
        model.write(create, target.name, arrays)

    with saving(target.parent) as create:
        state.with_snapshot(scope, weights, write)


def _names(argument: str, variables: _Variables) -> list[str]:
    names = [x.name if isinstance(x, Variable) else x for x in listed(variables)]
    if not all(isinstance(name, str) for name in names):
        raise fail(f"{argument} must be Variables or their names")
    return list(dict.fromkeys(names))


def _input_layouts(block: Block, feeds: list[str], lod_levels: Mapping[str, int]) -> dict[str, Layout]:
    layouts = {name: block.var(name).layout for name in feeds}
    for name, depth in lod_levels.items():
        if name not in layouts:
            raise fail(f"{name!r} is given a LoD, but is not an input{suggestion(name, feeds)}")
        if not isinstance(depth, int) or depth < 0:
            raise fail(f"the LoD of {name!r} cannot have {depth!r} levels")
        layouts[name] = layouts[name]._replace(lod_depth=depth)
    return layouts


def _obstacles(block: Block, computation: Computation) -> Iterable[tuple[Operator, str]]:
    """Those that no single primitive shows."""
    changing = dict(computation.reads).keys() & dict(computation.writes).keys() - {RANDOM_STEP}
    for outer in block.ops:
        for name in sorted(changing.intersection(outer.output_arg_names)):
            yield outer, f"state that lasts from run to run, {name!r}"
        for op in outer.walk():
            if op.attrs.get("needs_exact_shapes"):
                yield op, "axes that are chosen by their sizes at run time; name them"


def _refusal(obstacles: Iterable[tuple[Operator, str]], is_loaded: bool) -> ProgramError:
    """One entry for each op type and line of the user's, in the program's order."""
    entries: dict[tuple[str, object], tuple[dict[str, None], dict[str, None]]] = {}
    for op, need in sorted(obstacles, key=lambda each: each[0].uid):
        results, needs = entries.setdefault((op.type, op.site), ({}, {}))
        results[repr(op.main_output)] = needs[need] = None
    lines = ["these ops cannot be exported to ONNX:"]
    for (op_type, site), (results, needs) in entries.items():
        lines.append(printable(f"  {op_type}, giving {shorten(', '.join(results), 120)}, needs {' and '.join(needs)}"))
        if not is_loaded:  # a file's ops come from no line of their own
            lines.append(f"    at {site}")
    return ProgramError("\n".join([*lines, f"  at {caller()}"]))
