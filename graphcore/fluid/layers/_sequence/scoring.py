"""Layers that score predictions: chunks, edit distances and the area under a curve."""

from collections.abc import Sequence

from graphcore.errors import unsupported
from graphcore.fluid._layer_call import LayerCall, initialize
from graphcore.fluid.initializer import Constant
from graphcore.fluid.layers._sequence.ctc import require_both_lengths
from graphcore.fluid.layers._sequence.padding import sequence_unpad
from graphcore.optypes.sequence.scoring import CHUNK_OUTPUTS
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX


def chunk_eval(
    input: Variable,
    label: Variable,
    chunk_scheme: str,
    num_chunk_types: int,
    excluded_chunk_types: Sequence[int] | None = None,
    seq_length: Variable | None = None,
) -> tuple[Variable, ...]:
    """Precision, recall and F1 over chunks, then the numbers of guessed, true and correct chunks.

    Each chunk type has consecutive tags: B, I under "IOB"; I, E under "IOE"; B, I, E, S under "IOBES"; and one
    under "plain". The tag after them all is O. Tags come with a LoD, or as [batch, steps] with `seq_length`.
    """
    outputs = LayerCall("chunk_eval").multi_op(
        "chunk_eval",
        {"Inference": input, "Label": label, "SeqLength": seq_length},
        dict.fromkeys(CHUNK_OUTPUTS, 1),
        num_chunk_types=num_chunk_types,
        chunk_scheme=chunk_scheme,
        excluded_chunk_types=list(excluded_chunk_types or ()),
    )
    return tuple(outputs)


def edit_distance(
    input: Variable,
    label: Variable,
    normalized: bool = True,
    ignored_tokens: Sequence[int] | None = None,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> tuple[Variable, Variable]:
    """The Levenshtein distance of each pair of sequences, as [sequences, 1], and the number of pairs.

    `ignored_tokens` are removed first. `normalized` divides by the label's length, or by 1 if it is empty.
    Tokens come with a LoD, or as [batch, steps] with both lengths.
    """
    require_both_lengths("edit_distance", input_length, label_length)
    layer = LayerCall("edit_distance")
    inputs = {"Hyps": input, "Refs": label, "HypsLength": input_length, "RefsLength": label_length}
    if ignored_tokens is not None and len(ignored_tokens):
        for slot, tokens in (("Hyps", input), ("Refs", label)):
            length = inputs.pop(slot + "Length")
            packed = tokens if length is None else sequence_unpad(tokens, length)
            inputs[slot] = layer.op("sequence_erase", {"X": packed}, tokens=list(ignored_tokens))
    distances, count = layer.multi_op("edit_distance", inputs, {"Out": 1, "SequenceNum": 1}, normalized=normalized)
    return distances, count


def auc(
    input: Variable,
    label: Variable,
    curve: str = "ROC",
    num_thresholds: int = 2**12 - 1,
    topk: int = 1,
    slide_steps: int = 1,
) -> tuple[Variable, Variable, list[Variable]]:
    """The area under the "ROC" or "PR" curve: over all runs so far, and over the last `slide_steps` runs.

    The last column of `input` is the probability that `label` is positive; rows with a negative label are left
    out. The third result lists the four counters behind the areas. Fill them with zeros to start again.
    """
    if topk != 1:
        raise unsupported(f"auc with topk={topk}")
    layer, buckets = LayerCall("auc"), num_thresholds + 1
    overall, recent, counters = layer.temporary(), layer.temporary(), []
    for area, steps in ((recent, slide_steps), (overall, 0)):
        shape = [(steps + 1) * buckets + 1] if steps else [1, buckets]
        positives, negatives = (_counter(layer, shape) for _ in range(2))
        inputs = {"Predict": input, "Label": label, "StatPos": positives, "StatNeg": negatives}
        outputs = {"AUC": area, "StatPosOut": positives, "StatNegOut": negatives}
        layer.multi_op("auc", inputs, outputs, curve=curve, num_thresholds=num_thresholds, slide_steps=steps)
        counters += [positives, negatives]
    return overall, recent, counters


def _counter(layer: LayerCall, shape: Sequence[int]) -> Variable:
    counter = layer.program.global_block().create_var(shape=shape, dtype=INDEX, persistable=True, stop_gradient=True)
    initialize(counter, Constant(0))
    return counter
