"""`Executor.train_from_dataset` and `infer_from_dataset`: one run for each batch of a dataset."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphcore.errors import fail
from graphcore.fluid import distributed
from graphcore.fluid.compat.dataset.datasets import require_dataset
from graphcore.fluid.compiler import CompiledProgram, plain_program
from graphcore.fluid.executor import Executor, FetchHandler
from graphcore.fluid.io.decorators import positive_integer
from graphcore.program.operator import Role
from graphcore.program.program import Program
from graphcore.program.variable import Variable
from graphcore_runtime.state.scope import Scope


def without_updates(program: Any) -> Program:
    plain = plain_program(program)
    if any(op.role is Role.OPTIMIZE for op in plain.all_ops()):
        plain = plain.clone()
        for block in plain.blocks:
            block.ops = [op for op in block.ops if op.role is not Role.OPTIMIZE]
    return plain


def run_pass(
    exe: Executor,
    program: Any,
    dataset: object,
    scope: Scope | None,
    thread: int,
    debug: bool,
    fetch_list: Sequence[Variable] | None,
    fetch_info: Sequence[str] | None,
    print_period: int,
    fetch_handler: FetchHandler | None,
) -> None:
    source, printed, labels = require_dataset(dataset), list(fetch_list or ()), list(fetch_info or ())
    if len(printed) != len(labels):
        raise fail(f"fetch_list has {len(printed)} entries, but fetch_info has {len(labels)}")
    period = positive_integer("print_period", print_period) if printed else 0
    handled: Mapping[str, Variable] = fetch_handler.var_dict if fetch_handler else {}
    fetches = [*printed, *handled.values()]  # on every step, so that all steps share one plan
    is_parallel = isinstance(program, CompiledProgram) and program._data_parallel is not None
    in_step = is_parallel and program._data_parallel._ranks() is not None
    started = reported = time.monotonic()
    count = 0
    with contextlib.closing(source._steps(thread if thread > 0 else source.thread_num)) as steps:
        feeds = (feed for step in steps for feed in step)
        while True:
            feed = next(feeds, None)
            if not all(distributed.all_gather(feed is not None) if in_step else [feed is not None]):
                break
            results = exe.run(program, [feed] if is_parallel else feed, fetches, scope=scope, return_numpy=False)
            count += 1
            if period and count % period == 0:
                for label, variable, result in zip(labels, printed, results, strict=False):
                    print(label, getattr(variable, "name", variable), np.array(result), sep="\t", flush=True)
            if fetch_handler and time.monotonic() - reported >= fetch_handler.period_secs:
                fetch_handler.handler(dict(zip(handled, map(np.array, results[len(printed) :]), strict=True)))
                reported = time.monotonic()
    if debug:
        print(f"{count} batches in {time.monotonic() - started:.3f} s", flush=True)
