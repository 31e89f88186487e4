"""Connectionist temporal classification: its loss, and greedy decoding."""

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._tensor.searching import topk
from graphcore.program.variable import Variable


def require_both_lengths(layer: str, input_length: Variable | None, label_length: Variable | None) -> None:
    if (input_length is None) != (label_length is None):
        raise fail(f"{layer} needs both input_length and label_length, or neither")


def warpctc(
    input: Variable,
    label: Variable,
    blank: int = 0,
    norm_by_times: bool = False,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> Variable:
    """Each sequence's negative log-likelihood of `label` over all its alignments, with shape [sequences, 1].

    `input` holds unnormalized scores: [rows, classes] with a LoD, or [steps, batch, classes] with the two
    lengths and a [batch, width] `label`. A label with no alignment costs infinity, and gives no gradient.
    `norm_by_times` divides each sequence's gradient, but not its cost, by its number of steps.
    """
    require_both_lengths("warpctc", input_length, label_length)
    inputs = {"Logits": input, "Label": label, "LogitsLength": input_length, "LabelLength": label_length}
    return LayerCall("warpctc").op("warpctc", inputs, output="Loss", blank=blank, norm_by_times=norm_by_times)


def ctc_greedy_decoder(
    input: Variable, blank: int, input_length: Variable | None = None, padding_value: int = 0, name: str | None = None
) -> Variable | tuple[Variable, Variable]:
    """The best class of each step, with repeats merged and then blanks dropped.

    [rows, classes] with a LoD gives [tokens, 1] with a LoD. [batch, steps, classes] with `input_length` gives
    [batch, steps], filled up with `padding_value`, and the lengths as [batch, 1].
    """
    require_variable("ctc_greedy_decoder", input=input)
    if len(input.shape) != (2 if input_length is None else 3):
        raise fail(f"ctc_greedy_decoder needs [rows, classes], or 3 axes and input_length, not {input.describe()}")
    layer = LayerCall("ctc_greedy_decoder", name)
    _, best = topk(input, 1)
    if input_length is None:
        return layer.op("ctc_align", {"Input": best}, output="Output", blank=blank, merge_repeated=True)
    inputs = {"Input": LayerCall("squeeze").op("squeeze", {"X": best}, axes=[2]), "InputLength": input_length}
    tokens, length = layer.multi_op(
        "ctc_align",
        inputs,
        {"Output": 1, "OutputLength": 1},
        blank=blank,
        merge_repeated=True,
        padding_value=padding_value,
    )
    return tokens, length
