"""Completions, signatures and inlay hints."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.types import is_open
from tlflow.lsp.analysis import Analysis
from tlflow.lsp.descriptions import Describer, Description
from tlflow.lsp.meanings import Spot
from tlflow.lsp.repair import CURSOR, open_brackets, without_text

_KEYWORDS = "as break continue else enum false fn for if impl in let loop match mut return struct trait true use while"


def completions(text: str, line: int, column: int, analyse: Callable[[str], Analysis]) -> dict[str, Description]:
    """A name is put at the cursor, and the checker then says what could stand in its place."""
    lines = text.split("\n")
    before, after = lines[line - 1][: column - 1], lines[line - 1][column - 1 :]
    lines[line - 1] = before + CURSOR + after
    if CURSOR not in without_text("\n".join(lines)).split("\n")[line - 1] or re.search(r"(?<![\w.])\d+\.?$", before):
        return {}  # in a string, a comment or a number
    analysis = analyse("\n".join(lines))
    spot = Spot.at(analysis, line, column + 1)
    if spot is None or isinstance(spot.node, tree.Binding | tree.Parameter | tree.Function):
        return {}
    describer, is_member = Describer(analysis), re.search(r"(\.|::)\s*\w*$", before.replace("..", "  "))
    found = {} if is_member else {word: Description("Keyword", word) for word in _KEYWORDS.split()}
    for name, meaning in spot.alternatives().items():
        if CURSOR not in name and "::" not in name and (descriptions := describer.describe(meaning)):
            found[name] = descriptions[0]
    return found


class CallSignature(NamedTuple):
    description: Description
    parameters: list[tuple[int, int]]  # where each lies in the declaration
    active: int | None  # none if the call has no place for the argument at the cursor


def signatures(analysis: Analysis, text: str, line: int, column: int) -> list[CallSignature]:
    """Of the innermost call around the cursor."""
    lines = without_text(text).split("\n")
    code = "\n".join([*lines[: line - 1], lines[line - 1][: column - 1]])
    for opener in reversed(open_brackets(code)):
        if code[opener] == "{":
            break
        head = code[:opener].split("\n")
        spot = Spot.at(analysis, len(head), len(head[-1])) if re.search(r"\w$", head[-1]) else None
        if code[opener] == "(" and spot and not isinstance(spot.node, tree.Function):
            arguments = [code[start:end] for start, end in _between_commas(code, opener, "([{", ")]}")]
            described = Describer(analysis).describe(spot.meaning)
            has_receiver = isinstance(spot.node, tree.Member)
            return [_signature(one, arguments, has_receiver) for one in described if "(" in one.declaration]
    return []


def _between_commas(text: str, opener: int, opening: str, closing: str) -> list[tuple[int, int]]:
    """The spans of the items of a list, up to its closing bracket or the end."""
    starts, depth, end = [opener + 1], 0, len(text)
    for at in range(opener + 1, len(text)):
        if text[at] in opening:
            depth += 1
        elif text[at] in closing and text[at - 1 : at + 1] != "->":
            depth -= 1
        elif text[at] == "," and depth == 0:
            starts.append(at + 1)
        if depth < 0:
            end = at
            break
    return [*zip(starts, [*(start - 1 for start in starts[1:]), end])]


def _signature(description: Description, arguments: list[str], has_receiver: bool) -> CallSignature:
    text = description.declaration
    spans = [
        (end - len(text[start:end].lstrip()), end)
        for start, end in _between_commas(text, text.index("("), "([<", ")]>")
        if text[start:end].strip() not in ("", "self" if has_receiver else "")
    ]
    names = [re.split(r"\s*[:=]", text[start:end])[0].removeprefix("mut ") for start, end in spans]
    active: int | None = len(arguments) - 1
    if named := re.match(r"\s*(\w+)\s*=(?!=)", arguments[-1]):
        active = names.index(named[1]) if named[1] in names else None
    elif len(arguments) > len(names):
        active = len(names) - 1 if names and names[-1].startswith("...") else None
    return CallSignature(description, spans, active)


def inlay_hints(analysis: Analysis) -> Iterator[tuple[Variable, str]]:
    """The type and shape of each variable that states none."""
    describer = Describer(analysis)
    nodes = [*analysis.module.syntax.walk()] if analysis.module else []
    stated = {part for node in nodes if isinstance(node, tree.Let) and node.annotation for part in node.pattern.walk()}
    for node in nodes:
        is_annotated = node in stated or getattr(node, "annotation", None)
        variable = getattr(node, "variable", None) if isinstance(node, tree.Binding | tree.Parameter) else None
        if not variable or variable.name == "self" or is_annotated:
            continue
        if analysis.shape_of(variable) or not is_open(variable.type):
            yield variable, describer.type_of(variable, variable.type)
