"""Holds the cache on disk to its size limit, by deleting what has gone unused for longest.

An entry is a file or a folder in one of `_SECTIONS`, and its name starts with a digest. Processes coordinate through
one file, the ledger:

- A process that uses an entry holds a shared lock on one byte of the ledger, which the digest chooses. Eviction needs
  that byte exclusively and never waits for it, so no entry is deleted while any process uses it. One descriptor serves
  any number of entries, and the system drops the locks of a process that dies.
- The ledger's text is a running total of the entries' sizes, so that a write need not list the cache. Only a total over
  the limit leads to a listing, which also corrects it.

Where the ledger cannot be written or locked, as in a read-only cache, entries are used as ever and none is evicted.
"""

from __future__ import annotations

import fcntl
import os
import re
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tlflow.base.errors import TlflowError

_SECTIONS = ("programs", "data", "sources")  # not downloads, which may be impossible to get again
_LEDGER = "ledger"
_ENTRY = re.compile(r"[0-9a-f]{16,32}(\..*)?")  # TLFLOW_CACHE may name a folder that holds other files too

_DEFAULT_LIMIT = "10GB"
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([kmgt]?)b?", re.IGNORECASE)
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_SHARE_KEPT = 0.9  # of the limit, so that the very next write does not list the cache again

_TOTAL_BYTE = 0  # whose lock guards the total
_TOTAL_DIGITS = 20

# The system's locks belong to a process, not to a thread. A finaliser may need this one while its thread holds it.
_threads = threading.RLock()
_ledgers: weakref.WeakValueDictionary[Path, _Ledger] = weakref.WeakValueDictionary()  # by the cache's folder


def size_limit() -> int:
    text = os.environ.get("TLFLOW_CACHE_LIMIT") or _DEFAULT_LIMIT
    if not (found := _SIZE.fullmatch(text.strip())):
        raise TlflowError(f"TLFLOW_CACHE_LIMIT is a size such as `500MB` or `20GB`, not `{text}`")
    return int(float(found[1]) * _UNITS[found[2].lower()])


@contextmanager
def using(entry: Path) -> Iterator[None]:
    """Protect an entry, which need not exist yet, and any other whose name starts with the same digest."""
    ledger = _ledger_of(entry)
    ledger.acquire(entry)
    try:
        yield
    finally:
        ledger.release(entry)


def pin(entry: Path, owner: object) -> None:
    """Protect an entry for as long as `owner` exists."""
    ledger = _ledger_of(entry)
    ledger.acquire(entry)
    weakref.finalize(owner, ledger.release, entry).atexit = False


def record_use(entry: Path) -> None:
    """Many systems do not keep the time of the last access by themselves."""
    with suppress(OSError):
        for file in _files(entry):
            os.utime(file, ns=(time.time_ns(), file.stat().st_mtime_ns))


def record_write(entry: Path) -> None:
    """Count a new entry that is in use, and make room for it."""
    limit = size_limit()
    record_use(entry)
    with _threads, suppress(OSError):
        _ledger_of(entry).add(_Usage.of(entry).size, limit)


def remove(entry: Path) -> None:
    import shutil

    if entry.is_dir():
        shutil.rmtree(entry, ignore_errors=True)
    else:
        entry.unlink(missing_ok=True)


def _ledger_of(entry: Path) -> _Ledger:
    folder = entry.parents[1]
    with _threads:
        return _ledgers.get(folder) or _ledgers.setdefault(folder, _Ledger(folder))


class _Usage(NamedTuple):
    last_use: int
    size: int
    entry: Path

    @classmethod
    def of(cls, entry: Path) -> _Usage:
        statuses = [file.stat() for file in _files(entry)]
        return cls(max((x.st_atime_ns for x in statuses), default=0), sum(x.st_size for x in statuses), entry)


class _Ledger:
    """Closing any descriptor of a file drops all of a process's locks on it, so a cache has only one of these."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._users: Counter[int] = Counter()  # in this process, by byte
        self._descriptor = -1
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(folder / _LEDGER, os.O_RDWR | os.O_CREAT, 0o666)
            weakref.finalize(self, os.close, self._descriptor).atexit = False

    def _lock(self, mode: int, byte: int) -> None:
        if self._descriptor < 0:
            raise OSError("the cache has no ledger")
        fcntl.lockf(self._descriptor, mode, 1, byte)

    def acquire(self, entry: Path) -> None:
        byte = _byte_of(entry)
        with _threads, suppress(OSError):
            self._users[byte] += 1
            self._lock(fcntl.LOCK_SH, byte)

    def release(self, entry: Path) -> None:
        byte = _byte_of(entry)
        with _threads, suppress(OSError):
            self._users[byte] -= 1
            if not self._users[byte]:
                del self._users[byte]
                self._lock(fcntl.LOCK_UN, byte)

    def add(self, size: int, limit: int) -> None:
        with self._exclusively(_TOTAL_BYTE):
            text = os.pread(self._descriptor, _TOTAL_DIGITS, 0)
            total = int(text) + size if text.isdigit() else None
            if total is None or total > limit:
                total = self._evict(limit)
            os.pwrite(self._descriptor, str(total).zfill(_TOTAL_DIGITS).encode(), 0)

    def _evict(self, limit: int) -> int:
        """Returns the bytes that are left."""
        usages = []
        for entry in self._entries():
            with suppress(OSError):  # its writer has just renamed it
                usages.append(_Usage.of(entry))
        total = sum(usage.size for usage in usages)
        if total <= limit:
            return total
        for _, size, entry in sorted(usages):
            if total <= _SHARE_KEPT * limit:
                break
            if (byte := _byte_of(entry)) not in self._users:
                with suppress(OSError), self._exclusively(byte, fcntl.LOCK_NB):
                    remove(entry)
                    total -= size
        return total

    def _entries(self) -> Iterator[Path]:
        for section in _SECTIONS:
            yield from (path for path in (self._folder / section).glob("*") if _ENTRY.fullmatch(path.name))

    @contextmanager
    def _exclusively(self, byte: int, flags: int = 0) -> Iterator[None]:
        self._lock(fcntl.LOCK_EX | flags, byte)
        try:
            yield
        finally:
            self._lock(fcntl.LOCK_UN, byte)


def _byte_of(entry: Path) -> int:
    """Past the total's, and within what any file system can lock. Entries that share a byte protect each other."""
    return _TOTAL_BYTE + 1 + int(entry.name[:7], 16)


def _files(entry: Path) -> list[Path]:
    return list(entry.iterdir()) if entry.is_dir() else [entry]
