"""Feeds that do not come as one dict: a list with one for each place, or batches from the program's readers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphcore.errors import fail
from graphcore.fluid.compiler import CompiledProgram, plain_program
from graphcore.program.program import Program
from graphcore.program.pruning import prune
from graphcore_runtime.tensor import LoDTensor


def complete_feed(given: Any, feed: Any, only_for: list[Any] | None) -> tuple[Program, Mapping[str, Any]]:
    """The program to run and its whole feed. With `only_for`, a reader moves on only if those fetches need it."""
    program = plain_program(given)
    if isinstance(feed, list | tuple) and feed and all(isinstance(each, dict) for each in feed):
        if len(feed) > 1:
            (given if isinstance(given, CompiledProgram) else CompiledProgram(given))._check_feed_count(len(feed))
        feed = _joined(feed) if len(feed) > 1 else feed[0]
    if not isinstance(feed, dict | Mapping):
        raise fail("feed must be a dict from variable names to values")
    for reader in program.readers:
        unfed = {variable.name for variable in reader.variables}.difference(feed)
        if unfed and (only_for is None or not unfed.isdisjoint(_inputs_of(program, only_for, feed))):
            feed = {**reader.next_feed(), **feed}
    return program, feed


def _inputs_of(program: Program, fetches: list[Any], feed: Mapping[str, Any]) -> list[str]:
    names = [getattr(item, "name", item) for item in fetches if not hasattr(item, "uid")]
    return prune(program.global_block(), names, {item.uid for item in fetches if hasattr(item, "uid")}, feed).inputs


def _joined(feeds: Sequence[Mapping[str, Any]]) -> dict[str, LoDTensor]:
    if any(feed.keys() != feeds[0].keys() for feed in feeds):
        raise fail("every feed in the list must name the same variables")
    joined = {}
    for name in feeds[0]:
        parts = [feed[name] for feed in feeds]
        lengths = [part.recursive_sequence_lengths() if isinstance(part, LoDTensor) else [] for part in parts]
        try:
            joined[name] = LoDTensor((np.concatenate([np.asarray(part) for part in parts]), ()))
            joined[name].set_recursive_sequence_lengths(
                [[n for part in level for n in part] for level in zip(*lengths, strict=True)]
            )
        except ValueError:
            shapes = [list(np.shape(np.asarray(part))) for part in parts]
            raise fail(f"the feeds of {name!r} cannot be joined into one batch: their shapes are {shapes}") from None
    return joined
