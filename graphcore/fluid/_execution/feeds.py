"""Gives each place its feed: from a list, from a share of one batch, or from the program's readers."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from graphcore.errors import EOFException, error_at, fail, wrong_type
from graphcore.lowering.inputs import contents_of, convert
from graphcore.program.program import Program
from graphcore.program.pruning import names_and_ops, prune
from graphcore.program.variable import Variable
from graphcore_runtime.places import is_on_device
from graphcore_runtime.state.tensor import LoDTensor

Feed: TypeAlias = Mapping[str, Any]


def feeds_by_place(program: Program, feed: Any, places: int, only_for: list[Any] | None) -> list[Feed]:
    """A whole feed for each place that has work. With `only_for`, a reader moves on only if those fetches need it."""
    if isinstance(feed, list | tuple) and feed and all(isinstance(each, dict) for each in feed):
        if len(feed) > places:
            raise fail(f"a list of {len(feed)} feeds needs a CompiledProgram with_data_parallel on as many places")
        if any(each.keys() != feed[0].keys() for each in feed):
            raise fail("every feed in the list must name the same variables")
        feeds: list[Feed] = list(feed)
    elif isinstance(feed, dict | Mapping):
        feeds = _split(program, feed, places) if places > 1 else [feed]
    else:
        raise wrong_type("feed must be a dict from variable names to values")
    for reader in program.readers:
        unfed = {variable.name for variable in reader.variables}.difference(feeds[0])
        if unfed and (only_for is None or not unfed.isdisjoint(_inputs_of(program, only_for, feeds[0]))):
            feeds = _with_batches(reader, feeds)
    return feeds


def _with_batches(reader: Any, feeds: list[Feed]) -> list[Feed]:
    filled: list[Feed] = []
    try:
        for feed in feeds:
            filled.append({**reader.next_feed(), **feed})
    except EOFException:
        if reader.drop_last or not filled:
            raise
    return filled


def _inputs_of(program: Program, fetches: list[Any], feed: Feed) -> list[str]:
    return prune(program.global_block(), *names_and_ops(fetches), given=feed).inputs


def _split(program: Program, feed: Feed, places: int) -> list[Feed]:
    """A short batch fills fewer places. A persistable that is fed one value gives it to all of them."""
    variables = program.global_block().vars
    shares = {name: _shares(variables[name], given, places) for name, given in feed.items() if name in variables}
    batches = {name: len(each) for name, each in shares.items() if not variables[name].persistable}
    count = max(batches.values(), default=places)
    for name, each in shares.items():
        if len(each) < count:
            problem = f"{name!r} was fed enough for {len(each)} of {count} places; feed a list, with a dict for each"
            raise error_at(variables[name].site, problem)
    return [{**feed, **{name: each[place] for name, each in shares.items()}} for place in range(count)]


def _shares(variable: Variable, given: Any, places: int) -> list[LoDTensor]:
    """Runs of rows, or of outermost sequences. All but the last have the same number, rounded up."""
    array, lod = contents_of(variable, given)
    if not (isinstance(array, np.ndarray) or is_on_device(array)):
        array = convert(variable, array)
    whole = LoDTensor((array := array if array.ndim else array.reshape(1), lod))
    total = len(lod[0]) - 1 if lod else len(array)
    is_one_value = variable.persistable and (total == 1 or array.shape == variable.layout.shape)
    if is_one_value or not total or not whole.has_valid_recursive_sequence_lengths():  # the run reports the last
        return [whole] * places
    size, shares = -(-total // places), []
    for first in range(0, total, size):
        start, stop, levels = first, min(first + size, total), []
        for level in lod:
            levels.append(level[start : stop + 1] - level[start])
            start, stop = level[start], level[stop]
        shares.append(LoDTensor((array[start:stop], tuple(levels))))
    return shares
