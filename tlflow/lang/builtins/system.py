"""Arguments, files, the clock, and giving up."""

from __future__ import annotations

import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tlflow.lang.builtins.table import BuiltinGroup
from tlflow.lang.builtins.text import formatted
from tlflow.lang.definitions import Err, Ok
from tlflow.lang.diagnostics import Panic
from tlflow.lang.semantics.evaluator import ValueEvaluator, inside

system = BuiltinGroup("System", raw=True)

_BYTES = [*np.arange(256, dtype=np.uint8)]  # shared, so that a Vec<u8> takes one pointer for each element
_STARTED = time.perf_counter()


@system('assert(c: Any, message: String = "assertion failed")', "Stops with the message unless the condition holds.")
def _assert(evaluator: ValueEvaluator, condition: Any, message: str) -> None:
    evaluator.require(condition, message)


@system("panic(...values: Any) -> !", "Stops with the message that `format` gives.")
def _panic(evaluator: ValueEvaluator, values: list[Any]) -> None:
    raise Panic(formatted(evaluator, values) or "panic")


@system("args_count() -> i64", "The number of arguments after `--`.")
def _count_arguments(evaluator: ValueEvaluator) -> int:
    return len(evaluator.outside_world("args_count"))


@system("args_get(i: i64) -> String", "One of them, counted from 0.")
def _argument(evaluator: ValueEvaluator, at: int) -> str:
    arguments = evaluator.outside_world("args_get")
    return arguments[inside(at, len(arguments))]


@system("System::time() -> f32", "Seconds since the program started, once all pending tensor work is done.")
def _time(evaluator: ValueEvaluator) -> np.float32:
    evaluator.outside_world("System::time", waits=True)
    return np.float32(time.perf_counter() - _STARTED)


@system("System::memory_mb() -> i64", "The most memory that the process has held so far, in MiB.")
def _memory(evaluator: ValueEvaluator) -> int:
    evaluator.outside_world("System::memory_mb", waits=True)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


@system("Env::get(name: String) -> String", "An environment variable, or the empty string.")
def _environment(evaluator: ValueEvaluator, name: str) -> str:
    evaluator.outside_world("Env::get")
    return os.environ.get(name, "")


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


@system("File::exists(path: String) -> bool", "Whether there is such a file or folder.")
def _exists(evaluator: ValueEvaluator, path: str) -> bool:
    evaluator.outside_world("File::exists")
    return os.path.exists(path)


@system("File::read(path: String) -> String", "A UTF-8 file's text. A failure is an error.")
def _read(evaluator: ValueEvaluator, path: str) -> Any:
    return _or_stop(_attempt("read", path, lambda: evaluator.input_file(path).read_text(encoding="utf-8-sig")))


@system("File::read_binary(path: String) -> Result<Vec<u8>, String>", "A file's bytes, or why there are none.")
def _read_binary(evaluator: ValueEvaluator, path: str) -> Any:
    return _attempt("read", path, lambda: [*map(_BYTES.__getitem__, evaluator.input_file(path).read_bytes())])


@system(
    "File::write(path: String, text: String) -> bool", "Replaces a file's text, and is true. A failure is an error."
)
def _write(evaluator: ValueEvaluator, path: str, text: str) -> bool:
    evaluator.outside_world("File::write")
    _or_stop(_attempt("write", path, lambda: Path(path).write_bytes(text.encode())))
    return True
