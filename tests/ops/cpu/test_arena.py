"""Which of a table's temporary arrays share memory."""

import pytest

from graphcore_ops.cpu.tables.arena import Call, assign_slots
from graphcore_ops.cpu.tables.builder import TableBuilder

pytestmark = pytest.mark.cpu_only


def test_an_array_of_fixed_size_never_holds_a_slot_that_grows_with_the_batch():
    table = TableBuilder()
    batch = table.size(0, 0)
    first, fixed, second = (table.empty((rows, 32), "float32") for rows in (batch, 64, batch))
    slots = assign_slots([Call(None, 1, [array]) for array in (first, fixed, second)])
    assert slots == [[first.memory, second.memory], [fixed.memory]]
