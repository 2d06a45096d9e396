"""Converted data on disk: written once, a block at a time, and memory-mapped from then on."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import math
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.base.files import PARTIAL, flush_to_disk
from tlflow.base.locks import lock
from tlflow.base.tensorfile import crc_of
from tlflow.compiler import cache_folder, eviction

_MANIFEST = "entry.json"
_BLOCK_BYTES = 1 << 20
_ANNOUNCE_FROM = 16 << 20
_REMEMBER_DIGEST_FROM = 8 << 20  # bytes; a smaller file is hashed in a few milliseconds


class CacheEntry(NamedTuple):
    arrays: dict[str, Array]
    facts: Any  # whatever JSON the conversion returned


class Appender(Protocol):
    def append(self, name: str, block: Array) -> None: ...

    def rows(self, name: str) -> int:
        """Of an array, so far."""


class ArrayCollector:
    """Appends blocks of rows to named arrays in memory, for data that is not worth a place in the cache."""

    def __init__(self) -> None:
        self._blocks: dict[str, list[Array]] = {}

    def append(self, name: str, block: Array) -> None:
        self._blocks.setdefault(name, []).append(block)

    def rows(self, name: str) -> int:
        return sum(map(len, self._blocks.get(name, ())))

    def arrays(self) -> dict[str, Array]:
        return {name: np.ascontiguousarray(np.concatenate(blocks)) for name, blocks in self._blocks.items()}


class ArrayWriter:
    """Appends blocks of rows to named arrays. It writes files, not maps, so that memory stays flat."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.layouts: dict[str, dict[str, Any]] = {}

    def append(self, name: str, block: Array) -> None:
        empty = {
            "file": f"{len(self.layouts)}.bin",
            "dtype": block.dtype.name,
            "shape": [0, *block.shape[1:]],
            "crc": 0,
        }
        layout = self.layouts.setdefault(name, empty)
        assert [layout["dtype"], *layout["shape"][1:]] == [block.dtype.name, *block.shape[1:]], name
        block = np.ascontiguousarray(block)
        with open(self.folder / layout["file"], "ab") as file:
            file.write(block.data)
        layout["crc"] = zlib.crc32(block.data, layout["crc"])
        layout["shape"][0] += len(block)

    def rows(self, name: str) -> int:
        return int(self.layouts[name]["shape"][0]) if name in self.layouts else 0

    def finish(self, facts: Any) -> None:
        manifest = json.loads(json.dumps({"arrays": self.layouts, "facts": facts}))
        (self.folder / _MANIFEST).write_text(json.dumps(manifest | {"checksum": digest_of(manifest)}), encoding="utf-8")


def cached(key: Any, convert: Callable[[ArrayWriter], Any]) -> CacheEntry:
    """The entry for a JSON key. One that is absent or damaged is made by `convert`, which returns its facts."""
    folder = cache_folder() / "data" / digest_of([_code_digest(), key])

    def fill(scratch: Path) -> None:
        writer = ArrayWriter(scratch)
        writer.finish(convert(writer))

    with eviction.using(folder):
        if entry := _open(folder):
            eviction.record_use(folder)
            return entry
        build_folder(folder, fill, is_whole=lambda: _open(folder) is not None)
        eviction.record_write(folder)
        entry = _open(folder, verify=False)
    assert entry is not None
    return entry


def build_folder(folder: Path, fill: Callable[[Path], None], is_whole: Callable[[], bool]) -> None:
    """Make a folder of the cache, by one process at a time. `fill` works in an empty one, which then takes its name.

    Where the file system has no locks, each process fills a folder of its own, and the first to finish wins.
    """
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("ab") as guard:
            tag = "" if lock(guard, waits=True) == "taken" else f".{os.urandom(8).hex()}"
            scratch = folder.with_suffix(tag + PARTIAL)
            if is_whole():  # another process made it while this one waited
                return
            eviction.remove(scratch)
            scratch.mkdir()
            try:
                fill(scratch)
                for file in scratch.iterdir():
                    flush_to_disk(file)
                _take_place(scratch, folder, is_whole)
            finally:
                eviction.remove(scratch)
    except OSError as error:
        raise TlflowError(
            f"cannot write to the data cache: {error.strerror or error}",
            Place(str(folder.parent)),
            ["set TLFLOW_CACHE to a writable folder with room for the converted data"],
        ) from error


def _take_place(scratch: Path, folder: Path, is_whole: Callable[[], bool]) -> None:
    """A damaged folder gives way. A whole one stays, since its maker may be reading it."""
    if folder.exists() and not is_whole():
        eviction.remove(folder)
    try:
        scratch.rename(folder)
    except OSError:
        if not is_whole():
            raise


def announce(what: str, path: Path, size: int) -> None:
    """Explain a wait, where there are enough bytes for one."""
    if size >= _ANNOUNCE_FROM:
        print(f"{what} {path.name} ({size / 1e6:,.0f} MB); later runs use the cache", file=sys.stderr)


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    """A file's SHA-256. A large file is read again only when its identity, size or times change."""

    def read(_: ArrayWriter | None = None) -> str:
        with reading(path), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    if path.stat().st_size < _REMEMBER_DIGEST_FROM:
        return read()
    return str(cached(["digest", *file_identity(path)], read).facts)


def file_identity(path: Path) -> list[str | int]:
    with reading(path):
        status = path.stat()
    return [str(path.absolute()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@contextlib.contextmanager
def reading(path: Path, *faults: type[Exception], what: str = "this file") -> Iterator[None]:
    """Report the system's errors, and a library's listed ones, as a fault of the user's file."""
    faults = (OSError, *faults)
    try:
        yield
    except faults as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise TlflowError(f"cannot read {what}: {cause}", Place(str(path))) from error


def _open(folder: Path, verify: bool = True) -> CacheEntry | None:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if not isinstance(manifest, dict) or manifest.pop("checksum", None) != digest_of(manifest):
            return None
        layouts = manifest["arrays"]
        if verify and any(_crc(folder / layout["file"]) != layout["crc"] for layout in layouts.values()):
            return None
        arrays = {name: _map(folder, x["file"], x["dtype"], x["shape"]) for name, x in layouts.items()}
        return CacheEntry(arrays, manifest["facts"])
    except (OSError, ValueError):
        return None


def _crc(path: Path) -> int:
    """It reads the file and not its map, so that memory stays flat."""
    with path.open("rb") as file:
        return crc_of(iter(lambda: file.read(_BLOCK_BYTES), b""))


def _map(folder: Path, file: str, dtype: str, shape: list[int]) -> Array:
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    mapped = np.memmap(folder / file, dtype, "r", shape=tuple(shape))
    eviction.pin(folder, mapped.base)  # the mapping itself, which every view keeps alive
    return np.asarray(mapped)


@functools.cache
def _code_digest() -> str:
    """Entries belong to the code that converted them, so they need no format of their own."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
