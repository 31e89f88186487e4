"""Finds the stretches of a schedule that might be replayed as one compiled call."""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from graphcore_ops.cpu.fused import can_fuse
from graphcore_ops.creation import literal
from graphcore_ops.graph import Node, Size, Symbol, Value, symbols_in
from graphcore_ops.primitive import made_by
from graphcore_ops.shaping import broadcast_to, transpose, window
from graphcore_ops.sizes import is_derived_size, static_size
from graphcore_runtime.schedule import Step

# Beside a larger tensor's arithmetic, Python costs little.
LARGEST_TENSOR_BYTES = 1 << 18
_FEWEST_KERNELS = 3


class Segment(NamedTuple):
    """Steps, and how they attach to the rest. The `sizes` settle every shape in them."""

    steps: list[Step]
    sizes: tuple[Size, ...]
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    # Views that later steps read. A replay leaves them to be made again, since a copy would be laid out otherwise.
    views: list[Step]


def is_replayable(node: Node) -> bool:
    traits = node.primitive.traits
    tensors = [x for x in (*node.inputs, *node.outputs) if isinstance(x, Value)]
    if any((static_size(x.shape) or 0) * x.dtype.itemsize > LARGEST_TENSOR_BYTES for x in tensors):
        return False
    # A Size that is read off its own result is not known beforehand.
    is_measured = any(size.node.serial > node.serial for x in tensors for size in symbols_in(x.shape))
    return not is_measured and bool(traits.get("replayable") or ("scalar" in traits and can_fuse(node)))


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
        if step.node.primitive in (transpose, broadcast_to, window) and step.node.outputs[0] in wanted:
            views.append(step)
            wanted.update(step.node.inputs)
        else:
            results += [output for output in step.node.outputs if output in wanted]
    return Segment(steps, sizes, operands, tuple(results[::-1]), views[::-1])  # type: ignore[arg-type]


def is_worth_replaying(steps: Sequence[Step]) -> bool:
    return sum(not step.node.primitive.traits.get("view") for step in steps) >= _FEWEST_KERNELS


def find_segments(steps: list[Step], kept: Collection[Symbol], apart: Collection[Node]) -> list[Step | Segment]:
    """The schedule, with runs of replayable steps gathered. The Sizes among those move ahead of them."""
    later, found = set(kept), list[Step | Segment]()
    runs = itertools.groupby(
        steps,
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
