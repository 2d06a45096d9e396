"""Reading and parsing a TL file."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import re
from pathlib import Path
from typing import Any

import lark

from tlflow.base.errors import Place, TlflowError
from tlflow.compiler import cache_folder
from tlflow.lang import limits
from tlflow.lang.locations import STANDARD_LIBRARY
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.builder import TreeBuilder
from tlflow.lang.syntax.tokens import Token, tokenize

_DATALOG = re.compile(r":-|^\s*(relation\s+\w+\(|\?\w+\(|\w+\(.*\)\s*\.\s*$)|\?\w+\(")
_COMMENT_OR_SUBSCRIPTS = re.compile(r"//.*|\[.*\]")  # the `:-` of `x[:-1]` is no rule's
_ASYNC = re.compile(r"\basync\b|\.await\b")
_EXTERN = re.compile(r"^\s*(pub\s+)?extern\b")
_POINTER = re.compile(r"\*\s*(mut|const)\b|\bptr<|\bunsafe\s*(\{|fn\b)")
_WORDS = {"NAME": "a name", "OPEN_BODY": "`{`", "_CLOSE_TYPES": "`>`"}


def read_source(path: Path, place: Place | None = None) -> str:
    """The text of a file. `place` is where it was asked for."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limits.SOURCE_BYTES + 1)
    except UnicodeDecodeError:
        raise TlflowError("this file is not UTF-8 text; save it as UTF-8", Place(str(path))) from None
    except OSError as error:
        raise TlflowError(f"cannot read {path}: {error.strerror}", place) from None
    return within_size_limit(text, path)


def within_size_limit(text: str, path: Path) -> str:
    if len(text) > limits.SOURCE_BYTES:
        raise TlflowError(f"a TL file may hold at most {limits.SOURCE_BYTES:,} characters", Place(str(path)))
    return text


def parse_file(path: Path, place: Place | None = None) -> tree.Module:
    if path.is_relative_to(STANDARD_LIBRARY):
        return pickle.loads(_library_tree(path))  # type: ignore[no-any-return]
    return parse(read_source(path, place), str(path))


@functools.cache
def _library_tree(path: Path) -> bytes:
    """One command may load a model several times, and the checker writes on each tree. Copying beats parsing."""
    return pickle.dumps(parse(read_source(path), str(path)))


def parse(text: str, file: str) -> tree.Module:
    parser, terminals = _parser()
    tokens = tokenize(text, file, terminals)
    state = parser.parse_interactive("").parser_state
    for at, token in enumerate([*tokens, Token("$END", "", tokens[-1].place if tokens else Place(file))]):
        try:
            fed: Any = _Fed(terminals.get(token.kind, token.kind), token)
            module = state.feed_token(fed, token.kind == "$END")
        except lark.UnexpectedToken as error:
            raise _explain(token, tokens[at - 1] if at else token, error.expected) from None
    assert isinstance(module, tree.Module)
    _refuse_deep_trees(module)
    return module


class _Fed(Token):
    """A token as lark wants it."""

    def __init__(self, terminal: str, token: Token) -> None:
        super().__init__(token.kind, token.text, token.place)
        self.type = terminal


@functools.cache
def _parser() -> tuple[lark.Lark, dict[str, str]]:
    """The parser, and lark's name for each keyword and mark."""
    parser = lark.Lark(
        Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8"),
        start="module",
        parser="lalr",
        lexer="basic",
        transformer=TreeBuilder(),
        cache=_table_file(),
    )
    return parser, {terminal.pattern.value: terminal.name for terminal in parser.terminals}


def _table_file() -> str | bool:
    """Lark's tables take far longer to make than to load. It rebuilds a file that is stale or damaged.

    Inside the package, the file would outlive an uninstall, and its folder would then hide an editable install.
    """
    folder = cache_folder()
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return str(folder / "grammar.tables")
    return False


def _explain(token: Token, before: Token, expected: set[str]) -> TlflowError:
    line, earlier = (_COMMENT_OR_SUBSCRIPTS.sub("", one.place.text) for one in (token, before))
    if _DATALOG.search(line) or _DATALOG.search(earlier):
        return TlflowError("Datalog facts, rules and queries are outside what tlflow runs", before.place)
    if _ASYNC.search(line):
        return TlflowError("`async` and `await` are outside what tlflow runs", token.place)
    if _EXTERN.search(line):
        return TlflowError("`extern` functions are outside what tlflow runs", token.place)
    if _POINTER.search(line):
        return TlflowError("raw pointers are outside what tlflow runs", token.place)
    if token.kind == "&":
        return TlflowError("TL has no references; tensors, structs and Vecs are handles already", token.place)
    found = f"`{token.text[:40]}`" if token.text else "the end of the file"
    if "SEMICOLON" in expected and "FLOAT" not in expected and before.place.line < token.place.line:
        return TlflowError(f"expected `;` or `,` after this, found {found}", before.place)
    marks = {name: f"`{text}`" for text, name in _parser()[1].items()} | _WORDS
    if "FLOAT" in expected:
        wanted = "a pattern" if "MUT" in expected else "an expression"
    elif len(expected) <= 5:
        wanted = " or ".join(sorted({marks[name] for name in expected if name in marks}))
    else:
        return TlflowError(f"unexpected {found} after `{before.text[:40]}`", token.place)
    return TlflowError(f"expected {wanted}, found {found}", token.place)


def _refuse_deep_trees(module: tree.Module) -> None:
    pending: list[tuple[tree.Syntax, int]] = [(module, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > limits.TREE_DEPTH:
            raise TlflowError(f"this expression is nested more than {limits.TREE_DEPTH} deep; use `let`", node.place)
        pending.extend((child, depth + 1) for child in node.children())
