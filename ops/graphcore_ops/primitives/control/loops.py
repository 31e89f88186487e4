"""The one loop, from which conditionals and recurrences are made too.

A loop's body is a piece of graph with three kinds of input: values that are `carried` from step to step,
items `scanned` out of lists, and `captured` outer values. Every value that the body computes is also
`collected` into a list, one item a step, and the compiler drops the lists that nothing reads.

The gradient is another loop that scans those lists backwards, so it can be differentiated in turn.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from graphcore_ops.ir.autodiff import backpropagate, is_differentiable
from graphcore_ops.ir.graph import (
    PRIMITIVES,
    Dim,
    ListType,
    Node,
    Size,
    Symbol,
    TensorList,
    TensorType,
    Value,
    ancestors,
    next_serial,
    symbols_in,
)
from graphcore_ops.ir.primitive import ArrayModule, made_by, primitive
from graphcore_ops.ir.sizes import is_derived_size, product
from graphcore_ops.primitives.control.lists import Items, item_or_zeros, join_items, lasting_type, list_length
from graphcore_ops.primitives.elementwise.basic import add
from graphcore_ops.primitives.matmul.product import matmul
from graphcore_ops.primitives.tensor.creation import literal, parameter, placeholder, zeros_like
from graphcore_ops.primitives.tensor.rows import as_rows, spread_rows, summands
from graphcore_ops.primitives.tensor.shaping import expect_shape, identity, reshape, swap_axes, transpose, window

_REARRANGING = (identity, expect_shape, reshape, transpose, window, PRIMITIVES["_pieces"])


@dataclasses.dataclass(frozen=True, eq=False)
class Body:
    """The symbols that stand for a step's inputs, and those that are its results."""

    index: Size
    carried: tuple[Value, ...]
    scanned: tuple[Symbol, ...]
    captured: tuple[Symbol, ...]
    going: Value | bool
    updated: tuple[Value, ...]
    collected: tuple[Symbol, ...]
    nodes: list[Node]

    @property
    def parameters(self) -> tuple[Symbol, ...]:
        return (self.index, *self.carried, *self.scanned, *self.captured)

    @property
    def results(self) -> tuple[Any, ...]:
        return (self.going, *self.updated, *self.collected)


def _loop_types(body: Body, going: Any, count: Any, carried: tuple[Value, ...], *_: Any, **__: Any) -> list[Any]:
    """A carried dimension is the initial value's, unless the body measures it afresh at each step."""

    def final(inner: Value, initial: Value) -> Any:
        if isinstance(inner, TensorList):
            return inner.type
        pairs = zip(inner.node.args[0].shape, initial.shape, strict=True)
        return TensorType(tuple(known if known is None else dim for known, dim in pairs), inner.dtype)

    return [*map(final, body.carried, carried), *[ListType(lasting_type(each)) for each in body.collected]]


@primitive(infer=_loop_types, several=True, container=True, impure=True)
def loop(
    xp: ArrayModule,
    body: Callable[..., Any],
    going: Any,
    count: int | None,
    carried: tuple[Any, ...],
    scanned: tuple[Items, ...],
    captured: tuple[Any, ...],
    *,
    backwards: bool = False,
    collects: int = 0,
) -> Any:
    """Step while `going`, at most `count` times. Gives the last carried values, and then `collects` lists."""
    rows, split = [], 1 + len(carried)
    indices = itertools.count() if count is None else range(count)[:: -1 if backwards else 1]
    given = [items.first(count or 0)[:: -1 if backwards else 1] for items in scanned]
    for step, (index, *items) in enumerate(zip(indices, *given, strict=False)):
        if not going:
            break
        if step == 1:  # or kernels would copy a transposed weight at every step
            captured = tuple(xp.ascontiguousarray(x) if getattr(x, "ndim", 0) > 1 else x for x in captured)
        results = body(index, *carried, *items, *captured)
        going, carried = results[0], results[1:split]
        if collects:
            rows.append(results[split:])
    columns = zip(*(rows[::-1] if backwards else rows), strict=True) if rows else [()] * collects
    return (*carried, *map(Items.of, columns))


def _trace(
    results: Iterable[Any], bound: Iterable[Symbol], is_input: Callable[[Symbol], bool]
) -> tuple[list[Node], list[Symbol]]:
    """The nodes that compute `results`, and the inputs that they read beside the `bound` ones and their shapes."""
    nodes: set[Node] = set()
    free: dict[Symbol, None] = {}
    known = {symbol for each in bound for symbol in (each, *getattr(each, "shape", ()))}
    pending = symbols_in(results)
    sizes: list[Symbol] = []
    while pending or sizes:
        # Sizes wait, since a tensor found meanwhile may have them in its shape.
        symbol, waited = (pending.pop(), False) if pending else (sizes.pop(), True)
        if symbol in known or symbol.node in nodes:
            continue
        if isinstance(symbol, Size) and not waited:
            sizes.append(symbol)
        elif is_input(symbol):
            free[symbol] = None
            known.update((symbol, *getattr(symbol, "shape", ())))
        else:
            nodes.add(symbol.node)
            pending += symbol.node.inputs
    return sorted(nodes, key=lambda node: node.serial), list(free)


class LoopBuilder:
    """Whatever is built between making this and calling `finish` belongs to the body."""

    def __init__(self, index: Size | None = None) -> None:
        self._start = next_serial()
        self.index: Any = parameter(None) if index is None else index
        self._initial: dict[Value, Value] = {}
        self.updated: dict[Value, Value] = {}
        self.scanned: dict[Symbol, Value] = {}

    def carry(self, initial: Value, type_: Any) -> Value:
        """A value that starts as `initial`, which was built outside. Set its next one in `updated`."""
        inner = parameter(type_)
        self._initial[inner] = initial
        return inner

    def scan(self, items: Value, type_: TensorType) -> Value:
        """Each step's own item of a list."""
        inner = parameter(type_)
        self.scanned[inner] = items
        return inner

    def _is_input(self, symbol: Symbol) -> bool:
        """Constants and derived Sizes are not passed in, but made again."""
        if symbol in self.scanned or made_by(symbol, placeholder):
            return True
        is_older = symbol.node.serial < self._start and not is_derived_size(symbol) and not made_by(symbol, literal)
        return is_older or self._is_outer_view(symbol) or (self._repeats and self._is_outer_product(symbol))

    def _is_outer_product(self, symbol: Symbol) -> bool:
        """Whether it projects the rows of an outer tensor by outer weights, as attention does at every step."""
        if not made_by(symbol, matmul) or not self._is_outer_view(weights := symbol.node.args[1]):
            return False
        x: Any = symbol.node.args[0]
        depth, rows = x.shape[-1], x.shape[:-1]
        while x.node.serial > self._start and x.node.primitive in (identity, reshape) and x.node.args[0].ndim:
            x = x.node.args[0]
        is_outer = x.node.serial < self._start and x not in self.scanned
        # It is done even if the loop takes no step, so the shapes must surely fit.
        fits = x.shape[-1:] == weights.shape[:-1] == (depth,) and product(rows) == product(x.shape[:-1])
        return bool(is_outer and fits)

    def _is_outer_view(self, symbol: Symbol) -> bool:
        """Whether it only rearranges an outer tensor of known shape. That cannot fail, so it is done just once."""
        while symbol.node.serial > self._start and symbol.node.primitive in _REARRANGING:
            if len(symbol.node.inputs) > 1:
                return False
            symbol = symbol.node.inputs[0]
        is_outer = symbol.node.serial < self._start and symbol not in self.scanned and not made_by(symbol, literal)
        return is_outer and type(symbol) is Value and not symbols_in(symbol.shape)

    def finish(
        self,
        going: tuple[Value | bool, Value | bool] = (True, True),
        count: Dim | None = None,
        collect: Sequence[Symbol] = (),
        backwards: bool = False,
    ) -> tuple[dict[Value, Value], dict[Symbol, Value]]:
        """The last value of each carried one, and the list of each collected. `going` is at first, and after a step."""
        carried, self._repeats = tuple(self._initial), going[1] is not False
        updated = tuple(self.updated[inner] for inner in carried)
        nodes, free = _trace((going[1], *updated, *collect), (self.index, *carried), self._is_input)
        scanned = tuple(symbol for symbol in free if symbol in self.scanned)
        captured = tuple(symbol for symbol in free if symbol not in self.scanned)
        computed = [symbol for node in nodes if node.primitive is not literal for symbol in node.outputs]
        dims = symbols_in(x.shape for x in (*carried, *free) if isinstance(x, Value))
        collected = tuple(dict.fromkeys((self.index, *collect, *carried, *scanned, *dims, *computed)))
        body = Body(self.index, carried, scanned, captured, going[1], updated, collected, nodes)
        operands = tuple(self._initial.values()), tuple(self.scanned[symbol] for symbol in scanned), captured
        results = loop(body, going[0], count, *operands, backwards=backwards, collects=len(collected))
        return dict(zip(carried, results, strict=False)), dict(zip(collected, results[len(carried) :], strict=True))


def _carrying_gradient(body: Body, seeds: Mapping[Any, Value], g: Sequence[Value | None]) -> list[int]:
    """The positions of the carried values that a gradient reaches, from outside or from a later step."""
    reached = [position for position in range(len(body.carried)) if g[position] is not None]
    while True:
        roots = [*seeds, *[body.updated[position] for position in reached]]
        nodes = ancestors(roots, set(body.parameters), is_differentiable)
        read = {*roots, *[symbol for node in nodes for symbol in node.inputs]}
        more = [k for k, inner in enumerate(body.carried) if k not in reached and inner in read]
        if not (more := [position for position in more if is_differentiable(body.carried[position])]):
            return reached
        reached += more


def _shaped_like(gradient: Value, x: Value) -> Value:
    return gradient if isinstance(x, TensorList) else reshape(gradient, x.shape)


def _constant_symbols(body: Body) -> set[Symbol]:
    """Those that are the same at every step."""
    constant = {*body.captured, *symbols_in(x.shape for x in body.captured if isinstance(x, Value))}
    for node in body.nodes:
        if constant.issuperset(node.inputs):
            constant.update(node.outputs)
    return constant


def _as_products(matrix: Value) -> list[tuple[Value, Value]]:
    """Pairs `(a, b)` for which `matrix` is the sum of `a.T @ b`, if there are any."""
    pairs, pending = [], [(matrix, False)]
    while pending:
        term, flipped = pending.pop()
        if made_by(term, transpose) and term.node.args[1] == (1, 0):
            pending.append((term.node.args[0], not flipped))
        elif made_by(term, matmul) and made_by(left := term.node.args[0], transpose) and left.node.args[1] == (1, 0):
            a, b = left.node.args[0], term.node.args[1]
            pairs.append((b, a) if flipped else (a, b))
        elif parts := summands(term):
            pending += [(part, flipped) for part in parts]
        else:
            return []
    return pairs


def _deferred_sum(term: Value, x: Value, constant: set[Symbol]) -> tuple[Sequence[Value], Callable[..., Value]] | None:
    """Tensors to collect in place of adding up `term`, and what gives the sum from their rows, joined over the steps.

    So an embedding's rows are spread just once, and a weight gets one large product in place of many thin ones.
    """

    def rows_of(joined: Value, *row: Dim) -> Value:
        return reshape(joined, (joined.shape[0], *row))  # without a step, nothing else tells their shape

    def spread(ids: Value, rows: Value) -> Value:
        return spread_rows(rows_of(rows, *x.shape[1:]), ids, x.shape[0], sparse=bool(few and few.declared_sparse))

    def product(*joined: Value) -> Value:
        factors = zip(joined[::2], joined[1::2], strict=True)
        return functools.reduce(add, [swap_axes(rows_of(a, x.shape[0])) @ rows_of(b, x.shape[1]) for a, b in factors])

    if few := as_rows(term):
        return few[:2], spread
    is_matrix = term.ndim == 2 and 1 not in term.shape  # a vector costs less to add than its factors do to join
    factors = [factor for pair in _as_products(term) for factor in pair] if is_matrix else []
    return (factors, product) if factors and constant.isdisjoint(factors) else None


@loop.joint_gradient
def _loop_gradient(g: Sequence[Any], results: Sequence[Value], body: Body, *operands: Any, **attrs: Any) -> Any:
    split = len(body.carried)
    history = dict(zip(body.collected, results[split:], strict=True))
    incoming: dict[Any, Value] = {
        x: each for x, each in zip(body.collected, g[split:], strict=True) if each is not None
    }
    flowing = {k: zeros_like(results[k]) if g[k] is None else g[k] for k in _carrying_gradient(body, incoming, g)}
    totals = {x: zeros_like(x) for x in body.captured if isinstance(x, Value) and is_differentiable(x)}

    back = LoopBuilder(body.index)
    back.scanned.update((symbol, items) for symbol, items in history.items() if symbol not in body.captured)
    carried = {k: back.carry(last, lasting_type(body.carried[k])) for k, last in flowing.items()}
    seeds = [(body.updated[k], _shaped_like(inner, body.updated[k])) for k, inner in carried.items()]
    seeds += [(x, item_or_zeros(items, body.index, x)) for x, items in incoming.items()]
    found = backpropagate(seeds, [x for x in body.parameters if isinstance(x, Value) and is_differentiable(x)])
    for k, inner in carried.items():
        back.updated[inner] = found[body.carried[k]] if body.carried[k] in found else zeros_like(body.carried[k])

    # A captured value's gradient is a sum over the steps, which is put off until after the loop where that is cheaper.
    constant = _constant_symbols(body)
    later = {x: deferred for x in totals if x in found and (deferred := _deferred_sum(found[x], x, constant))}
    sums = {x: back.carry(zero, x.type) for x, zero in totals.items() if x in found and x not in later}
    back.updated.update((inner, inner + found[x]) for x, inner in sums.items())
    per_item: dict[Any, Value] = {x: found[x] for x in body.scanned if x in found}
    collect = [*per_item.values(), *[part for parts, _ in later.values() for part in parts]]
    last, lists = back.finish(count=list_length(history[body.index]), collect=collect, backwards=not attrs["backwards"])

    captured: dict[Any, Value] = {x: last[inner] for x, inner in sums.items()}
    for x, (parts, total) in later.items():
        captured[x] = total(*[join_items(lists[part]) for part in parts])
    return (
        *[None] * 3,
        tuple(_shaped_like(last[carried[k]], x) if k in carried else None for k, x in enumerate(operands[2])),
        tuple(lists[per_item[x]] if x in per_item else None for x in body.scanned),
        tuple(map(captured.get, body.captured)),
    )
