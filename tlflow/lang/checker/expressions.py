"""Checking the expressions that compute values: literals, names, operators, fields and subscripts."""

from __future__ import annotations

from tlflow.base.errors import did_you_mean
from tlflow.lang.checker.constraints import make_constraints
from tlflow.lang.checker.context import Context, callable_type, rule
from tlflow.lang.checker.overloads import overloaded_type, overloads_of
from tlflow.lang.checker.paths import find_path, instantiate, methods_of
from tlflow.lang.checker.slices import as_slice, check_slicing
from tlflow.lang.definitions import OPTION, RESULT, Constant, FunctionDef, Record
from tlflow.lang.overloading import INDEX, OPERATOR_TRAITS, unary_symbol
from tlflow.lang.scalars import COMPARISONS
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.types import (
    BOOL,
    CHAR,
    DECLARED,
    ELEMENTS,
    FLOATS,
    I64,
    IGNORED,
    INTEGER_RANGES,
    INTEGERS,
    NUMBER,
    NUMBERS,
    RANGE,
    STRING,
    TENSOR,
    UNIT,
    UNKNOWN,
    Hole,
    Type,
    TypeParameter,
    is_open,
    promote,
    substitute,
    unify,
)

ARITHMETIC = ("+", "-", "*", "/", "%")
_TEXT = {"String", "Char"}


@rule(tree.Literal)
def _literal(context: Context, literal: tree.Literal, expected: Type | None) -> Type:
    value, hint = literal.value, expected.name if expected else ""
    if isinstance(value, bool | str):
        return BOOL if isinstance(value, bool) else CHAR if literal.suffix else STRING
    if isinstance(value, float):
        return Type(literal.suffix or (hint if hint in FLOATS else "f32"))
    name = literal.suffix or (hint if hint in NUMBERS else "i64")
    if name in INTEGERS and value not in INTEGER_RANGES[name]:
        # Hashes and generators write 64-bit constants that are past the sign bit.
        hints = [f"for these 64 bits, write 0x{value:X}"] if name == "i64" and value > 0 else []
        if not (hints and literal.is_bits):
            context.report(f"{value} does not fit in {name}", literal.place, *hints)
    return Type(name)


@rule(tree.Path)
def _path(context: Context, path: tree.Path, expected: Type | None) -> Type:
    path.meaning, owner = find_path(context, path)
    match meaning := path.meaning:
        case Variable() | Constant():
            return meaning.type
        case FunctionDef():
            return function_type(meaning)
        case Record() if not meaning.fields:
            return instantiate(meaning, owner, expected)[0]
    return UNKNOWN if meaning is None else context.report(f"`{path.text}` needs its arguments", path.place)


def function_type(function: FunctionDef, bound: bool = False) -> Type:
    signature = function.signature
    whole = Type("Fn", (*(parameter.type for parameter in signature.parameters[bound:]), signature.result))
    return substitute(whole, {parameter: Hole() for parameter in signature.generics})


def check_condition(context: Context, condition: tree.Expression) -> None:
    if context.infer(condition, BOOL).name != "Tensor":
        context.convert(condition, BOOL, "a condition")


@rule(tree.Unary)
def _unary(context: Context, unary: tree.Unary, expected: Type | None) -> Type:
    kind = context.infer(unary.operand, expected if expected and expected.name in FLOATS else None)
    allowed = NUMBERS if unary.operator == "-" else ("bool", *INTEGERS)
    if kind.name in (*allowed, "Tensor", "Number") or _is_dynamic(kind):
        return kind
    symbol = unary_symbol(unary.operator)
    return overloaded_type(context, symbol, [kind]) or context.report(
        f"`{unary.operator}` does not apply to {kind}", unary.place, *_how_to_overload(symbol, kind)
    )


def _how_to_overload(symbol: str, owner: Type) -> list[str]:
    return [
        f"`impl {name} for {owner}` with a method `{trait.method}` gives it a meaning"
        for name, trait in OPERATOR_TRAITS.items()
        if trait.symbol == symbol and owner.name == DECLARED
    ]


def _is_dynamic(kind: Type) -> bool:
    return is_open(kind) or isinstance(kind.definition, TypeParameter)


@rule(tree.Binary)
def _binary(context: Context, binary: tree.Binary, expected: Type | None) -> Type:
    if binary.operator in ("&&", "||"):
        check_condition(context, binary.left)
        check_condition(context, binary.right)
        return BOOL
    # Literals are as precise as the f64 beside them, or the f64 that is wanted.
    hint = expected if expected and expected.name == "f64" and binary.operator in ARITHMETIC else None
    for side in sorted((binary.left, binary.right), key=lambda side: isinstance(side, tree.Literal)):
        is_integer = isinstance(side, tree.Literal) and isinstance(side.value, int)
        if (kind := context.infer(side, None if is_integer else hint)).name == "f64":
            hint = kind
    return operation_type(context, binary.operator, binary.left.type.known(), binary.right.type.known(), binary)


def operation_type(context: Context, operator: str, left: Type, right: Type, where: tree.Syntax) -> Type:
    names = {left.name, right.name}
    scalars = {*NUMBERS, "Number"}
    if DECLARED in names and (overloaded := overloaded_type(context, operator, [left, right])):
        return overloaded
    if "Tensor" in names:
        other = right if left.name == "Tensor" else left
        if operator not in ("<<", ">>") and (other.name in {*scalars, "Tensor", "bool"} or _is_dynamic(other)):
            return TENSOR
    elif is_open(left) or is_open(right):
        return UNKNOWN
    elif operator in COMPARISONS:
        ordered = names <= scalars or names <= _TEXT or _is_dynamic(left) or _is_dynamic(right)
        if ordered or (operator in ("==", "!=") and unify(left, right)):
            return BOOL
    elif _is_dynamic(left) or _is_dynamic(right):
        return left if _is_dynamic(left) else right
    elif operator == "+" and names <= _TEXT:
        return STRING
    elif operator in ("&", "|", "^") and "bool" in names and names <= {"bool", "Number"}:
        return BOOL
    elif names <= (scalars if operator in ARITHMETIC else scalars - set(FLOATS)):
        if "Number" in names:
            return NUMBER
        return left if operator in ("<<", ">>") else Type(promote(left.name, right.name))
    hints = ["`to_string()` makes text of a number"] if operator == "+" and "String" in names else []
    hints += [] if overloads_of(context, left, operator) else _how_to_overload(operator, left)
    return context.report(f"`{operator}` does not apply to {left} and {right}", where.place, *hints)


@rule(tree.Cast)
def _cast(context: Context, cast: tree.Cast, expected: Type | None) -> Type:
    name = context.builtin_name(cast.target)
    is_float = isinstance(cast.operand, tree.Literal) and isinstance(cast.operand.value, float)
    found = context.infer(cast.operand, Type("f64") if is_float else None)
    target = Type(name) if name in ELEMENTS and found.name == "Tensor" else context.resolve(cast.target)
    cast.element = target.arguments[0].name if target.name == "Tensor" and target.arguments else target.name
    if found.name == "Tensor" and target.name in (*ELEMENTS, "Tensor"):
        return TENSOR
    scalars = (*NUMBERS, "bool", "Char", "Number")
    if is_open(target) or (target.name in scalars and (found.name in scalars or _is_dynamic(found))):
        return UNKNOWN if is_open(found) else target
    return context.report(f"`as` cannot turn {found} into {target}", cast.place)


@rule(tree.Range)
def _range(context: Context, span: tree.Range, expected: Type | None) -> Type:
    context.check(span.start, I64, "the start of a range")
    context.check(span.stop, I64, "the end of a range")
    return RANGE


@rule(tree.Tuple)
def _tuple(context: Context, group: tree.Tuple, expected: Type | None) -> Type:
    if expected and expected.name == "()" and len(expected.arguments) == len(group.parts):
        for part, kind in zip(group.parts, expected.arguments):
            context.check(part, kind)
        return expected
    return Type("()", tuple(map(context.infer, group.parts)))


@rule(tree.Brackets)
def _brackets(context: Context, brackets: tree.Brackets, expected: Type | None) -> Type:
    if expected and expected.name in ("Array", "Vec", "Stacked"):
        kind = Type("Vec", (TENSOR,)) if expected.name == "Stacked" else expected
        for part in brackets.parts:
            context.check(part, kind.arguments[0], "an element")
        return kind
    tensor = expected if expected and expected.name == "Tensor" else TENSOR
    found = [context.infer(part, tensor if isinstance(part, tree.Brackets) else None) for part in brackets.parts]
    if all(kind.name in (*NUMBERS, "bool", "Number", "Tensor") or _is_dynamic(kind) for kind in found):
        return tensor
    for part in brackets.parts:
        context.convert(part, found[0], "an element")
    return Type("Array", (found[0],))


@rule(tree.Repeat)
def _repeat(context: Context, repeat: tree.Repeat, expected: Type | None) -> Type:
    context.check(repeat.count, I64, "a length")
    kind = expected if expected and expected.name in ("Array", "Vec") else Type("Array", (Hole(),))
    context.check(repeat.value, kind.arguments[0], "an element")
    return kind


@rule(tree.Member)
def _member(context: Context, member: tree.Member, expected: Type | None) -> Type:
    owner, name = context.infer(member.owner), member.name
    if is_open(owner):
        return UNKNOWN
    fields = {str(at): part for at, part in enumerate(owner.arguments)} if owner.name == "()" else {}
    if isinstance(owner.definition, Record):
        fields = instantiate(owner.definition, owner)[1]
    if name in fields:
        return fields[name]
    if (method := methods_of(context, owner).get(name)) and method.signature.is_method:
        return function_type(method, bound=True)
    hint = f"; did you mean `{name}()`?" if owner.name == "Tensor" else did_you_mean(name, fields)
    return context.report(f"`{owner}` has no field `{name}`{hint}", member.place)


@rule(tree.Index)
def _index(context: Context, index: tree.Index, expected: Type | None) -> Type:
    owner = context.infer(index.owner)
    index.subscripts = [as_slice(context, subscript) or subscript for subscript in index.subscripts]
    if index.is_slicing:
        return check_slicing(context, index, owner)
    if owner.name in ("Vec", "Array", "HashMap") and len(index.subscripts) == 1:
        context.check(index.subscripts[0], owner.arguments[0] if owner.name == "HashMap" else I64, "a subscript")
        return owner.arguments[-1]
    if overloads_of(context, owner, INDEX):
        subscripts = [*map(context.infer, index.subscripts)]
        return overloaded_type(context, INDEX, [owner, *subscripts]) or context.report(
            f"{owner} cannot be subscripted with {', '.join(map(str, subscripts))}", index.place
        )
    for subscript in index.subscripts:
        context.check(subscript, NUMBER if owner.name == "Tensor" else UNKNOWN, "a subscript")
    if owner.name == "Tensor" or _is_dynamic(owner):
        return UNKNOWN if _is_dynamic(owner) else NUMBER
    if owner.name in ("Vec", "Array", "HashMap"):
        return context.report(f"{owner} takes one subscript", index.place)
    hints = ["`char_at(i)` gives a character"] if owner == STRING else _how_to_overload(INDEX, owner)
    return context.report(f"{owner} takes no subscripts", index.place, *hints)


@rule(tree.Propagate)
def _propagate(context: Context, propagate: tree.Propagate, expected: Type | None) -> Type:
    kind, result = context.infer(propagate.operand), context.bodies[-1].result
    if is_open(kind):
        return UNKNOWN
    if kind.definition not in (OPTION, RESULT):
        return context.report(f"`?` applies to an Option or a Result, not {kind}", propagate.place)
    if result is None or not unify(kind.definition.of(Hole(), *kind.arguments[1:]), result):
        wanted = kind.definition.of(UNKNOWN, *kind.arguments[1:])
        context.report(f"`?` on {kind} needs a function that returns {wanted}", propagate.place)
    return kind.arguments[0]


@rule(tree.Closure)
def _closure(context: Context, closure: tree.Closure, expected: Type | None) -> Type:
    hint = callable_type(expected) if expected else None
    hints = hint.arguments if hint and len(hint.arguments) == len(closure.parameters) + 1 else None
    result = context.resolve(closure.result) if closure.result else hints[-1] if hints else Hole()
    with context.scope("a closure", result):
        for at, parameter in enumerate(closure.parameters):
            kind = context.resolve(parameter.annotation) if parameter.annotation else hints[at] if hints else UNKNOWN
            parameter.variable = context.declare(parameter.name, kind, parameter, mutable=True)
        closure.constraints = make_constraints(
            context, [(f"`{one.name}`", one.annotation) for one in closure.parameters]
        )
        context.check(closure.body, IGNORED if result.known() == UNIT else result, "the closure's result")
    return Type("Fn", (*(parameter.variable.type for parameter in closure.parameters), result))
