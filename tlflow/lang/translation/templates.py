"""Building Python syntax from templates. Nothing that a user wrote ever passes through Python's parser."""

from __future__ import annotations

import ast
import functools
from typing import Any


@functools.cache
def _parsed(template: str) -> list[ast.stmt]:
    return ast.parse(template).body


def fill_statements(template: str, line: int, parts: dict[str, Any]) -> list[ast.stmt]:
    """The template with its upper-case names replaced: by a node, by a list of nodes, or by a name."""
    return _fill(_parsed(template), line, parts)  # type: ignore[no-any-return]


def fill_expression(template: str, line: int, parts: dict[str, Any]) -> ast.expr:
    return _fill(_parsed(template)[0].value, line, parts)  # type: ignore[no-any-return,attr-defined]


def at_line(node: Any, line: int) -> Any:
    node.lineno = node.end_lineno = line
    node.col_offset = node.end_col_offset = 0
    return node


def _fill(node: Any, line: int, parts: dict[str, Any]) -> Any:
    if isinstance(node, list):
        filled: list[Any] = []
        for element in node:
            part = _fill(element, line, parts)
            filled += part if isinstance(part, list) else [part]
        return filled
    if not isinstance(node, ast.AST) or not (node._fields or node._attributes):
        return node
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Name):
        return parts[node.value.id] or at_line(ast.Pass(), line)
    if isinstance(node, ast.Name) and node.id in parts:
        return _placed(parts[node.id], node.ctx, line)
    fields = {name: _fill(getattr(node, name, None), line, parts) for name in node._fields}
    return at_line(type(node)(**fields), line)


def _placed(part: Any, use: ast.expr_context, line: int) -> Any:
    if isinstance(part, list):
        return [_placed(element, use, line) for element in part]
    if isinstance(part, str):
        return at_line(ast.Name(part, use), line)
    if isinstance(use, ast.Store):
        fields = {name: getattr(part, name) for name in part._fields}
        return at_line(type(part)(**fields | {"ctx": use}), part.lineno)
    return part
