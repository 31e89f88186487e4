"""Turns a function of Values into calls on arrays, for frameworks that have their own variables and autograd.

The function and its gradient are traced as one graph, which is then cut in two. The forward half returns the outputs
and the *residuals*: what it computed on the way that the backward half reads. So nothing is computed twice.
"""

import functools
import math
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from graphcore.errors import ProgramError
from graphcore_ops.ir.autodiff import backpropagate, is_differentiable
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import Dim, Node, Size, Symbol, Value, ancestors, symbols_in
from graphcore_ops.ir.primitive import Array, made_by
from graphcore_ops.ir.sizes import dimension
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise.basic import cast, equal
from graphcore_ops.primitives.tensor.creation import literal, placeholder, zeros_like
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.shaping import flatten, reshape
from graphcore_runtime.computation import Computation, LoDValue
from graphcore_runtime.errors import NodeError
from graphcore_runtime.execute.plan import Plan
from graphcore_runtime.neighbours import thread_count
from graphcore_runtime.passes.simplify import Simplifier, simplify
from graphcore_runtime.places import Place
from graphcore_runtime.state.scope import Scope

# For each of the leading inputs, the axes whose sizes may change from call to call.
FreeAxes: TypeAlias = Sequence[Collection[int]]
# A shape, with None for each size that is free.
Pattern: TypeAlias = tuple[int | None, ...]

_MOST_TRACES, _MOST_EXACT_PLANS = 256, 4
# A plan is run in a scope, though these read and write none.
_NO_STATE = Scope()


class Bridge:
    """`function(*inputs, **settings)` returns a sequence of Values. Errors call it `name`.

    `steady_axes` are free axes of the first input that seldom change, like an image's height. A plan that knows their
    sizes is faster, so the first few sizes each get one.
    """

    def __init__(
        self, name: str, function: Callable[..., Sequence[Value]], free_axes: FreeAxes, steady_axes: Sequence[int] = ()
    ) -> None:
        self.name, self.function, self._free_axes, self.steady_axes = name, function, free_axes, steady_axes
        # It takes tuples of the inputs' patterns, dtypes and wanted positions, a kind of place, and the settings.
        self.trace: Callable[..., Trace] = functools.lru_cache(_MOST_TRACES)(functools.partial(Trace, self))

    def patterns(self, shapes: Sequence[Pattern]) -> list[Pattern]:
        """All that a trace assumes of inputs of these shapes."""
        patterns = list(shapes)
        for position, free in enumerate(self._free_axes):
            patterns[position] = tuple([None if axis in free else dim for axis, dim in enumerate(shapes[position])])
        return patterns


class Trace:
    """A bridge's two halves, on one kind of place.

    `forward` maps the inputs to the outputs and then the residuals. `backward` maps the inputs, the residuals and a
    gradient for each floating-point output to the gradients of the inputs at the `wanted` positions.
    """

    def __init__(
        self,
        bridge: Bridge,
        patterns: Sequence[Pattern],
        dtypes: Sequence[DType],
        wanted: Sequence[int],
        kind: type[Place],
        **settings: Any,
    ) -> None:
        self.name, self.wanted = bridge.name, wanted
        self._function = functools.partial(bridge.function, **settings)
        try:
            inputs = tuple(map(placeholder, map(tuple, patterns), dtypes))
            outputs = tuple(self._function(*inputs))
            seeds = tuple(_placeholder_like(y, False) for y in outputs if is_differentiable(y))
            gradients = self._gradients(inputs, outputs, seeds)
            # Simplifying first lets the gradient share what it has in common with the function.
            whole = simplify(Computation(parameters=inputs, results=(outputs, seeds, gradients)), kind.backend)
        except (OperandError, NodeError) as error:
            raise _explained(self.name, error) from None
        self.inputs: tuple[Value, ...] = typing.cast(Any, whole.parameters)
        self.outputs: tuple[Value, ...] = whole.results[0]
        self._seeds, gradients = whole.results[1:]
        self.residuals = _residuals(self.outputs, gradients)
        self.forward = Half(bridge, self.inputs, (*self.outputs, *self.residuals))
        self.backward = Half(bridge, (*self.inputs, *self.residuals, *self._seeds), gradients)

    def _gradients(self, inputs: Sequence[Value], outputs: Sequence[Value], seeds: Sequence[Value]) -> Any:
        if not (wanted := [inputs[position] for position in self.wanted]):
            return ()
        pairs = [(y, reshape(g, y.shape)) for y, g in zip(filter(is_differentiable, outputs), seeds, strict=True)]
        try:
            found = backpropagate(pairs, wanted)
        except OperandError:
            # It is too early to refuse: the outputs may never reach a loss, and then their gradients are zero.
            problem = "it cannot be differentiated; detach it"
            zeros = [reduce_sum(flatten(validated(g, equal(g, 0), problem=problem)), (0,)) for g in seeds]
            found = {x: sum((cast(zero, x.dtype) for zero in zeros), zeros_like(x)) for x in wanted}
        return tuple(found[x] if x in found else zeros_like(x) for x in wanted)

    @functools.cached_property
    def gradient(self) -> Bridge:
        """`backward` as a function of the inputs and the outputs' gradients alone, which has a gradient in its turn."""
        count = len(self.inputs)

        def function(*values: Value) -> Any:
            return self._gradients(values[:count], self._function(*values[:count]), values[count:])

        free_axes = [
            [axis for axis, dim in enumerate(x.shape) if isinstance(dim, Size)] for x in (*self.inputs, *self._seeds)
        ]
        return Bridge(f"the gradient of {self.name}", function, free_axes)

    def largest_shape(self, x: Value, input_shapes: Sequence[Sequence[Any]]) -> list[Any]:
        """The shape of an output or a residual. The sizes may be another compiler's symbols.

        A size that depends on data counts a selection, such as the tokens that a mask keeps. Its limit is given.
        """

        def evaluate(dim: Dim) -> Any:
            if not isinstance(dim, Size):
                return dim
            if dim.node.primitive is not dimension:
                return dim.node.primitive.portable_kernel(None)(*map(evaluate, dim.node.args))
            measured, axis = dim.node.args
            if measured in self.inputs:
                return input_shapes[self.inputs.index(measured)][axis]
            return math.prod(map(evaluate, measured.node.args[0].shape))

        return list(map(evaluate, x.shape))


class Half:
    """Computes `results` from `given`, which may be values from the middle of their graph."""

    def __init__(self, bridge: Bridge, given: Sequence[Value], results: Sequence[Value]) -> None:
        self._name, self._steady_axes, self._given, self._results = bridge.name, bridge.steady_axes, given, results
        self._keys = [str(position) for position in range(len(given))]
        self._plans: dict[tuple[int, ...], Plan] = {}

    def __call__(self, place: Place, arrays: Sequence[Array]) -> list[Array]:
        """The arrays must be in the place's memory. None is changed, and no result shares memory with another."""
        key, sizes = (place.device_id, thread_count()), [arrays[0].shape[axis] for axis in self._steady_axes]
        try:
            plan = self._plans.get((*key, *sizes)) or self._plan(place, key, sizes)
            fetches = plan.run(dict(zip(self._keys, arrays, strict=True)), _NO_STATE)
        except (OperandError, NodeError) as error:
            raise _explained(self._name, error) from None
        if fetches is None:
            raise ProgramError(f"{self._name}: it was traced for {list(self._given)}, but was given other arrays")
        return [array for array, _ in fetches]

    def _plan(self, place: Place, key: tuple[int, ...], sizes: list[int]) -> Plan:
        sizes = sizes if len(self._plans) < _MOST_EXACT_PLANS else []
        if (key := (*key, *sizes)) not in self._plans:
            self._plans[key] = Plan(self._computation(place, dict(zip(self._steady_axes, sizes, strict=False))), place)
        return self._plans[key]

    def _computation(self, place: Place, known: Mapping[int, int]) -> Computation:
        """`known` has sizes of the first input, by axis."""
        first, *others = self._given
        feeds = {x: _placeholder_like(x, place.has_own_memory) for x in others}
        resumer = _Resumer(place, {first: _placeholder_like(first, place.has_own_memory, known)} | feeds)
        nodes = sorted(_upstream((*self._results, *self._given), set(self._given)), key=lambda node: node.serial)
        rebuilt = resumer.rebuild(Computation(fetches=tuple(map(LoDValue, self._results))), nodes)
        return rebuilt._replace(feeds=tuple(zip(self._keys, map(LoDValue, resumer.feeds.values()), strict=True)))


class _Resumer(Simplifier):
    """Copies a graph, with feeds in place of the given values."""

    def __init__(self, place: Place, feeds: Mapping[Value, Value]) -> None:
        super().__init__(place.backend)
        self.feeds = feeds

    def visit(self, node: Node) -> None:
        if not (given := [x for x in node.outputs if x in self.feeds]):
            super().visit(node)
        for x in given:  # each takes back the Sizes that it shared with others, on which fusion and rewrites depend
            pairs = zip(x.shape, self.feeds[x].shape, strict=True)
            shape = tuple(self.rebuilt.get(dim, own) if isinstance(dim, Size) else dim for dim, own in pairs)
            self.rebuilt[x] = reshape(self.feeds[x], shape)


def _placeholder_like(x: Value, on_device: bool, known: Mapping[int, int] | None = None) -> Value:
    shape = [(known or {}).get(axis) if isinstance(dim, Size) else dim for axis, dim in enumerate(x.shape)]
    return placeholder(tuple(shape), x.dtype, on_device=on_device)


def _upstream(symbols: Sequence[Symbol], given: Collection[Symbol]) -> dict[Node, set[Symbol]]:
    """The nodes behind `symbols`, each with its outputs that are read. Behind a given value lies only its shape."""
    found: dict[Node, set[Symbol]] = {}
    pending: list[Any] = list(symbols)
    while pending:
        if (symbol := pending.pop()) not in (read := found.setdefault(symbol.node, set())):
            read.add(symbol)
            pending += symbols_in(symbol.shape) if symbol in given else symbol.node.inputs
    return found


def _residuals(outputs: Sequence[Value], gradients: Sequence[Value]) -> tuple[Value, ...]:
    """Views are taken again, since keeping one would copy it."""
    computed = [x for node in ancestors(outputs) for x in node.outputs if isinstance(x, Value)]
    worth_keeping = [
        x
        for x in computed
        if not (x.node.primitive.traits.get("view") or made_by(x, literal) or made_by(x, placeholder))
    ]
    read = _upstream(gradients, set(worth_keeping))
    return tuple(x for x in worth_keeping if x in read.get(x.node, ()))


def _explained(name: str, error: Exception) -> ProgramError:
    return ProgramError(f"{name}: {error.__cause__ if isinstance(error, NodeError) else error}")
