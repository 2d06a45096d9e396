"""The pool of threads that enter compiled code together. A library creates none of its own."""

from __future__ import annotations

import os
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any

EntryPoint = Callable[..., int]


class _Worker:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[tuple[EntryPoint, tuple[Any, ...]]] = SimpleQueue()
        self.results: SimpleQueue[int] = SimpleQueue()
        Thread(target=self._serve, daemon=True, name="tlflow").start()

    def _serve(self) -> None:
        while True:
            entry, arguments = self.jobs.get()
            self.results.put(entry(*arguments))


_idle: list[_Worker] = []
os.register_at_fork(after_in_child=_idle.clear)


def _worker() -> _Worker:
    try:
        return _idle.pop()
    except IndexError:
        return _Worker()


def enter(entry: EntryPoint, pointers: tuple[Any, ...], threads: int, repeats: int) -> int:
    """Call an entry point on this thread and `threads - 1` others, and wait for all."""
    if threads == 1:
        return entry(*pointers, 0, 1, repeats)
    workers = [_worker() for _ in range(threads - 1)]
    for thread, worker in enumerate(workers, 1):
        worker.jobs.put((entry, (*pointers, thread, threads, repeats)))
    status = entry(*pointers, 0, threads, repeats)
    for worker in workers:
        worker.results.get()
    _idle.extend(workers)
    return status
