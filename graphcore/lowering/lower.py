"""Walks the ops with a map from each name to its current value. A write rebinds the name."""

import collections
import functools
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphcore.errors import fail
from graphcore.lowering.finite import finite_checks
from graphcore.lowering.recomputation import Recomputation
from graphcore.lowering.transitions import Transitions
from graphcore.optypes.control.branches import Guess
from graphcore.optypes.control.sub_blocks import Bindings, SubBlock, Types
from graphcore.optypes.registry import OP_TYPES, PREVIOUS
from graphcore.program.block import Block
from graphcore.program.logarithms import softmaxes_under_logarithms
from graphcore.program.operator import EMPTY, Operator, Role, walk
from graphcore.program.pruning import Pruned, always_run, prune
from graphcore_ops.ir.autodiff import backpropagate, is_differentiable
from graphcore_ops.ir.graph import Builder, Size, TensorList, Value
from graphcore_ops.ir.primitive import made_by
from graphcore_ops.ir.sizes import to_size
from graphcore_ops.primitives.control.lists import empty_list
from graphcore_ops.primitives.nn.softmax import floored
from graphcore_ops.primitives.tensor.creation import full, placeholder, zeros_like
from graphcore_ops.primitives.tensor.random import Key, entropy
from graphcore_ops.primitives.tensor.shaping import expect_shape, identity, reshape, stop_gradient
from graphcore_runtime.computation import Computation, Layout, LoDValue
from graphcore_runtime.errors import blaming

# The scope variable that counts the runs of seeded programs, so that each draws new numbers.
RANDOM_STEP = "@RANDOM_STEP@"
RANDOM_STEP_LAYOUT = Layout((1,), np.dtype("int64"), 0)


class _Expansion(NamedTuple):
    """What one op lowered to, in the order of its argument names. None stands for EMPTY."""

    inputs: list[LoDValue | None]
    outputs: list[LoDValue | None]


def lower(
    block: Block,
    pruned: Pruned,
    feeds: Mapping[str, Layout],
    state: Mapping[str, Layout],
    fetches: Sequence[str],
    check_nan_inf: bool = False,
    branches: dict[str, int] | None = None,
) -> Computation:
    """The value graph of the pruned ops, for feeds and state with these layouts.

    `branches` says which result to go on with where a condition's results differ in type, and gains those it lacks.
    """
    lowering = _Lowering(block, pruned)
    lowering.branches = branches
    if check_nan_inf:
        lowering.checks = functools.partial(finite_checks, fed=feeds)
    fed = tuple((name, layout.placeholder()) for name, layout in feeds.items())
    lowering.reads.update((name, layout.placeholder()) for name, layout in state.items())
    given = {name: block.vars[name].holding(x) for name, x in (*fed, *lowering.reads.items())}
    lowering.bindings.update(given)
    with lowering.active(), blaming(lambda: lowering.origin):
        lowering.transitions = Transitions(block, pruned.ops, lowering.bindings)
        for op, used in pruned.ops.items():
            lowering.add(op, used)
        lowering.transitions.mark(lowering.bindings)
    writes = [
        (name, bound)
        for name, bound in lowering.bindings.items()
        if block.vars[name].persistable and not (name in lowering.reads and bound is given.get(name))
    ]
    if lowering.random_step is not None:
        writes.append((RANDOM_STEP, LoDValue(lowering.random_step)))
    reads, fetched = tuple(lowering.reads.items()), tuple(map(lowering.lookup, fetches))
    return Computation(fed, reads, fetched, tuple(writes), results=tuple(lowering.effects))


class _Lowering(Builder):
    transitions: Transitions
    branches: dict[str, int] | None

    def __init__(self, block: Block, pruned: Pruned) -> None:
        self.block = block
        self.bindings: Bindings = {}
        self.reads: dict[str, LoDValue] = {}
        self.effects: list[Value] = []
        self.checks: Callable[..., list[Value]] | None = None
        self.random_step: Value | None = None
        self._differentiated = {op.forward_uid for op in walk(pruned.ops)}
        self._segments = {op.forward_uid: op.attrs["segment"] for op in walk(pruned.ops) if "segment" in op.attrs}
        self._recomputations: dict[int, Recomputation] = {}
        self._floored = softmaxes_under_logarithms(pruned.ops)
        self._expansions: dict[int, _Expansion] = {}
        self._loop_indices: list[Size] = []  # of the loops around the op being lowered
        self._carried_types: dict[int, dict[str, Types]] = collections.defaultdict(dict)

    def lookup(self, name: str, block: Block | None = None) -> LoDValue:
        if name not in self.bindings:
            if (layout := (block or self.block).var(name).layout).is_list:  # nothing has been written to it
                return layout.lists(empty_list)
            raise fail(f"variable {name!r} is an internal output of its op, and is not computed")
        return self.bindings[name]

    def add(self, op: Operator, used: set[str]) -> None:
        """Lower the op, and bind the names of those of its outputs that are `used`."""
        self.origin = op
        if (segment := self._segments.get(op.uid)) and segment not in self._recomputations:
            self._recomputations[segment] = Recomputation({x.value for x in self.reads.values()})
        expansion = self._expand(op) if op.forward_uid is None else self._differentiate(op, op.forward_uid, used)
        self._expansions[op.uid] = expansion
        if self.checks:
            self.effects += self.checks(op, *expansion, used)
        for name, output in zip(op.output_arg_names, expansion.outputs, strict=True):
            if output is not None and name in used:
                self.bindings[name] = output

    def _read(self, op: Operator, name: str) -> LoDValue:
        """An op that is differentiated gets its own copy of each input, which marks where its part ends."""
        variable = op.block.var(name)
        value, lod = self.lookup(name, op.block)
        if is_differentiable(value) and not made_by(value, empty_list):
            if variable.stop_gradient and self._loop_indices:  # a sub-block is differentiated as a whole
                value = stop_gradient(value)
            if op.uid in self._differentiated:
                value = identity(value)
        return LoDValue(value, lod)

    def _expand(self, op: Operator) -> _Expansion:
        """Call the lowering of a forward op. A loop or branch may write variables that have no value before it."""
        lacking = {name for name in op.input(PREVIOUS) if name not in self.bindings} if op.sub_block else ()
        inputs: dict[str, list[Any]] = {
            slot: [None if name in lacking else self._read(op, name) for name in names]
            for slot, names in op.inputs.items()
        }
        listed = [each for given in inputs.values() for each in given]
        inputs |= self.transitions.constrained(op, inputs)
        attrs, sub_block = op.attrs, None
        if op.sub_block:
            by_name = {name: each for name, each in zip(op.input_arg_names, listed, strict=True) if each}
            lower_inside = functools.partial(self._lower_sub_block, op)
            sub_block = SubBlock(op, by_name, lower_inside, self._carried_types[op.uid])
            attrs = attrs | {"sub_block": sub_block}
        if chooser := {"select_input": "Mask", "conditional_block": "Cond"}.get(op.type):
            attrs = attrs | {"guess": Guess({} if self.branches is None else self.branches, op.input(chooser)[0])}
        if op.type not in OP_TYPES:  # it was edited through its `desc`
            raise op.error("this op type is not supported")
        results = OP_TYPES[op.type].lower(inputs, attrs, lambda: self._random_key(op))
        if op in self._floored:
            results["Out"] = [LoDValue(_with_floor(y.value), y.lod) for y in results["Out"]]
        self.effects += sub_block.effects if sub_block else [each.value for each in results.get("Effect", ())]
        outputs: list[LoDValue | None] = []
        for slot, names in op.outputs.items():
            outputs += [*results.get(slot, ()), *[None] * len(names)][: len(names)]
        return _Expansion(
            listed, [x and op.block.var(name).holding(x) for name, x in zip(op.output_arg_names, outputs, strict=True)]
        )

    def _lower_sub_block(self, op: Operator, given: Bindings, index: Size) -> tuple[Bindings, list[Value]]:
        """The bindings after the ops of a sub-block, and their effects."""
        block, outer = op.attrs["sub_block"], (self.bindings, self.effects)
        self.bindings, self.effects = dict(given), []
        self._loop_indices.append(index)
        wanted = [*op.output_arg_names, *op.attrs.get("states", ())]
        for inner, used in prune(block, wanted, always_run(block)).ops.items():
            self.add(inner, used)
        self._loop_indices.pop()
        inside = self.bindings, self.effects
        self.origin, (self.bindings, self.effects) = op, outer
        return inside

    def _differentiate(self, op: Operator, forward_uid: int, used: set[str]) -> _Expansion:
        """The one lowering of all gradient ops: backpropagate through what the forward op lowered to."""
        if forward_uid not in self._expansions:
            raise op.error("its forward op has been removed from the program")
        forward = self._expansions[forward_uid]
        if segment := op.attrs.get("segment"):
            forward = _Expansion(*self._recomputations[segment].again(*forward))
        incoming = [None if name == EMPTY else self._read(op, name) for name in op.inputs["Output@GRAD"]]
        seeds = [(y.value, g.value) for y, g in zip(forward.outputs, incoming, strict=True) if y and g]
        seeds = [(y, g if y.ndim or isinstance(y, TensorList) else reshape(g, ())) for y, g in seeds]
        # A gradient that is fed has sizes of its own, which would keep its uses from fusing.
        seeds = [(y, expect_shape(g, y.shape) if made_by(g, placeholder) else g) for y, g in seeds]
        wanted = [x if name in used else None for x, name in zip(forward.inputs, op.output_arg_names, strict=True)]
        found = backpropagate(seeds, [x.value for x in wanted if x], {x.value for x in forward.inputs if x})
        return _Expansion([*forward.inputs, *incoming], [x and _gradient_of(x, found) for x in wanted])

    def _random_key(self, op: Operator) -> Key:
        """An op's own seed fixes its numbers. The program's seed fixes the whole series, run after run."""
        if seed := op.attrs.get("seed"):
            return Key((seed % 2**64, *self._loop_indices))
        if not (seed := self.block.program.random_seed % 2**64):
            return Key((entropy(),))
        if op.role is Role.INITIALIZE:  # the same weights each time, and the series starts over
            self.random_step = full((1,), 0, RANDOM_STEP_LAYOUT.dtype)
            return Key((seed, zlib.crc32(op.output_arg_names[0].encode(errors="replace"))))
        if RANDOM_STEP not in self.reads:
            self.reads[RANDOM_STEP] = RANDOM_STEP_LAYOUT.placeholder()
            self.random_step = self.reads[RANDOM_STEP].value + 1
        return Key((seed, op.uid, to_size(self.reads[RANDOM_STEP].value + 1, 0), *self._loop_indices))


def _with_floor(y: Value) -> Value:
    """The softmax `y` again, but with no probability so small that it would round to zero."""
    if made_by(y, reshape):
        return reshape(_with_floor(y.node.args[0]), y.shape)
    return floored(y.node.args[0], y.node.args[1:], normalize=y.node.primitive)


def _gradient_of(x: LoDValue, found: Mapping[Value, Value]) -> LoDValue:
    return LoDValue(found[x.value] if x.value in found else zeros_like(x.value), x.lod)
