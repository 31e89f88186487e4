"""A decoder that follows one sequence for each row, and the helpers that choose its next inputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

from graphcore.fluid._layer_call import require_variable
from graphcore.fluid.layers._control.decoding import Decoder
from graphcore.fluid.layers._control.nests import map_structure
from graphcore.fluid.layers._control.static_rnn import swap_batch_and_time
from graphcore.fluid.layers._elementwise.activations import softmax
from graphcore.fluid.layers._elementwise.arithmetic import cast
from graphcore.fluid.layers._sequence.cells import RNNCell
from graphcore.fluid.layers._tensor.creation import fill_constant_batch_size_like
from graphcore.fluid.layers._tensor.indexing import gather
from graphcore.fluid.layers._tensor.sampling import sampling_id
from graphcore.fluid.layers._tensor.searching import argmax
from graphcore.fluid.layers._tensor.shapes import squeeze
from graphcore.fluid.layers._tensor.slicing import pad
from graphcore.program.variable import Variable


class DecodeHelper:
    """Subclasses define `initialize` and `next_inputs`, and `sample` if they want other than the likeliest token."""

    def initialize(self) -> tuple[Any, Variable]:
        """The first inputs, and whether each sequence is finished already."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize()")

    def sample(self, time: Variable, outputs: Variable, states: Any) -> Variable:
        """A token for each row of logits."""
        return argmax(outputs, axis=-1)

    def next_inputs(self, time: Variable, outputs: Any, states: Any, sample_ids: Variable) -> tuple[Variable, Any, Any]:
        """Whether each sequence is finished, and the next inputs and states."""
        raise NotImplementedError(f"{type(self).__name__} must define next_inputs(time, outputs, states, sample_ids)")


class TrainingHelper(DecodeHelper):
    """Feeds the steps of `inputs`, [batch, steps, ...], whatever was sampled."""

    def __init__(self, inputs: Any, sequence_length: Variable, time_major: bool = False) -> None:
        def with_spare_step(x: Variable) -> Variable:
            """The last step asks for next inputs too."""
            require_variable("TrainingHelper", inputs=x, sequence_length=sequence_length)
            return pad(x if time_major else swap_batch_and_time(x), [0, 1, *[0, 0] * (len(x.shape) - 1)])

        self.inputs, self.sequence_length, self.time_major = inputs, sequence_length, time_major
        self._steps = map_structure(with_spare_step, inputs)

    def initialize(self) -> tuple[Any, Variable]:
        return map_structure(lambda x: x[0], self._steps), self.sequence_length <= 0

    def next_inputs(self, time: Variable, outputs: Any, states: Any, sample_ids: Variable) -> tuple[Variable, Any, Any]:
        following = time + 1
        inputs = map_structure(lambda x: squeeze(gather(x, following), [0]), self._steps)
        return cast(self.sequence_length, "int64") <= following, inputs, states


class GreedyEmbeddingHelper(DecodeHelper):
    """Feeds the embedding of the likeliest token, from `start_tokens`, [batch], until `end_token`."""

    def __init__(self, embedding_fn: Callable[[Variable], Any], start_tokens: Variable, end_token: int) -> None:
        self.embedding_fn, self.start_tokens, self.end_token = embedding_fn, start_tokens, end_token

    def initialize(self) -> tuple[Any, Variable]:
        finished = cast(fill_constant_batch_size_like(self.start_tokens, [-1], "int64", 0), "bool")
        return self.embedding_fn(self.start_tokens), finished

    def next_inputs(self, time: Variable, outputs: Any, states: Any, sample_ids: Variable) -> tuple[Variable, Any, Any]:
        return sample_ids == self.end_token, self.embedding_fn(sample_ids), states


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Feeds the embedding of a token drawn from the softmax of the logits over `softmax_temperature`."""

    def __init__(
        self,
        embedding_fn: Callable[[Variable], Any],
        start_tokens: Variable,
        end_token: int,
        softmax_temperature: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding_fn, start_tokens, end_token)
        self.softmax_temperature, self.seed = softmax_temperature, seed

    def sample(self, time: Variable, outputs: Variable, states: Any) -> Variable:
        logits = outputs if self.softmax_temperature is None else outputs / self.softmax_temperature
        return sampling_id(softmax(logits), seed=self.seed or 0)


class BasicDecoder(Decoder):
    """Calls the cell and then `output_fn`, and leaves the choice of tokens and next inputs to `helper`."""

    class OutputWrapper(NamedTuple):
        cell_outputs: Any
        sample_ids: Variable

    def __init__(self, cell: RNNCell, helper: DecodeHelper, output_fn: Callable[[Any], Any] | None = None) -> None:
        self.cell, self.helper, self.output_fn = cell, helper, output_fn

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Variable]:
        inputs, finished = self.helper.initialize()
        return inputs, initial_cell_states, finished

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Variable]:
        outputs, states = self.cell(inputs, states, **kwargs)
        outputs = self.output_fn(outputs) if self.output_fn else outputs
        ids = self.helper.sample(time=time, outputs=outputs, states=states)
        finished, inputs, states = self.helper.next_inputs(time=time, outputs=outputs, states=states, sample_ids=ids)
        return self.OutputWrapper(outputs, ids), states, inputs, finished
