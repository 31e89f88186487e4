"""The linear-chain conditional random field: its cost, and its best path."""

from graphcore.errors import fail
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.param_attr import AttrSpec, to_attr
from graphcore.program.variable import Variable
from graphcore.registry import fluid_op, offsets
from graphcore_ops.crf import crf_cost, viterbi
from graphcore_ops.elementwise import cast, equal
from graphcore_ops.errors import require
from graphcore_ops.graph import Value
from graphcore_ops.rows import INDEX, spread_rows, take_rows
from graphcore_ops.sequence import same_offsets, unpadded_rows
from graphcore_ops.shaping import expand_dims, expect_shape, flatten, reshape
from graphcore_ops.sizes import may_match, require_dtype
from graphcore_runtime.computation import LoDValue

__all__ = ["crf_decoding", "linear_chain_crf"]


class _Chains:
    """A batch of sequences, whether it came with a LoD or padded, as packed rows and their offsets."""

    def __init__(self, emission: LoDValue, length: Value | None) -> None:
        scores = emission.value
        self._lod, self._tokens = emission.lod, scores.shape[:-1]
        if length is None:
            require(
                scores.ndim == 2, "the input must be [rows, tags] with a LoD, or [batch, steps, tags] with a length"
            )
            self._real_rows, self.offsets, self.scores = None, offsets(emission), scores
        else:
            require(scores.ndim == 3, "with a length, the input must be [batch, steps, tags]")
            self._real_rows, self.offsets = unpadded_rows(flatten(length), *self._tokens)
            self.scores = take_rows(flatten(scores, 2), self._real_rows)

    def pack(self, label: LoDValue) -> Value:
        """The labels of the real tokens, as a vector. This also holds `offsets` to the labels' own LoD."""
        require_dtype("iu", label.value)
        fits = any(may_match(label.value.shape, shape) for shape in (self._tokens, (*self._tokens, 1)))
        require(fits, f"the labels must have shape {[*self._tokens, 1]}")
        if self._real_rows is not None:
            grid = expect_shape(reshape(label.value, label.value.shape[:2]), self._tokens)
            return cast(take_rows(flatten(grid), self._real_rows), INDEX)
        if label.lod:
            self.offsets = same_offsets(self.offsets, label.lod[-1])
        return cast(reshape(label.value, self._tokens), INDEX)

    def unpack(self, column: Value) -> LoDValue:
        """One number for each real token, laid out like the input, with zeros in the padding."""
        if self._real_rows is None:
            return LoDValue(column, self._lod)
        batch, steps = self._tokens
        return LoDValue(reshape(spread_rows(column, self._real_rows, batch * steps), self._tokens))


@fluid_op("linear_chain_crf", output="LogLikelihood")
def _linear_chain_crf(Emission: LoDValue, Transition: Value, Label: LoDValue, Length: Value | None = None) -> Value:
    chains = _Chains(Emission, Length)
    labels = chains.pack(Label)
    return expand_dims(crf_cost(chains.scores, Transition, labels, chains.offsets)[0], 1)


def linear_chain_crf(
    input: Variable, label: Variable, param_attr: AttrSpec = None, length: Variable | None = None
) -> Variable:
    """Each sequence's negative log-likelihood of `label`, with shape [sequences, 1].

    `input` holds unnormalized tag scores: [rows, D] with a LoD, or [N, S, D] padded, with each
    sequence's `length`. The layer's parameter is [D + 2, D]: start weights, end weights, then
    `w[from, to]`. A score of -inf forbids a tag or a move.
    """
    require_variable("linear_chain_crf", input=input)
    if (tags := input.shape[-1]) < 1:
        raise fail(f"linear_chain_crf needs a known number of tags on the last axis of {input.describe()}")
    layer = Layer("linear_chain_crf")
    transition = layer.parameter(param_attr, [tags + 2, tags], input.dtype)
    inputs = {"Emission": input, "Transition": transition, "Label": label, "Length": length}
    return layer.op("linear_chain_crf", inputs, output="LogLikelihood")


@fluid_op("crf_decoding", output="ViterbiPath")
def _crf_decoding(
    Emission: LoDValue, Transition: Value, Label: LoDValue | None = None, Length: Value | None = None
) -> LoDValue:
    chains = _Chains(Emission, Length)
    labels = None if Label is None else chains.pack(Label)
    path = viterbi(chains.scores, Transition, chains.offsets)
    return chains.unpack(path if labels is None else cast(equal(path, expand_dims(labels, 1)), INDEX))


def crf_decoding(
    input: Variable, param_attr: AttrSpec, label: Variable | None = None, length: Variable | None = None
) -> Variable:
    """The best tag sequences: [rows, 1] with the input's LoD, or [N, S] padded with 0.

    `param_attr` names the parameter of `linear_chain_crf`. With `label`, the result is 1 where the
    decoded tag is right and 0 elsewhere.
    """
    layer = Layer("crf_decoding")
    name = to_attr(param_attr).name
    if name is None or not layer.program.global_block().has_var(name):
        raise fail(f"crf_decoding needs the name of an existing CRF parameter, not {name!r}")
    inputs = {"Emission": input, "Transition": name, "Label": label, "Length": length}
    return layer.op("crf_decoding", inputs, output="ViterbiPath")
