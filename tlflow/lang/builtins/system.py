"""Arguments, the clock, memory, and giving up."""

from __future__ import annotations

import os
import resource
import sys
import time
from typing import Any

import numpy as np

from tlflow.base.errors import TlflowError
from tlflow.lang.builtins.table import BuiltinGroup
from tlflow.lang.builtins.text import formatted
from tlflow.lang.diagnostics import Panic
from tlflow.lang.semantics.evaluator import ValueEvaluator, inside

system = BuiltinGroup("System", raw=True)

_STARTED = time.perf_counter()
_LONGEST_SLEEP = 1e9  # seconds; the system takes no more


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


@system("System::sleep(seconds: f32)", "Waits, once what has been printed is written out.")
def _sleep(evaluator: ValueEvaluator, seconds: Any) -> None:
    evaluator.outside_world("System::sleep")
    if not 0 <= seconds < _LONGEST_SLEEP:
        raise TlflowError(f"cannot sleep for {evaluator.show(seconds)} seconds")
    sys.stdout.flush()
    time.sleep(float(seconds))


@system("System::exit(code: i64 = 0) -> !", "Ends the program with an exit code from 0 to 255.")
def _exit(evaluator: ValueEvaluator, code: int) -> None:
    evaluator.outside_world("System::exit")
    if code not in range(256):
        raise TlflowError(f"an exit code is from 0 to 255, not {code}")
    sys.exit(code)


@system("System::memory_bytes() -> i64", "The most memory that the process has held so far.")
def _memory(evaluator: ValueEvaluator) -> int:
    evaluator.outside_world("System::memory_bytes", waits=True)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << (0 if sys.platform == "darwin" else 10)


system("System::memory_mb() -> i64", "The same, in MiB.")(lambda evaluator: _memory(evaluator) >> 20)


@system("Env::get(name: String) -> String", "An environment variable, or the empty string.")
def _environment(evaluator: ValueEvaluator, name: str) -> str:
    evaluator.outside_world("Env::get")
    return os.environ.get(name, "")
