"""Which histories a program could differentiate, read from its syntax. The others are never recorded."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import CheckedProgram
from tlflow.lang.syntax import tree


class Usage(NamedTuple):
    follows_gradients: bool  # a result of `grad()` may reach a later `backward`
    follows_elements: bool  # so may an element of a tracked tensor


def usage_of(program: CheckedProgram) -> Usage:
    nodes = [node for module in program.modules for node in module.syntax.walk()]
    spent = {id(part) for node in nodes if _only_updates_a_leaf(node) for part in node.walk()}
    names = set(_names([node for node in nodes if id(node) not in spent]))
    return Usage(not names.isdisjoint({"grad", "VarBuilder::grad"}), "backward" in names)


def _names(nodes: list[Any]) -> Iterator[str]:
    """Of the methods and fields, and of the builtins that are called."""
    for node in nodes:
        if isinstance(node, tree.Member):
            yield node.name
        elif isinstance(node, tree.Call) and isinstance(node.target, Builtin):
            yield node.target.name


def _only_updates_a_leaf(node: Any) -> bool:
    """As `w -= w.grad() * rate` does. Only a leaf has a gradient, and a leaf's update is no part of any history."""
    if not isinstance(node, tree.Assign) or not node.operator or (target := _spelling(node.target)) is None:
        return False
    pending = [node.value]
    while pending:
        match pending.pop():
            case tree.Binary(left=left, right=right):
                pending += [left, right]
            case tree.Call(callee=tree.Member(owner=owner, name="grad")) if _spelling(owner) == target:
                pass
            case tree.Literal():
                pass
            case other if _spelling(other) is None:
                return False
    return True


def _spelling(node: Any) -> str | None:
    """Of a variable, or of a field within one."""
    if isinstance(node, tree.Member) and node.name != "grad" and (owner := _spelling(node.owner)):
        return f"{owner}.{node.name}"
    return node.text if isinstance(node, tree.Path) else None
