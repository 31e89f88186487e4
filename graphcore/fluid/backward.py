"""Appends gradient ops to a program.

This module only decides which gradients exist and what they are called. What a `<type>_grad` op
computes is derived from its forward op when the program is lowered.
"""

import collections
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from graphcore.arguments import listed
from graphcore.errors import fail, wrong_type
from graphcore.program.block import Block
from graphcore.program.operator import EMPTY, Operator, Role
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import is_float

__all__ = ["append_backward", "gradients"]

Named = Variable | str


class _Version(NamedTuple):
    """A variable as one op left it, since a later op may write the same name again."""

    name: str
    writer: int  # the op's position, or -1 for a value from outside


def grad_var_name(var_name: str) -> str:
    return var_name + "@GRAD"


def append_backward(
    loss: Variable,
    parameter_list: Iterable[Named] | None = None,
    no_grad_set: Iterable[Named] | None = None,
    callbacks: Sequence[Callable[..., Any]] | None = None,
    checkpoints: Sequence[Named] | None = None,
) -> list[tuple[Variable, Variable]]:
    """Add the ops that differentiate `loss`, and return (parameter, gradient) pairs.

    The gradient of a variable `x` is named `x@GRAD`. Pairs are made for `parameter_list`, by default
    every trainable parameter that the loss depends on. No gradient flows through `no_grad_set`.

    Each of `callbacks` is called after each new op, with the `block` and a `context` that maps the name of each
    finished gradient to its variable's. With `checkpoints`, what lies between them is computed again for the gradient.
    """
    block = _block_of([loss])
    if not all(map(callable, callbacks or ())):
        raise wrong_type(f"callbacks must be a list of functions, not {callbacks!r}")
    if parameter_list is None:
        parameter_list = [parameter for parameter in block.program.all_parameters() if parameter.trainable]
    parameters = [block.var(name) for name in _names("parameter_list", parameter_list)]
    sweep = _Backward(
        block, _names("no_grad_set", no_grad_set), None, callbacks or (), _names("checkpoints", checkpoints)
    )
    found = sweep.differentiate([loss], [None])
    return [(parameter, found[parameter.name]) for parameter in parameters if parameter.name in found]


def gradients(
    targets: Variable | Sequence[Variable],
    inputs: Variable | Sequence[Variable],
    target_gradients: Variable | Sequence[Variable | None] | None = None,
    no_grad_set: Iterable[Named] | None = None,
) -> list[Variable | None]:
    """The gradient of the sum of `targets` for each of `inputs`, or None where there is none.

    Each target is weighted by its `target_gradients` entry, if any. The results can be differentiated again.
    """
    outputs, sources = listed(targets), _names("inputs", listed(inputs))
    seeds = [None] * len(outputs) if target_gradients is None else listed(target_gradients)
    if len(seeds) != len(outputs):
        raise fail(f"there are {len(seeds)} target_gradients for {len(outputs)} targets")
    block = _block_of(outputs)
    first = block.program.op_count + 1
    found = _Backward(block, _names("no_grad_set", no_grad_set), sources).differentiate(outputs, seeds)
    block.program.model_gradients.update(range(first, block.program.op_count + 1))
    return [found.get(name) for name in sources]


calc_gradient = gradients


def several(argument: str, given: Iterable[Named]) -> list[Named]:
    """One name or variable is refused, since iterating over it would give letters or rows."""
    if isinstance(given, Named):
        raise wrong_type(f"{argument} must be a list or set of variables or their names, not {given!r}")
    return list(given)


def _names(argument: str, given: Iterable[Named] | None) -> list[str]:
    return [each if isinstance(each, str) else each.name for each in several(argument, given or ())]


def _block_of(targets: list[Variable]) -> Block:
    if not targets:
        raise fail("there is no target to differentiate")
    for target in targets:
        if not isinstance(target, Variable) or not is_float(target.layout.dtype):
            raise wrong_type(f"only a floating-point Variable can be differentiated, not {target!r}")
    return targets[0].block.program.current_block()


def _only_updated(op: Operator) -> set[str]:
    """The state that only optimizers write in this op. Its uses before and after count towards one gradient."""
    updated: set[str] = set()
    computed: set[str] = set()
    for each in op.walk():
        if not each.sub_block:
            (updated if each.role is Role.OPTIMIZE else computed).update(each.output_arg_names)
    return {name for name in updated - computed if getattr(op.block.find(name), "persistable", False)}


def _segments(ops: list[Operator], checkpoints: set[str]) -> dict[int, int]:
    """For each op up to the last checkpoint, the number of the op that writes the next one."""
    segments: dict[int, int] = {}
    end = None
    for op in reversed(ops):
        if op.role is not Role.OPTIMIZE and not checkpoints.isdisjoint(op.output_arg_names):
            end = op.uid
        if end is not None:
            segments[op.uid] = end
    return segments


class _Backward:
    """One reverse sweep over a block and those around it. To it, a loop or branch is one op."""

    def __init__(
        self,
        block: Block,
        blocked: Collection[str],
        sources: Collection[str] | None,
        callbacks: Sequence[Callable[..., Any]] = (),
        checkpoints: Collection[str] = (),
    ) -> None:
        self._block, self._ops, outer = block, list(block.ops), block
        while outer.parent:
            outer = outer.parent
            self._ops[:0] = outer.ops
        for name in (*blocked, *(sources or ()), *checkpoints):
            if block.find(name) is None and block.program.declares(name):
                raise fail(f"{name!r} exists only inside a loop or branch; set its stop_gradient, or pass it out")
        self._segments = _segments(self._ops, {block.var(name).name for name in checkpoints})
        self._callbacks = callbacks
        self._finished: dict[str, str] = {}  # each whole gradient's name, and its variable's
        self._latest: dict[str, _Version] = {}
        self._reads: dict[int, list[_Version]] = {}
        self._open: set[_Version] = set()  # the versions that a gradient may flow into
        self._trace(set(blocked), None if sources is None else set(sources))
        self._expected: collections.Counter[_Version] = collections.Counter()
        self._parts: dict[_Version, list[Variable]] = collections.defaultdict(list)
        self._totals: dict[_Version, Variable] = {}

    def _version(self, name: str) -> _Version:
        return self._latest.get(name) or _Version(name, -1)

    def _trace(self, blocked: set[str], sources: set[str] | None) -> None:
        """Note which version of each input every op reads, and which of those can take a gradient."""
        downstream: set[_Version] = set()
        for position, op in enumerate(self._ops):
            if op.role is Role.OPTIMIZE:  # training is no part of the function that is differentiated
                reads = []
            elif op.forward_uid is None:
                reads = [self._version(name) for name in op.input_arg_names]
            else:
                reads = self._reads.get(op.forward_uid, []) + [self._version(name) for name in op.inputs["Output@GRAD"]]
            self._reads[op.uid] = reads
            reached = [read for read in reads if sources is None or read.name in sources or read in downstream]
            self._open.update(read for read in reached if read.name not in blocked and self._takes_gradient(read.name))
            kept = {EMPTY, *_only_updated(op)}
            written = {name: _Version(name, position) for name in op.output_arg_names if name not in kept}
            self._latest.update(written)
            if not self._open.isdisjoint(reads):
                downstream.update(written.values())

    def _takes_gradient(self, name: str) -> bool:
        variable = self._block.find(name)
        return variable is not None and not variable.stop_gradient and is_float(variable.layout.dtype)

    def differentiate(self, targets: list[Variable], seeds: list[Variable | None]) -> dict[str, Variable]:
        """Append the ops, and return each variable's gradient: that of its last version that has one."""
        for target, seed in zip(targets, seeds, strict=True):
            if seed is not None and (seed.dtype != target.dtype or not target.layout.admits(seed.layout.shape)):
                raise fail(f"target gradient {seed.describe()} does not match its target {target.describe()}")
        self._expected.update(self._version(target.name) for target in targets)
        path = []
        for position, op in reversed(list(enumerate(self._ops))):
            outputs = [_Version(name, position) for name in op.output_arg_names]
            reads = [read for read in self._reads[op.uid] if read in self._open]
            if reads and any(output in self._expected for output in outputs):
                self._expected.update(reads)
                path.append((op, outputs))
        with self._block.program.role_guard(Role.BACKWARD):
            for target, seed in zip(targets, seeds, strict=True):
                self._seed(target, seed)
            for op, outputs in path:
                self._append_gradient_op(op, outputs)
        return {version.name: self._totals[version] for version in sorted(self._totals, key=lambda v: v.writer)}

    def _seed(self, target: Variable, seed: Variable | None) -> None:
        version = self._version(target.name)
        part = self._new_part(version)
        if seed is None:
            self._block.append_op("fill_any_like", {"X": target}, {"Out": part}, {"value": 1.0})
            part.stop_gradient = True
        else:
            self._block.append_op("assign", {"X": seed}, {"Out": part})
        self._finish([version])

    def _append_gradient_op(self, op: Operator, outputs: list[_Version]) -> None:
        reads = self._reads[op.uid]
        inputs = {"Input": op.input_arg_names, "Output@GRAD": [self._totals.get(output, EMPTY) for output in outputs]}
        parts = [self._new_part(read) if read in self._open else EMPTY for read in reads]
        attrs = {"forward_op": op.uid, "segment": self._segments.get(op.uid)}
        self._block.append_op(op.type + "_grad", inputs, {"Input@GRAD": parts}, attrs).site = op.site
        self._finish([read for read in dict.fromkeys(reads) if read in self._open])

    def _new_part(self, version: _Version) -> Variable:
        """The variable for one contribution to a gradient. A sole contribution is the gradient itself."""
        parts = self._parts[version]
        parts.append(self._new_variable(version, "" if self._expected[version] == 1 else f"@RENAME@{len(parts)}"))
        if self._expected[version] == 1:
            self._finished[parts[-1].name] = version.name
        return parts[-1]

    def _finish(self, versions: list[_Version]) -> None:
        """The latest op has added a part to each of these gradients. Sum those that now have all their parts."""
        self._call_back()
        for version in versions:
            parts = self._parts[version]
            if len(parts) == self._expected[version]:
                total = self._totals[version] = parts[0] if len(parts) == 1 else self._new_variable(version, "")
                if len(parts) > 1:
                    self._finished[total.name] = version.name
                    self._block.append_op("sum", {"X": parts}, {"Out": total})
                    self._call_back()

    def _call_back(self) -> None:
        for callback in self._callbacks:
            callback(block=self._block, context=self._finished)

    def _new_variable(self, version: _Version, suffix: str) -> Variable:
        stem = grad_var_name(version.name) + suffix
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count()))
        variable = self._block.create_var(name=next(name for name in names if self._block.find(name) is None))
        variable.layout = self._block.var(version.name).layout
        return variable
