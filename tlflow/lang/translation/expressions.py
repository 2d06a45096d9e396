"""Translating literals, names, fields, subscripts and assignments."""

from __future__ import annotations

import ast

from tlflow.lang import scalars
from tlflow.lang.analysis import kind_of
from tlflow.lang.definitions import NONE, Constant, Err, FunctionDef, Record
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.translation import functions, operators
from tlflow.lang.translation.writer import PythonWriter, rule
from tlflow.lang.types import NUMBERS, promote
from tlflow.lang.values import Char


@rule(tree.Literal)
def _literal(writer: PythonWriter, literal: tree.Literal) -> ast.expr:
    name = literal.type.known().name
    if name in NUMBERS:
        return writer.constant(scalars.cast(literal.value, name))
    return writer.constant(Char(literal.value) if name == "Char" else literal.value)


@rule(tree.Path)
def _path(writer: PythonWriter, path: tree.Path) -> ast.expr:
    meaning = path.meaning
    if isinstance(meaning, Variable):
        with writer.at(path.place, global_name=meaning.name if meaning.top_level else None):
            return writer.read(meaning)
    if isinstance(meaning, Constant):
        return writer.constant(meaning.value)
    if isinstance(meaning, FunctionDef):
        if not writer.staged and not meaning.signature.generics:
            return writer.py("CODE", CODE=writer.namespace.code_name(meaning))
        return writer.py("rt.function_value(FUNCTION)", FUNCTION=writer.constant(meaning))
    return (
        writer.constant(meaning.values())
        if meaning.enum
        else writer.py("CLASS()", CLASS=writer.constant(meaning.values))
    )


@rule(tree.Range)
def _range(writer: PythonWriter, span: tree.Range) -> ast.expr:
    start, stop = writer.values([span.start, span.stop])
    if span.inclusive:
        stop = operators.operation(writer, "+", stop, writer.constant(1), ("i64", "i64"))
    return writer.py("rt.span(START, STOP)" if writer.staged else "range(START, STOP)", START=start, STOP=stop)


@rule(tree.Tuple)
def _tuple(writer: PythonWriter, group: tree.Tuple) -> ast.expr | None:
    return writer.py("(PARTS,)", PARTS=writer.values(group.parts)) if group.parts else None


@rule(tree.Brackets)
def _brackets(writer: PythonWriter, brackets: tree.Brackets) -> ast.expr:
    kind = brackets.type.known()
    if kind.name != "Tensor":
        return writer.py("[PARTS]", PARTS=writer.values(brackets.parts))

    def nested(part: tree.Expression) -> ast.expr:
        if isinstance(part, tree.Brackets) and kind_of(part) == "Tensor":
            return writer.py("[PARTS]", PARTS=writer.values(part.parts, nested))
        return writer.operand(part)

    element = writer.constant(kind.arguments[0].name if kind.arguments else None)
    return writer.py("rt.brackets(PARTS, ELEMENT)", PARTS=nested(brackets), ELEMENT=element)


@rule(tree.Repeat)
def _repeat(writer: PythonWriter, repeat: tree.Repeat) -> ast.expr:
    value, count = writer.values([repeat.value, repeat.count])
    return writer.py("rt.repeat(VALUE, COUNT)", VALUE=value, COUNT=count)


def _position(member: tree.Member) -> int | None:
    """Where a field lies in its owner, if the static type tells."""
    owner = member.owner.type.known()
    if isinstance(owner.definition, Record) and member.name in owner.definition.fields:
        return owner.definition.position(member.name)
    return int(member.name) if owner.name == "()" and member.name.isdigit() else None


def _field(writer: PythonWriter, member: tree.Member, owner: ast.expr) -> ast.expr:
    if (position := _position(member)) is not None:
        if isinstance(record := member.owner.type.known().definition, Record):
            return writer.py(f"OWNER.{record.values.__slots__[position]}", OWNER=owner)
        return writer.py("OWNER[AT]", OWNER=owner, AT=writer.constant(position))
    return writer.py("rt.member(OWNER, NAME)", OWNER=owner, NAME=writer.constant(member.name))


@rule(tree.Slice)
def _slice(writer: PythonWriter, span: tree.Slice) -> ast.expr:
    parts = span.start, span.stop, span.step
    given = iter(writer.values([part for part in parts if part], writer.operand))
    bounds = [next(given) if part else writer.constant(None) for part in parts]
    return writer.py("SLICE(BOUNDS)", SLICE=writer.constant(slice), BOUNDS=bounds)


@rule(tree.OtherAxes)
def _other_axes(writer: PythonWriter, subscript: tree.OtherAxes) -> ast.expr:
    return writer.constant(...)


def _is_slicing(node: tree.Expression) -> bool:
    return isinstance(node, tree.Index) and node.is_slicing


def _is_plain_list(writer: PythonWriter, index: tree.Index) -> bool:
    return not writer.staged and kind_of(index.owner) in ("Vec", "Array")


def _element(writer: PythonWriter, index: tree.Index, owner: ast.expr, subscripts: list[ast.expr]) -> ast.expr:
    if index.is_slicing:
        return writer.py("rt.sliced(OWNER, SUBSCRIPTS)", OWNER=owner, SUBSCRIPTS=subscripts)
    if not _is_plain_list(writer, index):
        return writer.py("rt.index(OWNER, SUBSCRIPTS)", OWNER=owner, SUBSCRIPTS=subscripts)
    (first, vec), (second, at) = writer.named(owner), writer.named(subscripts[0])
    with writer.at(index.place, subscript=(vec, at)):
        return writer.py(
            "FIRST[AT if SECOND >= 0 else refuse_negative(VEC, AT)]", FIRST=first, SECOND=second, VEC=vec, AT=at
        )


def _route(writer: PythonWriter, node: tree.Member | tree.Index) -> list[ast.expr]:
    """The owner, and then any subscripts."""
    parts = [node.owner, *(node.subscripts if isinstance(node, tree.Index) else ())]
    return writer.values(parts, writer.operand if _is_slicing(node) else writer.value)


def _part(writer: PythonWriter, node: tree.Member | tree.Index, route: list[ast.expr]) -> ast.expr:
    owner, *subscripts = route
    return _field(writer, node, owner) if isinstance(node, tree.Member) else _element(writer, node, owner, subscripts)


@rule(tree.Member)
@rule(tree.Index)
def _read(writer: PythonWriter, node: tree.Member | tree.Index) -> ast.expr:
    return _part(writer, node, _route(writer, node))


@rule(tree.Assign)
def _assign(writer: PythonWriter, assign: tree.Assign) -> None:
    target, symbol = assign.target, assign.operator
    kinds = kind_of(target), kind_of(assign.value)
    value = operators.operands(writer, [assign.value], kinds)[0] if symbol else writer.value(assign.value)
    has_call = any(isinstance(node, tree.Call) for node in assign.value.walk())
    if symbol and (kinds[0] != "Tensor" or (has_call and not isinstance(target, tree.Path))):
        value = writer.saved(value)  # the right side goes first, and may change what the left side reads

    def new_value(old: ast.expr) -> ast.expr:
        if not symbol:
            return value
        if not (set(kinds) <= set(NUMBERS) or kinds[0] in ("String", *NUMBERS)):
            update = operators.dynamic("update", *kinds)
            return writer.py(f"rt.{update}(SYMBOL, OLD, VALUE)", SYMBOL=writer.constant(symbol), OLD=old, VALUE=value)
        result = operators.operation(writer, symbol, old, value, kinds)
        found = promote(*kinds) if set(kinds) <= set(NUMBERS) else "Number"
        found = kinds[0] if symbol in ("<<", ">>") else found
        return writer.wrapped(result, found, kinds[0]) if kinds[0] in NUMBERS else result

    if isinstance(target, tree.Path):
        writer.emit("TARGET = VALUE", TARGET=writer.raw(target), VALUE=new_value(writer.raw(target)))
        return
    assert isinstance(target, tree.Member | tree.Index)
    with writer.nested() as needed:
        parts = _route(writer, target)
        parts = [part if isinstance(part, ast.Name) else writer.saved(part) for part in parts] if symbol else parts
    if needed and not symbol:
        value = writer.saved(value)
    writer.statements += needed
    with writer.at(target.place):
        old = _part(writer, target, parts)
    _store(writer, target, parts, old, new_value(old))


def _store(
    writer: PythonWriter, target: tree.Member | tree.Index, parts: list[ast.expr], old: ast.expr, new: ast.expr
) -> None:
    with writer.at(target.place):
        if _is_slicing(target):
            writer.emit("rt.store_slice(NEW, OWNER, SUBSCRIPTS)", NEW=new, OWNER=parts[0], SUBSCRIPTS=parts[1:])
        elif isinstance(target, tree.Index) and not isinstance(old, ast.Subscript):
            writer.emit("rt.store(NEW, OWNER, SUBSCRIPTS)", NEW=new, OWNER=parts[0], SUBSCRIPTS=parts[1:])
        elif isinstance(target, tree.Member) and kind_of(target.owner) == "()":
            # A tuple is a value, so whatever holds it gets a new one.
            changed = writer.py(
                "rt.with_part(OWNER, AT, NEW)", OWNER=parts[0], AT=writer.constant(int(target.name)), NEW=new
            )
            _assign_to(writer, target.owner, changed)
        elif isinstance(target, tree.Member) and (writer.staged or not isinstance(old, ast.Attribute)):
            writer.emit("rt.set_member(NEW, OWNER, NAME)", NEW=new, OWNER=parts[0], NAME=writer.constant(target.name))
        else:
            writer.emit("TARGET = NEW", TARGET=old, NEW=new)


def _assign_to(writer: PythonWriter, target: tree.Expression, value: ast.expr) -> None:
    if isinstance(target, tree.Member | tree.Index):
        parts = _route(writer, target)
        _store(writer, target, parts, _part(writer, target, parts), value)
    else:
        writer.emit("TARGET = VALUE", TARGET=writer.raw(target), VALUE=value)


@rule(tree.Propagate)
def _propagate(writer: PythonWriter, propagate: tree.Propagate) -> ast.expr:
    value = writer.saved(writer.value(propagate.operand))
    writer.emit("if type(VALUE) in FAILURES:\n return VALUE", VALUE=value, FAILURES=writer.constant(_FAILURES))
    return writer.py("VALUE[0]", VALUE=value)


_FAILURES = (type(NONE), Err)


@rule(tree.Comprehension)
def _comprehension(writer: PythonWriter, node: tree.Comprehension) -> ast.expr:
    def extent(generator: tree.Generator) -> ast.expr:
        if generator.source:
            return writer.saved(writer.value(generator.source))
        owners = writer.values([owner for owner, _ in generator.subscripts])
        axes, name = writer.constant([axis for _, axis in generator.subscripts]), writer.constant(generator.name)
        with writer.at(generator.place):
            return writer.saved(writer.py("rt.extent(NAME, [OWNERS], AXES)", NAME=name, OWNERS=owners, AXES=axes))

    return _over(writer, node, [extent(generator) for generator in node.generators])


@rule(tree.Aggregate)
def _aggregate(writer: PythonWriter, node: tree.Aggregate) -> ast.expr:
    assert node.generator.source is not None
    return _over(writer, node, [writer.value(node.generator.source)])


def _over(writer: PythonWriter, node: tree.Comprehension | tree.Aggregate, sources: list[ast.expr]) -> ast.expr:
    captured = [writer.read(variable) for variable in functions.element_parts(node)[0]]
    return writer.py(
        "rt.comprehension(NODE, TITLE, [SOURCES], [CAPTURED])",
        NODE=writer.constant(node),
        TITLE=writer.constant(writer.title),
        SOURCES=sources,
        CAPTURED=captured,
    )
