"""Builds ONNX nodes from expressions: `g.Gather(table, ids, axis=0)`, `offsets[1:] - offsets[:-1]`."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from graphcore_ops.ir.dtypes import INDEX, DType
from graphcore_ops.ir.primitive import Array

OPSET = 18
# Slices clamp their bounds, so these stand for the two ends of any axis.
BEFORE_ALL, AFTER_ALL = -(2**63) + 1, 2**63 - 1
_LARGEST_SHARED = 256  # elements. Equal constants up to this size are stored once.


class Inexpressible(Exception):
    """ONNX cannot do this. The message is a noun phrase, such as "seeded random numbers"."""


def _operator(op_type: str, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    return lambda x, y: x.builder.op(op_type, *((y, x) if reflected else (x, y)))[0]


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    """An ONNX value: a tensor, or a sequence of them. A Size is an int64 scalar."""

    builder: Builder
    name: str
    dtype: DType
    is_sequence: bool = False
    # What it stands for in the value graph. A rule's operands have one, and so know their rank and fixed sizes.
    symbol: Any = None

    @property
    def ndim(self) -> int:
        return len(self.symbol.shape)

    @property
    def shape(self) -> tuple[Dim, ...]:
        return tuple(map(self.size, range(self.ndim)))

    def size(self, axis: int = 0) -> Dim:
        known = self.symbol is not None and isinstance(self.symbol.shape[axis], int)
        return int(self.symbol.shape[axis]) if known else self.builder.Shape(self)[axis]

    def astype(self, dtype: DTypeLike) -> Tensor:
        if self.dtype == (dtype := np.dtype(dtype)):
            return self
        return self.builder.Cast(self, to=element_type(dtype), result=dtype)

    def reshape(self, *shape: Dim) -> Tensor:
        return self.builder.Reshape(self, self.builder.vector(shape), allowzero=int(shape.count(-1) == 0))

    def unsqueeze(self, *axes: int) -> Tensor:
        return self.builder.Unsqueeze(self, axes) if axes else self

    def __getitem__(self, index: Dim | slice) -> Tensor:
        """Rows by their numbers, or a range of them."""
        g = self.builder
        if not isinstance(index, slice):
            return g.Gather(self, index)
        start, stop = 0 if index.start is None else index.start, AFTER_ALL if index.stop is None else index.stop
        return g.Slice(self, g.vector([start]), g.vector([stop]))

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value until the model runs")

    def __neg__(self) -> Tensor:
        return self.builder.Neg(self)

    def __invert__(self) -> Tensor:
        return self.builder.Not(self)

    def __floordiv__(self, other: Any) -> Tensor:
        """For integers. ONNX's Div truncates, but its Mod is Python's."""
        return self.builder.Div(self - self % other, other)

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __mod__, __matmul__ = _operator("Div"), _operator("Mod"), _operator("MatMul")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")


Dim: TypeAlias = int | Tensor
Shape: TypeAlias = Sequence[Dim]


class Node(NamedTuple):
    op_type: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]
    name: str


class Graph(NamedTuple):
    inputs: Sequence[Tensor]
    nodes: list[Node]
    outputs: Sequence[Tensor]
    # The ranks of its first inputs and then outputs, where a runtime needs to be told them.
    ranks: Sequence[int] = ()


def element_type(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


@functools.cache
def _schema(op_type: str) -> tuple[list[Any], list[Any]]:
    schema = onnx.defs.get_schema(op_type, OPSET)
    return list(schema.inputs), list(schema.outputs)


@functools.cache
def _spelled(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})"


class Builder:
    """Each ONNX operator is a method. Equal nodes are merged, and those that nothing reads are dropped later."""

    def __init__(self, reserved: Iterable[str]) -> None:
        """No value is given one of the `reserved` names."""
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.label = ""  # starts the name of each new node, which a runtime's errors and profiles show
        self._names, self._serials = set(reserved), itertools.count()
        self._built: collections.ChainMap[object, list[Tensor]] = collections.ChainMap()
        self._shared: dict[object, Tensor] = {}

    def value(self, dtype: DType, is_sequence: bool = False, name: str = "") -> Tensor:
        """A value that is not computed yet. It gets `name` if that is free."""
        while not name or name in self._names:
            name = f"v{next(self._serials)}"
        self._names.add(name)
        return Tensor(self, name, dtype, is_sequence)

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype)
        key = (array.dtype, array.shape, array.tobytes() if array.size <= _LARGEST_SHARED else len(self.constants))
        if key not in self._shared:
            self._shared[key] = self.value(array.dtype)
            self.constants[self._shared[key].name] = array
        return self._shared[key]

    def tensor(self, x: Any, dtype: DType = INDEX) -> Tensor:
        """A number or a tensor, as a tensor of `dtype`."""
        return x.astype(dtype) if isinstance(x, Tensor) else self.constant(x, dtype)

    def op(self, op_type: str, *operands: Any, outputs: int = 1, result: Any = None, **attrs: Any) -> list[Tensor]:
        """Add a node. Numbers among the operands, and the outputs, get their dtypes from the operator's schema.

        Where that leaves an output's open, `result` gives it. None is an optional operand that is left out.
        """
        formal_inputs, formal_outputs = _schema(op_type)
        formals = [formal_inputs[min(position, len(formal_inputs) - 1)] for position in range(len(operands))]
        dtypes = {"tensor(bool)": np.dtype(bool)}
        for formal, x in zip(formals, operands, strict=True):
            if isinstance(x, Tensor):
                dtypes[formal.type_str] = x.dtype
                if not x.is_sequence and _spelled(x.dtype) not in formal.types:
                    raise Inexpressible(f"{op_type} on {x.dtype} data")
        inputs = [
            x if x is None or isinstance(x, Tensor) else self.constant(x, dtypes.get(formal.type_str, INDEX))
            for formal, x in zip(formals, operands, strict=True)
        ]
        names = ["" if x is None else x.name for x in inputs]
        key = (op_type, *names, outputs, repr(attrs))
        if key not in self._built or op_type.startswith("Random"):
            results = []
            for position in range(outputs):
                formal = formal_outputs[min(position, len(formal_outputs) - 1)]
                fixed = np.dtype(bool) if formal.types == {"tensor(bool)"} else INDEX
                dtype = dtypes.get(formal.type_str, fixed) if result is None else result
                results.append(self.value(dtype, all(each.startswith("seq") for each in formal.types)))
            self._built[key] = self._add(op_type, names, results, attrs)
        return self._built[key]

    def __getattr__(self, op_type: str) -> Callable[..., Tensor]:
        return lambda *operands, **attrs: self.op(op_type, *operands, **attrs)[0]

    def _add(self, op_type: str, inputs: list[str], outputs: list[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        name = f"{self.label}/{op_type}_{next(self._serials)}"
        self.nodes.append(Node(op_type, inputs, [each.name for each in outputs], attrs, name))
        return outputs

    def rename(self, x: Tensor, name: str) -> Tensor:
        """A copy under one of the reserved names."""
        return self._add("Identity", [x.name], [dataclasses.replace(x, name=name)], {})[0]

    def _like(self, x: Tensor) -> Tensor:
        return self.value(x.dtype, x.is_sequence)

    def _subgraph(self, like: Sequence[Tensor], body: Callable[..., Sequence[Tensor]]) -> Graph:
        outer, inputs = (self.nodes, self._built, self.label), list(map(self._like, like))
        self.nodes, self._built = [], self._built.new_child()
        try:
            results = body(*inputs)
            # Each output must be a value of its own, made inside the subgraph.
            own, outputs = {name for node in self.nodes for name in node.outputs}, []
            for x in results:
                outputs.append(x if x.name in own else self.rename(x, self._like(x).name))
                own.discard(x.name)
            return Graph(inputs, self.nodes, outputs)
        finally:
            self.nodes, self._built, self.label = outer

    def loop(
        self, count: Dim | None, going: Tensor | bool, carried: Sequence[Tensor], body: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        """The last carried values. `body(index, *carried)` gives whether to go on, and then the next ones."""
        limit = self.tensor(AFTER_ALL if count is None else count)
        inputs = [limit, self.tensor(going, np.dtype(bool)), *carried]
        graph = self._subgraph(inputs, lambda index, _, *inner: body(index, *inner))._replace(ranks=[0, 0])
        return self._add("Loop", [x.name for x in inputs], list(map(self._like, carried)), {"body": graph})

    def scan(
        self, states: Sequence[Tensor], inputs: Sequence[Tensor], body: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        """`body(*states, *items)` gives the next states, then values to stack. All are matrices. It needs an item."""
        graph = self._subgraph([*states, *inputs], body)
        graph = graph._replace(ranks=[2] * (len(graph.inputs) + len(graph.outputs)))
        attrs = {"body": graph, "num_scan_inputs": len(inputs)}
        return self._add("Scan", [x.name for x in (*states, *inputs)], list(map(self._like, graph.outputs)), attrs)

    def branch(self, condition: Tensor, then: Callable[[], Tensor], otherwise: Callable[[], Tensor]) -> Tensor:
        first, second = self._subgraph((), lambda: [then()]), self._subgraph((), lambda: [otherwise()])
        attrs = {"then_branch": first, "else_branch": second}
        return self._add("If", [condition.name], [self._like(first.outputs[0])], attrs)[0]

    def vector(self, sizes: Shape) -> Tensor:
        if not any(isinstance(size, Tensor) for size in sizes):
            return self.constant(np.array(sizes, INDEX))
        parts = [size.unsqueeze(0) if isinstance(size, Tensor) else [size] for size in sizes]
        return self.Concat(*parts, axis=0) if len(parts) > 1 else self.tensor(parts[0])

    def full(self, shape: Shape, fill: Any, dtype: DType = INDEX) -> Tensor:
        return self.Expand(self.tensor(fill, dtype), self.vector(shape))

    def arange(self, count: Dim) -> Tensor:
        return self.Range(0, count, 1)

    def count(self, mask: Tensor) -> Tensor:
        """How many elements are true."""
        return self.ReduceSum(mask.astype(INDEX), keepdims=0)

    def unless(self, wrong: Tensor, problem: str, x: Tensor) -> Tensor:
        """`x`, unless any element of `wrong` is true. Then the run fails, at a node that is named for the problem.

        ONNX has no assertions, but an index out of range is an error.
        """
        faults, label = self.count(wrong), self.label
        self.label = f"{label}: {problem}"
        zero = self.constant([0], INDEX)[faults]
        self.label = label
        return x + zero if x.dtype == INDEX else self.Reshape(x, self.Shape(x) + zero, allowzero=1)
