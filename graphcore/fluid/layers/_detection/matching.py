"""Giving each prior box a true box to learn from, or none."""

from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.layers._detection.gradient_free import without_gradients
from graphcore.program.variable import Variable


def bipartite_match(
    dist_matrix: Variable, match_type: str | None = None, dist_threshold: float | None = None, name: str | None = None
) -> tuple[Variable, Variable]:
    """For each sequence of rows and each column: the row matched to it or -1, and their entry of `dist_matrix`.

    Larger entries are matched first, each row and column once. With "per_prediction", a column left over takes its
    best row if their entry reaches `dist_threshold`, by default 0.5.
    """
    layer, outputs = LayerCall("bipartite_match", name), "ColToRowMatchIndices ColToRowMatchDist"
    attrs = {"match_type": match_type, "dist_threshold": dist_threshold}
    rows, entries = without_gradients(layer, "bipartite_match", {"DistMat": dist_matrix}, outputs, **attrs)
    return rows, entries


def target_assign(
    input: Variable,
    matched_indices: Variable,
    negative_indices: Variable | None = None,
    mismatch_value: int | None = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Each prior's target, [images, priors, K], from its matched row of the [rows, priors or 1, K] sequences.

    Priors with no match, and negatives, get `mismatch_value`. The second result is 1 for matches and negatives.
    """
    inputs = {"X": input, "MatchIndices": matched_indices, "NegIndices": negative_indices}
    layer = LayerCall("target_assign", name)
    targets, weights = without_gradients(layer, "target_assign", inputs, "Out OutWeight", mismatch_value=mismatch_value)
    return targets, weights
