"""Choosing among candidates, in all groups at once: beam search, and non-maximum suppression."""

import numpy as np

from graphcore.formats.onnx.builder import Dim, Inexpressible, Tensor
from graphcore.formats.onnx.rules.sequences import (
    Pair,
    inverse,
    lengths_of,
    offsets_of,
    owners_of,
    rows_where,
    runs,
    tally,
)
from graphcore.formats.onnx.rules.tensors import checked
from graphcore.formats.onnx.translation import Translator, rule
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.primitives.sequence.segments import GAP


def _order(g: Translator, keys: Tensor, descending: bool = False) -> Tensor:
    """A stable sort's."""
    return g.op("TopK", keys, g.Shape(keys), largest=int(descending), outputs=2)[1]


def _best_of_each(g: Translator, scores: Tensor, groups: Tensor, count: Dim, limit: Dim = -1) -> Tensor:
    """The positions of each group's `limit` best scores, or of all. They come group by group, best first."""
    order = _order(g, scores, descending=True)
    order = order[_order(g, groups[order])]
    places = g.arange(order.size()) - offsets_of(g, tally(g, groups, count))[groups[order]]
    if isinstance(limit, Tensor):  # one for each group
        return g.Compress(order, places < limit[groups[order]])
    return order if limit < 0 else g.Compress(order, places < limit)


@rule
def best_candidates(g: Translator, scores: Tensor, ended: Tensor, sources: Tensor, *, beam: int) -> Pair:
    (height, width), count, owners = scores.shape, sources.size() - 1, owners_of(g, sources)
    backwards = (height - 1 - g.arange(height)).unsqueeze(1)  # so that the later prefix wins a tie
    is_offered = ~ended[backwards] | g.Equal(g.arange(width), 0)
    offered = g.Compress(backwards * width + g.arange(width), is_offered.reshape(-1))
    kept = offered[_best_of_each(g, scores.reshape(-1)[offered], owners[offered / width], count, beam)]
    going = tally(g, g.Compress(owners[kept / width], ~ended[kept / width]), count) > 0
    kept = g.Compress(kept, going[owners[kept / width]])
    return kept[_order(g, kept / width)], offsets_of(g, tally(g, kept / width, height))


@rule
def hypothesis_rows(
    g: Translator, ids: Tensor, scores: Tensor, sources: Tensor, prefixes: Tensor, steps: Dim, *, end: int
) -> list[Tensor]:
    count, bounds = g.Div(sources.size() - 1, steps), prefixes[sources]
    parents = g.Concat(g.Max(owners_of(g, prefixes) - sources[count], GAP), [GAP], axis=0)
    sizes = lengths_of(bounds)
    last = g.ArgMax(g.Min(sizes, 1).reshape(steps, count), keepdims=0, select_last_index=1) * count + g.arange(count)
    leaves, per_source = runs(g, bounds[last], sizes[last])
    leaves = leaves[_best_of_each(g, scores[leaves], owners_of(g, per_source), count)].unsqueeze(1)

    def step_back(_: Tensor, rows: Tensor, paths: Tensor) -> list[Tensor]:
        return [g.constant(True), parents[rows], g.Concat(parents[rows], paths, axis=1)]

    paths = g.loop(steps - 1, True, [leaves, leaves], step_back)[1]
    is_word = g.Concat(~g.Equal(ids.astype(INDEX), end), [False], axis=0)
    kept = is_word[paths] | g.Equal(g.arange(steps), steps - 1)
    lengths = g.ReduceSum(kept.astype(INDEX), [1], keepdims=0)
    return [g.Compress(paths, kept.reshape(-1)), per_source, offsets_of(g, lengths)]


@rule
def trace_beams(g: Translator, parents: Tensor) -> Tensor:
    steps, batch, width = parents.shape
    backwards = steps - 1 - g.arange(steps)

    def traced() -> Tensor:
        # The first step's parents are never followed, and may be anything.
        followed = checked(g, g.Where(backwards.unsqueeze(1, 2) > 0, parents.astype(INDEX)[backwards], 0))
        finals = g.Expand(g.arange(width), g.vector([batch, 1]))
        beams = g.scan([finals], [followed], lambda beam, row: [g.GatherElements(row, beam, axis=1), beam])[1]
        return beams[backwards] + (g.arange(steps * batch) * width).reshape(steps, batch, 1)

    return g.branch(g.Size(parents) > 0, traced, lambda: g.full(parents.shape, 0))


@rule
def sort_into_groups(g: Translator, groups: Tensor, count: Dim) -> Pair:
    return _order(g, groups.astype(INDEX)), offsets_of(g, tally(g, groups.astype(INDEX), count))


@rule
def split_by_level(g: Translator, x: Tensor, levels: Tensor, offsets: Tensor, *, count: int) -> list[Tensor]:
    results = [inverse(g, _order(g, levels.astype(INDEX))).astype(np.int32)]
    for level in range(count):
        rows, bounds = rows_where(g, g.Equal(levels, level), offsets)
        results += x[rows], bounds
    return results


@rule
def marked_if_empty(g: Translator, table: Tensor, offsets: Tensor) -> Pair:
    has_rows = g.Greater(table.size(), 0)
    marked = g.branch(has_rows, lambda: table, lambda: g.full([1, 1], -1, table.dtype))
    return marked, g.branch(has_rows, lambda: offsets, lambda: g.vector([0, 1]))


@rule
def best_in_groups(g: Translator, scores: Tensor, offsets: Tensor, *, above: float, limit: Dim) -> Pair:
    rows, owners, count = g.NonZero(scores > above)[0], owners_of(g, offsets), offsets.size() - 1
    rows = rows[_best_of_each(g, scores[rows], owners[rows], count, limit)]
    return rows, offsets_of(g, tally(g, owners[rows], count))


def _overlaps(g: Translator, first: Tensor, second: Tensor, pixel: int) -> Tensor:
    """Intersection over union, row by row. Boxes with any gap between them have none."""

    def corners(boxes: Tensor) -> list[Tensor]:
        return g.op("Split", boxes, axis=1, num_outputs=2, outputs=2)

    def area(low: Tensor, high: Tensor) -> Pair:
        width, height = (g.Gather(high - low, axis, axis=1) for axis in (0, 1))
        is_proper = (width >= 0) & (height >= 0)
        return is_proper, g.Where(is_proper, (width + pixel) * (height + pixel), 0)

    (low, high), (other_low, other_high) = corners(first), corners(second)
    meet, shared = area(g.Max(low, other_low), g.Min(high, other_high))
    return g.Where(meet, shared / (area(low, high)[1] + area(other_low, other_high)[1] - shared), 0)


@rule
def suppress_overlaps(
    g: Translator, boxes: Tensor, offsets: Tensor, *, threshold: float, eta: float, normalized: bool, limit: int
) -> Pair:
    """Each round keeps every group's first remaining box. NonMaxSuppression has no `eta`, nor boxes of pixels."""
    if isinstance(width := boxes.size(1), Tensor):
        boxes = g.unless(~g.Equal(width, 4), "only boxes of 4 numbers were exported, not polygons", boxes)
    elif width != 4:
        raise Inexpressible("the overlaps of polygons")
    owners, count = owners_of(g, offsets), offsets.size() - 1
    start, factor = (g.constant(np.float32(each), boxes.dtype) for each in (threshold, min(eta, 1)))

    def one_round(_: Tensor, bound: Tensor, rows: Tensor, worst: Tensor, kept: Tensor) -> list[Tensor]:
        leads = ~g.Equal(owners[rows], g.Concat([-1], owners[rows][:-1], axis=0))
        leaders = g.Compress(rows, leads)
        overlaps = _overlaps(g, boxes[rows], boxes[leaders][g.CumSum(leads.astype(INDEX), 0) - 1], int(not normalized))
        bound, worst = g.Where(bound > 0.5, bound * factor, bound), g.Where(overlaps <= worst, worst, overlaps)
        remain = ~leads & (worst <= bound)
        rows, worst = g.Compress(rows, remain), g.Compress(worst, remain)
        return [g.Size(rows) > 0, bound, rows, worst, g.Concat(kept, leaders, axis=0)]

    carried = [start, g.arange(boxes.size()), g.full([boxes.size()], 0, boxes.dtype), g.full([0], 0)]
    kept = g.loop(None if limit < 0 else limit, g.Size(boxes) > 0, carried, one_round)[-1]
    return kept[_order(g, kept)], offsets_of(g, tally(g, owners[kept], count))
