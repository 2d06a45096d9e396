"""The processes that train one model together. Under an MPI launcher there are several; otherwise there is one."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from queue import Queue
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tlflow.backends.machine import usable_cores
from tlflow.backends.processor import performance_cores
from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError, install_advice
from tlflow.training.launchers import Launch, launch

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

T = TypeVar("T")

_LEADERS_HEAD_START = 3.0  # seconds
_MOST_ELEMENTS = 1 << 30  # MPI counts in 32 bits
_POLL_SECONDS = 2e-4


class Ranks:
    """A process alone. Where there are several, all must call the same methods in the same order."""

    rank = 0
    count = 1
    on_host = 1  # ranks that share this machine's memory
    rank_on_host = 0

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    @property
    def cores(self) -> int:
        return usable_cores()

    def share(self, rows: int) -> range:
        """This rank's part of some rows. It may be empty, but the leader's is never shorter than another."""
        each, extra = divmod(rows, self.count)
        return range(*(rank * each + min(rank, extra) for rank in (self.rank, self.rank + 1)))

    def largest_share(self, rows: int) -> int:
        return -(-rows // self.count)

    def from_leader(self, value: T) -> T:
        return value

    def from_all(self, value: T) -> list[T]:
        return [value]

    def add_up(self, array: Array) -> None:
        """Replace a vector by its sum over the ranks, after all that have been started."""

    def prepare_to_overlap(self) -> None:
        """Call this once before `start_adding_up`, and outside compiled code."""

    def start_adding_up(self, array: Array) -> None:
        """The same, while the caller computes. Until the next `add_up` it may call nothing else here."""

    def copy_leaders(self, array: Array) -> None:
        """Replace a vector by the leader's."""


class _MpiRanks(Ranks):
    def __init__(self, launched: Launch) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise TlflowError(
                f"a launcher has set {launched.evidence}, but ranks cannot train together without MPI ({cause})",
                notes=[install_advice("mpi"), "where the system has no MPI library, `pip install mpich` too"],
            ) from None
        self._world, self._in_place = MPI.COMM_WORLD, MPI.IN_PLACE
        self.rank, self.count = self._world.rank, self._world.size
        if self.count < launched.least_processes:
            raise TlflowError(
                f"a launcher has set {launched.evidence}, but MPI sees {self.count}, so each would train by itself",
                notes=["use the `mpiexec` of the MPI library that mpi4py loads, or the matching `srun --mpi=...`"],
            )
        mine = performance_cores()
        host = cast("Intracomm", self._world.Split_type(MPI.COMM_TYPE_SHARED))
        self.rank_on_host, self.on_host = host.rank, host.size
        self._sharing_cores = sum(not mine.isdisjoint(theirs) for theirs in host.allgather(mine))
        self._allows_threads = all(self.from_all(MPI.Query_thread() >= MPI.THREAD_SERIALIZED))
        self._courier: _Courier | None = None

    @property
    def cores(self) -> int:
        """A launcher may have bound each rank to cores of its own, or left them all to share the machine's."""
        return usable_cores(self._sharing_cores, self.on_host)

    def from_leader(self, value: T) -> T:
        leaders: T = self._world.bcast(value)
        return leaders

    def from_all(self, value: T) -> list[T]:
        return self._world.allgather(value)

    def add_up(self, array: Array) -> None:
        if self._courier:
            self._courier.wait()
        for piece in _pieces(array):
            self._world.Allreduce(self._in_place, piece)

    def prepare_to_overlap(self) -> None:
        if self._allows_threads and not self._courier:
            self._courier = _Courier(self._world, self._in_place)

    def start_adding_up(self, array: Array) -> None:
        if not self._courier:
            return self.add_up(array)
        for piece in _pieces(array):
            self._courier.vectors.put(piece)

    def copy_leaders(self, array: Array) -> None:
        for piece in _pieces(array):
            self._world.Bcast(piece)


class _Courier:
    """A thread that adds up vectors in turn. MPI moves data only while it is being called, and spins while it waits.

    So the thread sleeps between calls, which leaves the cores to the backward pass, until somebody waits for it.
    A thread inherits its maker's floating-point mode, which is why compiled code must not be the maker.
    """

    def __init__(self, world: Intracomm, in_place: Any) -> None:
        self._world, self._in_place = world, in_place
        self.vectors: Queue[Array] = Queue()
        self._is_awaited = threading.Event()
        self._failure: Exception | None = None
        threading.Thread(target=self._serve, daemon=True, name="tlflow-courier").start()

    def wait(self) -> None:
        self._is_awaited.set()
        self.vectors.join()
        self._is_awaited.clear()
        if self._failure:
            raise self._failure

    def _serve(self) -> None:
        while True:
            try:
                self._add_up(self.vectors.get())
            except Exception as error:
                self._failure = error
            self.vectors.task_done()

    def _add_up(self, vector: Array) -> None:
        if self._failure:
            return
        request = self._world.Iallreduce(self._in_place, vector)
        while not request.Test():
            if self._is_awaited.wait(_POLL_SECONDS):
                request.Wait()


def _pieces(vector: Array) -> Iterator[Array]:
    return (vector[start : start + _MOST_ELEMENTS] for start in range(0, len(vector), _MOST_ELEMENTS))


@cache
def _world() -> Ranks:
    return _MpiRanks(launched) if (launched := launch()) else Ranks()


@contextmanager
def joined() -> Iterator[Ranks]:
    """A rank that fails inside takes the whole job down when its process exits, so that no other waits for ever."""
    ranks = _world()
    try:
        yield ranks
    except BaseException:
        if ranks.count > 1:
            from mpi4py.run import set_abort_status

            set_abort_status(1)
            if not ranks.is_leader:  # most faults strike every rank alike, and one report of them is enough
                time.sleep(_LEADERS_HEAD_START)
        raise
