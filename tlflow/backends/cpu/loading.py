"""Loading compiled code, and entering it with a team of threads."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

EntryPoint = Callable[..., int]

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 3)


class Team(ctypes.Structure):
    """As in runtime/team.ll."""

    _fields_ = (
        ("barrier", ctypes.c_char * 128),
        ("failed_after", ctypes.c_int64),
        ("site", ctypes.c_int64),
        ("row", ctypes.c_int64),
        ("value", ctypes.c_double),
        ("give_way", ctypes.c_void_p),
        ("ticks", ctypes.c_void_p),
    )

    def __init__(self) -> None:
        super().__init__(give_way=_sched_yield())


@cache
def _sched_yield() -> int | None:
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value


@lru_cache(256)
def load(path: Path, name: str) -> EntryPoint:
    """A function of a shared library, or of an object file, which LLVM links in memory."""
    owner: Any
    if path.suffix == ".so":
        owner = ctypes.CDLL(str(path))
        entry = _SIGNATURE((name, owner))
    else:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        jit = llvm.create_lljit_compiler(use_jit_link=True)
        library = llvm.JITLibraryBuilder().add_object_img(path.read_bytes()).add_current_process()
        owner = jit, library.export_symbol(name).link(jit, "model")
        entry = _SIGNATURE(owner[1][name])
    entry.owner = owner  # type: ignore[attr-defined]
    return entry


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
