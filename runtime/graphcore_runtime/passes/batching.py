"""Gathers the fused loops that end a run, such as an optimizer's, into one step for each formula.

On a GPU, launching a small parameter's update takes longer than running it.
"""

import collections

from graphcore_ops.backend import Backend
from graphcore_ops.ir.graph import Node, substitute
from graphcore_ops.primitives.elementwise.batched import fused_batch
from graphcore_ops.primitives.elementwise.fused import Formula, fused
from graphcore_runtime.computation import Computation
from graphcore_runtime.passes.simplify import Expander

# A batch costs an upload and a launch.
_SMALLEST_BATCH = 3


def batch_updates(computation: Computation, backend: Backend) -> Computation:
    if not computation.writes:
        return computation
    nodes = computation.nodes()
    # A loop can wait for the end if only such loops read it. Those equally far from the end do not read each other.
    distances: dict[Node, int] = collections.defaultdict(int)
    early: set[Node] = set()
    batches: dict[tuple[int, Formula], list[Node]] = collections.defaultdict(list)
    for node in reversed(nodes):
        if node.primitive is fused and node not in early:
            batches[distances[node], node.args[0]].append(node)
            for symbol in node.inputs:
                distances[symbol.node] = max(distances[symbol.node], distances[node] + 1)
        else:
            early.update([node, *[symbol.node for symbol in node.inputs]])
    large = {batch[0]: batch for batch in batches.values() if len(batch) >= _SMALLEST_BATCH}
    if not large:
        return computation
    late = [node for key in sorted(batches, key=lambda key: -key[0]) for node in batches[key]]
    return _Batcher(backend, large).rebuild(computation, [*filter(early.__contains__, nodes), *late])


class _Batcher(Expander):
    def __init__(self, backend: Backend, batches: dict[Node, list[Node]]) -> None:
        """Each batch is listed under its first member."""
        super().__init__(backend)
        self._batches = batches

    def visit(self, node: Node) -> None:
        if batch := self._batches.get(node):
            results = fused_batch(node.args[0], tuple(substitute(each.args[1:], self.rebuilt) for each in batch))
            self.rebuilt.update(zip([x for each in batch for x in each.outputs], results, strict=True))
        elif node.outputs[0] not in self.rebuilt:
            super().visit(node)
