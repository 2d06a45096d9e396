"""The processes that train a sweep's trials. Each stays for many, and one that crashes takes only its trial along."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple, TypeAlias

from tlflow.backends.machine import usable_cores
from tlflow.base.errors import TlflowError
from tlflow.base.observer import Observer
from tlflow.config import Config
from tlflow.training import trainer
from tlflow.training.ranks import Ranks

STAGES = 20  # trials differ in their steps, so they are compared at these shares of their length


class Reached(NamedTuple):
    """A trial's best figure so far. Its worker waits to hear whether it should give up."""

    stage: int
    value: float


class Warned(NamedTuple):
    message: str


class Ended(NamedTuple):
    status: str
    error: str | None = None


Message: TypeAlias = Reached | Warned | Ended


class Worker:
    def __init__(self, number: int, jobs: int) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would inherit locks, but not the threads that hold them
        self.number = number
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, _Neighbour(number, jobs)))
        self._process.start()
        theirs.close()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def send(self, message: Config | bool) -> None:
        """A trial to train, or the answer to `Reached`. If the process has died, `receive` tells of it."""
        with suppress(OSError):
            self.connection.send(message)

    def receive(self) -> Message:
        try:
            message: Message = self.connection.recv()
        except (EOFError, OSError):
            self._process.join()
            code = self._process.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            return Ended("failed", f"its process ended: {cause}")
        return message

    def interrupt(self) -> None:
        """A trial that is training saves a checkpoint first."""
        self._process.terminate()

    def close(self) -> None:
        self.connection.close()
        self._process.kill()
        self._process.join()


class _Neighbour(Ranks):
    """A process that trains alone, but shares the machine's cores, memory and GPUs with others."""

    def __init__(self, number: int, count: int) -> None:
        self.rank_on_host, self.on_host = number, count

    @property
    def cores(self) -> int:
        return usable_cores(self.on_host, self.on_host)


class _Reporter(Observer):
    def __init__(self, connection: Connection) -> None:
        self._connection, self._stage = connection, -1

    def warn(self, message: str) -> None:
        self._connection.send(Warned(message))

    def should_prune(self, done: float, best: float) -> bool:
        if (stage := int(done * STAGES)) == self._stage:
            return False
        self._stage = stage
        self._connection.send(Reached(stage, best))
        return bool(self._connection.recv())


def _serve(connection: Connection, ranks: Ranks) -> None:
    os.setpgid(0, 0)  # a terminal's Ctrl-C is for the sweep, which passes it on
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(_train(connection.recv(), ranks, _Reporter(connection)))


def _train(config: Config, ranks: Ranks, reporter: _Reporter) -> Ended:
    try:
        return Ended(trainer.train(config, ranks, reporter, True, False, reporter.should_prune).status)
    except (TlflowError, OSError, MemoryError) as error:
        return Ended("failed", str(error) or "out of memory")


def _end_with_parent() -> None:
    """At once, so that no orphan holds a trial's lock against the resume."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
