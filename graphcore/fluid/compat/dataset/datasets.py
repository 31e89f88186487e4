"""Datasets: files in Fluid's slot format, read as they are needed or held in memory."""

import concurrent.futures
import contextlib
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from graphcore.arguments import listed
from graphcore.errors import fail, unsupported
from graphcore.fluid import distributed
from graphcore.fluid.compat.dataset.files import read
from graphcore.fluid.compat.dataset.records import Samples, Slots, joined
from graphcore.fluid.io.decorators import positive_integer
from graphcore.fluid.io.prefetching import Backlog, prefetch
from graphcore.fluid.io.reader import Feed, Places
from graphcore.program.variable import Variable

# How many blocks of a file each reader keeps ready.
_BLOCKS_AHEAD = 4


class DatasetBase:
    """Says which files fill which variables, for `Executor.train_from_dataset` or `DataLoader.from_dataset`."""

    _format = "MultiSlotDataFeed"

    def __init__(self) -> None:
        self.filelist: list[str] = []
        self.thread_num = 1
        self._variables: list[Variable] = []
        self._batch_size, self._command = 32, "cat"

    def set_use_var(self, var_list: Sequence[Variable]) -> None:
        """Add a slot for each variable, in the order of a line's."""
        for variable in var_list:
            if not isinstance(variable, Variable) or variable.layout.dtype not in ("float32", "int64"):
                given = variable.describe() if isinstance(variable, Variable) else repr(variable)
                raise fail(f"a dataset fills variables of float32 or int64, not {given}")
        self._variables += var_list

    def set_filelist(self, filelist: Iterable[str | os.PathLike[str]]) -> None:
        """Local files. Those named `*.gz` are unpacked."""
        if isinstance(filelist, str | os.PathLike):
            raise fail(f"set_filelist takes a list of files, not {filelist!r}")
        paths = [os.fspath(path) for path in filelist]
        if remote := [path for path in paths if path.startswith(("hdfs:", "afs:"))]:
            raise unsupported(f"reading {remote[0]}", "copy it to a local file.")
        self.filelist = paths

    def set_pipe_command(self, pipe_command: str) -> None:
        """A shell command that turns each file, on its standard input, into the slot format."""
        self._command = pipe_command

    def set_batch_size(self, batch_size: int) -> None:
        self._batch_size = positive_integer("batch_size", batch_size)

    def set_thread(self, thread_num: int) -> None:
        """How many readers work side by side. Each makes its own batches."""
        self.thread_num = max(thread_num, 1)

    def set_hdfs_config(self, fs_name: str, fs_ugi: str) -> None:
        """Does nothing, since only local files are read."""

    def set_download_cmd(self, download_cmd: str) -> None:
        """Does nothing, since only local files are read."""

    def desc(self) -> str:
        """The settings, as text."""
        slots = "".join(f"slot: {variable.describe()}\n" for variable in self._variables)
        return f"name: {self._format}\nbatch_size: {self._batch_size}\npipe_command: {self._command}\n{slots}"

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        """Refused: these serve parameter servers."""
        raise unsupported("merging samples or shuffling slots in a dataset", "do that in its pipe_command.")

    set_fea_eval = slots_shuffle = set_rank_offset = set_pv_batch_size = _refuse

    def _checked(self) -> list[Variable]:
        if not self._variables:
            raise fail("the dataset has no slots; call its set_use_var first")
        for path in self.filelist:
            os.stat(path)  # before any work is done
        return self._variables

    def _readers(self, count: int) -> tuple[Slots, list[Generator[Samples]]]:
        """The slots, and the samples of each of up to `count` readers."""
        raise NotImplementedError

    def _steps(self, readers: int, drop_last: bool = False) -> Generator[list[Feed]]:
        """One pass: for each step, a batch of each reader that still has one."""
        slots, streams = self._readers(readers)
        with contextlib.ExitStack() as stack:
            batches = [_batches(stack.enter_context(contextlib.closing(each)), self._batch_size) for each in streams]
            for step in itertools.zip_longest(*batches):
                found = [each for each in step if each is not None]
                if not drop_last or sum(len(each.starts) for each in found) == readers * self._batch_size:
                    yield list(map(slots.feed, found))


def _batches(blocks: Iterable[Samples], size: int) -> Iterator[Samples]:
    """Batches run on from block to block, and so from file to file. Only the last may be short."""
    waiting: list[Samples] = []
    for words, starts in blocks:
        if waiting:
            missing = size - sum(len(each.starts) for each in waiting)
            waiting.append(Samples(words[: starts[missing]] if missing < len(starts) else words, starts[:missing]))
            if missing > len(starts):
                continue
            yield joined(waiting)
            waiting, starts = [], starts[missing:]
        whole = len(starts) - len(starts) % size
        for first in range(0, whole, size):
            yield Samples(words, starts[first : first + size])
        if whole < len(starts):
            lowest = starts[whole:].min()
            waiting = [Samples(words[lowest:], starts[whole:] - lowest)]
    if waiting:
        yield waiting[0] if len(waiting) == 1 else joined(waiting)


def _started(produce: Callable[[], Iterable[Samples]]) -> Generator[Samples]:
    """`prefetch` waits for the first request, but all readers should begin at once."""
    blocks = prefetch(lambda: itertools.chain([joined([])], produce()), Backlog(_BLOCKS_AHEAD))
    next(blocks)
    return blocks


class QueueDataset(DatasetBase):
    """Reads its files anew on each pass, and holds only a few blocks of them."""

    def _readers(self, count: int) -> tuple[Slots, list[Generator[Samples]]]:
        slots, command = Slots(self._checked()), self._command

        def reader(paths: list[str]) -> Generator[Samples]:
            return _started(lambda: (block for path in paths for block in read(path, command, slots)))

        return slots, [reader(self.filelist[first::count]) for first in range(min(count, len(self.filelist)))]

    def local_shuffle(self) -> NoReturn:
        """Refused, as in Fluid."""
        raise unsupported("shuffling a QueueDataset", "use an InMemoryDataset.")

    def global_shuffle(self, fleet: object = None) -> NoReturn:
        """Refused, as in Fluid."""
        self.local_shuffle()


class InMemoryDataset(DatasetBase):
    """Reads its files once, and can shuffle them.

    As in Fluid, it drops the zeros of a slot that has a LoD, and leaves one zero if there is nothing else.
    """

    _format = "MultiSlotInMemoryDataFeed"

    def __init__(self) -> None:
        super().__init__()
        self._samples: Samples | None = None
        self._loading: list[concurrent.futures.Future[list[Samples]]] | None = None
        self._skips = {"ins_id": False, "content": False}

    def set_parse_ins_id(self, parse_ins_id: bool) -> None:
        """Whether each line starts with a slot that names the sample. It is skipped."""
        self._skips["ins_id"] = bool(parse_ins_id)

    def set_parse_content(self, parse_content: bool) -> None:
        """Whether a slot of free text comes before the numbers. It is skipped."""
        self._skips["content"] = bool(parse_content)

    def set_queue_num(self, queue_num: int) -> None:
        """Does nothing: Fluid's queues change no sample."""

    def set_fleet_send_batch_size(self, fleet_send_batch_size: int = 1024) -> None:
        """Does nothing: it tunes Fluid's network traffic."""

    def set_fleet_send_sleep_seconds(self, fleet_send_sleep_seconds: int = 0) -> None:
        """Does nothing: it tunes Fluid's network traffic."""

    set_merge_by_lineid = set_parse_logkey = set_merge_by_sid = set_enable_pv_merge = DatasetBase._refuse
    set_feed_type = preprocess_instance = postprocess_instance = set_current_phase = DatasetBase._refuse
    set_generate_unique_feasigns = generate_local_tables_unlock = DatasetBase._refuse

    def load_into_memory(self) -> None:
        """Add the samples of all files to those that it holds. If a file is bad, none is added."""
        self.preload_into_memory()
        self.wait_preload_done()

    def preload_into_memory(self, thread_num: int | None = None) -> None:
        """Start `load_into_memory` in the background."""
        slots, command = Slots(self._checked(), sum(self._skips.values()), drop_zeros=True), self._command
        pool = concurrent.futures.ThreadPoolExecutor(thread_num or self.thread_num, "graphcore reader")
        started = [pool.submit(lambda path: list(read(path, command, slots)), path) for path in self.filelist]
        pool.shutdown(wait=False)
        self._loading = [*(self._loading or ()), *started]

    def wait_preload_done(self) -> None:
        loading, self._loading = self._loading, None
        if loading is None:
            return
        try:
            blocks = [block for file in loading for block in file.result()]
        finally:
            for file in loading:
                file.cancel()
        self._samples = joined(blocks if self._samples is None else [self._samples, *blocks])

    def release_memory(self) -> None:
        self._samples = None

    def _held(self) -> Samples:
        if self._samples is None:
            raise fail("the dataset holds nothing; call its load_into_memory first")
        return self._samples

    def local_shuffle(self) -> None:
        """Shuffle the samples, with NumPy's global generator."""
        words, starts = self._held()
        self._samples = Samples(words, np.random.permutation(starts))

    def global_shuffle(self, fleet: Any = None, thread_num: int = 12) -> None:
        """Shuffle the samples, and with a `fleet` deal them out evenly among its ranks, which must all call this."""
        self.local_shuffle()
        if fleet is not None and (ranks := fleet.worker_num()) > 1:
            words, starts = self._held()
            first = sum(distributed.all_gather(len(starts))[: fleet.worker_index()])
            bounds = np.append(np.sort(starts), len(words))
            shares = [_packed(words, starts[(rank - first) % ranks :: ranks], bounds) for rank in range(ranks)]
            self._samples = joined(fleet._all_to_all(shares))
            self.local_shuffle()

    def get_memory_data_size(self, fleet: Any = None) -> int:
        """How many samples it holds, or with a `fleet` all ranks do."""
        count = 0 if self._samples is None else len(self._samples.starts)
        return count if fleet is None else sum(distributed.all_gather(count))

    get_shuffle_data_size = get_memory_data_size

    def _readers(self, count: int) -> tuple[Slots, list[Generator[Samples]]]:
        (words, starts), slots = self._held(), Slots(self._variables)

        def reader(share: Any) -> Generator[Samples]:
            yield Samples(words, share)

        return slots, list(map(reader, np.array_split(starts, count)))


def _packed(words: Any, starts: Any, bounds: Any) -> Samples:
    """These samples without the words of the others. `bounds` has the start of every sample in order, and the end."""
    is_kept, lengths = np.zeros(len(bounds) - 1, bool), np.diff(bounds)
    is_kept[bounds.searchsorted(starts)] = True
    return Samples(words[is_kept.repeat(lengths)], lengths[is_kept].cumsum() - lengths[is_kept])


class DatasetFactory:
    def create_dataset(self, datafeed_class: str = "QueueDataset") -> Any:
        """A new QueueDataset or InMemoryDataset."""
        kinds = {kind.__name__: kind for kind in (QueueDataset, InMemoryDataset)}
        if datafeed_class not in kinds:
            raise fail(f"a dataset is a QueueDataset or an InMemoryDataset, not {datafeed_class!r}")
        return kinds[datafeed_class]()


def require_dataset(dataset: object) -> DatasetBase:
    if not isinstance(dataset, DatasetBase):
        raise fail(f"expected a dataset made by fluid.DatasetFactory, not {type(dataset).__name__}")
    return dataset


class DatasetLoader:
    """Each step gives a list of feeds, one for each place. With `drop_last`, only steps whose batches are all full."""

    def __init__(self, dataset: object, places: Places, drop_last: bool) -> None:
        self._dataset, self._places, self._drop_last = require_dataset(dataset), len(listed(places)), drop_last
        if isinstance(dataset, QueueDataset) and len(dataset.filelist) < self._places:
            raise fail(f"each of {self._places} places reads files of its own, but there are {len(dataset.filelist)}")

    def __call__(self) -> "DatasetLoader":
        return self

    def __iter__(self) -> Iterator[list[Feed]]:
        return self._dataset._steps(self._places, self._drop_last)
