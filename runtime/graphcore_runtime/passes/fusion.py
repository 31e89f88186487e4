"""Groups elementwise nodes of one shape, so that each group makes one pass over memory."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from graphcore_ops.backend import Backend
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.graph import Node, Symbol, Value, substitute
from graphcore_ops.ir.sizes import product
from graphcore_ops.primitives.elementwise.fused import Formula, Input, Term, fused
from graphcore_ops.primitives.tensor.shaping import broadcast_to
from graphcore_runtime.computation import Computation, Readers
from graphcore_runtime.passes.simplify import Simplifier

# Longer formulas gain little more, and take longer to compile.
_LARGEST_GROUP = 32

_shared_formula = functools.lru_cache(maxsize=1024)(Formula)


def fuse(computation: Computation, backend: Backend) -> Computation:
    nodes = computation.nodes()
    readers = computation.readers(nodes)
    groups = _form_groups(nodes, readers, backend.can_fuse)
    groups = {node: group for node, group in groups.items() if len(group) > 1 or backend.pays_alone(node)}
    escaping = {
        node
        for node, group in groups.items()
        if any(reader is None or groups.get(reader) is not group for reader in readers[node.outputs[0]])
    }
    return _Fuser(backend, groups, escaping).rebuild(computation) if groups else computation


def _form_groups(nodes: list[Node], readers: Readers, can_fuse: Callable[[Node], bool]) -> dict[Node, list[Node]]:
    """Each grouped node's group, which lists its members from last to first.

    A group runs where its last member stood. A node joins the group that is the first to need it, so
    all its other readers run later still, and no cycle can arise.
    """
    groups: dict[Node, list[Node]] = {}

    def position(node: Node) -> int:
        return groups[node][0].serial if node in groups else node.serial

    for node in reversed(nodes):
        if "scalar" in node.primitive.traits and not node.attrs and can_fuse(node):
            value = node.outputs[0]
            first = min(filter(None, readers[value]), key=position, default=None)
            group = groups.get(first, []) if first else []
            if not group or len(group) >= _LARGEST_GROUP or group[0].outputs[0].shape != value.shape:
                group = []
            group.append(node)
            groups[node] = group
    return groups


class _Fuser(Simplifier):
    def __init__(self, backend: Backend, groups: dict[Node, list[Node]], escaping: set[Node]) -> None:
        super().__init__(backend)
        self._groups, self._escaping = groups, escaping

    def visit(self, node: Node) -> None:
        if node not in self._groups:
            super().visit(node)
        elif node is self._groups[node][0]:
            self._emit(self._groups[node][::-1])

    def _emit(self, members: list[Node]) -> None:
        inner = [node.outputs[0] for node in members]
        # Each tensor from outside is passed once. A number is passed for each use, since it takes its dtype from that.
        outer: dict[Any, tuple[Any, DType]] = {}
        keys = [[_key(node, index, outer, inner) for index in range(len(node.args))] for node in members]
        outer = dict(sorted(outer.items(), key=lambda entry: not isinstance(entry[0], Value)))
        positions = {key: position for position, key in enumerate((*outer, *inner))}
        terms = tuple(
            Term(node.primitive, tuple(positions.get(key, key) for key in own), node.outputs[0].dtype)
            for node, own in zip(members, keys, strict=True)
        )
        shape = substitute(inner[-1].shape, self.rebuilt)
        operands = [_provably_broadcast(substitute(operand, self.rebuilt), shape) for operand, _ in outer.values()]
        loops, patterns = _merge_axes(shape, [operand for operand in operands if isinstance(operand, Value)])
        inputs = tuple(
            Input(dtype, patterns.get(operand)) for operand, (_, dtype) in zip(operands, outer.values(), strict=True)
        )
        results = [value for value in inner if value.node in self._escaping]
        formula = _shared_formula(inputs, terms, tuple(positions[value] for value in results))
        self.rebuilt.update(zip(results, fused(formula, loops, shape, *operands), strict=True))


def _key(node: Node, index: int, outer: dict[Any, tuple[Any, DType]], inner: list[Value]) -> Any:
    """What stands for one argument of a member. Those that come from outside are added to `outer`."""
    argument = node.args[index]
    if isinstance(argument, Value):
        if argument not in inner:
            outer[argument] = argument, argument.dtype
        return argument
    if isinstance(argument, int | float | Symbol):
        outer[node, index] = argument, next(each.dtype for each in node.args if isinstance(each, Value))
        return node, index
    return argument


def _provably_broadcast(operand: Any, shape: tuple[Any, ...]) -> Any:
    """The operand, with each axis surely either 1 or as long as the result's."""
    if not isinstance(operand, Value):
        return operand
    own = shape[len(shape) - operand.ndim :]
    return broadcast_to(operand, tuple(1 if dim == 1 else full for dim, full in zip(operand.shape, own, strict=True)))


def _merge_axes(shape: tuple[Any, ...], tensors: list[Value]) -> tuple[tuple[Any, ...], dict[Value, tuple[bool, ...]]]:
    """The fewest nested loops that cover `shape`, and along which of them each tensor varies."""

    def varying(axis: int) -> tuple[bool, ...]:
        return tuple(-axis <= tensor.ndim and tensor.shape[axis] != 1 for tensor in tensors)

    axes = [axis for axis in range(-len(shape), 0) if shape[axis] != 1] or [-1]
    runs = [
        (pattern, product(shape[axis] for axis in run if shape)) for pattern, run in itertools.groupby(axes, varying)
    ]
    patterns, loops = zip(*runs, strict=True)
    return loops, dict(zip(tensors, zip(*patterns, strict=True), strict=True))
