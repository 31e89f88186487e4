"""Recurrences over packed sequences, which advance together as one batch."""

from collections.abc import Callable, Sequence
from typing import Any

from graphcore.formats.onnx.builder import Tensor
from graphcore.formats.onnx.rules.sequences import end_rows, lengths_of
from graphcore.formats.onnx.translation import Known, Translator, rule
from graphcore_ops.ir.graph import Node, Symbol, symbols_in
from graphcore_ops.primitives.sequence.cell_graph import CellGraph


def longest_first(g: Translator, lengths: Tensor) -> list[Tensor]:
    """The sorted lengths, and their sequences' numbers."""
    return g.op("TopK", lengths, g.Shape(lengths), outputs=2)


def sweep(
    g: Translator,
    offsets: Tensor,
    inputs: Sequence[Tensor],
    initial: Sequence[Tensor],
    step: Callable[..., Sequence[Tensor]],
    records: Sequence[tuple[Any, Any]],
    reverse: bool = False,
) -> list[Tensor]:
    """What `step(*states, *inputs)` records at each row. It gives the next states, and then the `records`.

    `initial` has a row for each sequence, and a record is a matrix of the given width and dtype.

    A Scan's batch cannot shrink. So each Scan runs until half of its sequences have ended, and a Loop starts the next
    with the rest. Sequences that have ended repeat their last row meanwhile, which at most doubles the work.
    """
    lengths, order = longest_first(g, lengths_of(offsets))
    firsts = offsets[order + 1] - 1 if reverse else offsets[order]
    split = len(initial)

    def stretch(_: Tensor, start: Tensor, *carried: Tensor) -> list[Tensor]:
        count = g.count(lengths > start)
        stop, last = lengths[count / 2], lengths[:count] - 1
        times = g.Range(start, stop, 1).unsqueeze(1)
        rows = firsts[:count] - g.Min(times, last) if reverse else firsts[:count] + g.Min(times, last)
        results = g.scan([state[:count] for state in carried[:split]], [x[rows] for x in inputs], step)
        found = [g.Where(times <= last, rows, -1).reshape(-1), *[g.Flatten(y, axis=2) for y in results[split:]]]
        joined = [g.Concat(*pair, axis=0) for pair in zip(carried[split:], found, strict=True)]
        return [lengths[0] > stop, stop, *results[:split], *joined]

    nothing = [g.full([0], 0), *[g.full([0, width], 0, dtype) for width, dtype in records]]
    carried = [g.tensor(0), *[state[order] for state in initial], *nothing]
    visited, *recorded = g.loop(None, offsets[-1] > 0, carried, stretch)[1 + split :]
    places = g.ScatterElements(g.full([offsets[-1] + 1], 0), visited, g.arange(visited.size()), reduction="max")
    return [each[places[:-1]] for each in recorded]


def at_ends(g: Translator, by_row: Tensor, offsets: Tensor, if_empty: Tensor, last: bool = True) -> Tensor:
    """Each sequence's last or first row of a matrix, or its row of `if_empty`."""
    rows = end_rows(g, offsets, last=last)
    return g.Concat(by_row, if_empty, axis=0)[g.Where(rows < 0, offsets[-1] + g.arange(rows.size()), rows)]


@rule
def recur(
    g: Translator,
    step: CellGraph,
    offsets: Tensor,
    inputs: Sequence[Tensor],
    initial: Sequence[Tensor | None],
    shared: Sequence[Tensor],
    *,
    reverse: bool,
    unused: Sequence[int],
) -> list[Tensor | None]:
    results = [*step.values, *step.updated]
    wanted = list(dict.fromkeys(value for position, value in enumerate(results) if position not in unused))
    # What does not depend on the states is computed before the loop, for all rows at once.
    varying: set[Symbol] = {*step.states, step.rows}  # type: ignore[arg-type]
    before: list[Node] = []
    inside: list[Node] = []
    for node in step.nodes([*wanted, *step.updated]):
        if varying.isdisjoint(symbols_in(node.args)):
            before.append(node)
        else:
            inside.append(node)
            varying.update(node.outputs)
    known: Known = dict(zip((*step.inputs, *step.shared), (*inputs, *shared), strict=True))
    g.translate(before, known)
    read = dict.fromkeys([*[x for node in inside for x in node.inputs], *step.updated, *wanted])
    scanned = [x for x in known if x in read and step.has_rows(x)] or [step.inputs[0]]  # type: ignore[arg-type]

    def one_step(*given: Tensor) -> list[Tensor]:
        now = known | dict(zip((*step.states, *scanned), given, strict=True))
        now[step.rows] = given[0].size()  # type: ignore[index]
        g.translate(inside, now)
        return [now[value] for value in (*step.updated, *wanted)]

    starts = [
        g.full([offsets.size() - 1, state.shape[1]], 0, state.dtype) if given is None else given  # type: ignore[list-item]
        for state, given in zip(step.states, initial, strict=True)
    ]
    records = [(value.shape[1], value.dtype) for value in wanted]
    found = sweep(g, offsets, [known[x] for x in scanned], starts, one_step, records, reverse)
    by_row = dict(zip(wanted, found, strict=True))
    finals = [
        at_ends(g, by_row[state], offsets, start, not reverse) if state in by_row else None
        for state, start in zip(step.updated, starts, strict=True)
    ]
    return [*map(by_row.get, step.values), *finals]


@rule
def split_gates(g: Translator, x: Tensor, count: int) -> list[Tensor]:
    return g.op("Split", x, axis=1, num_outputs=count, outputs=count)


@rule
def join_gates(g: Translator, gates: Sequence[Tensor]) -> Tensor:
    return g.Concat(*gates, axis=1)
