"""`metrics.jsonl`: one JSON object a line, at most one line a step, in order. TensorBoard gets the same figures."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tlflow.base.errors import Place, TlflowError, install_advice
from tlflow.base.files import explained, sync, write_atomically

Record: TypeAlias = dict[str, Any]


def read_log(path: Path) -> list[Record]:
    return [record for record, _ in _lines(path) if record]


def _lines(path: Path) -> Iterator[tuple[Record | None, bytes]]:
    """Each line with its record. A line that is damaged, or that a kill cut short, has none."""
    if not path.exists():
        return
    with explained(f"cannot read {path}"), path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line.decode("utf-8-sig"))
            except ValueError:
                record = None
            if not isinstance(record, dict) or not isinstance(record.get("step"), int):
                yield None, line
            elif all(isinstance(value, int | float | None) for value in record.values()):
                yield record, line
            else:
                raise TlflowError("a line of the log holds only numbers", Place(str(path), number))


def tensorboard_writer_class() -> Any:
    try:
        from tensorboardX import SummaryWriter  # type: ignore[import-untyped,import-not-found,unused-ignore]
    except ImportError:
        raise TlflowError(f"`tensorboard: true` needs tensorboardX; {install_advice('tensorboard')}") from None
    return SummaryWriter


class Log:
    """Appends to the log, after dropping damaged lines and those past `last_step`, whose steps will run again."""

    def __init__(self, path: Path, last_step: int, tensorboard: bool) -> None:
        self._failure = f"cannot write {path}"
        lines = list(_lines(path))
        self.damaged_lines = sum(not record and line.endswith(b"\n") and not line.isspace() for record, line in lines)
        kept = [line.rstrip() + b"\n" for record, line in lines if record and record["step"] <= last_step]
        if kept != [line for _, line in lines]:
            write_atomically(path, kept)
        with explained(self._failure):
            self._file = path.open("ab", buffering=0)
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
            sync(self._file.fileno())
        if self._board is not None:
            self._board.flush()

    def close(self) -> None:
        self._file.close()
        if self._board is not None:
            self._board.close()
