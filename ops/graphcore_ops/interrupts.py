"""Holds back signal handlers during work that must not stop half way."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_SIGNALS: tuple[int, ...] = tuple(signal.valid_signals())


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """Ctrl-C, and any other signal with a Python handler, takes effect when the block ends.

    It costs tens of microseconds, so it suits saves and imports, not each run.
    """
    if threading.current_thread() is not threading.main_thread():  # handlers run only there
        yield
        return
    handlers = {number: handler for number in _SIGNALS if callable(handler := signal.getsignal(number))}
    caught: dict[int, FrameType | None] = {}
    with contextlib.ExitStack() as afterwards:

        def deliver() -> None:
            with contextlib.ExitStack() as deliveries:  # each is called even if an earlier one raises
                for number, frame in reversed(caught.items()):
                    deliveries.callback(handlers[number], number, frame)

        afterwards.callback(deliver)
        for number, handler in handlers.items():
            afterwards.callback(signal.signal, number, handler)
            signal.signal(number, caught.__setitem__)
        yield
