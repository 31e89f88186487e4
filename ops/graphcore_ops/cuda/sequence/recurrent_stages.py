"""Writes a step of a recurrence as CUDA functions: the elementwise work around its matrix products.

Each function works on column `j` of every gate of one sequence:

    start, finish   move the states in and out
    before<k>       computes the left operand of product k
    update          records the wanted values, and overwrites the states

They keep only states and the products' operands and results, in `scratch`, and compute anything else again.
Sizes and numbers are parameters, so cells that differ only in those share their machine code.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphcore_ops.cuda.launch import C_TYPES, whole_warps
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.matmul.product import matmul
from graphcore_ops.primitives.sequence.cell_graph import CellGraph, join_gates, split_gates
from graphcore_ops.primitives.tensor.creation import known_number

# The shared memory and the threads that one block may have for its sequence.
_SCRATCH_BYTES, _LARGEST_BLOCK = 16384, 512
# A block reads all the weights at each step. Beyond this, cuBLAS on the whole batch should repay its launches.
_RESIDENT_WEIGHT_BYTES = 1 << 20
_MULTIPLY_ADDS_PER_THREAD = 32

_PRELUDE = """
#define STAGE(name) __device__ void name(Index row, Index j, T* scratch, Index slots, Index slot, PARAMETERS)
#define RUN_STAGE(name, row) name(row, j, scratch, slots, slot, ARGUMENTS)
// A value's plane of the scratch has a row for each of the `slots` sequences that share it.
#define PLANE(start, width) (scratch + (start) * slots + slot * (width))

// A product may come in several parts, which lie one after another.
__device__ T sum_of_parts(const T* first, Index parts, Index width) {
    T total = *first;
#pragma unroll 1
    for (Index part = 1; part < parts; part++) total += first[part * width];
    return total;
}
"""


class Product(NamedTuple):
    """`matrix` is a position among the shared operands. `left` and `result` are where planes of the scratch start."""

    matrix: int
    depth: int
    width: int
    parts: int
    left: int
    result: int


def _width(value: Value) -> int:
    width = value.shape[-1]
    assert isinstance(width, int)
    return width


class CellSource:
    """The parameters are `numbers`, the inputs, the shared operands, the initial states and the `kept` results."""

    def __init__(self, step: CellGraph, unused: tuple[int, ...]) -> None:
        self._step, self.dtype = step, step.states[0].dtype
        wanted = {position: value for position, value in enumerate(step.values) if position not in unused}
        self.kept = [*wanted, *range(len(step.values), len(step.values + step.states))]
        products = [node for node in step.nodes([*wanted.values(), *step.updated]) if node.primitive is matmul]
        shapes = [(_width(node.args[0]), _width(node.outputs[0])) for node in products]
        weights = sum(depth * width for depth, width in shapes)

        self.lanes = max(self._span(x) for x in (*step.inputs, *step.states, *step.values))
        self.threads = whole_warps(max(self.lanes, weights // _MULTIPLY_ADDS_PER_THREAD), _LARGEST_BLOCK)
        # The parts of a product together take at most one more element for each thread.
        most = sum(map(_width, step.states)) + sum(sum(shape) + self.threads for shape in shapes)
        # Whether one block can take a sequence from end to end, with the scratch in shared memory.
        self.is_resident = (
            weights * self.dtype.itemsize <= _RESIDENT_WEIGHT_BYTES and most * self.dtype.itemsize <= _SCRATCH_BYTES
        )

        self.numbers: dict[str, int | float] = {}
        self.scratch_width = 0
        self._spans: dict[int, str] = {}
        # For each value that is in memory, an expression for its element in the column `{}`.
        self._homes = {x: self._in_array(f"input{k}", x) for k, x in enumerate(step.inputs)}
        self._homes |= {x: f"shared{k}[{{}}]" for k, x in enumerate(step.shared)}
        for k, state in enumerate(step.states):
            self.numbers[f"state{k}"] = self._allocate(_width(state))
            self._homes[state] = f"PLANE(state{k}, {self._size(state)})[{{}}]"

        self.products: list[Product] = []
        functions = []
        for k, (node, (depth, width)) in enumerate(zip(products, shapes, strict=True)):
            # A narrow product is split along its depth, so that all threads have work.
            parts = max(1, self.threads // width) if self.is_resident else 1
            planes = self._allocate(depth), self._allocate(parts * width)
            self.products.append(product := Product(step.shared.index(node.args[1]), depth, width, parts, *planes))
            self.numbers |= {
                f"{field}{k}": number for field, number in zip(product._fields[1:], product[1:], strict=True)
            }
            functions.append(self._stage(f"before{k}", [(node.args[0], f"PLANE(left{k}, depth{k})[{{}}]")]))
            self._homes[node.outputs[0]] = f"sum_of_parts(PLANE(result{k}, width{k}) + {{}}, parts{k}, width{k})"
        stores = [(value, self._in_array(f"out{position}", value)) for position, value in wanted.items()]
        stores += [(new, self._homes[state]) for new, state in zip(step.updated, step.states, strict=True)]
        functions.append(self._stage("update", stores))

        states = list(enumerate(step.states))
        finals = [(state, self._in_array(f"out{len(step.values) + k}", state)) for k, state in states]
        functions.append(self._stage("finish", finals))
        starts = [(state, self._homes[state]) for state in step.states]
        self._homes |= {x: f"given{k} ? {self._in_array(f'initial{k}', x)} : T(0)" for k, x in states}
        functions.append(self._stage("start", starts))
        self.text = "\n".join([*self._macros(), _PRELUDE, *functions])

    def _macros(self) -> list[str]:
        step = self._step
        parameters = [f"{'Index' if isinstance(x, int) else 'double'} {name}" for name, x in self.numbers.items()]
        parameters += [f"const T* __restrict__ input{k}" for k in range(len(step.inputs))]
        parameters += [f"const T* __restrict__ shared{k}" for k in range(len(step.shared))]
        parameters += [f"{type_}{k}" for k in range(len(step.states)) for type_ in ("Index given", "const T* initial")]
        parameters += [f"T* __restrict__ out{position}" for position in self.kept]
        return [
            f"#define SCRATCH_BYTES {_SCRATCH_BYTES}",
            f"#define LARGEST_BLOCK {_LARGEST_BLOCK}",
            f"#define PARAMETERS {', '.join(parameters)}",
            f"#define ARGUMENTS {', '.join(parameter.split()[-1] for parameter in parameters)}",
            f"#define FOR_PRODUCTS(X) {' '.join(f'X({k}, shared{p.matrix})' for k, p in enumerate(self.products))}",
        ]

    def _allocate(self, width: int) -> int:
        self.scratch_width += width
        return self.scratch_width - width

    def _span(self, value: Value) -> int:
        """A value is cut into pieces as wide as a gate. A projection, of another width, is one piece."""
        return _width(value) if _width(value) % self._step.gate_width else self._step.gate_width

    def _pieces(self, value: Value) -> int:
        return _width(value) // self._span(value)

    def _span_name(self, value: Value) -> str:
        name = self._spans.setdefault(self._span(value), f"span{len(self._spans)}")
        self.numbers[name] = self._span(value)
        return name

    def _size(self, value: Value) -> str:
        return f"{self._pieces(value)} * {self._span_name(value)}"

    def _in_array(self, name: str, value: Value) -> str:
        return f"{name}[row * {self._size(value)} + {{}}]"

    def _stage(self, name: str, stores: Sequence[tuple[Value, str]]) -> str:
        """A thread reads everything before it writes anything, so states can be updated in place."""
        lines = [f"STAGE({name}) {{"]
        for span in dict.fromkeys(self._span_name(value) for value, _ in stores):
            self._locals: dict[tuple[Value, int], str] = {}
            self._lines: list[str] = []
            writes = [
                f"{home.format(f'{piece} * {span} + j')} = {self._element(value, piece)};"
                for value, home in stores
                if self._span_name(value) == span
                for piece in range(self._pieces(value))
            ]
            lines += [f"    if (j < {span}) {{", *[f"        {line}" for line in (*self._lines, *writes)], "    }"]
        return "\n".join([*lines, "}\n"])

    def _element(self, value: Any, piece: int) -> str:
        """An expression for a value's element in column `j` of one piece."""
        if (number := known_number(value)) is not None:
            self.numbers[name := f"number{len(self.numbers)}"] = float(number)
            return f"T({name})"
        node = value.node
        if value not in self._homes and node.primitive is split_gates:
            return self._element(node.args[0], node.outputs.index(value) * self._pieces(value) + piece)
        if value not in self._homes and node.primitive is join_gates:
            gate, piece = divmod(piece, self._pieces(node.args[0][0]))
            return self._element(node.args[0][gate], piece)
        if (value, piece) not in self._locals:
            if value in self._homes:
                text = self._homes[value].format(f"{piece} * {self._span_name(value)} + j")
            else:
                operands = {n: self._element(x, piece) for n, x in zip(node.primitive.operands, node.args, strict=True)}
                text = re.sub(r"\b[a-z_]+\b", lambda w: operands.get(w[0], w[0]), node.primitive.traits["scalar"])
            self._locals[value, piece] = f"t{len(self._locals)}"
            self._lines.append(f"const {C_TYPES[value.dtype]} {self._locals[value, piece]} = {text};")
        return self._locals[value, piece]
