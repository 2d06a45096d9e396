"""What surrounds the staging of any function: the top-level values that it uses, and the reporting of errors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from tlflow import graph as g
from tlflow.lang import limits
from tlflow.lang.definitions import SourceModule
from tlflow.lang.diagnostics import deep_recursion
from tlflow.lang.frames import reporting
from tlflow.lang.staging.stager import Stager
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable


@contextlib.contextmanager
def evaluating(stager: Stager) -> Iterator[None]:
    with deep_recursion(), np.errstate(all="ignore"), reporting(stager.program, limits.STAGED_CALL_DEPTH):
        yield


def define_top_level(stager: Stager) -> None:
    """Run the top-level statements that functions depend on. Their random tensors are the same in every graph."""
    stage = g.current_stage()
    stage.key, stage.draws = g.constant(0), 0
    for module in stager.program.modules:
        if statements := _needed_statements(module):
            stager.translator.script(module, statements)()


def _needed_statements(module: SourceModule) -> list[tree.Expression]:
    def mentioned(statement: tree.Syntax) -> set[Variable]:
        found = (getattr(node, name, None) for node in statement.walk() for name in ("meaning", "variable"))
        return {variable for variable in found if isinstance(variable, Variable)}

    needed = {variable for variable in module.variables.values() if variable.top_level}
    statements = []
    for statement in reversed(module.syntax.script.statements):
        is_let = isinstance(statement, tree.Let)
        changed = mentioned(statement.pattern) if isinstance(statement, tree.Let) else mentioned(statement)
        if any(is_let or variable.mutable for variable in changed & needed):
            needed |= mentioned(statement)
            statements.append(statement)
    return statements[::-1]
