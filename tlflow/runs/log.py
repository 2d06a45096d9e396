"""`metrics.jsonl`: one JSON object a line, at most one line a step, in order. TensorBoard gets the same figures."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tlflow.base.errors import Place, TlflowError, install_advice
from tlflow.base.files import explained

Record: TypeAlias = dict[str, Any]


def read_log(path: Path) -> list[Record]:
    return [record for record, _ in _whole_lines(path)]


def _whole_lines(path: Path) -> Iterator[tuple[Record, int]]:
    """Each record with its length in bytes, up to a line that a kill cut short."""
    if not path.exists():
        return
    with explained(f"cannot read {path}"), path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line)
            except ValueError:
                return
            if not line.endswith(b"\n") or not isinstance(record, dict) or not isinstance(record.get("step"), int):
                return
            if not all(isinstance(value, int | float | None) for value in record.values()):
                raise TlflowError("a line of the log holds only numbers", Place(str(path), number))
            yield record, len(line)


def tensorboard_writer_class() -> Any:
    try:
        from tensorboardX import SummaryWriter  # type: ignore[import-untyped,import-not-found,unused-ignore]
    except ImportError:
        raise TlflowError(f"`tensorboard: true` needs tensorboardX; {install_advice('tensorboard')}") from None
    return SummaryWriter


class Log:
    """Appends to the log, after dropping the lines past `last_step`, whose steps are about to run again."""

    def __init__(self, path: Path, last_step: int, tensorboard: bool) -> None:
        self._failure = f"cannot write {path}"
        kept = sum(length for record, length in _whole_lines(path) if record["step"] <= last_step)
        with explained(self._failure):
            self._file = path.open("ab", buffering=0)
            self._file.truncate(kept)
        self._board = None
        if tensorboard:
            self._board = tensorboard_writer_class()(str(path.with_name("tensorboard")), purge_step=last_step + 1)

    def write(self, records: Sequence[Record]) -> None:
        unwritten = "".join(json.dumps(record) + "\n" for record in records).encode()
        with explained(self._failure):
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        if self._board is not None:
            for record in records:
                for name, value in record.items():
                    if name != "step" and value is not None:
                        self._board.add_scalar(name, value, record["step"])

    def flush(self) -> None:
        """Called before a checkpoint, so that the log on the disk is never behind one."""
        with explained(self._failure):
            os.fsync(self._file.fileno())
        if self._board is not None:
            self._board.flush()

    def close(self) -> None:
        self._file.close()
        if self._board is not None:
            self._board.close()
