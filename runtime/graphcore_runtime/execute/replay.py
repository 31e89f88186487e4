"""Replays a segment as one compiled call, once it has run often with the same sizes.

The tape calls the very kernels that the steps call, so it changes no bit of any result.
"""

import collections
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphcore_ops.cpu.backend import CPU, replay_classes, threads
from graphcore_ops.interrupts import signals_deferred
from graphcore_ops.ir.graph import Node, Symbol, TensorType, Value, substitute
from graphcore_ops.ir.primitive import Array, made_by
from graphcore_ops.primitives.elementwise.fused import fused
from graphcore_ops.primitives.tensor.creation import literal, parameter
from graphcore_ops.primitives.tensor.shaping import reshape
from graphcore_runtime.computation import Computation
from graphcore_runtime.errors import DATA_ERRORS, NodeError
from graphcore_runtime.passes.fusion import fuse
from graphcore_runtime.passes.simplify import Simplifier
from graphcore_runtime.places import CPUPlace, overriding
from graphcore_runtime.schedule.forks import Fork, arrange_forks, with_forks
from graphcore_runtime.schedule.regions import Segment, is_small, known_bytes

# A segment's first tape costs about as much as this many runs of it save. Those for other sizes cost a fifth of that.
HOT = 100
_MOST_TAPES, _MOST_COUNTS = 128, 4096
# While recording, every result is kept, twice. They may come to this much, and a little more for each step.
_MOST_BYTES, _STEP_BYTES = 1 << 23, 1 << 16


class Replays(dict[tuple[int, ...], Callable[..., Any] | None]):
    """By a segment's sizes, a function from its operands to its results. Either may be None: run the steps then.

    With `targets`, each step is a fused node that writes over those operands, and the results are tasks that do so.
    """

    def __init__(self, segment: Segment, targets: Mapping[Node, tuple[Value, ...]] | None = None) -> None:
        self._segment, self._targets = segment, targets
        self._runs = 0
        self._counts: collections.Counter[tuple[int, ...]] = collections.Counter()

    def __missing__(self, sizes: tuple[int, ...]) -> Callable[..., Any] | None:
        if len(self._counts) > _MOST_COUNTS:
            self._counts.clear()
        self._counts[sizes] += 1
        self._runs += 1
        is_due = self._runs > HOT and 5 * self._counts[sizes] > HOT and len(self) < _MOST_TAPES
        return functools.partial(self._record, sizes) if is_due else None

    @signals_deferred()
    def _record(self, sizes: tuple[int, ...], *operands: Array) -> None:
        _, Unrecordable, _ = replay_classes()
        self[sizes] = None
        try:
            self[sizes] = _verified_tape(self._segment, self._targets, sizes, operands)
        except Unrecordable:
            pass
        except (*DATA_ERRORS, NodeError):  # the steps will say what is wrong, and later data may do
            self.pop(sizes, None)  # another thread may have been here too
            self._counts[sizes] = 0


def _specialised(segment: Segment, sizes: tuple[int, ...]) -> Computation:
    """The segment for just these sizes, with every elementwise step in a compiled loop."""
    copier = Simplifier(CPU)
    copier.rebuilt.update(zip(segment.sizes, sizes, strict=True))
    for x in segment.operands:
        copier.rebuilt[x] = parameter(TensorType(substitute(x.shape, copier.rebuilt), x.dtype))
    nodes = [step.node for step in segment.steps]
    constants = dict.fromkeys(x.node for node in nodes for x in node.inputs if made_by(x, literal))
    whole = Computation(parameters=segment.operands, results=segment.results)
    return fuse(copier.rebuild(whole, [*constants, *nodes]), CPU, even_alone=True)


def _verified_tape(
    segment: Segment,
    targets: Mapping[Node, tuple[Value, ...]] | None,
    sizes: tuple[int, ...],
    operands: tuple[Array, ...],
) -> Callable[..., Any] | None:
    Recorder, _, Tape = replay_classes()
    if targets:
        graph, nodes = Computation(parameters=segment.operands), list(targets)
    else:
        graph = _specialised(segment, sizes)
        nodes = [node for node in graph.nodes() if node.primitive not in (parameter, literal)]
    values = [x for node in nodes for x in (*node.inputs, *node.outputs) if isinstance(x, Value)]
    made = sum(known_bytes(x) for node in nodes if not node.primitive.traits.get("view") for x in node.outputs)
    if (
        not all(map(is_small, nodes))
        or any(0 in x.shape for x in values)
        or made > _MOST_BYTES + _STEP_BYTES * len(nodes)
    ):
        return None
    recorder = Recorder()
    # State that is to be written over is tried out on copies.
    recorded = [recorder.operand(np.array(x, order="C") if targets else np.asarray(x)) for x in operands]
    replayed = [x.copy() if targets else x for x in recorded]
    arrays: dict[Symbol, Any] = dict(zip(graph.parameters, recorded, strict=True))
    arrays.update(zip(segment.sizes, sizes, strict=True))
    arrays.update((x, recorder.constant(x.node.args[0])) for x in {*values, *graph.results} if made_by(x, literal))
    xp = overriding(np, empty=recorder.empty, copy=recorder.copy, ascontiguousarray=recorder.dense)

    def run(some: list[Node]) -> None:
        for node in some:
            _run(node, arrays, recorder, xp, targets[node] if targets else ())

    token = threads.recording.set(recorder)
    try:
        for part in with_forks(*arrange_forks(nodes, graph.results)):
            if isinstance(part, Fork):
                threads.together(math.prod(part.work()), *[(run, branch) for branch in part])
            else:
                run([part])
    finally:
        threads.recording.reset(token)
    expected = substitute(graph.results, arrays)
    tape: Any = Tape(recorder, recorded, expected, CPUPlace().xp)

    # The tape relies on Numba's private calling convention, so it gets a trial.
    results = tape(*replayed)
    pairs = zip(recorded, replayed, strict=True) if targets else zip(expected, results or (), strict=False)
    if results is None or any(a.tobytes() != b.tobytes() for a, b in pairs):
        return None
    if not targets:
        return tape  # type: ignore[no-any-return]
    return None if tape.scratch_bytes else tape.as_tasks


def _run(node: Node, arrays: dict[Symbol, Any], recorder: Any, xp: Any, targets: tuple[Value, ...]) -> None:
    arguments = substitute(node.args, arrays)
    if node.primitive is fused:
        results = recorder.fused(*arguments, targets=substitute(targets, arrays))
    else:
        attrs = {name: substitute(attr, arrays) for name, attr in node.attrs.items()}
        if node.primitive is reshape:  # which would copy a strided array by itself
            arguments = (recorder.dense(arguments[0]), arguments[1])
        results = CPU.kernel(node.primitive, xp)(*arguments, **attrs)
    arrays.update(zip(node.outputs, results if node.primitive.several else [results], strict=True))
