"""Turns a list of samples into a feed."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from graphcore.errors import error_at, fail
from graphcore.fluid.compat.internals.argument_checks import check_dtype as check_dtype
from graphcore.fluid.compat.internals.argument_checks import check_type as check_type
from graphcore.fluid.compat.internals.argument_checks import check_variable_and_dtype as check_variable_and_dtype
from graphcore.fluid.compat.internals.argument_checks import convert_dtype as convert_dtype
from graphcore.fluid.framework import cpu_places
from graphcore.fluid.io.decorators import Reader, batch, map_readers
from graphcore.lowering.inputs import convert
from graphcore.program.program import Program, default_main_program
from graphcore.program.variable import Variable
from graphcore_runtime.places import Place
from graphcore_runtime.state.tensor import LoDTensor

__all__ = ["DataFeeder"]


class DataFeeder:
    """Each sample has one entry for each variable of `feed_list`, nested as deep as its `lod_level`."""

    def __init__(self, feed_list: Sequence[Variable | str], place: Place, program: Program | None = None) -> None:
        block = (program or default_main_program()).global_block()
        self._variables = [block.var(each) if isinstance(each, str) else each for each in feed_list]
        self.feed_names = [variable.name for variable in self._variables]
        self.place = place

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, LoDTensor]:
        """The feed for one batch of samples."""
        samples = list(iterable)
        for sample in samples:
            if len(sample) != len(self._variables):
                raise fail(f"a sample has {len(sample)} entries, but the feeder takes {self.feed_names}")
        return {
            variable.name: _gather(variable, [sample[column] for sample in samples])
            for column, variable in enumerate(self._variables)
        }

    def feed_parallel(self, iterable: Iterable[Any], num_places: int | None = None) -> Iterator[dict[str, LoDTensor]]:
        """A feed for each of several batches."""
        return map(self.feed, iterable)

    def decorate_reader(
        self, reader: Reader, multi_devices: bool, num_places: int | None = None, drop_last: bool = True
    ) -> Reader:
        """A reader of feeds from a reader of batches. With `multi_devices`, it gives a list of `num_places` feeds."""
        feeds = map_readers(self.feed, reader)
        return batch(feeds, num_places or len(cpu_places()), drop_last) if multi_devices else feeds


def _gather(variable: Variable, items: list[Any]) -> LoDTensor:
    lengths = []
    rows: Any = items
    for level in range(variable.lod_level):
        try:
            lengths.append([len(item) for item in rows])
        except TypeError:
            raise error_at(variable.site, f"{variable.name!r} takes sequences {variable.lod_level} deep") from None
        filled = [item for item, length in zip(rows, lengths[-1], strict=True) if length]
        innermost = level == variable.lod_level - 1
        if (
            innermost
            and len({item.shape[1:] if isinstance(item, np.ndarray) else None for item in filled} - {None}) == 1
        ):
            rows = np.concatenate(filled)  # whole arrays join far faster than their rows
        else:
            rows = list(itertools.chain.from_iterable(filled))
    tensor = LoDTensor((_shaped(variable, convert(variable, _parsed(variable, rows))), ()))
    tensor.set_recursive_sequence_lengths(lengths)
    return tensor


def _parsed(variable: Variable, rows: Any) -> Any:
    """Readers often leave the fields that they split from a line as text."""
    try:
        array = np.asarray(rows)
        return (
            array.astype(variable.layout.dtype) if array.dtype.kind in "SU" and variable.layout.dtype != bool else array
        )
    except (ValueError, OverflowError):
        return rows  # for `convert` to say what is wrong


def _shaped(variable: Variable, array: Any) -> Any:
    """Give flat samples the declared shape of a row."""
    row = variable.shape[1:]
    if variable.layout.admits(array.shape) or row.count(-1) > 1:
        return array
    known = math.prod(dim for dim in row if dim != -1)
    size = math.prod(array.shape[1:]) if len(array) else known
    if size == known or (-1 in row and known and size % known == 0):
        return array.reshape(len(array), *[size // known if dim == -1 else dim for dim in row])
    if variable.lod_level or not known or size % known:
        raise error_at(variable.site, f"{variable.describe()} was given samples of shape {list(array.shape[1:])}")
    return array.reshape(-1, *row)  # each sample holds several rows
