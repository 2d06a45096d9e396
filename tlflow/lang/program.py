"""Running a whole TL program."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tlflow.errors import TlflowError
from tlflow.lang import limits
from tlflow.lang.checker import load_program
from tlflow.lang.definitions import Err, Function
from tlflow.lang.diagnostics import deep_recursion
from tlflow.lang.running.runner import Runner
from tlflow.lang.translation.frames import reporting

_FRAMES_OF_A_CALL = 5  # at most, for a method that is found as the program runs


def run_file(path: Path, arguments: Sequence[str] = (), seed: int = 0) -> Runner:
    """Check the program, then run each module's top-level statements, and then `main`."""
    program = load_program(path)
    main = program.root.names.get("main")
    if isinstance(main, Function) and any(parameter.required for parameter in main.signature.parameters):
        raise TlflowError("`main` takes no arguments; `args_get(i)` reads the program's", main.place)
    runner = Runner(program, arguments, seed)
    with deep_recursion(_FRAMES_OF_A_CALL * limits.CALL_DEPTH), np.errstate(all="ignore"):
        try:
            with reporting(limits.CALL_DEPTH):
                for module in program.modules:
                    runner.linker.script(module, module.syntax.script.statements)()
                if isinstance(main, Function) and type(result := runner.function_value(main)()) is Err:
                    raise TlflowError(f"`main` failed: {runner.show(result[0])}", main.place)
        except TlflowError:
            runner.outside_world("an error")  # an earlier one, if the tape holds it, comes first
            raise
        finally:
            sys.stdout.flush()
        runner.outside_world("the end")
    return runner
