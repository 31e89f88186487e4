"""Finds the stretches of a schedule that might be replayed as one compiled call."""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from graphcore_ops.cpu.backend import CPU
from graphcore_ops.ir.graph import Node, Size, Symbol, Value, symbols_in
from graphcore_ops.ir.primitive import made_by
from graphcore_ops.ir.sizes import is_derived_size, static_size
from graphcore_ops.primitives.tensor.creation import literal
from graphcore_ops.primitives.tensor.rows import take_rows
from graphcore_ops.primitives.tensor.shaping import broadcast_to, reshape, transpose, window
from graphcore_runtime.schedule.steps import Schedule, Step

# Beside a larger tensor's arithmetic, Python costs little.
_LARGEST_TENSOR_BYTES = 1 << 21
# In NumPy calls. The Python around a tuned kernel counts as three.
_LEAST_OVERHEAD = 3


class Segment(NamedTuple):
    """Steps, and how they attach to the rest. The `sizes` settle every shape in them."""

    steps: list[Step]
    sizes: tuple[Size, ...]
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    # Views that later steps read. A replay leaves them to be made again, since a copy would be laid out otherwise.
    views: list[Step]


def known_bytes(x: Symbol) -> int:
    return (static_size(x.shape) or 0) * x.dtype.itemsize if isinstance(x, Value) else 0


def is_small(node: Node) -> bool:
    """As far as its shapes are known. Only a few rows of a table are read, however large it is."""
    tensors = (*node.inputs[node.primitive is take_rows :], *node.outputs)
    return all(known_bytes(x) <= _LARGEST_TENSOR_BYTES for x in tensors)


def is_replayable(node: Node) -> bool:
    traits = node.primitive.traits
    tensors = [x for x in (*node.inputs, *node.outputs) if isinstance(x, Value)]
    if not is_small(node):
        return False
    # A Size that is read off its own result is not known beforehand.
    is_measured = any(size.node.serial > node.serial for x in tensors for size in symbols_in(x.shape))
    return not is_measured and bool(traits.get("replayable") or ("scalar" in traits and CPU.can_fuse(node)))


def _is_free(node: Node) -> bool:
    """Whether it surely copies nothing."""
    strided = (transpose, broadcast_to, window)
    return node.primitive in strided or (node.primitive is reshape and node.args[0].node.primitive not in strided)


def segment_of(steps: list[Step], read_later: Collection[Symbol]) -> Segment:
    made = {output for step in steps for output in step.node.outputs}
    read = dict.fromkeys(symbol for step in steps for symbol in step.node.inputs if symbol not in made)
    operands = tuple(x for x in read if isinstance(x, Value) and not made_by(x, literal))
    sizes = tuple(
        dict.fromkeys(symbols_in([tuple(x for x in read if isinstance(x, Size)), *[x.shape for x in operands]]))
    )
    wanted = {symbol for symbol in made if symbol in read_later}
    results, views = [], []
    for step in reversed(steps):
        if _is_free(step.node) and step.node.outputs[0] in wanted:
            views.append(step)
            wanted.update(step.node.inputs)
        else:
            results += [output for output in step.node.outputs if output in wanted]
    return Segment(steps, sizes, operands, tuple(results[::-1]), views[::-1])  # type: ignore[arg-type]


def is_worth_replaying(steps: Sequence[Step]) -> bool:
    kinds = [step.node.primitive for step in steps]
    return sum(3 if CPU.has_kernel(each) else 1 for each in kinds if not each.traits.get("view")) >= _LEAST_OVERHEAD


def find_segments(schedule: Schedule) -> list[Step | Segment]:
    """The schedule, with runs of replayable steps gathered. The Sizes among those move ahead of them."""
    later, found = set(schedule.kept), list[Step | Segment]()
    apart = {node for fork in schedule.forks if not all(map(is_replayable, fork.nodes)) for node in fork.nodes}
    runs = itertools.groupby(
        schedule.steps,
        lambda step: step.node not in apart and (is_derived_size(step.node.outputs[0]) or is_replayable(step.node)),
    )
    for replayable, run in reversed([(replayable, list(run)) for replayable, run in runs]):
        tensors = [step for step in run if not is_derived_size(step.node.outputs[0])]
        if replayable and is_worth_replaying(tensors):
            found.append(segment_of(tensors, later))
            found += [step for step in reversed(run) if is_derived_size(step.node.outputs[0])]
        else:
            found += reversed(run)
        later.update(symbol for step in run for symbol in step.node.inputs)
    return found[::-1]
