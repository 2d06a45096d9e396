"""`metrics.jsonl`: one JSON object a line, at most one line a step, in order."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from tlflow.base.errors import Place, TlflowError
from tlflow.base.files import explained, sync, write_atomically

Record: TypeAlias = dict[str, Any]

_OBJECT = re.compile(r'\{"step"[^{}]*\}')


class _Line(NamedTuple):
    number: int
    text: str
    record: Record | None  # a line that is damaged has none

    @property
    def is_whole(self) -> bool:
        return self.record is not None and all(isinstance(x, int | float | None) for x in self.record.values())


def read_log(path: Path) -> list[Record]:
    lines = list(_lines(_contents(path)))
    for line in lines:
        if line.record and not line.is_whole:
            raise TlflowError("a line of the log holds only numbers", Place(str(path), line.number))
    return [line.record for line in lines if line.record]


def _contents(path: Path) -> bytes:
    with explained(f"cannot read {path}"):
        return path.read_bytes() if path.exists() else b""


def _lines(contents: bytes) -> Iterator[_Line]:
    """An editor may have changed the encoding and the line ends. A last line that a kill cut short is left out."""
    is_wide = contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    texts = re.split(r"\r\n?|\n", contents.decode("utf-16" if is_wide else "utf-8-sig", "replace"))
    for number, text in enumerate(map(str.strip, texts), 1):
        if record := _record(text):
            yield _Line(number, text, record)
        elif text:
            if number < len(texts):
                yield _Line(number, text, None)
            # Where the damage took a line's end, whole records stand beside it.
            yield from (_Line(number, part, record) for part in _OBJECT.findall(text) if (record := _record(part)))


def _record(text: str) -> Record | None:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return None
    is_record = isinstance(record, dict) and isinstance(record.get("step"), int)
    return record if is_record and "\N{REPLACEMENT CHARACTER}" not in text else None


def curves_of(log: Sequence[Record]) -> dict[str, list[tuple[int, float]]]:
    """The steps and values of each figure."""
    curves: dict[str, list[tuple[int, float]]] = {}
    for record in log:
        for key, value in record.items():
            if key not in ("step", "epoch") and value is not None:
                curves.setdefault(key, []).append((record["step"], value))
    return curves


class Log:
    """Appends to the log, after dropping the lines past `last_step`, whose steps will run again.

    A log with damaged lines is first copied to `damaged_copy`, and goes on without them.
    """

    def __init__(self, path: Path, last_step: int) -> None:
        self._failure = f"cannot write {path}"
        contents = _contents(path)
        lines = list(_lines(contents))
        self.damaged_lines = sum(not line.is_whole for line in lines)
        self.damaged_copy = path.with_name(f"{path.name}.damaged")
        if self.damaged_lines:
            write_atomically(self.damaged_copy, [contents])
        good = [line for line in lines if line.record and line.is_whole and line.record["step"] <= last_step]
        if (kept := "".join(f"{line.text}\n" for line in good).encode()) != contents:
            write_atomically(path, [kept])
        with explained(self._failure):
            self._file = path.open("ab", buffering=0)

    def write(self, records: Sequence[Record]) -> None:
        unwritten = "".join(json.dumps(record) + "\n" for record in records).encode()
        with explained(self._failure):
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]

    def flush(self) -> None:
        """Called before a checkpoint, so that the log on the disk is never behind one."""
        with explained(self._failure):
            sync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
