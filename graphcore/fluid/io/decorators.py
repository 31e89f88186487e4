"""Reader decorators. A reader is a function of no arguments that gives a fresh iterable of samples."""

import itertools
import numbers
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from graphcore.errors import fail
from graphcore.fluid.io.prefetching import Backlog, from_processes, prefetch

Reader: TypeAlias = Callable[[], Iterable[Any]]


class ComposeNotAligned(ValueError):
    """The readers given to `compose` have different lengths."""


def positive_integer(name: str, count: Any) -> int:
    if not isinstance(count, numbers.Real) or count % 1 or count <= 0:
        raise fail(f"{name} must be a positive integer, not {count!r}")
    return int(float(count))


def require_reader(reader: Reader) -> Reader:
    if not callable(reader):
        raise fail(f"a reader is a function that gives the data on each pass, not a {type(reader).__name__}")
    return reader


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """Lists of `batch_size` samples. The last may be shorter, unless it is dropped."""
    require_reader(reader)
    size = positive_integer("batch_size", batch_size)

    def batches() -> Iterator[list[Any]]:
        samples = iter(reader())
        while len(group := list(itertools.islice(samples, size))) == size:
            yield group
        if group and not drop_last:
            yield group

    return batches


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Shuffle each run of `buf_size` samples, with Python's `random`."""
    groups = batch(reader, max(int(buf_size), 1))

    def shuffled() -> Iterator[Any]:
        for group in groups():
            random.shuffle(group)
            yield from group

    return shuffled


def cache(reader: Reader) -> Reader:
    """Read all samples now, and serve them from memory."""
    return chain(tuple(reader()).__iter__)


def chain(*readers: Reader) -> Reader:
    """The samples of one reader after those of the other."""
    return lambda: (sample for reader in readers for sample in reader())


def firstn(reader: Reader, n: int) -> Reader:
    """The first `n` samples; all of them if `n` is negative."""
    return lambda: itertools.islice(reader(), None if n < 0 else n)


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """`func` of one sample from each reader."""
    return lambda: (func(*samples) for samples in zip(*[reader() for reader in readers], strict=False))


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """Tuples that join one sample from each reader. Samples that are tuples are spliced in."""
    missing = object()

    def composed() -> Iterator[tuple[Any, ...]]:
        for samples in itertools.zip_longest(*[reader() for reader in readers], fillvalue=missing):
            if any(sample is missing for sample in samples):
                if check_alignment:
                    raise ComposeNotAligned("the composed readers have different lengths")
                return
            yield tuple(item for sample in samples for item in (sample if isinstance(sample, tuple) else [sample]))

    return composed


def buffered(reader: Reader, size: int) -> Reader:
    """Read up to `size` samples ahead, in a thread."""
    return lambda: prefetch(reader, Backlog(size))


def xmap_readers(
    mapper: Callable[[Any], Any], reader: Reader, process_num: int, buffer_size: int, order: bool = False
) -> Reader:
    """`mapper` of each sample, computed by `process_num` threads. The order is kept, whatever `order` says."""
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    threads = positive_integer("process_num", process_num)

    def mapped() -> Iterator[Any]:
        pool = ThreadPoolExecutor(threads, "graphcore mapper")
        ready = Backlog(max(buffer_size, threads))
        futures = prefetch(lambda: (pool.submit(mapper, sample) for sample in reader()), ready)
        try:
            yield from (future.result() for future in futures)
        finally:
            futures.close()
            pool.shutdown(wait=False, cancel_futures=True)

    return mapped


def multiprocess_reader(readers: Sequence[Reader], use_pipe: bool = True, queue_size: int = 1000) -> Reader:
    """The samples of all readers as they come, each run in a forked process and up to `queue_size` ahead."""
    return buffered(lambda: from_processes(readers), queue_size)
