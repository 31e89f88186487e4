"""The recurrence, with each kind of cell. One of the three sequences is empty."""

import numpy as np
from table import case

from graphcore_ops.primitives.sequence.cell_graph import join_gates, split_gates
from graphcore_ops.primitives.sequence.cells import ACTIVATIONS, GRU, LSTM, ProjectedLSTM
from graphcore_ops.primitives.sequence.recurrent import run_cell
from graphcore_ops.primitives.tensor.shaping import expect_shape


def recurrence(name, cell, gates, widths, shapes, reverse=False):
    def build(x, offsets, *rest):
        initial, shared = rest[: len(widths)], rest[len(widths) :]
        # The table leaves every first axis to run time, but a step must know its weights' shapes.
        shared = [expect_shape(each, shape) for each, shape in zip(shared, shapes, strict=True)]
        by_row, final = run_cell(cell, x, offsets, initial, shared, state_widths=widths, reverse=reverse)
        return [*by_row, *final]

    def inputs(draw, n):
        offsets = np.array([0, 2, 2, 6])[: n + 1]
        states, shared = [draw.normal(n, width) for width in widths], [0.5 * draw.normal(*shape) for shape in shapes]
        return [draw.normal(offsets[-1], gates * widths[-1]), offsets, *states, *shared]

    case(name, build, inputs)


recurrence("recur_lstm", LSTM(), 4, (3, 3), [(3, 12), (1, 12), (1, 3), (1, 3), (1, 3)])
recurrence("recur_gru", GRU(candidate=ACTIVATIONS["relu"]), 3, (2,), [(2, 4), (2, 2), (1, 6)], reverse=True)
recurrence(
    "recur_projected_lstm",
    ProjectedLSTM(LSTM(cell_clip=0.7), ACTIVATIONS["tanh"], 0.2),
    4,
    (2, 3),
    [(3, 2), (2, 12), (1, 12)],
)
case("split_and_join_gates", lambda x: join_gates(split_gates(x, 3)[:0:-1]), lambda draw, n: [draw.normal(n, 6)])
