"""Programs, and the default pair that layers add to."""

from __future__ import annotations

import contextlib
import copy
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from graphcore.errors import fail, wrong_type
from graphcore.program.block import Block
from graphcore.program.defaults import Default
from graphcore.program.drawing import to_dot, to_svg
from graphcore.program.dry_runs import DryRuns
from graphcore.program.loaded_weights import LoadedWeights
from graphcore.program.operator import EMPTY, ROLE_NUMBERS, Operator, OpRole, Role, role_of
from graphcore.program.pruning import Target, keep_only, names_and_ops, prune
from graphcore.program.variable import Parameter, Variable

if TYPE_CHECKING:
    import networkx


class FileFormat(NamedTuple):
    describe: Callable[[Program], Any]
    parse: Callable[[bytes, str], Program]


class Program:
    """A computation, described op by op. Nothing is computed until an Executor runs it."""

    _first_seed = 0
    # The file formats stand on programs, so the public API supplies this.
    file_format: ClassVar[FileFormat]

    def __init__(self) -> None:
        # Whatever was compiled from the program as it stands. Any change starts a new, empty dict.
        self.compiled: dict[Any, Any] = {}
        self.dry_runs = DryRuns()
        self.blocks = [Block(self)]
        self.current_block_idx = 0
        self.role = Role.FORWARD
        self.name_scope = ""
        self._random_seed = self._first_seed
        self.op_count = 0
        # The numbers of the ops that `fluid.gradients` added, which are part of the model and not of its training.
        self.model_gradients: set[int] = set()
        # The loaders that feed each run, and the inputs and outputs if this is an inference model.
        self.readers: list[Any] = []
        self.feed_names: list[str] = []
        self.fetch_names: list[str] = []
        # Where its layers compute otherwise than Fluid would, which matters to weights that Fluid trained.
        self.departures: list[str] = []
        self.loaded_weights: LoadedWeights | None = None
        # Called just before each run commits. The copy that one rank runs agrees with the other ranks here.
        self.confirm: Callable[[], None] | None = None

    def changed(self) -> None:
        self.compiled = {}

    def new_op_uid(self) -> int:
        self.op_count += 1
        return self.op_count

    @property
    def random_seed(self) -> int:
        """Makes the program's random numbers repeatable. Zero, the default, leaves them unpredictable."""
        return self._random_seed

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        self._random_seed = operator.index(seed)
        self.changed()

    def global_seed(self, seed: int = 0) -> None:
        """Set the `random_seed` of this program, and of all that are made from now on."""
        self.random_seed = seed
        Program._first_seed = self.random_seed

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def global_block(self) -> Block:
        return self.blocks[0]

    def current_block(self) -> Block:
        """The block that layers add their ops to."""
        return self.blocks[self.current_block_idx]

    def _create_block(self, parent_idx: int | None = None) -> Block:
        """Start a block inside that one, or else the current one, until `_rollback`."""
        self.blocks.append(Block(self, len(self.blocks), self.current_block_idx if parent_idx is None else parent_idx))
        self.current_block_idx = len(self.blocks) - 1
        return self.blocks[-1]

    def _rollback(self) -> None:
        self.current_block_idx = self.current_block().parent_idx

    def block(self, index: int) -> Block:
        return self.blocks[index]

    def list_vars(self) -> Iterator[Variable]:
        return iter([variable for block in self.blocks for variable in block.vars.values()])

    def all_ops(self) -> Iterator[Operator]:
        """The ops of every block."""
        return (op for block in self.blocks for op in block.ops)

    def declares(self, name: str) -> bool:
        """Whether any block has a variable of that name."""
        return any(block.has_var(name) for block in self.blocks)

    def all_parameters(self) -> list[Parameter]:
        return self.global_block().all_parameters()

    @contextlib.contextmanager
    def role_guard(self, role: Role) -> Iterator[None]:
        """Give the ops added inside the block this role."""
        old, self.role = self.role, role
        try:
            yield
        finally:
            self.role = old

    @property
    def _current_role(self) -> OpRole:
        return OpRole(ROLE_NUMBERS[self.role])

    @_current_role.setter
    def _current_role(self, number: int) -> None:
        self.role = role_of(number)

    _op_role = _current_role

    def _optimized_guard(self, param_and_grads: object) -> contextlib.AbstractContextManager[None]:
        """For updates of your own, such as weight decay, which a clone for testing should not have."""
        return self.role_guard(Role.OPTIMIZE)

    def _lr_schedule_guard(self, is_with_opt: bool = False) -> contextlib.AbstractContextManager[None]:
        return self.role_guard(Role.OPTIMIZE)

    def _backward_role_guard(self) -> contextlib.AbstractContextManager[None]:
        return self.role_guard(Role.BACKWARD)

    def clone(self, for_test: bool = False) -> Program:
        """An independent copy. One `for_test` does not train, and its layers are in test mode.

        Of the gradient ops, it keeps those that `fluid.gradients` asked for.
        """
        # Regularizers are the user's objects. The rest never change, and copying them would take half of the time.
        shared: list[object] = [parameter.regularizer for parameter in self.all_parameters()]
        shared += [part for variable in self.list_vars() for part in (variable.layout, variable.site)]
        shared += [op.site for op in self.all_ops()]
        clone = copy.deepcopy(self, {id(each): each for each in shared})
        if for_test:
            for block in clone.blocks:
                _keep_forward(block)
            for op in clone.all_ops():
                op.set_test_mode()
        return clone

    def _inference_optimize(self, prune_read_op: bool = True) -> Program:
        """A copy in test mode. With `prune_read_op`, it takes feeds in place of its loaders' batches."""
        clone = self.clone()
        clone.readers = [] if prune_read_op else clone.readers
        for op in clone.all_ops():
            op.set_test_mode()
        return clone

    def _version(self) -> int:
        return int(self.desc._version())

    def _sync_with_cpp(self) -> None:
        """A `desc` is a view, so there is nothing to bring up to date."""

    def _prune(self, targets: Target | Sequence[Target]) -> Program:
        """A copy with only what these variables, names or ops need."""
        return self._prune_with_input([], targets)

    def _prune_with_input(self, feeded_var_names: str | Sequence[str], targets: Target | Sequence[Target]) -> Program:
        """As `_prune`, less the ops that compute the variables that will be fed."""
        clone = self.clone()
        block = clone.global_block()
        fed = [feeded_var_names] if isinstance(feeded_var_names, str) else list(feeded_var_names)
        names, roots = names_and_ops([targets] if isinstance(targets, Target) else targets)
        for name in (*fed, *names):
            block.var(name)
        keep_only(block, prune(block, names, roots, given=fed).ops, [*fed, *names])
        clone.readers = [each for each in clone.readers if any(block.has_var(x.name) for x in each.variables)]
        return clone

    @property
    def desc(self) -> Any:
        """The program as a file: `program.desc.serialize_to_string()`."""
        return Program.file_format.describe(self)

    @staticmethod
    def parse_from_string(binary_str: bytes) -> Program:
        """The program in the bytes of a `__model__` or .pdmodel file."""
        return Program.file_format.parse(binary_str, "the program")

    def to_networkx(self) -> networkx.MultiDiGraph[Operator]:
        """The flow of data: ops are the nodes, and an edge's key names the variable that it carries."""
        import networkx  # slow to import, and few programs need it

        graph: networkx.MultiDiGraph[Operator] = networkx.MultiDiGraph()
        writers: dict[str, Operator] = {}
        for op in self.global_block().ops:
            graph.add_node(op)
            for name in filter(writers.__contains__, op.input_arg_names):
                graph.add_edge(writers[name], op, name)
            writers.update((name, op) for name in op.output_arg_names if name != EMPTY)
        return graph

    def to_dot(self) -> str:
        """The program in Graphviz's DOT language, with a cluster for each sub-block."""
        return to_dot(self.global_block())

    def _repr_svg_(self) -> str | None:
        return to_svg(self.global_block())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"compiled": {}}

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        return "\n".join(block.to_string(throw_on_error, with_details) for block in self.blocks)

    def __repr__(self) -> str:
        return self.to_string()


def _keep_forward(block: Block) -> None:
    """Drop the ops that train, and the variables that only they used."""

    def mentioned() -> set[str]:
        return {name for op in block.ops for name in (*op.input_arg_names, *op.output_arg_names)}

    before = mentioned()
    block.ops = list(_without_training(block))
    for name in before - mentioned():
        if name in block.vars and not (isinstance(block.vars[name], Parameter) or block.vars[name].is_data):
            del block.vars[name]


def _without_training(block: Block) -> Iterator[Operator]:
    from_gradients: set[str] = set()
    for op in block.ops:
        is_gradient = op.uid in block.program.model_gradients
        if is_gradient or not from_gradients.isdisjoint(op.input_arg_names):
            if any(isinstance(block.find(name), Parameter) for name in op.output_arg_names):
                continue  # an update written by hand
            from_gradients.update(op.output_arg_names)
        if is_gradient or op.role not in (Role.BACKWARD, Role.OPTIMIZE):
            yield op


_main_program, _startup_program = Default(Program()), Default(Program())


def default_main_program() -> Program:
    """The program that layers add their ops to."""
    return _main_program.get()


def default_startup_program() -> Program:
    """The program that initializes the parameters. Run it once, first."""
    return _startup_program.get()


def switch_main_program(program: Program) -> Program:
    """Make this the default main program, and return the old one."""
    old = _main_program.get()
    _main_program.set(program)
    return old


def switch_startup_program(program: Program) -> Program:
    """Make this the default startup program, and return the old one."""
    old = _startup_program.get()
    _startup_program.set(program)
    return old


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Make these the default programs inside the block. Threads with no guard of their own follow the main thread."""
    new = main_program, startup_program or _startup_program.get()
    for program in new:
        if not isinstance(program, Program):
            raise wrong_type(f"program_guard takes Programs, not {type(program).__name__}")
    with _main_program.guard(new[0]), _startup_program.guard(new[1]):
        yield


@contextlib.contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Label the ops added inside the block, for printing. Variable names do not change."""
    if not prefix:
        raise fail("name_scope needs a prefix")
    program = _main_program.get()
    old, program.name_scope = program.name_scope, f"{program.name_scope}/{prefix}"
    try:
        yield
    finally:
        program.name_scope = old
