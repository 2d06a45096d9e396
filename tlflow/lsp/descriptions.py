"""The words for what a name stands for: its declaration, and the manual's text or the comment above it."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import Constant, Enum, FunctionDef, Record, SourceModule, Trait
from tlflow.lang.reference import comment_above, heading
from tlflow.lang.shapes import Subject
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.types import Type
from tlflow.lsp.analysis import Analysis
from tlflow.lsp.meanings import Field, Spot


class Description(NamedTuple):
    kind: str  # as the protocol names the kinds of completions
    declaration: str
    doc: str = ""


class Describer:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._lines: dict[str, list[str]] = {}

    def type_of(self, subject: Subject, kind: Type) -> str:
        """With the shape, where staging has found one."""
        shape = self._analysis.shape_of(subject)
        if shape and kind.known().name == "i64":
            return "i64" if isinstance(subject, Variable) and shape == subject.name else f"i64 = {shape}"
        return shape or str(kind)

    def describe(self, meaning: Any) -> list[Description]:
        """One for each overload."""
        match meaning:
            case Variable():
                return [Description("Variable", f"{meaning.name}: {self.type_of(meaning, meaning.type)}")]
            case Field():
                return [Description("Field", f"{meaning.name}: {meaning.type}")]
            case [Builtin(), *_]:
                return [
                    Description("Method" if "." in one.name else "Function", one.declaration, one.doc)
                    for one in meaning
                ]
            case FunctionDef():
                lines, kind = self._source(meaning.syntax), "Method" if meaning.signature.is_method else "Function"
                declaration = f"fn {meaning.name}{heading(meaning.syntax, lines)}"
                return [Description(kind, declaration, comment_above(meaning.syntax, lines))]
            case Record():
                fields = ", ".join(
                    str(kind) if name.isdigit() else f"{name}: {kind}" for name, kind in meaning.fields.items()
                )
                declaration = meaning.title + (f"({fields})" if fields else "")
                return [Description("EnumMember" if meaning.enum else "Struct", declaration, self._comment(meaning))]
            case Enum():
                return [
                    Description(
                        "Enum", f"enum {meaning.type} {{ {', '.join(meaning.variants)} }}", self._comment(meaning)
                    )
                ]
            case Trait():
                return [Description("Interface", f"trait {meaning.name}", self._comment(meaning))]
            case Constant():
                return [Description("Constant", f"{meaning.value}: {meaning.type}")]
            case SourceModule():
                return [Description("Module", f"mod {meaning.path.stem}")]
        return [Description("Class", str(meaning))] if isinstance(meaning, Type) else []

    def hover(self, spot: Spot) -> str:
        """In Markdown."""
        meaning, expression = spot.meaning, spot.expression
        shape = self._analysis.shape_of(expression)
        if isinstance(meaning, Variable | Field) and shape and not isinstance(expression, tree.Call):
            return _code(f"{meaning.name}: {self.type_of(expression, meaning.type)}")
        if isinstance(target := getattr(expression, "target", None), Builtin) and isinstance(meaning, list):
            meaning = [target]
        parts = [part for one in self.describe(meaning) for part in (_code(one.declaration), one.doc) if part]
        return "\n\n".join([*parts, f"Here it gives `{shape}`."] if parts and shape else parts)

    def _source(self, syntax: tree.Syntax) -> list[str]:
        if (file := syntax.place.file) not in self._lines:
            self._lines[file] = self._analysis.text(Path(file)).split("\n")
        return self._lines[file]

    def _comment(self, item: Record | Enum | Trait) -> str:
        return comment_above(item.syntax, self._source(item.syntax)) if item.syntax else ""


def _code(text: str) -> str:
    return f"```tl\n{text}\n```"
