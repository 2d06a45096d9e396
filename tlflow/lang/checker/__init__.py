"""The static checker, which runs before anything executes. It also notes on the tree what each name and call means."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from tlflow.lang.checker.declarations import Loader
from tlflow.lang.checker.functions import check_function, check_script, check_struct
from tlflow.lang.definitions import CheckedProgram, SourceModule
from tlflow.lang.diagnostics import Errors, deep_recursion


def load_program(path: Path) -> CheckedProgram:
    """Parse and check a file and its imports. Raises every error that was found, as one."""
    check_all(loader := Loader(), path)
    if loader.errors:
        raise Errors.of(loader.errors)
    return loader.program


def check_all(loader: Loader, path: Path, is_wanted: Callable[[SourceModule], bool] = lambda module: True) -> None:
    """Leaves the errors in the loader, apart from one after which nothing more can be checked.

    A module that is not wanted is only declared, which leaves its tree as it was.
    """
    with deep_recursion():
        loader.load(path, None)
        for module in filter(is_wanted, loader.program.modules):
            check_script(loader, module)
        for record, module in loader.structs:
            if is_wanted(module):
                check_struct(loader, module, record)
        for function in loader.program.functions:  # the list grows by what the prelude adds
            if is_wanted(function.module):
                check_function(loader, function)
