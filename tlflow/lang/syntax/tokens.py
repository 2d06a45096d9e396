"""Cutting source text into tokens, and telling apart the brackets that the grammar alone cannot."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tlflow.base.errors import Place, TlflowError
from tlflow.lang import limits

_TOKEN = re.compile(
    r"""
      (?P<blank>    \s+ | //[^\n]* | /\*.*?\*/ )
    | (?P<NAME>     [^\W\d]\w* )
    | (?P<FLOAT>    (?: (?<!\.) | (?<=\.\.) ) [0-9][0-9_]*
                    (?: (?: \.[0-9][0-9_]* )? [eE][-+]?[0-9]+ | \.[0-9][0-9_]* | \.(?![.\w]) | (?=f32|f64) ) \w* )
    | (?P<INT>      [0-9]\w* )
    | (?P<STRING>   " (?: [^"\\] | \\. )* " )
    | (?P<CHAR>     ' (?: [^'\\\n] | \\[^\n][^'\n]* ) ' )
    | (?P<mark>     \.\.[.=]? | :: | -> | => | && | \|\| | <<=? | >>=? | [-+*/%=!<>&|^]= | /(?!\*)
                    | [-+*%=!<>&|^?.,;:(){}\[\]] )
    | (?P<stray>    . )
    """,
    re.VERBOSE | re.DOTALL,
)
_CLOSER = {"(": ")", "[": "]", "{": "}"}
_IN_TYPES = {"NAME", "INT", "Fn", "::", ",", ":", "+", "->"}
_SCALAR_TYPES = {"f32", "f64", "i32", "i64", "u8", "u32", "usize", "bool"}
# These are keywords only before a name, so programs may use them as names too.
_BEFORE_A_NAME = {"tensor": "let", "type": "_TYPE", "dyn": "dyn"}
_CLOSING_ANGLES = (">", ">>", ">=", ">>=")
_LONGEST_TYPE = 200  # tokens


@dataclass(slots=True, eq=False)
class Token:
    kind: str  # a terminal that the grammar declares, or the text of a keyword or a mark
    text: str
    place: Place


def tokenize(text: str, file: str, keywords: Collection[str]) -> list[Token]:
    tokens = _split_slice_colons(list(_scan(text, file)))
    for before, token, after in zip([None, *tokens], tokens, [*tokens[1:], None]):
        if token.kind != "NAME" or (before and before.kind in (".", "::")):
            continue
        precedes_a_name = after and after.kind == "NAME" and after.text not in ("in", "as", "for", "where", "if")
        if token.text in keywords:
            token.kind = token.text
        elif precedes_a_name and token.text in _BEFORE_A_NAME:
            token.kind = _BEFORE_A_NAME[token.text]
    tokens = [token for token in tokens if token.kind != "dyn"]  # a trait's name is a type with it or without
    tokens = _mark_type_arguments(tokens)
    return _mark_bodies(_mark_comprehensions(tokens))


def _scan(text: str, file: str) -> Iterator[Token]:
    lines = text.split("\n")
    line = line_start = 0
    for match in _TOKEN.finditer(text):
        kind, word = match.lastgroup or "", match.group()
        if kind != "blank":
            place = Place(file, line + 1, match.start() - line_start + 1, lines[line], len(word))
            if kind == "stray":
                raise TlflowError(_describe_stray(word), place)
            yield Token(word if kind == "mark" else kind, word, place)
        if "\n" in word:
            line += word.count("\n")
            line_start = match.start() + word.rindex("\n") + 1


def _describe_stray(character: str) -> str:
    known = {
        '"': "this string is never closed",
        "'": "a character literal holds one character; a string takes double quotes",
        "/": "this comment is never closed",
        "#": "unexpected `#`; a comment starts with `//`",
        "@": "unexpected `@`; the matrix product is `a.matmul(b)`",
    }
    return known.get(character, f"unexpected character {character!r} (U+{ord(character):04X})")


def _partners(tokens: list[Token]) -> dict[int, int]:
    """The position of the bracket that closes each opening one."""
    partners: dict[int, int] = {}
    opened: list[int] = []
    for at, token in enumerate(tokens):
        if token.text in _CLOSER:
            opened.append(at)
            if len(opened) > limits.BRACKETS:
                raise TlflowError(f"brackets are nested more than {limits.BRACKETS} deep", token.place)
        elif token.text in (")", "]", "}"):
            if not opened:
                raise TlflowError(f"this `{token.text}` closes nothing", token.place)
            opener = tokens[opened[-1]]
            if _CLOSER[opener.text] != token.text:
                message = f"expected `{_CLOSER[opener.text]}`, found `{token.text}`"
                raise TlflowError(message, token.place, [f"the `{opener.text}` at {opener.place} is still open"])
            partners[opened.pop()] = at
    if opened:
        raise TlflowError(f"this `{tokens[opened[-1]].text}` is never closed", tokens[opened[-1]].place)
    return partners


def _split_slice_colons(tokens: list[Token]) -> list[Token]:
    """Make two colons of each `::` directly inside square brackets that cannot be part of a path, as in `x[1::2]`."""
    split: list[Token] = []
    opened: list[str] = []
    for at, token in enumerate(tokens):
        if token.kind in _CLOSER:
            opened.append(token.kind)
        elif token.kind in _CLOSER.values():
            del opened[-1:]
        if token.kind == "::" and opened[-1:] == ["["] and not _continues_a_path(tokens, at):
            split += [Token(":", ":", token.place), Token(":", ":", token.place)]
        else:
            split.append(token)
    return split


def _continues_a_path(tokens: list[Token], at: int) -> bool:
    after = tokens[at + 1].kind if at + 1 < len(tokens) else ""
    follows_a_segment = tokens[at - 1].kind in ("NAME", ">", ">>") and tokens[at - 2].kind != "."
    return after == "<" or (after == "NAME" and follows_a_segment)


def _mark_type_arguments(tokens: list[Token]) -> list[Token]:
    """Mark the `<` and `>` of `Vec<i64>`, splitting a `>>` or `>=` that ends them."""
    partners = _partners(tokens)
    marked: list[Token] = []
    owners: list[str] = []  # the names whose type arguments are open
    for at, token in enumerate(tokens):
        if token.kind == "<" and marked and (owners or _opens_type_arguments(tokens, at, partners)):
            if marked[-1].kind == "::":
                marked.pop()
            owners.append(marked[-1].text if marked else "")
            token.kind = "_OPEN_TYPES"
        elif token.kind == "[" and owners and owners[-1] in ("Tensor", "GradTensor"):
            token.kind = "OPEN_SIZES"
        while owners and token.kind in _CLOSING_ANGLES:
            owners.pop()
            marked.append(Token("_CLOSE_TYPES", ">", token.place))
            token = Token(token.text[1:], token.text[1:], token.place)
        if token.text:
            marked.append(token)
    return marked


def _opens_type_arguments(tokens: list[Token], start: int, partners: dict[int, int]) -> bool:
    before = tokens[start - 1]
    if before.kind in ("::", "impl") or tokens[start - 2].kind in ("fn", "struct", "enum", "trait"):
        return True
    if before.kind != "NAME" or start + 1 == len(tokens):
        return False
    first = tokens[start + 1].text
    if not (before.text[0].isupper() or first[0].isupper() or first in _SCALAR_TYPES):
        return False
    depth, at = 1, start + 1
    while depth > 0 and at < min(len(tokens), start + _LONGEST_TYPE):
        kind = tokens[at].kind
        if kind in ("(", "["):
            at = partners[at]
        elif kind in ("<", *_CLOSING_ANGLES):
            depth += 1 if kind == "<" else -kind.count(">")
        elif kind == "=" and at == start + 2 and first[0].isupper():  # as in `Add<Output = T>`
            pass
        elif kind not in _IN_TYPES:
            return before.text in ("Tensor", "GradTensor")
        at += 1
    after = tokens[at].kind if at < len(tokens) and not tokens[at - 1].kind.endswith("=") else ";"
    if not before.text[0].isupper():
        return depth == 0 and after == "("
    return depth == 0 and after not in ("NAME", "INT", "FLOAT", "-", "!")


def _mark_comprehensions(tokens: list[Token]) -> list[Token]:
    """Mark the `[` of `[i, j | ...]`, and join the two marks of each `<-` in it."""
    partners = _partners(tokens)
    joined: set[int] = set()
    for start, end in partners.items():
        at = start + 1
        if tokens[start].kind != "[" or tokens[at].kind != "NAME":
            continue
        while tokens[at].kind in ("NAME", ","):
            at += 1
        if tokens[at].kind != "|":
            continue
        while at < end:
            kinds = [token.kind for token in tokens[at : at + 4]]
            if kinds[0] in ("|", ",") and kinds[1:] == ["NAME", "<", "-"]:
                tokens[start].kind, tokens[at + 2].kind = "OPEN_COMPREHENSION", "_FROM"
                joined.add(at + 3)
            elif kinds[0] == "{":
                tokens[start].kind = "OPEN_COMPREHENSION"
            at = partners.get(at, at) + 1
    return [token for at, token in enumerate(tokens) if at not in joined]


def _mark_bodies(tokens: list[Token]) -> list[Token]:
    """Mark the `{` that ends the head of an `if` or a loop, so that `if x { ... }` builds no struct `x`."""
    waiting: list[list[str]] = [[]]  # for each open bracket, the keywords inside it that still lack their body
    previous = ""
    for token in tokens:
        kind, heads = token.kind, waiting[-1]
        latest = heads[-1] if heads else ""
        if kind in ("if", "while", "match", "impl") or (kind == "for" and latest != "impl"):
            heads.append(kind)
        elif kind == "let" and previous in ("if", "while"):
            heads.append("pattern")
        elif (kind, latest) in (("=", "pattern"), ("=>", "if")):
            heads.pop()
        elif kind == "{" and latest not in ("", "pattern") and previous != "else" and heads.pop() != "impl":
            token.kind = "OPEN_BODY"
        if token.text in _CLOSER:
            waiting.append(["comprehension"] if kind == "OPEN_COMPREHENSION" else [])
        elif kind in (")", "]", "}"):
            waiting.pop()
        previous = kind
    return tokens
