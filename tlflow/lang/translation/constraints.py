"""Translating the checks that hold tensors to their annotations."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tlflow.lang.frames import PART
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Claim, Constraints, Variable
from tlflow.lang.translation.writer import PythonWriter, local_name


def read_fields(writer: PythonWriter, constraints: Constraints, receiver: ast.expr | None) -> None:
    for variable, position in constraints.fields.items():
        writer.declare(variable, writer.py("SELF[AT]", SELF=receiver, AT=writer.constant(position)))


def enforce_on(writer: PythonWriter, constraints: Constraints, value: ast.expr, receiver: Variable | None) -> ast.expr:
    """The value, once it has met constraints of its own."""
    subject = writer.py("NAME", NAME=writer.temporary())
    writer.emit("NAME = VALUE", NAME=subject, VALUE=value)
    read_fields(writer, constraints, writer.read(receiver) if receiver else None)
    enforce(writer, constraints, [subject])
    return subject


def enforce(
    writer: PythonWriter, constraints: Constraints, subjects: Sequence[ast.expr], of_arguments: bool = False
) -> None:
    """Emit the checks of element types and ranks, then bind the size variables, then check the sizes."""

    def about(claim: Claim) -> dict[str, ast.expr]:
        return {"SUBJECT": subjects[claim.subject], "CLAIM": writer.constant(claim)}

    def size_of(size: tree.Expression | None) -> ast.expr:
        return writer.value(size) if size else writer.constant(None)

    blame = writer.constant(of_arguments)
    for claim in constraints.claims:
        writer.emit("SUBJECT = rt.constraints.conform(SUBJECT, CLAIM, BLAME)", **about(claim), BLAME=blame)
    for solution in constraints.solutions:
        assert solution.claim.sizes is not None
        size, axis = solution.claim.sizes[solution.axis], writer.constant(solution.axis)
        found = writer.py("rt.constraints.size(SUBJECT, CLAIM, AXIS)", **about(solution.claim), AXIS=axis)
        if not isinstance(size, tree.Path):
            with writer.nested() as body:
                writer.emit("return SIZE", SIZE=size_of(size))
            formula = writer.define(PART, [local_name(solution.variable)], body)
            found = writer.py("rt.constraints.solve(FORMULA, FOUND)", FORMULA=formula, FOUND=found)
        writer.declare(solution.variable, found)
    for claim in constraints.claims:
        if claim.sizes is not None:
            sizes = [size_of(size) for size in claim.sizes]
            writer.emit(
                "rt.constraints.expect(SUBJECT, CLAIM, (SIZES,), BLAME)", **about(claim), SIZES=sizes, BLAME=blame
            )
