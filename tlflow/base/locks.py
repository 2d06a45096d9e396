"""Locks on open files. The system releases one when its holder dies, so none is ever stale."""

from __future__ import annotations

import errno
import fcntl
from typing import IO, Literal

# Lustre without its `flock` option, NFS without its lock daemon, and some FUSE and SMB mounts answer with these.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


def lock(file: IO[bytes], *, shared: bool = False, waits: bool = False) -> Literal["taken", "busy", "unsupported"]:
    """It lasts until the file is closed."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if waits else fcntl.LOCK_NB))
    except BlockingIOError:
        return "busy"
    except OSError as error:
        if error.errno in _NO_LOCKS:
            return "unsupported"
        raise
    return "taken"
