"""Writing a file so that a kill, a power cut or a full disk leaves either the old one or the whole new one."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from tlflow.base.errors import Place, TlflowError

_LFS_POINTER = b"version https://git-lfs"
_CANNOT_SYNC = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)

PARTIAL = ".partial"


def write_atomically(path: Path, pieces: Iterable[Any]) -> None:
    """Write buffers, without copying them, and return once the file is on the disk under its name."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device, which a rename would replace
        with explained(f"cannot write {path}"), path.open("wb") as stream:
            return stream.writelines(pieces)
    path = Path(os.path.realpath(path)) if os.path.islink(path) else path
    with explained(f"cannot write {path}"):
        with replacing(path) as file:
            file.writelines(pieces)
            file.flush()
            sync(file.fileno())
        flush_to_disk(path.parent)


@contextmanager
def replacing(path: Path, tag: str = "") -> Iterator[IO[bytes]]:
    """A file that takes the path's place once it is whole. Writers that may race each other pass different tags."""
    partial = path.with_name(path.name + tag + PARTIAL)
    try:
        with partial.open("wb") as file:
            yield file
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def flush_to_disk(path: Path) -> None:
    """A closed file's bytes, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def sync(descriptor: int) -> None:
    """Wait for the disk, as far as the file system can. SMB and FUSE mounts often cannot for a folder."""
    if hasattr(fcntl, "F_FULLFSYNC"):  # macOS, whose `fsync` leaves the data in the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (*_CANNOT_SYNC, errno.ENOTTY):
                raise
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Report a failure of the file system as `action: cause`."""
    try:
        yield
    except OSError as error:
        raise TlflowError(f"{action}: {error.strerror or error}") from None


def refuse_lfs_pointer(path: Path) -> None:
    """A clone that was made without Git LFS has a few lines of text in place of each large file."""
    with explained(f"cannot read {path}"), path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            notes = ["run `git lfs install` and `git lfs pull` in its folder"]
            raise TlflowError("this is a Git LFS pointer, and not the file itself", Place(str(path)), notes)
