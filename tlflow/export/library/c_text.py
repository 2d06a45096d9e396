"""Python's values as C source. Users' text reaches C only through `string`, or as a checked identifier."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import reduce

from tlflow import graph as g
from tlflow.graph.sizes import Atom, terms

WIDTH = 120
IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")

# Half floats cross the interface as f32, and a complex number as its two parts.
TYPES = {
    g.DType.bool: "uint8_t",
    g.DType.u8: "uint8_t",
    g.DType.i8: "int8_t",
    g.DType.i32: "int32_t",
    g.DType.u32: "uint32_t",
    g.DType.i64: "int64_t",
    g.DType.f32: "float",
    g.DType.f64: "double",
}


def string(text: str) -> str:
    """A literal in UTF-8. A question mark is escaped because two would begin a trigraph."""

    def escaped(character: str) -> str:
        if character.isprintable():
            return "\\" + character if character in '"\\?' else character
        return "".join(f"\\{byte:03o}" for byte in character.encode(errors="replace"))

    return '"' + "".join(map(escaped, text)) + '"'


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def expression(size: g.Dim, names: dict[g.Size, str]) -> str:
    """A constant expression wherever the names are constants."""

    def atom(x: Atom) -> str:
        if x.kind == "variable":
            return names[x.size]
        operands = [f"({expression(operand, names)})" for operand in x.operands]
        if x.kind != "floor":
            return reduce(lambda a, b: f"({a} {'<' if x.kind == 'min' else '>'} {b} ? {a} : {b})", operands)
        a, b = operands
        return f"({a} / {b})" if g.is_nonnegative(x.operands[0]) else f"({a} / {b} - ({a} % {b} < 0))"

    def product(monomial: Iterable[Atom], factor: int) -> str:
        factors = [*map(atom, monomial)]
        return " * ".join(factors if factors and factor == 1 else [*factors, str(factor)])

    return " + ".join(product(*term) for term in terms(size)) or "0"


def strings(symbol: str, texts: Iterable[str]) -> str:
    return array(f"const char *const {symbol}", [*map(string, texts), "NULL"])


def array(declaration: str, entries: Sequence[str]) -> str:
    return f"static {declaration}[] = {{\n{packed(entries)}\n}};"


def packed(entries: Sequence[str]) -> str:
    """Indented lines, which break only between entries."""
    lines = ["   "]
    for entry in entries:
        if lines[-1].strip() and len(lines[-1]) + len(entry) + 2 > WIDTH:
            lines.append("   ")
        lines[-1] += f" {entry},"
    return "\n".join(lines)
