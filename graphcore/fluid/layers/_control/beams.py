"""Beam search over LoD tensors, one step at a time, and reading the hypotheses off its steps."""

from graphcore.fluid._layer_call import LayerCall
from graphcore.program.variable import Variable


def beam_search(
    pre_ids: Variable,
    pre_scores: Variable,
    ids: Variable | None,
    scores: Variable,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
    name: str | None = None,
    return_parent_idx: bool = False,
) -> tuple[Variable, ...]:
    """Keep each source's `beam_size` best continuations: their ids, their scores and, if asked, their prefixes' rows.

    `ids` and `scores` have a row of candidates for each prefix, and the LoD of `scores` groups those by source.
    Scores are totals or, without `is_accumulated`, probabilities. A prefix that ends in `end_id` competes with
    the score it has, and a source is dropped once it has only such prefixes.
    """
    inputs = {"pre_ids": pre_ids, "pre_scores": pre_scores, "ids": ids, "scores": scores}
    outputs = {"selected_ids": 1, "selected_scores": 1, "parent_idx": 1}
    attrs = {"level": level, "beam_size": beam_size, "end_id": end_id, "is_accumulated": is_accumulated}
    return tuple(LayerCall("beam_search", name).multi_op("beam_search", inputs, outputs, **attrs))[
        : 2 + return_parent_idx
    ]


def beam_search_decode(
    ids: Variable, scores: Variable, beam_size: int, end_id: int, name: str | None = None
) -> tuple[Variable, Variable]:
    """The ids and scores along each source's hypotheses, best first, from arrays of what `beam_search` kept."""
    inputs, outputs = {"Ids": ids, "Scores": scores}, {"SentenceIds": 1, "SentenceScores": 1}
    layer = LayerCall("beam_search_decode", name)
    found, totals = layer.multi_op("beam_search_decode", inputs, outputs, beam_size=beam_size, end_id=end_id)
    return found, totals


def gather_tree(ids: Variable, parents: Variable) -> Variable:
    """The whole sequence behind each final beam. Each is [steps, batch, beam]; `parents` are the beams extended."""
    return LayerCall("gather_tree").op("gather_tree", {"Ids": ids, "Parents": parents})
