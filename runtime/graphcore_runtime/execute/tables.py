"""Runs a region's kernels: once on a backend's builder, to make its call table, and on real arrays if that declines.

A table declines empty arrays, shapes that do not fit and data that a kernel reports. The steps then deal with it.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from graphcore_ops.backend import NeedsValues
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Node, Symbol, TensorList, Value, ancestors, substitute, symbols_in
from graphcore_ops.ir.primitive import ArrayModule, made_by
from graphcore_ops.primitives.tensor.creation import literal
from graphcore_ops.primitives.tensor.shaping import broadcast_to
from graphcore_runtime.errors import DATA_ERRORS, blaming
from graphcore_runtime.execute.joining import Joins
from graphcore_runtime.passes.identity import identify
from graphcore_runtime.places import Place
from graphcore_runtime.schedule.forks import Fork
from graphcore_runtime.schedule.regions import Region, is_arithmetic
from graphcore_runtime.state.buffers import POOL


class _Steps(dict[Symbol, Any]):
    """The array or number of each symbol so far."""

    def __init__(self, region: Region, place: Place, xp: ArrayModule) -> None:
        self._region, self._backend, self._xp = region, place.backend, xp

    def __missing__(self, x: Symbol) -> Any:
        """Views, Sizes and constants are made when they are first wanted."""
        for node in ancestors([x], self, lambda y: y in self._region.views or is_arithmetic(y) or made_by(y, literal)):
            self.run(node)
        return self.get(x)

    def run(self, node: Node, **more: Any) -> None:
        arguments = substitute(node.args, self)
        attrs = substitute(node.attrs, self)
        results = self._compute(node, arguments, attrs | more)
        self.update(zip(node.outputs, results if node.primitive.several else [results], strict=True))

    def _compute(self, node: Node, arguments: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
        with blaming(lambda: node.origin):
            return self._backend.kernel(node.primitive, self._xp)(*arguments, **attrs)


class _Staging(_Steps):
    def _compute(self, node: Node, arguments: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
        if node.primitive is literal:
            return self._xp.constant(arguments[0])
        if node.primitive is broadcast_to:
            return self._xp.broadcast_to(*arguments)
        if is_arithmetic(node.outputs[0]):
            return self._xp.combine(node.primitive, *arguments)
        return self._backend.kernel(node.primitive, self._xp)(*arguments, **attrs)

    def run_all(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.run(node)


def _staged(region: Region, place: Place) -> Any:
    """The builder that holds the region's calls, or None if a kernel's Python needs real arrays."""
    assert place.backend.table_builder
    table = place.backend.table_builder()
    steps, (axes, passed) = _Staging(region, place, table), region.sizes()
    steps.update((size, table.size(*axis)) for size, axis in axes.items())
    vector = len(region.operands) + len(region.results)
    steps.update((size, table.size(vector, index, is_element=True)) for index, size in enumerate(passed))
    joins = Joins(region, place.backend, table)
    targets = {x for targets in region.updates.values() for x in targets}
    try:
        for x in region.operands:
            steps[x] = table.operand(substitute(x.shape, steps), x.dtype, writable=x in targets)
        for part in region.parts:
            if isinstance(part, Fork):
                substitute(tuple(part.inputs()), steps)  # so that neither side makes what the other reads
                sides = [functools.partial(steps.run_all, side) for side in part]
                table.side_by_side(*sides, math.prod(substitute(part.work(), steps)))
            else:
                steps.run(part, **joins.keywords(part))
        for x in region.results:
            table.result(steps[x], substitute(x.shape, steps))
        substitute(tuple(x for node in region.updates for x in node.inputs), steps)
        table.start_commit()
        for node, old in region.updates.items():
            steps.run(node, out=substitute(old if node.primitive.several else old[0], steps))
    except (NeedsValues, *DATA_ERRORS):
        return None
    return table


def can_compile(place: Place, answers: dict[object, bool], node: Node) -> bool:
    """`answers` are those so far. Deep networks repeat their layers, and staging one takes a while."""
    if node.primitive.name not in place.backend.in_tables or not place.backend.is_own(node.primitive):
        return False
    # A Size that is read off the node's own result is not known beforehand.
    is_measured = any(size.node.serial > node.serial for x in node.outputs for size in symbols_in(x.shape))
    has_lists = any(type(x) is TensorList for x in (*node.inputs, *node.outputs))
    if is_measured or has_lists:
        return False
    types = {x: x.type if type(x) is Value and not made_by(x, literal) else x for x in node.inputs}
    key = node.primitive, identify(substitute((node.args, tuple(node.attrs.items())), types))
    if key not in answers:
        answers[key] = _staged(Region([node], {}, ()), place) is not None
    return answers[key]


class _StepByStep:
    """Runs a region without its table. For some that is every run, as when a part of a concatenation is empty."""

    def __init__(self, region: Region, place: Place) -> None:
        self._region, self._place = region, place

    @functools.cached_property
    def _sizes_and_last_readers(self) -> Any:
        region = self._region
        viewed = {node.args[0] for node in ancestors(region.views, follow=region.views.__contains__)}
        uses = [(x, node) for node in region.nodes for x in (*node.outputs, *node.inputs)]
        return *region.sizes(), {x: node for x, node in uses if x in region.made and x not in viewed}

    def __call__(self, arrays: Sequence[Any], commit: list[Any] | None = None) -> None:
        region, (axes, passed, last_reader) = self._region, self._sizes_and_last_readers
        steps = _Steps(region, self._place, self._place.xp)
        steps.update((size, np.shape(arrays[array])[axis]) for size, (array, axis) in axes.items())
        steps.update(zip(passed, arrays[-1].tolist() if passed else (), strict=True))
        steps.update(zip(region.operands, map(np.asarray, arrays), strict=False))
        results: dict[Value, Any] = dict(zip(region.results, arrays[len(region.operands) :], strict=False))
        for node in region.nodes:
            steps.run(node)
            for x, old in zip(node.outputs, region.updates.get(node, ()), strict=False):
                with blaming(lambda node=node: node.origin):  # type: ignore[misc]
                    require(steps[old].flags.writeable, "the state to update is read-only")
                assert commit is not None
                commit.append(functools.partial(steps[old].__setitem__, ..., steps[x]))
            for x in filter(results.__contains__, node.outputs):
                results[x][...] = steps[x]
            for x in (*node.outputs, *node.inputs):
                if last_reader.get(x) is node:
                    steps.pop(x, None)


def compile_region(region: Region, place: Place, tables: list[Any]) -> Callable[..., None]:
    """A function of the region's arrays, and of a list to which it adds the calls that commit its updates.

    Its table, if it has one, joins `tables`, which must be linked before it is called.
    """
    step_by_step = _StepByStep(region, place)
    if (builder := _staged(region, place)) is None:
        return step_by_step
    tables.append(table := builder.finish(POOL.arenas, POOL.new_arena, place.xp.ascontiguousarray, step_by_step))
    run: Callable[..., None] = table.run
    return run
