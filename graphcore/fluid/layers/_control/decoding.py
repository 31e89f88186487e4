"""Generating sequences: `dynamic_decode` repeats a decoder's step until every sequence has finished."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphcore.errors import fail
from graphcore.fluid._layer_call import require_variable
from graphcore.fluid.layers._control.arrays import array_write, create_array, tensor_array_to_tensor
from graphcore.fluid.layers._control.beams import gather_tree
from graphcore.fluid.layers._control.loops import while_loop
from graphcore.fluid.layers._control.nests import flatten, map_structure
from graphcore.fluid.layers._control.static_rnn import blend, swap_batch_and_time
from graphcore.fluid.layers._control.sub_blocks import adding_to
from graphcore.fluid.layers._elementwise.activations import log_softmax
from graphcore.fluid.layers._elementwise.arithmetic import cast, clip, elementwise_add
from graphcore.fluid.layers._elementwise.comparisons import logical_and, logical_not, logical_or
from graphcore.fluid.layers._sequence.cells import RNNCell
from graphcore.fluid.layers._tensor import shapes
from graphcore.fluid.layers._tensor.creation import assign, fill_constant, zeros_like
from graphcore.fluid.layers._tensor.indexing import gather
from graphcore.fluid.layers._tensor.reductions import cumsum, reduce_all
from graphcore.fluid.layers._tensor.searching import topk
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.program import default_main_program
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import is_float


class Decoder:
    """Subclasses define `initialize` and `step`. Inputs, states and outputs may be nests of Variables."""

    # Set by a decoder that moves sequences between places, and so keeps `finished` and `lengths` in its states.
    tracks_own_finished = False

    def initialize(self, inits: Any) -> tuple[Any, Any, Variable]:
        """The first inputs and states, and whether each sequence is finished already."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize(inits)")

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Variable]:
        """This step's outputs, the next states and inputs, and whether each sequence is finished."""
        raise NotImplementedError(f"{type(self).__name__} must define step(time, inputs, states)")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Variable) -> tuple[Any, Any]:
        """What to return, given the outputs of all steps as [steps, batch, ...]."""
        return outputs, final_states


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """The decoder's outputs, [batch, steps, ...], its last states and, with `return_length`, each sequence's length.

    Steps are numbered from 0, and `max_step_num` is the number of the last that may run. With `impute_finished`,
    the states of a finished sequence stay as they are.
    """
    outer, arrays = default_main_program().current_block(), []
    inputs, states, finished = decoder.initialize(inits)
    tracked = getattr(decoder, "tracks_own_finished", False)
    moves_beams = isinstance(decoder, BeamSearchDecoder) and decoder.beam_size > 1
    if moves_beams and follows_fluid("leaves ends and lengths behind when a BeamSearchDecoder moves its beams"):
        tracked = False

    def going(time: Variable, finished: Variable, *_: Any) -> Variable:
        unfinished = logical_not(reduce_all(finished))
        return unfinished if max_step_num is None else logical_and(unfinished, time <= max_step_num)

    def step(time: Variable, finished: Variable, lengths: Variable, inputs: Any, states: Any) -> list[Any]:
        own = map_structure(lambda x: x, states)  # the decoder may change its nest
        outputs, new_states, new_inputs, ended = decoder.step(time, inputs, own, **kwargs)
        with adding_to(outer):
            arrays.append(map_structure(lambda x: create_array(x.dtype), outputs))
        map_structure(lambda x, array: array_write(x, time, array), outputs, arrays[0])
        if tracked:
            return [time + 1, ended, getattr(new_states, "lengths", lengths), new_inputs, new_states]
        if impute_finished:
            new_states = map_structure(lambda new, old: blend(finished, old, new), new_states, states)
        lengths = lengths + cast(logical_not(finished), "int64")
        finished = logical_or(ended, finished)
        if moves_beams and is_test:  # Fluid then keeps the decoder's flags and these in one variable
            new_states = new_states._replace(finished=finished)
        return [time + 1, finished, lengths, new_inputs, new_states]

    start = [fill_constant([1], "int64", 0), finished, zeros_like(cast(finished, "int64")), inputs, states]
    _, _, lengths, _, states = while_loop(going, step, map_structure(assign, start), is_test)
    outputs = map_structure(lambda array: tensor_array_to_tensor(array, axis=0, use_stack=True)[0], arrays[0])
    outputs, states = decoder.finalize(outputs, states, lengths)
    outputs = outputs if output_time_major else map_structure(swap_batch_and_time, outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest sequences for each row of the batch. Its result is ids: [batch, steps, beam].

    `embedding_fn` turns ids into the cell's inputs, and `output_fn` the cell's outputs into logits. Both see
    [batch, beam, ...], while the cell sees [batch * beam, ...]: use `tile_beam_merge_with_batch` on what else it reads.
    """

    tracks_own_finished = True
    kinf = 1e9  # stands in for infinity, since it can be multiplied by zero

    class OutputWrapper(NamedTuple):
        scores: Variable
        predicted_ids: Variable
        parent_ids: Variable

    class StateWrapper(NamedTuple):
        cell_states: Any
        log_probs: Variable
        finished: Variable
        lengths: Variable

    def __init__(
        self,
        cell: RNNCell,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[[Variable], Any] | None = None,
        output_fn: Callable[[Any], Variable] | None = None,
    ) -> None:
        if not isinstance(beam_size, int) or beam_size < 1:
            raise fail(f"beam_size must be a positive integer, not {beam_size!r}")
        self.cell, self.embedding_fn, self.output_fn = cell, embedding_fn, output_fn
        self.start_token, self.end_token, self.beam_size = start_token, end_token, beam_size

    @staticmethod
    def tile_beam_merge_with_batch(x: Variable, beam_size: int) -> Variable:
        """Each row of `x`, `beam_size` times over."""
        return _merged(_tiled(x, beam_size))

    # Subclasses written for Fluid call these by name.

    def _expand_to_beam_size(self, x: Variable) -> Variable:
        return _tiled(x, self.beam_size)

    def _merge_batch_beams(self, x: Variable) -> Variable:
        return _merged(x)

    def _split_batch_beams(self, x: Variable) -> Variable:
        return shapes.reshape(shapes.unsqueeze(x, 1), [-1, self.beam_size, *[0] * (len(x.shape) - 1)])

    def initialize(self, initial_cell_states: Any) -> tuple[Any, StateWrapper, Variable]:
        state, beam = flatten(initial_cell_states)[0], self.beam_size
        require_variable("BeamSearchDecoder", inits=state)
        cell_states = map_structure(self._expand_to_beam_size, initial_cell_states)
        self.batch_size = shapes.shape(state)[0]
        self._batch_rows = cumsum(fill_constant([self.batch_size, 1], "int64", 1), axis=0, exclusive=True)
        lengths = fill_constant([self.batch_size, beam], "int64", 0)
        ids, finished = lengths + self.start_token, cast(lengths, "bool")
        dtype = state.dtype if is_float(state.layout.dtype) else "float32"
        log_probs = cast(lengths, dtype) + self._only_first(beam)  # the beams start alike, so only one counts
        inputs = self.embedding_fn(ids) if self.embedding_fn else ids
        return inputs, self.StateWrapper(cell_states, log_probs, finished, lengths), finished

    def _only_first(self, count: int) -> Variable:
        return assign(np.array([0] + [-self.kinf] * (count - 1), "float32"))

    def _beam_search_step(
        self, time: Variable, logits: Variable, next_cell_states: Any, beam_state: StateWrapper
    ) -> tuple[OutputWrapper, StateWrapper]:
        beam, vocabulary = self.beam_size, logits.shape[-1]
        if len(logits.shape) != 3 or not 0 <= self.end_token < vocabulary:
            raise fail(f"logits must be [batch, beam, tokens] with the end token among them, not {logits.describe()}")
        # Only a beam's own best tokens can be among the best of all. A finished beam offers just the end token.
        width = min(beam, vocabulary)
        offered, tokens = topk(log_softmax(logits), width)
        offered = cast(clip(offered, -self.kinf, 0.0), beam_state.log_probs.dtype)
        offered = blend(beam_state.finished, zeros_like(offered) + self._only_first(width), offered)
        totals = elementwise_add(offered, beam_state.log_probs, axis=0)
        scores, chosen = topk(shapes.reshape(totals, [-1, beam * width]), beam)
        parents = chosen // width

        def rows(positions: Variable, per_batch_row: int) -> Variable:
            return shapes.reshape(elementwise_add(positions, self._batch_rows * per_batch_row), [-1])

        def inherited(x: Variable) -> Variable:
            if x.layout.dtype == bool:  # which Fluid cannot gather
                return cast(inherited(cast(x, "int32")), "bool")
            return self._split_batch_beams(gather(self._merge_batch_beams(x), parent_rows))

        parent_rows = rows(parents, beam)
        ids = shapes.reshape(gather(shapes.reshape(tokens, [-1]), rows(chosen, beam * width)), [-1, beam])
        finished = inherited(beam_state.finished)
        ids = blend(finished, zeros_like(ids) + self.end_token, ids)
        lengths = inherited(beam_state.lengths) + cast(logical_not(finished), "int64")
        state = self.StateWrapper(map_structure(inherited, next_cell_states), scores, ids == self.end_token, lengths)
        return self.OutputWrapper(scores, ids, parents), state

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Variable]:
        merged = map_structure(self._merge_batch_beams, (inputs, states.cell_states))
        outputs, cell_states = map_structure(self._split_batch_beams, self.cell(*merged, **kwargs))
        logits = self.output_fn(outputs) if self.output_fn else outputs
        found, state = self._beam_search_step(time, logits, cell_states, states)
        ids = found.predicted_ids
        return found, state, self.embedding_fn(ids) if self.embedding_fn else ids, state.finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Variable) -> tuple[Variable, Any]:
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states


def _tiled(x: Variable, times: int) -> Variable:
    return shapes.expand(shapes.unsqueeze(x, 1), [1, times, *[1] * (len(x.shape) - 1)])


def _merged(x: Variable) -> Variable:
    """The other sizes are copied at run time, since a state may grow from step to step."""
    return shapes.squeeze(shapes.reshape(x, [-1, 1, *[0] * (len(x.shape) - 2)]), [1])
