"""Loaders turn a reader's samples into feeds, ahead of the runs that use them."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Self, TypeAlias

from graphcore.arguments import listed
from graphcore.errors import EOFException, error_at, fail, unsupported
from graphcore.fluid.io.data_feeder import DataFeeder
from graphcore.fluid.io.decorators import Reader, batch, positive_integer, require_reader
from graphcore.fluid.io.prefetching import Backlog, prefetch
from graphcore.lowering.inputs import contents_of, convert
from graphcore.program.program import Program
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import is_real
from graphcore_runtime.places import CPUPlace, Place
from graphcore_runtime.state.tensor import LoDTensor

__all__ = ["DataLoader", "PyReader"]

Feed: TypeAlias = dict[str, LoDTensor]
Places: TypeAlias = Place | Sequence[Place] | None


class GeneratorLoader:
    """If it is `iterable`, each step gives a list of feeds, one for each place.

    Otherwise it feeds the program itself: after `start()`, each run takes one batch for each place, and the run
    after the last batch raises `core.EOFException`.
    """

    def __init__(
        self,
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        drop_last: bool = True,
    ) -> None:
        if not feed_list or not all(isinstance(variable, Variable) for variable in feed_list):
            raise fail("a loader needs feed_list, the variables that it feeds")
        self.variables, self.iterable = list(feed_list), iterable
        self.queue, self._return_list, self.drop_last = (
            Backlog(positive_integer("capacity", capacity)),
            return_list,
            drop_last,
        )
        self._feeds: Callable[[], Iterator[Feed]] | None = None
        self._places: list[Any] = [None]
        self._pass: Generator[Any] | None = None
        if not iterable:
            self.attach(self.variables[0].block.program)

    def attach(self, program: Program) -> None:
        """Have each run of the program take a batch from this loader."""
        if self not in program.readers:
            program.readers.append(self)
            program.changed()

    @property
    def _iterable(self) -> bool:
        return self.iterable

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a program's clones draw on the same data

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: Places = None
    ) -> Self:
        """Read single samples, each with one entry for each variable."""
        return self.set_sample_list_generator(batch(reader, batch_size, drop_last), places)

    def set_sample_list_generator(self, reader: Reader, places: Places = None) -> Self:
        """Read batches that are lists of samples."""
        return self._set_source(reader, DataFeeder(self.variables, CPUPlace()).feed, places)

    def set_batch_generator(self, reader: Reader, places: Places = None) -> Self:
        """Read batches that have one array or LoDTensor for each variable."""
        variables = self.variables
        return self._set_source(reader, lambda entries: _feed_of(variables, entries), places)

    def _set_source(self, reader: Reader, to_feed: Callable[[Any], Feed], places: Places) -> Self:
        require_reader(reader)
        self._feeds, self._places = lambda: map(to_feed, reader()), listed(places)
        return self

    def _read(self) -> Generator[Feed]:
        if self._feeds is None:
            raise fail("the loader has no data; give it a generator first")
        self.queue = Backlog(self.queue.capacity())
        return prefetch(self._feeds, self.queue)

    def __call__(self) -> Self:
        return self

    def __iter__(self) -> Generator[list[Any]]:
        if not self.iterable:
            raise fail("this loader feeds the program itself; call start(), or make it with iterable=True")
        feeds = self._read()
        steps = batch(lambda: feeds, len(self._places), self.drop_last)()
        return ([list(feed.values()) for feed in step] if self._return_list else step for step in steps)

    def __next__(self) -> list[Any]:
        steps = self._pass or iter(self)
        self._pass = None  # the call after the last step starts over
        step, self._pass = next(steps), steps
        return step

    next = __next__

    def start(self) -> None:
        """Begin a pass over the data."""
        self.reset()
        self._pass = self._read()

    def reset(self) -> None:
        """End the current pass."""
        if self.iterable:
            raise fail("start() and reset() are for a loader made with iterable=False; iterate over this one")
        if self._pass is not None:
            self._pass.close()
        self._pass = None

    def next_feed(self) -> Feed:
        if self._pass is None:
            raise fail(f"the loader of {self.variables[0].name!r} has not been started; call its start() first")
        feed: Feed | None = next(self._pass, None)
        if feed is None:
            raise EOFException(f"the loader of {self.variables[0].name!r} has no more data; reset() and start() it")
        return feed


def _feed_of(variables: list[Variable], entries: Any) -> Feed:
    """Copies, since a generator may fill the same arrays again while they wait in the queue."""
    if len(entries := list(entries)) != len(variables):
        names = [variable.name for variable in variables]
        raise error_at(variables[0].site, f"a batch has {len(entries)} entries, but the loader takes {names}")
    feed = {}
    for variable, entry in zip(variables, entries, strict=True):
        array, lod = contents_of(variable, entry)
        is_numeric = hasattr(array, "dtype") and is_real(array.dtype)
        feed[variable.name] = LoDTensor((array, lod))
        feed[variable.name].set(array if is_numeric else convert(variable, array))
    return feed


class DataLoader:
    """Make one with `DataLoader.from_generator`."""

    def __init__(self, dataset: object, *args: object, **kwargs: object) -> None:
        raise unsupported("a DataLoader over a Dataset, unlike DataLoader.from_generator,")

    @staticmethod
    def from_generator(
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> GeneratorLoader:
        """A loader that keeps up to `capacity` batches ready. Give it data with a `set_*_generator` method.

        With `return_list`, each feed is a list and not a dict. `drop_last` drops a last step that has fewer
        batches than there are places.
        """
        return GeneratorLoader(feed_list, capacity, use_double_buffer, iterable, return_list, drop_last)

    @staticmethod
    def from_dataset(dataset: object, places: Places, drop_last: bool = True) -> Iterable[list[Feed]]:
        """A loader over a dataset of `fluid.DatasetFactory`. Each step gives a feed for each place."""
        from graphcore.fluid.compat.dataset.datasets import DatasetLoader

        return DatasetLoader(dataset, places, drop_last)


class PyReader(GeneratorLoader):
    """The same loader under its older names."""

    decorate_sample_list_generator = decorate_paddle_reader = GeneratorLoader.set_sample_list_generator
    decorate_batch_generator = decorate_tensor_provider = GeneratorLoader.set_batch_generator

    def decorate_sample_generator(
        self, sample_generator: Reader, batch_size: int, drop_last: bool = True, places: Places = None
    ) -> Self:
        return self.set_sample_generator(sample_generator, batch_size, drop_last, places)
