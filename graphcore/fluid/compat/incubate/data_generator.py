"""Base classes for the scripts that a dataset's `pipe_command` runs. They write samples in the slot format."""

import itertools
import numbers
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from graphcore.errors import fail

__all__ = ["MultiSlotDataGenerator", "MultiSlotStringDataGenerator"]

# A name and a list of numbers for each slot.
Sample: TypeAlias = Sequence[tuple[str, Sequence[Any]]]


class DataGenerator:
    """A subclass defines `generate_sample`, and perhaps `generate_batch`."""

    batch_size_ = 32

    def set_batch(self, batch_size: int) -> None:
        """How many samples `generate_batch` is given."""
        self.batch_size_ = batch_size

    def generate_sample(self, line: str | None) -> Callable[[], Iterable[Sample | None]]:
        """A function that yields the samples of one line of input."""
        raise NotImplementedError(f"{type(self).__name__} must define generate_sample(line)")

    def generate_batch(self, samples: list[Any]) -> Callable[[], Iterable[Sample]]:
        """A function that yields the samples to write for these, for instance with padding."""
        return lambda: samples

    def run_from_stdin(self) -> None:
        lines = iter(sys.stdin)
        first = [line.removeprefix("\ufeff") for line in itertools.islice(lines, 1)]
        self._write(itertools.chain(first, lines))

    def run_from_memory(self) -> None:
        """Write the samples of `generate_sample(None)`."""
        self._write([None])

    def _write(self, lines: Iterable[str | None]) -> None:
        samples = (sample for line in lines for sample in self.generate_sample(line)() if sample is not None)
        while batch := list(itertools.islice(samples, self.batch_size_)):
            sys.stdout.write("".join(map(self._gen_str, self.generate_batch(batch)())))

    def _gen_str(self, line: Sample) -> str:
        raise NotImplementedError("subclass MultiSlotDataGenerator or MultiSlotStringDataGenerator")


class MultiSlotStringDataGenerator(DataGenerator):
    """For numbers that are already text."""

    def _gen_str(self, line: Sample) -> str:
        return " ".join([f"{len(words)} {' '.join(words)}" for _, words in line]) + "\n"


class MultiSlotDataGenerator(DataGenerator):
    """For numbers. Every sample must have the same slots in the same order, and none may be empty."""

    _names: list[str] | None = None

    def _gen_str(self, line: Sample) -> str:
        names: list[str] = []
        words: list[Any] = []
        for name, values in line:
            if not len(values) or not isinstance(values[0], int | float | numbers.Real):
                raise fail(f"slot {name!r} must hold one or more numbers, not {values!r}")
            names.append(name)
            words.append(len(values))
            words.extend(values)
        self._names = self._names or names
        if names != self._names:
            raise fail(f"a sample has the slots {names}, but the first had {self._names}")
        return " ".join(map(str, words)) + "\n"
