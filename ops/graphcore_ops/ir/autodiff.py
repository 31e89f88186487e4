"""Reverse-mode differentiation. Gradient rules emit primitives, so the result can be differentiated again."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from graphcore_ops.ir.dtypes import is_float
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import PRIMITIVES, Node, Symbol, Value, ancestors, substitute, symbols_in


def is_differentiable(symbol: object) -> bool:
    return isinstance(symbol, Value) and is_float(symbol.dtype)


def backpropagate(
    seeds: Iterable[tuple[Value, Value]], wanted: Collection[Value], boundary: Collection[Value] = ()
) -> dict[Value, Value]:
    """Gradients of the `wanted` values, given (output, its gradient) pairs. Zero gradients are left out.

    The walk goes no further back than `wanted` and `boundary`.
    """
    gradients: dict[Value, Value] = {}

    def accumulate(pairs: Iterable[tuple[Value, Value]]) -> None:
        for value, gradient in pairs:
            gradients[value] = gradients[value] + gradient if value in gradients else gradient

    accumulate(seeds)
    nodes = ancestors(gradients, stop={*wanted, *boundary}, follow=is_differentiable)
    active: set[Symbol] = set(wanted)
    for node in nodes:
        if not active.isdisjoint(node.inputs):
            active.update(filter(is_differentiable, node.outputs))
    for node in reversed(nodes):
        if any(output in gradients and output in active for output in node.outputs):
            accumulate(_operand_gradients(node, gradients, active))
    return {value: gradients[value] for value in wanted if value in gradients}


def _operand_gradients(
    node: Node, gradients: Mapping[Value, Value], active: Collection[Symbol]
) -> Iterator[tuple[Value, Value]]:
    primitive = node.primitive
    incoming = tuple(gradients.get(output) for output in node.outputs)
    g, result = (incoming, node.outputs) if primitive.several else (incoming[0], node.outputs[0])
    if primitive.joint_gradient_rule:
        found = primitive.joint_gradient_rule(g, result, *node.args, **node.attrs)
    elif primitive.traits.get("composite") and not primitive.gradient_rules:
        yield from expansion_gradients(node, incoming)
        return
    else:
        found = [
            _rule(node, name)(g, result, *node.args, **node.attrs)
            if any(symbol in active for symbol in symbols_in([arg]))
            else None
            for name, arg in zip(primitive.operands, node.args, strict=True)
        ]
    for arg, gradient in zip(node.args, found, strict=False):
        pairs = zip(arg, gradient, strict=True) if isinstance(gradient, tuple) else [(arg, gradient)]
        for operand, part in pairs:
            if part is not None and operand in active:
                # Elementwise rules ignore broadcasting; it is undone here, once for all of them.
                yield operand, PRIMITIVES["sum_to"](part, operand.shape) if "scalar" in primitive.traits else part


def _rule(node: Node, operand: str) -> Any:
    if operand not in node.primitive.gradient_rules:
        raise OperandError(f"the derivative of {node.primitive.name} with respect to `{operand}` is not supported")
    return node.primitive.gradient_rules[operand]


def expansion_gradients(node: Node, incoming: Iterable[Value | None]) -> list[tuple[Value, Value]]:
    """(operand, gradient) pairs of a composite primitive, found by differentiating its definition."""
    copies: dict[Symbol, Any] = {s: PRIMITIVES["identity"](s) if is_differentiable(s) else s for s in node.inputs}
    originals: dict[Value, Any] = {copy: symbol for symbol, copy in copies.items() if copy is not symbol}
    results = node.primitive.function(*substitute(node.args, copies), **node.attrs)
    pairs = zip(results if node.primitive.several else [results], incoming, strict=True)
    found = backpropagate([(result, g) for result, g in pairs if g is not None], originals)
    return [(originals[copy], gradient) for copy, gradient in found.items()]
