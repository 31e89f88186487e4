"""Reading ahead in a thread, or in other processes. Whatever goes wrong there is raised in the consumer."""

import contextlib
import pickle
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")

# How long, in seconds, to wait for an abandoned producer to finish the item that it is making.
_PATIENCE = 1.0


class _End(NamedTuple):
    error: BaseException | None = None


class Backlog(queue.Queue[Any]):
    """The items that are made and not yet taken. Training scripts log its `size()`, to see if reading keeps up."""

    def size(self) -> int:
        with self.mutex:
            return sum(not isinstance(item, _End) for item in self.queue)

    def capacity(self) -> int:
        return self.maxsize


def prefetch(produce: Callable[[], Iterable[Item]], ready: Backlog) -> Generator[Item]:
    """The items of `produce()`, made as far ahead as `ready` holds. Closing or dropping the result stops the thread."""
    abandoned = threading.Event()

    def work() -> None:
        end = _End()
        try:
            for item in produce():
                ready.put(item)
                if abandoned.is_set():
                    return
        except BaseException as error:
            end = _End(error)
        ready.put(end)

    thread = threading.Thread(target=work, name="graphcore reader", daemon=True)
    thread.start()
    try:
        while not isinstance(item := ready.get(), _End):
            yield item
        if item.error is not None:
            raise item.error
    finally:
        abandoned.set()
        if not sys.is_finalizing() and thread is not threading.current_thread():
            with contextlib.suppress(queue.Empty):
                ready.get_nowait()  # room for the one more item that it may put
            thread.join(_PATIENCE)


def from_processes(readers: Sequence[Callable[[], Iterable[Item]]]) -> Iterator[Item]:
    """The items of all readers as they come, each reader running in a forked process."""
    import multiprocessing.connection  # slow to import

    context = multiprocessing.get_context("fork")
    workers: dict[Any, Any] = {}
    try:
        for reader in readers:
            receiver, sender = context.Pipe(duplex=False)
            worker = context.Process(target=_send_items, args=(reader, sender, [receiver, *workers]), daemon=True)
            with sender:
                worker.start()
            workers[receiver] = worker
        unfinished: list[Any] = list(workers)
        while unfinished:
            ready: Any
            for ready in multiprocessing.connection.wait(unfinished):
                try:
                    item = ready.recv()
                except (EOFError, OSError):
                    workers[ready].join(_PATIENCE)
                    raise RuntimeError(f"a reader's process died with exit code {workers[ready].exitcode}") from None
                if not isinstance(item, _End):
                    yield item
                elif item.error is not None:
                    raise item.error
                else:
                    unfinished.remove(ready)
    finally:
        for receiver, worker in workers.items():
            worker.kill()
            worker.join()
            receiver.close()


def _send_items(reader: Callable[[], Iterable[Any]], sender: Any, inherited: list[Any]) -> None:
    for receiver in inherited:
        receiver.close()  # so that sending fails, and this process ends, if the parent dies
    try:
        for item in reader():
            sender.send(item)
        sys.stdout.flush()
        sender.send(_End())
    except BaseException as error:
        try:
            sendable = pickle.loads(pickle.dumps(error))
        except Exception:
            sendable = RuntimeError(repr(error))
        sendable.add_note(f"In the reader's process:\n{traceback.format_exc()}")
        sender.send(_End(sendable))
