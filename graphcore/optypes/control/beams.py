"""Beam search over LoD tensors, one step at a time, and reading the hypotheses off its steps."""

import functools

from graphcore.optypes.control.rank_tables import join_steps, lod_with_level
from graphcore.optypes.registry import Declared, fluid_op
from graphcore_ops.ir.dtypes import INDEX, INT32
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import require_dtype, smaller
from graphcore_ops.primitives.control.beams import best_candidates, hypothesis_rows, trace_beams
from graphcore_ops.primitives.control.lists import list_length
from graphcore_ops.primitives.elementwise.basic import cast, equal, log, where
from graphcore_ops.primitives.sequence.offsets import row_owners
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import placeholder
from graphcore_ops.primitives.tensor.searching import sorted_positions, take_positions
from graphcore_ops.primitives.tensor.shaping import expand_dims, expect_shape, flatten, reshape
from graphcore_runtime.computation import LoDValue


@fluid_op("beam_search")
def _beam_search(
    pre_ids: Value,
    pre_scores: Value,
    scores: LoDValue,
    ids: Value | None = None,
    *,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
) -> dict[str, Value | LoDValue]:
    require(beam_size > 0, f"beam_size must be positive, not {beam_size}")
    require_dtype("iu", pre_ids)
    require_dtype("f", scores.value, pre_scores)
    sources = functools.reduce(lambda outer, inner: copy_rows(inner, outer), lod_with_level(scores, level)[level:])
    offered = flatten(scores.value, 1)
    last, so_far = (reshape(x, (offered.shape[0], 1)) for x in (pre_ids, pre_scores))
    # No prefix can go on with more than a beam of candidates, so the others need no further look.
    columns = sorted_positions(offered, smaller(offered.shape[1], beam_size), descending=True)
    best, ended = take_positions(offered, columns), equal(last, end_id)
    tokens = columns if ids is None else take_positions(expect_shape(flatten(ids, 1), offered.shape), columns)
    totals = where(ended, so_far, best if is_accumulated else so_far + log(best))
    tokens = where(ended, end_id, cast(tokens, pre_ids.dtype))
    kept, prefixes = best_candidates(totals, flatten(ended), sources, beam=beam_size)

    def selected(x: Value) -> LoDValue:
        return LoDValue(expand_dims(copy_rows(flatten(x), kept), 1), (sources, prefixes))

    parents = cast(row_owners(prefixes, kept.shape[0]), INT32)
    return {"selected_ids": selected(tokens), "selected_scores": selected(totals), "parent_idx": parents}


@fluid_op("beam_search_decode", arrays=True, inert=["beam_size"])
def _beam_search_decode(Ids: LoDValue, Scores: LoDValue, *, end_id: int) -> dict[str, LoDValue]:
    (ids, lod), scores = join_steps(Ids)[0], join_steps(Scores)[0].value
    if isinstance(Ids, Declared):
        lod = (placeholder((None,), INDEX),) * 2
    require(len(lod) == 2, "the ids of every step, the first too, need two LoD levels: sources and prefixes")
    rows, *levels = hypothesis_rows(flatten(ids), flatten(scores), *lod, list_length(Ids.value), end=end_id)
    results = (LoDValue(copy_rows(flatten(x), rows), tuple(levels)) for x in (ids, scores))
    return dict(zip(("SentenceIds", "SentenceScores"), results, strict=True))


@fluid_op("gather_tree")
def _gather_tree(Ids: Value, Parents: Value) -> Value:
    return copy_rows(flatten(Ids), trace_beams(expect_shape(Parents, Ids.shape)))
