"""Running a whole TL program."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path

import numpy as np

from tlflow.base.errors import TlflowError
from tlflow.lang import limits
from tlflow.lang.checker import load_program
from tlflow.lang.definitions import Err, FunctionDef
from tlflow.lang.diagnostics import deep_recursion
from tlflow.lang.frames import reporting
from tlflow.lang.running.runner import Runner

_STACK_BYTES = 256 << 20


def run_file(path: Path, arguments: Sequence[str] = (), seed: int = 0, explains: bool = False) -> Runner:
    """Check the program, then run each module's top-level statements, and then `main`."""
    program = load_program(path)
    main = program.root.names.get("main")
    if isinstance(main, FunctionDef) and any(parameter.required for parameter in main.signature.parameters):
        raise TlflowError("`main` takes no arguments; `args_get(i)` reads the program's", main.place)
    runner = Runner(program, arguments, seed, explains)
    _on_a_large_stack(lambda: _run(runner, main))
    return runner


def _on_a_large_stack(work: Callable[[], None]) -> None:
    """Some calls take room on the machine's stack, and the main thread's is too small for the deepest recursion."""
    outcome: Future[None] = Future()

    def attempt() -> None:
        try:
            work()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    usual = threading.stack_size(_STACK_BYTES)
    try:
        threading.Thread(target=attempt, daemon=True).start()  # a daemon, so that Ctrl-C ends the process
    finally:
        threading.stack_size(usual)
    outcome.result()


def _run(runner: Runner, main: object) -> None:
    with deep_recursion(limits.DEEPEST_CALL), np.errstate(all="ignore"):
        try:
            with reporting(runner.program, limits.CALL_DEPTH):
                for module in runner.program.modules:
                    runner.translator.script(module, module.syntax.script.statements)()
                if isinstance(main, FunctionDef) and type(result := runner.function_value(main)()) is Err:
                    raise TlflowError(f"`main` failed: {runner.show(result[0])}", main.place)
        except TlflowError:
            runner.outside_world("an error")  # an earlier one, if the tape holds it, comes first
            raise
        finally:
            sys.stdout.flush()
        runner.outside_world("the end")
