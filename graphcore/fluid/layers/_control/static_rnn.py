"""Recurrences over the first axis of dense tensors, whose step is a block of the user's own."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from graphcore.dtypes import VarType
from graphcore.errors import ProgramError, fail, wrong_type
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._control.nests import flatten, map_structure, pack_sequence_as
from graphcore.fluid.layers._control.sub_blocks import adding_to, computed_outside, sub_block
from graphcore.fluid.layers._elementwise.arithmetic import cast, elementwise_mul
from graphcore.fluid.layers._sequence.cells import RNNCell
from graphcore.fluid.layers._sequence.padding import sequence_mask
from graphcore.fluid.layers._tensor.creation import assign, fill_constant_batch_size_like
from graphcore.fluid.layers._tensor.joining import concat
from graphcore.fluid.layers._tensor.shapes import reshape, shape, transpose, unsqueeze
from graphcore.fluid.layers._tensor.slicing import reverse
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.block import Block
from graphcore.program.operator import walk
from graphcore.program.rollback import undone_on_error
from graphcore.program.variable import Variable


class StepRNN:
    """What StaticRNN and DynamicRNN share: one block, in which inputs, memories and outputs are named."""

    def __init__(self, kind: str, name: str | None) -> None:
        self._layer, self._stage = LayerCall(kind, name), "new"
        self._inputs: list[Variable] = []
        self._outputs: list[Variable] = []
        self._memories: dict[str, Variable | None] = {}  # each one's next value

    def _error(self, problem: str) -> ProgramError:
        return fail(f"{type(self).__name__}: {problem}")

    @contextlib.contextmanager
    def _describing(self) -> Iterator[None]:
        if self._stage != "new":
            raise self._error("its step can be described only once")
        self._stage, self._outer = "inside", self._layer.program.current_block()
        try:
            with undone_on_error():
                yield
        except BaseException:
            self._stage = "failed"
            raise
        self._stage = "done"

    def _outside(self, method: str = "", after_input: bool = False) -> contextlib.AbstractContextManager[None]:
        """Layers called in this run once, before the first step."""
        if self._stage != "inside":
            raise self._error(f"{method} must be called inside the block that describes a step")
        if after_input and not self._inputs:
            raise self._error(f"call step_input before {method}")
        return adding_to(self._outer)

    def _remember(self, memory: Variable) -> Variable:
        self._memories[memory.name] = None
        return memory

    def _update(self, memory: Variable, new: Variable) -> None:
        with self._outside("update_memory"):
            require_variable("update_memory", memory=memory, **{"its next value": new})
        if memory.name not in self._memories:
            raise self._error(f"{memory.name!r} did not come from its memory()")
        self._memories[memory.name] = new

    def _updates(self) -> list[Variable]:
        if not self._inputs:
            raise self._error("the step never calls step_input")
        updates = [new for new in self._memories.values() if new is not None]
        if len(updates) < len(self._memories):
            raise self._error("each memory needs a call of update_memory")
        return updates

    def __call__(self) -> Any:
        """The output, or a list if there are several."""
        if self._stage != "done" or not self._outputs:
            raise self._error("it has results only after a block that calls output")
        return self._outputs[0] if len(self._outputs) == 1 else list(self._outputs)


class StaticRNN(StepRNN):
    """`with rnn.step():` describes one step. Inputs and outputs are [steps, ...]."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__("static_rnn", name)
        self._initial: list[Variable] = []
        self._step_names: dict[str, str] = {}  # for each variable given to step_input

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        with self._describing(), sub_block(self._finish):
            yield
            self._hide_wholes_as_fluid_does()
            self._states = [self._passed_on(new).name for new in self._updates()]

    def _hide_wholes_as_fluid_does(self) -> None:
        ops = walk(self._layer.program.current_block().ops)
        readers = [op for op in ops if not self._step_names.keys().isdisjoint(op.input_arg_names)]
        if readers and follows_fluid("gives a StaticRNN only the current step of what step_input was given"):
            for op in readers:
                op.inputs = {slot: [self._step_names.get(n, n) for n in names] for slot, names in op.inputs.items()}

    def _passed_on(self, x: Variable) -> Variable:
        return self._layer.op("rnn_memory_helper", {"X": x})

    def _finish(self, block: Block, reads: list[str], writes: list[str]) -> None:
        inputs = {"inputs": self._inputs, "initial_states": self._initial, "parameters": reads}
        scopes = self._outer.create_var(type=VarType.STEP_SCOPES)
        outputs = {"outputs": self._outputs, "step_scopes": scopes, "Out": writes or None}
        links = {"ex_states": list(self._memories), "states": self._states, "has_states": bool(self._states)}
        self._outer.append_op("recurrent", inputs, outputs, {"sub_block": block, **links})

    def step_input(self, x: Variable) -> Variable:
        """`x[t]`, at step t."""
        with self._outside("step_input"):
            require_variable("StaticRNN.step_input", x=x)
            if len(x.shape) < 2:
                raise self._error(f"{x.describe()} needs an axis of steps, and at least one more")
            if any(-1 != each.shape[0] != x.shape[0] != -1 for each in self._inputs):
                raise self._error(f"{x.describe()} does not have as many steps as the inputs before it")
            whole = assign(x)  # a step hides the whole that it is named after, so `x` itself stays in sight
        self._inputs.append(whole)
        self._step_names[x.name] = whole.name
        return self._layer.program.current_block().create_var(name=whole.name, shape=x.shape[1:], dtype=x.dtype)

    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        batch_ref: Variable | None = None,
        init_value: float = 0.0,
        init_batch_dim_idx: int = 0,
        ref_batch_dim_idx: int = 1,
    ) -> Variable:
        """A state that starts as `init`, or as `init_value` in `shape` with the batch size of `batch_ref`.

        If `batch_ref` is a step input, `ref_batch_dim_idx` counts the axis of steps too.
        """
        with self._outside("memory"):
            if init is None:
                if shape is None or not isinstance(batch_ref, Variable):
                    raise self._error("memory needs init, or else shape and batch_ref")
                axes = ref_batch_dim_idx, init_batch_dim_idx
                init = fill_constant_batch_size_like(batch_ref, shape, batch_ref.dtype, init_value, *axes)
            require_variable("StaticRNN.memory", init=init)
        self._initial.append(computed_outside(init, self._outer))
        memory = self._layer.temporary()
        memory.layout = init.layout
        return self._remember(memory)

    def update_memory(self, mem: Variable, var: Variable) -> None:
        """Make `var` the next step's `mem`."""
        self._update(mem, var)

    def step_output(self, o: Variable) -> None:
        """Stack each step's `o` into an output."""
        self._outside("step_output", after_input=True)
        one, steps = self._passed_on(o), self._inputs[0].shape[0]
        self._outputs.append(self._outer.create_var(name=one.name, shape=[steps, *one.shape], dtype=one.dtype))

    def output(self, *outputs: Variable) -> None:
        """`step_output` for each."""
        for each in outputs:
            self.step_output(each)


def swap_batch_and_time(x: Variable) -> Variable:
    return transpose(x, [1, 0, *range(2, len(x.shape))])


def blend(mask: Variable, chosen: Variable, other: Variable) -> Variable:
    """`chosen` where the mask, which spans the leading axes, is one, and `other` where it is zero."""
    if chosen.layout.dtype == bool:
        return cast(blend(mask, cast(chosen, "int32"), cast(other, "int32")), "bool")
    mask = cast(mask, chosen.dtype)
    return elementwise_mul(chosen, mask, axis=0) + elementwise_mul(other, 1 - mask, axis=0)


def rnn(
    cell: RNNCell,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Variable | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Call `cell` on each step of `inputs`, [batch, steps, ...], and return its outputs and its last states.

    Each may be a nest of Variables. Past a `sequence_length` the states stay as they are; the outputs are not zeroed.
    """

    def in_order(x: Variable) -> Variable:
        return reverse(x, 0) if is_reverse else x

    def last(initial: Variable, states: Variable) -> Variable:
        return concat([unsqueeze(initial, 0), states[-1:]])[-1]  # there may be no step

    for x in flatten(inputs):
        if not isinstance(x, Variable) or len(x.shape) < 2:
            raise wrong_type(f"rnn: inputs must be Variables with axes for the batch and the steps, not {x!r}")
    if initial_states is None:
        initial_states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=int(time_major))
    inputs = inputs if time_major else map_structure(swap_batch_and_time, inputs)
    if sequence_length is not None:
        steps, dtype = shape(flatten(inputs)[0])[0], flatten(initial_states)[0].dtype
        masks = in_order(swap_batch_and_time(sequence_mask(reshape(sequence_length, [-1]), steps, dtype)))
    inputs, loop = map_structure(in_order, inputs), StaticRNN()
    with loop.step():
        items, states = map_structure(loop.step_input, inputs), map_structure(loop.memory, initial_states)
        outputs, new_states = cell.call(items, map_structure(lambda x: x, states), **kwargs)  # it may change its nest
        if sequence_length is not None:
            mask = loop.step_input(masks)
            new_states = map_structure(lambda new, old: blend(mask, new, old), new_states, states)
        map_structure(loop.update_memory, states, new_states)
        loop.output(*flatten([outputs, new_states]))
    outputs, all_states = pack_sequence_as([outputs, new_states], flatten(loop()))
    outputs = map_structure(in_order, outputs)
    last_states = pack_sequence_as(new_states, list(map(last, flatten(initial_states), flatten(all_states))))
    return outputs if time_major else map_structure(swap_batch_and_time, outputs), last_states
