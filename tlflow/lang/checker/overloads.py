"""Checking an operator that an `impl` has given a meaning."""

from __future__ import annotations

from collections.abc import Sequence

from tlflow.lang.checker.context import Context, fits
from tlflow.lang.definitions import FunctionDef
from tlflow.lang.types import Hole, Type, substitute


def overloads_of(context: Context, owner: Type, symbol: str) -> list[FunctionDef]:
    return context.loader.program.operators.get((owner.key, symbol), [])


def overloaded_type(context: Context, symbol: str, operands: Sequence[Type]) -> Type | None:
    """The result of the first method that takes these operands, if there is one."""
    for method in overloads_of(context, operands[0], symbol):
        signature = method.signature
        holes = {parameter: Hole() for parameter in signature.generics}
        wanted = [substitute(parameter.type, holes) for parameter in signature.parameters]
        if len(wanted) == len(operands) and all(fits(*pair, solve=True) for pair in zip(operands, wanted)):
            return substitute(signature.result, holes)
    return None
