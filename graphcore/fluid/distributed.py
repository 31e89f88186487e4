"""What a script needs to run under `mpiexec`. Without it there is one rank, and MPI is never loaded."""

import itertools
from collections.abc import Iterator
from typing import Any, TypeVar

from graphcore.errors import fail
from graphcore.fluid.io.decorators import Reader, batch
from graphcore_runtime.distributed.ranks import Disagreement, world

__all__ = ["all_gather", "local_rank", "rank", "shard", "world_size"]

Item = TypeVar("Item")


def rank() -> int:
    """This process's number, from 0 to `world_size() - 1`."""
    return ranks.rank if (ranks := world()) else 0


def local_rank() -> int:
    """This process's number among those on its machine."""
    return ranks.local_rank if (ranks := world()) else 0


def world_size() -> int:
    """How many processes `mpiexec` started."""
    return ranks.size if (ranks := world()) else 1


def all_gather(item: Item) -> list[Item]:
    """Every rank's `item`, such as its score, in the order of the ranks. All must call it, and it waits for all."""
    if not (ranks := world()):
        return [item]
    try:
        with ranks.meeting("calls all_gather") as everyone:
            return list(everyone.allgather(item))
    except Disagreement as error:
        raise fail(str(error)) from None


def shard(reader: Reader, drop_last: bool = True) -> Reader:
    """Deal out the reader's batches in turn, so that every rank gets the same number of them.

    The reader must give the same batches on each rank. A last round that is too short for all is dropped, or else
    filled up with the first batches.
    """
    own, size = rank(), world_size()

    def dealt() -> Iterator[Any]:
        first: list[Any] = []
        for hand in batch(reader, size)():
            if len(hand) == size or not drop_last:
                first = first or hand
                yield next(itertools.islice(itertools.chain(hand, itertools.cycle(first)), own, None))
            elif not first:
                raise fail(f"the reader has {len(hand)} batches for {size} ranks; make them smaller")

    return dealt
