"""The signals that ask a long job to save its work and stop."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def catching_stops(request_stop: Callable[[int], None]) -> Iterator[None]:
    """`request_stop` gets the signal's number. Only the main thread can catch any."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    if signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL:  # launchers pass it on, and start no clock to kill by
        numbers.append(signal.SIGUSR1)
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {x: signal.signal(x, lambda number, _: request_stop(number)) for x in numbers if in_main_thread}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
