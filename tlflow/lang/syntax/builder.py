"""One method for each rule of the grammar, which builds that rule's part of the tree."""

from __future__ import annotations

import builtins
import re
from typing import Any

from tlflow.base.errors import Place, TlflowError
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.tokens import Token

Parts = builtins.list[Any]  # what a rule matched: tokens, subtrees, and None for an absent option

_INTEGER = re.compile(r"(0x[0-9a-fA-F_]+|0b[01_]+|0o[0-7_]+|[0-9_]{1,40})(i32|i64|u8|u32|usize)?")
_FLOAT = re.compile(r"([0-9_]+\.?[0-9_]*(?:[eE][-+]?[0-9]+)?)(f32|f64)?")
_ESCAPE = re.compile(r"\\(x[0-7][0-9a-fA-F]|u\{[0-9a-fA-F]{1,6}\}|\n\s*|.)")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "0": "\0", "\\": "\\", '"': '"', "'": "'"}


def _unescape(token: Token) -> str:
    def replace(match: re.Match[str]) -> str:
        escape = match[1]
        if escape[0] == "\n":
            return ""
        if len(escape) > 1 and (code := int(escape[1:].strip("{}"), 16)) < 0x110000 and not 0xD800 <= code < 0xE000:
            return chr(code)
        if escape not in _ESCAPED:
            raise TlflowError(f"unknown escape `\\{escape}`", token.place)
        return _ESCAPED[escape]

    return _ESCAPE.sub(replace, token.text[1:-1])


def _arm(place: Place, body: tree.Expression | None) -> tree.Arm:
    return tree.Arm(place, tree.Binding(place, "_"), None, body or tree.Block(place, []))


def _methods_and_types(members: Parts) -> tuple[list[tree.Function], list[tree.AssociatedType]]:
    methods = [member for member in members if isinstance(member, tree.Function)]
    return methods, [member for member in members if isinstance(member, tree.AssociatedType)]


class TreeBuilder:
    def list(self, parts: Parts) -> Parts:
        return parts

    some = methods = statements = arms = supertraits = closure_head = list

    def generics(self, parts: Parts) -> Parts:
        return parts[0] if parts else []

    bounds = generics

    # Items

    def module(self, parts: Parts) -> tree.Module:
        script = [part for part in parts if isinstance(part, tree.Expression)]
        place = parts[0].place if parts else Place("")
        return tree.Module(
            place, [part for part in parts if not isinstance(part, tree.Expression)], tree.Block(place, script)
        )

    def function(self, parts: Parts) -> tree.Function:
        name, generics, parameters, result, bounds, *body = parts
        return tree.Function(name.place, name.text, generics + bounds, parameters, result, body[0] if body else None)

    def parameter(self, parts: Parts) -> tree.Parameter:
        return tree.Parameter(parts[0].place, parts[0].text, *parts[1:])

    field = parameter

    def generic(self, parts: Parts) -> tree.Generic:
        return tree.Generic(parts[0].place, parts[0].text, parts[1:])

    def defaulted_generic(self, parts: Parts) -> tree.Generic:
        """A type argument that is left out is inferred, so the default is not needed."""
        return self.generic(parts[:1])

    def associated_type(self, parts: Parts) -> tree.AssociatedType:
        name, _, value = parts
        return tree.AssociatedType(name.place, name.text, value)

    def type_binding(self, parts: Parts) -> tree.AssociatedType:
        return tree.AssociatedType(parts[0].place, parts[0].text, parts[1])

    def struct(self, parts: Parts) -> tree.Struct:
        name, generics, bounds, *fields = parts
        return tree.Struct(name.place, name.text, generics + bounds, fields[0] if fields else [])

    def enum(self, parts: Parts) -> tree.Enum:
        name, generics, bounds, variants = parts
        return tree.Enum(name.place, name.text, generics + bounds, variants)

    def variant(self, parts: Parts) -> tree.Struct:
        return self.struct([parts[0], [], [], *parts[1:]])

    def tuple_variant(self, parts: Parts) -> tree.Struct:
        return self.variant([parts[0], [tree.Parameter(kind.place, str(at), kind) for at, kind in enumerate(parts[1])]])

    def trait(self, parts: Parts) -> tree.Trait:
        name, generics, supertraits, members = parts
        return tree.Trait(name.place, name.text, generics, supertraits, *_methods_and_types(members))

    def impl(self, parts: Parts) -> tree.Impl:
        generics, first, second, bounds, members = parts
        trait, target = (first, second) if second else (None, first)
        return tree.Impl(first.place, generics + bounds, trait, target, *_methods_and_types(members))

    def import_module(self, parts: Parts) -> tree.Import:
        return tree.Import(parts[0].place, parts[0].text, [])

    def import_all(self, parts: Parts) -> tree.Import:
        return tree.Import(parts[0].place, parts[0].text, [], everything=True)

    def import_one(self, parts: Parts) -> tree.Import:
        return tree.Import(parts[0].place, parts[0].text, parts[1:])

    def import_some(self, parts: Parts) -> tree.Import:
        return tree.Import(parts[0].place, parts[0].text, parts[1])

    def imported(self, parts: Parts) -> tree.Imported:
        name, alias = parts
        return tree.Imported(name.place, name.text, (alias or name).text)

    # Types

    def path(self, parts: Parts) -> tree.Path:
        first, last = parts[0].place, parts[-1].place
        width = last.column + last.width - first.column if last.line == first.line else first.width
        return tree.Path(first._replace(width=width) if len(parts) > 1 else first, parts)

    def segment(self, parts: Parts) -> tree.Segment:
        return tree.Segment(parts[0].place, parts[0].text, parts[1] or [])

    def sizes(self, parts: Parts) -> tree.Sizes:
        return tree.Sizes(parts[0].place, parts[1])

    def named_type(self, parts: Parts) -> Any:
        return parts[0]

    def tuple_type(self, parts: Parts) -> Any:
        return parts[1][0] if len(parts[1]) == 1 else tree.TupleType(parts[0].place, parts[1])

    def array_type(self, parts: Parts) -> tree.ArrayType:
        return tree.ArrayType(parts[0].place, parts[1], parts[3])

    def function_type(self, parts: Parts) -> tree.FunctionType:
        return tree.FunctionType(parts[0].place, parts[2], parts[5] if len(parts) > 4 else None)

    # Statements

    def block(self, parts: Parts) -> tree.Block:
        return tree.Block(parts[0].place, parts[1])

    def let(self, parts: Parts) -> tree.Let:
        return tree.Let(parts[0].place, *parts)

    def index_equation(self, parts: Parts) -> tree.Let:
        name, subscripts, annotation, body = parts
        outputs = [self.segment([token, None]) for token in subscripts]
        return tree.Let(name.place, name, annotation, tree.Comprehension(name.place, outputs, [], [], body))

    def assignment(self, parts: Parts) -> tree.Assign:
        target, operator, value = parts
        return tree.Assign(operator.place, operator.text[:-1], target, value)

    def jump(self, parts: Parts) -> tree.Jump:
        return tree.Jump(parts[0].place, parts[0].text, *parts[1:])

    def if_else(self, parts: Parts) -> tree.If:
        return tree.If(parts[0].place, parts[1], parts[2], parts[4] if len(parts) > 3 else None)

    def if_let(self, parts: Parts) -> tree.Match:
        keyword, _, pattern, _, subject, then, *otherwise = parts
        arms = [tree.Arm(pattern.place, pattern, None, then), _arm(keyword.place, otherwise[1] if otherwise else None)]
        return tree.Match(keyword.place, subject, arms)

    def while_loop(self, parts: Parts) -> tree.While:
        return tree.While(parts[0].place, parts[1], parts[2])

    def while_let(self, parts: Parts) -> tree.While:
        return tree.While(parts[0].place, None, self.if_let([*parts, None, tree.Jump(parts[0].place, "break")]))

    def loop(self, parts: Parts) -> tree.While:
        return tree.While(parts[0].place, None, parts[1])

    def for_loop(self, parts: Parts) -> tree.For:
        return tree.For(parts[0].place, parts[1], parts[3], parts[4])

    def match(self, parts: Parts) -> tree.Match:
        return tree.Match(parts[0].place, parts[1], parts[3])

    def arm(self, parts: Parts) -> tree.Arm:
        return tree.Arm(parts[0].place, *parts)

    # Patterns

    def alternatives(self, parts: Parts) -> Any:
        return parts[0] if len(parts) == 1 else tree.Alternatives(parts[0].place, parts)

    def literal_pattern(self, parts: Parts) -> tree.LiteralPattern:
        literal = self.unary(parts) if len(parts) == 2 else parts[0]
        if not isinstance(literal, tree.Literal):
            raise TlflowError("only a number can be negative", parts[0].place)
        return tree.LiteralPattern(literal.place, literal)

    def path_pattern(self, parts: Parts) -> tree.Pattern:
        (path,) = parts
        return (
            tree.Binding(path.place, path.text) if len(path.segments) == 1 else tree.RecordPattern(path.place, path, [])
        )

    def mutable_pattern(self, parts: Parts) -> tree.Binding:
        return tree.Binding(parts[1].place, parts[1].text, mutable=True)

    def tuple_pattern(self, parts: Parts) -> Any:
        return parts[1][0] if len(parts[1]) == 1 else tree.TuplePattern(parts[0].place, parts[1])

    def positional_pattern(self, parts: Parts) -> tree.RecordPattern:
        fields = [tree.FieldPattern(pattern.place, str(at), pattern) for at, pattern in enumerate(parts[2])]
        return tree.RecordPattern(parts[0].place, parts[0], fields, positional=True)

    def fields_pattern(self, parts: Parts) -> tree.RecordPattern:
        return tree.RecordPattern(parts[0].place, parts[0], [field for field in parts[2] if field.name != ".."])

    def field_pattern(self, parts: Parts) -> tree.FieldPattern:
        name = parts[0]
        return tree.FieldPattern(name.place, name.text, parts[2] if parts[1:] else tree.Binding(name.place, name.text))

    # Expressions

    def range(self, parts: Parts) -> tree.Range:
        return tree.Range(parts[1].place, parts[0], parts[2], inclusive=parts[1].text == "..=")

    def closure(self, parts: Parts) -> tree.Closure:
        head = parts[0]
        return tree.Closure(head[0].place, head[1] if head[1:] else [], parts[2] if parts[2:] else None, parts[-1])

    def binary(self, parts: Parts) -> tree.Binary:
        left, operator, right = parts
        return tree.Binary(operator.place, operator.text, left, right)

    def convert(self, parts: Parts) -> tree.Cast:
        return tree.Cast(parts[1].place, parts[0], parts[2])

    def unary(self, parts: Parts) -> tree.Expression:
        operator, operand = parts
        if operator.text == "-" and isinstance(operand, tree.Literal) and type(operand.value) in (int, builtins.float):
            place = operator.place._replace(width=operand.place.width + 1)
            return tree.Literal(place, -operand.value, operand.suffix)  # type: ignore[operator]
        return tree.Unary(operator.place, operator.text, operand)

    def call(self, parts: Parts) -> tree.Call:
        return tree.Call(parts[0].place, parts[0], parts[2])

    def argument(self, parts: Parts) -> tree.Argument:
        return tree.Argument(parts[0].place, parts[0].text if parts[1:] else None, parts[-1])

    def aggregate(self, parts: Parts) -> tree.Aggregate:
        callee, _, body, _, name, _, source, *rest = parts
        if not isinstance(callee, tree.Path) or callee.text not in ("sum", "avg", "max", "min", "count"):
            raise TlflowError("only `sum`, `avg`, `max`, `min` and `count` take `... for x in t`", callee.place)
        generator = tree.Generator(name.place, name.text, source)
        return tree.Aggregate(callee.place, callee.text, generator, rest[1] if rest[1:] else None, body)

    def index(self, parts: Parts) -> tree.Index:
        return tree.Index(parts[1].place, parts[0], parts[2])

    def bound(self, parts: Parts) -> Any:
        return parts[0] if parts else None

    def slice(self, parts: Parts) -> tree.Slice:
        return tree.Slice(parts[1].place, *parts[::2])

    def ellipsis(self, parts: Parts) -> tree.OtherAxes:
        return tree.OtherAxes(parts[0].place)

    def member(self, parts: Parts) -> tree.Member:
        owner, _, name = parts
        return tree.Member(name.place, owner, name.text if isinstance(name, Token) else name.name)

    def propagate(self, parts: Parts) -> tree.Propagate:
        return tree.Propagate(parts[1].place, parts[0])

    def construct(self, parts: Parts) -> tree.Construct:
        return tree.Construct(parts[0].place, parts[0], parts[2])

    def initialiser(self, parts: Parts) -> tree.Argument:
        name, value = parts
        return tree.Argument(name.place, name.text, value or self.path([self.segment([name, None])]))

    def group(self, parts: Parts) -> Any:
        return parts[1]

    def tuple(self, parts: Parts) -> tree.Tuple:
        return tree.Tuple(parts[0].place, [parts[1], *parts[3]] if parts[2:] else [])

    def brackets(self, parts: Parts) -> tree.Brackets:
        return tree.Brackets(parts[0].place, parts[1])

    def repeat(self, parts: Parts) -> tree.Repeat:
        return tree.Repeat(parts[0].place, parts[1], parts[3])

    def comprehension(self, parts: Parts) -> tree.Comprehension:
        opening, names, _, clauses, *body, _ = parts
        generators = [clause for clause in clauses if isinstance(clause, tree.Generator)]
        conditions = [clause for clause in clauses if not isinstance(clause, tree.Generator)]
        outputs = [self.segment([name, None]) for name in names]
        return tree.Comprehension(opening.place, outputs, generators, conditions, body[0] if body else None)

    def generator(self, parts: Parts) -> tree.Generator:
        return tree.Generator(parts[0].place, parts[0].text, parts[1])

    def integer(self, parts: Parts) -> tree.Literal:
        (token,) = parts
        match = _INTEGER.fullmatch(token.text)
        digits = match[1].replace("_", "") if match else "0x"
        if not match or digits in ("0x", "0b", "0o"):
            raise TlflowError(f"`{token.text[:40]}` is not a number that TL can read", token.place)
        value = int(digits, 10 if digits.isdigit() else 0)
        if value >= 2**64:
            raise TlflowError("this number does not fit in 64 bits", token.place)
        return tree.Literal(token.place, value, (match[2] or "").replace("usize", "i64"), not digits.isdigit())

    def float(self, parts: Parts) -> tree.Literal:
        (token,) = parts
        if not (match := _FLOAT.fullmatch(token.text)):
            raise TlflowError(f"`{token.text[:40]}` is not a number that TL can read", token.place)
        return tree.Literal(token.place, builtins.float(match[1].replace("_", "")), match[2] or "")

    def text(self, parts: Parts) -> tree.Literal:
        (token,) = parts
        value = _unescape(token)
        if token.kind == "CHAR" and len(value) != 1:
            raise TlflowError("a character literal holds one character; a string takes double quotes", token.place)
        return tree.Literal(token.place, value, "Char" if token.kind == "CHAR" else "")

    def boolean(self, parts: Parts) -> tree.Literal:
        return tree.Literal(parts[0].place, parts[0].text == "true")
