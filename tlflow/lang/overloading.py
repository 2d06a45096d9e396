"""The traits by which a program gives operators a meaning for its own types."""

from __future__ import annotations

from typing import NamedTuple

INDEX, SET_INDEX, SHOW = "[]", "[]=", "{}"
NEGATE = "unary -"


class OperatorTrait(NamedTuple):
    method: str
    symbol: str


_BINARY = {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "Div": "/",
    "Rem": "%",
    "BitAnd": "&",
    "BitOr": "|",
    "BitXor": "^",
    "Shl": "<<",
    "Shr": ">>",
}
OPERATOR_TRAITS = {
    **{name: OperatorTrait(name.lower(), symbol) for name, symbol in _BINARY.items()},
    **{f"{name}Assign": OperatorTrait(f"{name.lower()}_assign", f"{symbol}=") for name, symbol in _BINARY.items()},
    "Neg": OperatorTrait("neg", NEGATE),
    "Not": OperatorTrait("not", "!"),
    "Index": OperatorTrait("index", INDEX),
    "IndexMut": OperatorTrait("set", SET_INDEX),
    "PartialEq": OperatorTrait("eq", "=="),
    "Display": OperatorTrait("fmt", SHOW),
}


def unary_symbol(operator: str) -> str:
    return NEGATE if operator == "-" else operator
