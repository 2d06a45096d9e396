"""Whole files, by their names. The prelude's `File` and `Path` rest on these."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from tlflow.lang.builtins.table import BuiltinGroup
from tlflow.lang.builtins.text import as_bytes
from tlflow.lang.definitions import Err, Ok
from tlflow.lang.diagnostics import Panic
from tlflow.lang.semantics.evaluator import ValueEvaluator

files = BuiltinGroup("Files", raw=True)


def _attempt(verb: str, path: str, action: Callable[[], Any]) -> Any:
    try:
        return Ok((action(),))
    except UnicodeError:
        return Err((f"cannot {verb} {path}: it is not UTF-8 text",))
    except (OSError, ValueError) as error:
        return Err((f"cannot {verb} {path}: {getattr(error, 'strerror', error)}",))


def _or_stop(result: Any) -> Any:
    if type(result) is Err:
        raise Panic(result[0])
    return result[0]


@files("File::exists(path: String) -> bool", "Whether there is such a file or folder.")
def _exists(evaluator: ValueEvaluator, path: str) -> bool:
    evaluator.outside_world("File::exists")
    return os.path.exists(path)


@files("File::is_dir(path: String) -> bool", "Whether there is such a folder.")
def _is_folder(evaluator: ValueEvaluator, path: str) -> bool:
    evaluator.outside_world("File::is_dir")
    return os.path.isdir(path)


@files("File::read(path: String) -> String", "A UTF-8 file's text. A failure is an error.")
def _read(evaluator: ValueEvaluator, path: str) -> Any:
    return _or_stop(_attempt("read", path, lambda: evaluator.input_file(path).read_text(encoding="utf-8-sig")))


@files("File::read_binary(path: String) -> Result<Vec<u8>, String>", "A file's bytes, or why there are none.")
def _read_binary(evaluator: ValueEvaluator, path: str) -> Any:
    return _attempt("read", path, lambda: as_bytes(evaluator.input_file(path).read_bytes()))


@files("File::write(path: String, text: String) -> bool", "Replaces a file's text, and is true. A failure is an error.")
def _write(evaluator: ValueEvaluator, path: str, text: str) -> bool:
    evaluator.outside_world("File::write")
    _or_stop(_attempt("write", path, lambda: _put(path, "wb", text.encode())))
    return True


@files("File::append(path: String, text: String)", "Adds text at a file's end. A failure is an error.")
def _append(evaluator: ValueEvaluator, path: str, text: str) -> None:
    evaluator.outside_world("File::append")
    _or_stop(_attempt("write", path, lambda: _put(path, "ab", text.encode())))


@files(
    "File::write_binary(path: String, bytes: Vec<u8>) -> Result<(), String>",
    "Replaces a file's bytes, or says why not.",
)
def _write_binary(evaluator: ValueEvaluator, path: str, items: list[Any]) -> Any:
    evaluator.outside_world("File::write_binary")
    return _attempt("write", path, lambda: _put(path, "wb", bytes(items)))


def _put(path: str, mode: str, content: bytes) -> None:
    with open(path, mode) as file:
        file.write(content)
