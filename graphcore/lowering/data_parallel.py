"""The data-parallel pass: from a program to the replica of it that one process runs, for all of its places.

Each place gets a copy of every op, and the places meet where the gradients are summed: in the graph, and then over the
MPI ranks. Only the first place's updates reach the scope, so pruning drops the others'. All this is one run, which
commits as a whole or not at all.

The pass works on ops, not on values, because an optimizer's lowering must already see that a summed gradient is a few
rows.
"""

import copy
import re
from collections.abc import Collection
from typing import NamedTuple

from graphcore.errors import error_at, unsupported
from graphcore.lowering.place_copies import PlaceCopy, on_place
from graphcore.program.block import Block
from graphcore.program.operator import EMPTY, Operator, Role, walk
from graphcore.program.program import Program
from graphcore.program.pruning import read_by_name
from graphcore.program.variable import Parameter, Variable
from graphcore_ops.ir.dtypes import is_float
from graphcore_runtime.distributed.ranks import World

# The whole gradient of a variable, or of such a gradient, as `backward` names it. The parts of a sum do not match.
_GRADIENT = re.compile(r"(.*?)(@GRAD(_\d+)?)+", re.DOTALL)
_SEED_STRIDE = 0x9E3779B97F4A7C15  # far from the seeds that people pick


class Strategy(NamedTuple):
    """Gradients are summed, or with `average` divided by the number of places and of ranks as well."""

    average: bool
    sync_batch_norm: bool
    loss_name: str | None


def joined(name: str) -> str:
    """The name of the variable that holds every place's value of this one, end to end."""
    return f"{name}@JOINED"


def trains(program: Program) -> bool:
    """Whether it computes the gradient of any state."""
    return any(map(_gradients, program.all_ops()))


def own_state(program: Program) -> list[str]:
    """The persistables that each place keeps for itself: those that only the model writes, such as statistics."""
    block = program.global_block()
    written = {name for op in block.ops if op.role is Role.FORWARD for name in op.output_arg_names}
    written -= {name for op in block.ops if op.role is not Role.FORWARD for name in op.output_arg_names}
    state = [x for x in block.vars.values() if x.persistable and not (isinstance(x, Parameter) and x.trainable)]
    return [variable.name for variable in state if variable.name in written]


def common_state(program: Program) -> list[str]:
    """The persistables that must be the same on all ranks: parameters, and what the optimizer reads."""
    block = program.global_block()
    read = {name for op in block.ops if op.role is Role.OPTIMIZE for name in op.input_arg_names}
    return [x.name for x in block.vars.values() if isinstance(x, Parameter) or (x.persistable and x.name in read)]


def replicate(program: Program, places: int, world: World | None, strategy: Strategy, fed: Collection[str]) -> Program:
    """A program that does the work of `places` places, and of one rank of `world`. Each place is fed `fed`."""
    replica = program.clone()
    replica.readers = []
    block = replica.global_block()
    _refuse_unsupported(block, strategy)
    if world:
        _vary_seeds(replica, world.rank)
        replica.confirm = world.agree_to_commit
    variables, kept, op_count = list(replica.list_vars()), own_state(replica), replica.op_count
    copies = [PlaceCopy(replica, variables, place, place * op_count, kept) for place in range(1, places)]
    replica.op_count *= places
    outer = [variable for variable in variables if variable.block is block]
    stages, from_loss = _stages(block), _gradients_of_loss(block, strategy.loss_name)
    block.ops = []
    for variable in outer:
        if variable.persistable and variable.name not in kept and variable.name not in fed:
            _hand_out(variable, places)
    for stage in stages:
        block.ops += [*stage, *(each.op(op) for each in copies for op in stage)]
        _combine(stage, places, world, strategy.average)
    if places > 1:
        for variable in outer:
            _join(variable, places, strategy.average and variable.name in from_loss)
    if world:
        _refuse_random_updates(block)
    return replica


def _refuse_unsupported(block: Block, strategy: Strategy) -> None:
    for op in walk(block.ops):
        if op.block is not block and (found := _gradients(op)):
            raise unsupported(f"on several ranks or places, computing {found[0]!r} inside a loop or branch")
        is_frozen = any(map(op.attrs.get, ("is_test", "use_global_stats")))
        if strategy.sync_batch_norm and op.type in ("batch_norm", "inplace_abn") and not is_frozen:
            raise unsupported("BuildStrategy.sync_batch_norm on several ranks or places")


def _vary_seeds(replica: Program, rank: int) -> None:
    for op in replica.all_ops():
        if op.draws_random_numbers and op.attrs.get("seed"):
            op.attrs["seed"] += rank * _SEED_STRIDE
    if replica.random_seed:
        replica.random_seed += rank * _SEED_STRIDE


def _stages(block: Block) -> list[list[Operator]]:
    """The ops, cut wherever one reads a gradient of the stage so far, so that as many as possible travel together."""
    stages: list[list[Operator]] = []
    pending: set[str] = set()
    for op in block.ops:
        if not stages or not pending.isdisjoint(read_by_name(op)):
            stages.append([])
            pending.clear()
        stages[-1].append(op)
        pending.update(_gradients(op))
    return stages


def _combine(stage: list[Operator], places: int, world: World | None, average: bool) -> None:
    """Append the ops that give every place the same gradients.

    Between ranks, moving statistics go along, which keeps the scopes of all ranks the same.
    """
    block = stage[0].block
    gradients = {name: block.var(name) for op in stage for name in _gradients(op)}
    if places > 1:
        for name, variable in gradients.items():
            _append(variable, "sum", [on_place(name, place) for place in range(places)], name)
            if average:
                _append(variable, "divide_among_places", [name], name, places=places)
    if world:
        divisors = dict.fromkeys(gradients, world.size if average else 1)
        divisors |= {name: world.size for op in stage for name in _statistics(op)}
        if names := list(divisors):
            attrs = {"world": world, "divisors": list(divisors.values()), "label": ", ".join(names)}
            block.ops.append(Operator(block, "exchange", {"X": names}, {"Out": names}, attrs, stage[-1].site))
    for variable in gradients.values():
        _hand_out(variable, places)


def _hand_out(variable: Variable, places: int) -> None:
    for place in range(1, places):
        _append(variable, "assign", [variable.name], on_place(variable.name, place))


def _join(variable: Variable, places: int, divide: bool) -> None:
    """Append the ops that a fetch of this variable needs."""
    names = [on_place(variable.name, place) for place in range(places)]
    for name in names if divide else ():
        _append(variable, "divide_among_places", [name], name, places=places)
    if not variable.layout.is_list:
        whole = variable.block.vars[joined(variable.name)] = copy.copy(variable)
        whole.name, whole.persistable, whole.is_data = joined(variable.name), False, False
        _append(variable, "concat", names, whole.name)


def _append(about: Variable, op_type: str, inputs: list[str], output: str, **attrs: int) -> None:
    about.block.ops.append(Operator(about.block, op_type, {"X": inputs}, {"Out": [output]}, attrs, about.site))


def _gradients_of_loss(block: Block, loss_name: str | None) -> set[str]:
    """The loss's gradients that stay on their place. When fetched, they are those of the mean over the places."""
    found = {f"{loss_name}@GRAD"}
    for op in block.ops:
        if op.role is Role.BACKWARD and not found.isdisjoint(read_by_name(op)):
            found.update(set(op.output_arg_names).difference(_gradients(op)))
    return {name for name in found if name in block.vars and not block.vars[name].layout.is_list}


def _gradients(op: Operator) -> list[str]:
    matches = map(_GRADIENT.fullmatch, op.output_arg_names if op.role is Role.BACKWARD else ())
    return [match[0] for match in matches if match and getattr(op.block.find(match[1]), "persistable", False)]


def _statistics(op: Operator) -> list[str]:
    written = [op.block.var(name) for name in op.output_arg_names if op.role is Role.FORWARD and name != EMPTY]
    return [x.name for x in written if isinstance(x, Parameter) and not x.trainable and is_float(x.layout.dtype)]


def _refuse_random_updates(block: Block) -> None:
    """Each rank draws its own numbers, so noise that is added after the exchange would drive their weights apart."""
    noisy: set[str] = set()
    for op in block.ops:
        draws = any(each.draws_random_numbers for each in op.walk())
        if op.type == "exchange" or not (draws or noisy.intersection(read_by_name(op))):
            noisy.difference_update(op.output_arg_names)
            continue
        noisy.update(op.output_arg_names)
        if op.role is Role.OPTIMIZE and (names := op.output("ParamOut")) and block.var(names[0]).persistable:
            raise error_at(op.site, f"the update of {names[0]!r} uses random numbers, which differ from rank to rank")
