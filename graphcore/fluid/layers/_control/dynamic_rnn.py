"""A recurrence over sequences of different lengths, with no padding. The batch shrinks as sequences end."""

import contextlib
from collections.abc import Iterator, Sequence

from graphcore.dtypes import DTypeSpec
from graphcore.fluid._layer_call import require_variable
from graphcore.fluid.layers._control import rank_tables
from graphcore.fluid.layers._control.arrays import array_read, array_write, create_array
from graphcore.fluid.layers._control.loops import While
from graphcore.fluid.layers._control.static_rnn import StepRNN
from graphcore.fluid.layers._control.sub_blocks import computed_outside
from graphcore.fluid.layers._elementwise.comparisons import less_than
from graphcore.fluid.layers._tensor.creation import assign, fill_constant, fill_constant_batch_size_like, increment
from graphcore.program.block import Block
from graphcore.program.operator import Role
from graphcore.program.variable import Parameter, Variable


def _is_in_batch_order(init: Variable, block: Block) -> bool:
    """False if it has been sorted, or is made only of constants and parameters and so belongs to no sequence."""
    require_variable("DynamicRNN.memory", init=init)
    sources, has_rows = {init.name}, False
    for op in reversed(block.ops):
        if op.role is Role.OPTIMIZE or sources.isdisjoint(op.output_arg_names):
            continue
        if op.type == "reorder_lod_tensor_by_rank":
            return False
        sources.difference_update(op.output_arg_names)
        if op.type in ("array_to_lod_tensor", "assign_value", "py_func"):  # the first undoes an earlier sorting
            has_rows = True
        elif not op.type.startswith("fill_"):
            sources.update(op.input_arg_names)
    return has_rows or not all(isinstance(block.find(name), Parameter) for name in sources)


class DynamicRNN(StepRNN):
    """`with rnn.block():` describes one step. It sees the sequences that are still running, longest first."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__("dynamic_rnn", name)
        self._stores: list[Variable] = []

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        with self._describing():
            self.step_idx, going = fill_constant([1], "int64", 0), fill_constant([1], "bool", False)
            with While(going).block():
                yield
                for store, new in zip(self._stores, self._updates(), strict=True):
                    assign(new, store)
                with self._outside():
                    steps = rank_tables.max_sequence_len(self.lod_rank_table)
                    less_than(self.step_idx, steps, cond=going)
                less_than(increment(self.step_idx), steps, cond=going)
            self._outputs = [rank_tables.array_to_lod_tensor(array, self.lod_rank_table) for array in self._outputs]

    def step_input(self, x: Variable, level: int = 0) -> Variable:
        """The current member of each running sequence. All inputs must have the first one's lengths on its `level`."""
        with self._outside("step_input"):
            if not self._inputs:
                self.lod_rank_table = rank_tables.lod_rank_table(x, level)
            steps = rank_tables.lod_tensor_to_array(x, self.lod_rank_table)
        self._inputs.append(x)
        # This drops nothing, but shows the compiler that there are as many rows as in the memories.
        return rank_tables.shrink_memory(array_read(steps, self.step_idx), self.step_idx, self.lod_rank_table)

    def static_input(self, x: Variable) -> Variable:
        """For each running sequence, its own row of `x` or, if that has a LoD, its own whole sequence."""
        with self._outside("static_input", after_input=True):
            ranked = rank_tables.reorder_lod_tensor_by_rank(x, self.lod_rank_table)
        return rank_tables.shrink_memory(ranked, self.step_idx, self.lod_rank_table)

    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        value: float = 0.0,
        need_reorder: bool | None = None,
        dtype: DTypeSpec = "float32",
    ) -> Variable:
        """A state that starts as `init`, or as rows of `shape` that hold `value`.

        Each sequence starts from its own row of `init`. With `need_reorder=False`, or if `init` comes from
        `reorder_lod_tensor_by_rank`, the rows are taken to be sorted already, longest sequence first.
        """
        with self._outside("memory", after_input=True):
            if isinstance(init, Variable):
                init = computed_outside(init, self._outer)
            if init is None:
                if shape is None:
                    raise self._error("memory needs init or shape")
                init = fill_constant_batch_size_like(self._inputs[0], [-1, *shape], dtype, value)
            elif _is_in_batch_order(init, self._outer) if need_reorder is None else need_reorder:
                init = rank_tables.reorder_lod_tensor_by_rank(init, self.lod_rank_table)
            self._stores.append(assign(init))
        return self._remember(rank_tables.shrink_memory(self._stores[-1], self.step_idx, self.lod_rank_table))

    def update_memory(self, ex_mem: Variable, new_mem: Variable) -> None:
        """Make `new_mem` the next step's `ex_mem`."""
        self._update(ex_mem, new_mem)

    def output(self, *outputs: Variable) -> None:
        """Collect these, which have a row for each running sequence, into sequences like the input's."""
        for each in outputs:
            with self._outside("output"):
                require_variable("DynamicRNN.output", output=each)
                array = create_array(each.dtype)
            self._outputs.append(array_write(each, self.step_idx, array))
