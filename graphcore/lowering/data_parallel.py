"""The data-parallel pass: from a training program to the copy of it that one rank runs.

It works on ops, not on values, because an optimizer's lowering must already see that a summed gradient is a few rows.
"""

import re

from graphcore.errors import error_at, unsupported
from graphcore.program.block import Block
from graphcore.program.operator import EMPTY, Operator, Role
from graphcore.program.program import Program
from graphcore.program.pruning import read_by_name
from graphcore.program.variable import Parameter
from graphcore.registry import OP_TYPES, fluid_op
from graphcore_ops.graph import Value
from graphcore_runtime.collectives import sum_over_ranks
from graphcore_runtime.ranks import World

# The whole gradient of a variable, or of such a gradient, as `backward` names it. The parts of a sum do not match.
_GRADIENT = re.compile(r"(.*?)(@GRAD(_\d+)?)+", re.DOTALL)
_SEED_STRIDE = 0x9E3779B97F4A7C15  # far from the seeds that people pick


@fluid_op("exchange", effect=True)
def _exchange(X: list[Value], *, world: World, divisors: list[int], label: str) -> dict[str, list[Value]]:
    sums, effect = sum_over_ranks(world, X, label)
    return {"Out": [total / divisor for total, divisor in zip(sums, divisors, strict=True)], "Effect": [effect]}


def trains(program: Program) -> bool:
    """Whether it computes the gradient of any state."""
    return any(_gradients(op) for block in program.blocks for op in block.ops)


def replicate(program: Program, world: World, average: bool, sync_batch_norm: bool) -> Program:
    """A copy that averages, or just sums, its gradients over the ranks."""
    replica = program.clone()
    block = replica.global_block()
    for op in (each for outer in block.ops for each in outer.walk()):
        if op.block is not block and (found := _gradients(op)):
            raise unsupported(f"on several ranks, computing {found[0]!r} inside a loop or branch")
        is_frozen = any(map(op.attrs.get, ("is_test", "use_global_stats")))
        if sync_batch_norm and op.type in ("batch_norm", "inplace_abn") and not is_frozen:
            raise unsupported("BuildStrategy.sync_batch_norm on several ranks")
        if _draws(op) and op.attrs.get("seed"):
            op.attrs["seed"] += world.rank * _SEED_STRIDE
    if replica.random_seed:
        replica.random_seed += world.rank * _SEED_STRIDE
    _insert_exchanges(block, world, world.size if average else 1)
    _refuse_random_updates(block)
    replica.confirm = world.agree_to_commit
    return replica


def _insert_exchanges(block: Block, world: World, divisor: int) -> None:
    """Gradients wait until an op reads one of them, so that as many as possible travel together.

    Moving statistics go along, which keeps them too the same on every rank.
    """
    ops: list[Operator] = []
    gradients: dict[str, int] = {}
    statistics: dict[str, int] = {}

    def exchange() -> None:
        if divisors := gradients | statistics:
            names = list(divisors)
            attrs = {"world": world, "divisors": list(divisors.values()), "label": ", ".join(names)}
            ops.append(Operator(block, "exchange", {"X": names}, {"Out": names}, attrs, ops[-1].site))
        gradients.clear()
        statistics.clear()

    for op in block.ops:
        if any(name in gradients for name in read_by_name(op)):
            exchange()
        ops.append(op)
        gradients.update(dict.fromkeys(_gradients(op), divisor))
        statistics.update(dict.fromkeys(_statistics(op), world.size))
    exchange()
    block.ops = ops


def _gradients(op: Operator) -> list[str]:
    matches = map(_GRADIENT.fullmatch, op.output_arg_names if op.role is Role.BACKWARD else ())
    return [match[0] for match in matches if match and getattr(op.block.find(match[1]), "persistable", False)]


def _statistics(op: Operator) -> list[str]:
    written = [op.block.var(name) for name in op.output_arg_names if op.role is Role.FORWARD and name != EMPTY]
    return [x.name for x in written if isinstance(x, Parameter) and not x.trainable and x.layout.dtype.kind == "f"]


def _draws(op: Operator) -> bool:
    return op.type in OP_TYPES and OP_TYPES[op.type].is_random and not op.attrs.get("is_test")


def _refuse_random_updates(block: Block) -> None:
    """Each rank draws its own numbers, so noise that is added after the exchange would drive their weights apart."""
    noisy: set[str] = set()
    for op in block.ops:
        if op.type == "exchange" or not (any(map(_draws, op.walk())) or noisy.intersection(read_by_name(op))):
            noisy.difference_update(op.output_arg_names)
            continue
        noisy.update(op.output_arg_names)
        if op.role is Role.OPTIMIZE and (names := op.output("ParamOut")):
            raise error_at(op.site, f"the update of {names[0]!r} uses random numbers, which differ from rank to rank")
