"""Strings, and printing. Positions and lengths count characters."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tlflow.base.errors import TlflowError
from tlflow.lang.builtins.table import BuiltinGroup
from tlflow.lang.definitions import Err, Ok
from tlflow.lang.semantics.evaluator import ValueEvaluator, inside
from tlflow.lang.types import INTEGER_RANGES
from tlflow.lang.values import BYTES, Char

strings = BuiltinGroup("Strings", raw=True)

_INTEGER = re.compile(r"[-+]?[0-9]{1,40}")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)

strings("String::new() -> String", "The empty string.")(str)
strings("String::from_int(n: i64) -> String", "The decimal digits.")(str)
strings("String.len() -> i64", "The number of characters.")(len)
strings("len(s: String) -> i64", "As the method.")(len)
strings("String.is_empty() -> bool", "Whether it has no characters.")(lambda text: not text)
strings("String.concat(other: String) -> String", "`s + other`.")(str.__add__)
strings("String.contains(part: String) -> bool", "Whether the part occurs.")(str.__contains__)
strings("String.starts_with(part: String) -> bool", "Whether the part comes first.")(str.startswith)
strings("String.ends_with(part: String) -> bool", "Whether the part comes last.")(str.endswith)
strings("String.index_of(part: String) -> i64", "Where the part first occurs, or -1.")(str.find)
strings("String.trim() -> String", "Without the white space at both ends.")(str.strip)
strings("String.replace(old: String, new: String) -> String", "With every occurrence replaced.")(str.replace)
strings("String.to_uppercase() -> String", "In upper case.")(str.upper)
strings("String.to_lowercase() -> String", "In lower case.")(str.lower)
strings("String.chars() -> Vec<Char>", "The characters.")(lambda text: [*map(Char, text)])
strings("String.split(separator: String) -> Vec<String>", "The parts between the separators, even empty ones.")(
    lambda text, separator: text.split(separator) if separator else ["", *text, ""]
)
strings("String::from_chars(chars: Vec<Char>) -> String", "The characters, joined.")("".join)
strings("String.to_bytes() -> Vec<u8>", "Its UTF-8 bytes.")(
    lambda text: as_bytes(text.encode(errors="surrogateescape"))
)


def as_bytes(content: bytes) -> list[np.uint8]:
    return [*map(BYTES.__getitem__, content)]


@strings("String::from_utf8(bytes: Vec<u8>) -> Result<String, String>", "The text, or where it is not UTF-8.")
def _from_utf8(items: list[Any]) -> Any:
    try:
        return Ok((bytes(items).decode(),))
    except UnicodeDecodeError as error:
        return Err((f"this is not UTF-8 from byte {error.start} on",))


@strings("char_at(s: String, i: i64) -> Char", "As the method.")
@strings("String.char_at(i: i64) -> Char", "One character.")
def _char_at(text: str, at: int) -> Char:
    return Char(text[inside(at, len(text))])


@strings("String.substring(start: i64, len: i64) -> String", "At most `len` characters, from `start` on.")
def _substring(text: str, start: int, length: int) -> str:
    if start < 0 or length < 0:
        raise TlflowError(f"a substring's start and length cannot be negative, but are {start} and {length}")
    return text[start : start + length]


@strings("String.to_i64() -> i64", "The integer that it spells. Anything else is an error.")
def _to_integer(text: str) -> int:
    if not _INTEGER.fullmatch(text.strip()) or int(text) not in INTEGER_RANGES["i64"]:
        raise TlflowError(f'"{text[:60]}" is not an i64')
    return int(text)


@strings("String.to_f32() -> f32", "The number that it spells. Anything else is an error.")
def _to_float(text: str) -> np.float32:
    if not _FLOAT.fullmatch(text.strip()):
        raise TlflowError(f'"{text[:60]}" is not a number')
    return np.float32(text.strip())


output = BuiltinGroup("Output", raw=True)


@output("format(...values: Any) -> String", "One value as text, or a literal with each `{}` replaced by a value.")
def formatted(evaluator: ValueEvaluator, values: list[Any]) -> str:
    if len(values) < 2:
        return "".join(map(evaluator.show, values))
    first, *pieces = values[0].split("{}")
    return str(first + "".join(evaluator.show(value) + piece for value, piece in zip(values[1:], pieces)))


@output("print(...values: Any)", "Writes what `format` gives.")
def _print(evaluator: ValueEvaluator, values: list[Any]) -> None:
    evaluator.write(formatted(evaluator, values))


@output("println(...values: Any)", "The same, and a newline.")
def _println(evaluator: ValueEvaluator, values: list[Any]) -> None:
    evaluator.write(formatted(evaluator, values) + "\n")


@output("Any.to_string() -> String", "The text that `print` shows.")
def _to_string(evaluator: ValueEvaluator, value: Any) -> str:
    return evaluator.show(value)


@output("Tensor.display()", "As `println(t)`.")
@output("Any.print()", "As `println(x)`.")
def _print_one(evaluator: ValueEvaluator, value: Any) -> None:
    evaluator.write(evaluator.show(value) + "\n")
