"""Arithmetic and conversions. An operator or a method is the same graph that a model would build for it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tlflow import graph as g
from tlflow.graph import DType
from tlflow.lang import scalars
from tlflow.lang.analysis import wraps_into
from tlflow.lang.builtins.numbers import IN_C, ON_NODES
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.native.forms import Character, Number
from tlflow.lang.native.ir import Atom, Immediate
from tlflow.lang.native.lowering.body import Body, Value, number
from tlflow.lang.semantics.evaluator import OPERATORS
from tlflow.lang.syntax import tree
from tlflow.lang.types import promote

_SHIFTS, _ON_BITS = ("<<", ">>"), ("&", "|", "^")
_SURROGATES, _CODE_POINTS = range(0xD800, 0xE000), 0x110000


def value_of(body: Body, expression: tree.Expression) -> Value:
    """An expression's value, in the type that it takes where it is used."""
    value = body.raw(expression)
    if expression.converted is None:
        return value
    wanted = DType[expression.converted.name]
    with body.at(expression.place):
        return (wrapped if wraps_into(expression, wanted.name) else converted)(body, value, wanted)


def constant(value: Any, dtype: DType) -> Value:
    return number(Immediate(float(value) if dtype.is_float else int(value), dtype))


def dtype_of(body: Body, value: Value) -> DType:
    if not isinstance(value.form, Number):
        body.refuse(f"an operation on a {getattr(value.form.key, 'name', value.form.key)}")
    return value.form.dtype


def _as_node(atom: Atom, name: str) -> g.Node:
    assert isinstance(atom.word, DType)
    if isinstance(atom, Immediate) and atom.word is DType.i64:  # a known exponent makes a far smaller graph
        return g.constant(int(atom.value))
    return g.input(name, (), atom.word)


def _traced(
    body: Body, function: Callable[..., g.Node], atoms: Sequence[Atom], require: Callable[[Atom], None]
) -> Value:
    """The function's graph, as instructions. `require` gets the condition of each of its checks."""
    operands = [_as_node(atom, f"x{at}") for at, atom in enumerate(atoms)]
    with g.staging() as stage:
        result = function(*operands)
    lowered = dict(zip(operands, atoms))
    for node in g.topological([*stage.checks, result]):
        inputs = [lowered[x] for x in node.inputs]
        if node in lowered:
            continue
        if isinstance(node.op, g.Elementwise):
            lowered[node] = body.apply(node.op, *inputs)
        elif isinstance(node.op, g.Cast):
            lowered[node] = body.cast(inputs[0], node.dtype)
        elif isinstance(node.op, g.Composite):
            lowered[node] = inputs[0]
        elif isinstance(node.op, g.Check):
            require(body.apply(g.less, inputs[0], 0))
        else:
            lowered[node] = constant(g.constant_value(node), node.dtype).atom
    return number(lowered[result])


def _in_c(body: Body, name: str, operands: Sequence[Value], dtype: DType) -> Value:
    """In `f64`, and rounded once at the end."""
    result = body.call_c(DType.f64, name, *(body.cast(operand.atom, DType.f64) for operand in operands))
    return number(body.cast(result, dtype))


# Conversions


def cast(body: Body, value: Value, dtype: DType) -> Value:
    """`as`."""
    found = DType.u32 if isinstance(value.form, Character) else dtype_of(body, value)
    # NumPy makes an `f64` of an integer first, and an `f32` of that.
    atom = body.cast(value.atom, DType.f64) if found is DType.i64 and dtype.is_float else value.atom
    return number(body.cast(atom, dtype))


def as_character(body: Body, value: Value) -> Value:
    code = cast(body, value, DType.i64).atom
    is_surrogate = body.is_below(body.apply(g.subtract, code, _SURROGATES.start), len(_SURROGATES))
    is_valid = body.apply(g.less, is_surrogate, body.is_below(code, _CODE_POINTS))
    body.guard(is_valid, lambda given: scalars.cast(given, "Char"), value)
    return Value(Character(), [body.cast(code, DType.u32)])


def converted(body: Body, value: Value, dtype: DType) -> Value:
    """Where a number of some type is expected: an integer must fit, and a float for one be whole."""
    found, result = dtype_of(body, value), cast(body, value, dtype)
    if found is dtype or dtype.is_float or (dtype is DType.i64 and not found.is_float):
        return result
    if dtype is DType.bool:
        body.refuse("a number that stands for a `bool`")
    wide = DType.f64 if found.is_float else DType.i64
    given = body.cast(value.atom, wide)
    is_same = body.apply(g.equal, body.cast(result.atom, wide), given)
    if found.is_float:  # 2^63 would saturate, and round back to itself
        is_same = body.apply(g.bit_and, is_same, body.apply(g.less, given, Immediate(2.0**63, wide)))
    body.guard(is_same, lambda given: scalars.convert(given, dtype.name), value)
    return result


def wrapped(body: Body, value: Value, dtype: DType) -> Value:
    """As `converted`, but an integer that does not fit wraps around."""
    return converted(body, value, dtype) if dtype.is_float else cast(body, converted(body, value, DType.i64), dtype)


# Operators


def common_type(left: DType, right: DType) -> DType:
    return DType[promote(*("i64" if dtype is DType.bool else dtype.name for dtype in (left, right)))]


def operate(body: Body, symbol: str, a: Value, b: Value) -> Value:
    if symbol in scalars.COMPARISONS and a.form == b.form == Character():
        a, b = number(a.atom), number(b.atom)
    if symbol in ("==", "!=") and a.form == b.form and a.form.is_plain and not isinstance(a.form, Number):
        return operate(body, symbol, number(are_equal(body, a, b)), constant(True, DType.bool))
    left, right = dtype_of(body, a), dtype_of(body, b)
    dtype = left if left is right and symbol in (*_ON_BITS, *scalars.COMPARISONS) else common_type(left, right)
    if dtype.is_float and symbol in (*_SHIFTS, *_ON_BITS):
        body.refuse(f"`{symbol}` on a float")

    def require(holds: Atom) -> None:
        body.guard(holds, functools.partial(scalars.operate, symbol), a, b)

    if symbol in _SHIFTS:
        dtype = common_type(left, left)
        require(body.is_below(cast(body, b, DType.i64).atom, 8 * dtype.bytes))
    operands = [cast(body, operand, dtype) for operand in (a, b)]
    if symbol == "%" and dtype.is_float:  # the kernels' own takes a denormal divisor for zero
        return _in_c(body, "fmod", operands, dtype)
    return _traced(body, OPERATORS[symbol], [operand.atom for operand in operands], require)


def are_equal(body: Body, a: Value, b: Value) -> Atom:
    if a.form != b.form or not a.form.is_plain:
        body.refuse("a comparison of values that hold handles")
    verdict: Atom = Immediate(True, DType.bool)
    for pair in zip(a.atoms, b.atoms):
        verdict = body.apply(g.bit_and, verdict, body.apply(g.equal, *pair))
    return verdict


def operate_on_one(body: Body, symbol: str, value: Value) -> Value:
    dtype = dtype_of(body, value)
    if dtype is DType.bool if symbol == "-" else dtype.is_float:
        body.refuse(f"`{symbol}` on {dtype}")
    if symbol == "-":
        return number(body.apply(g.negate, value.atom))
    return number(body.apply(g.bit_xor, value.atom, Immediate(-1, dtype)))


def method(body: Body, builtin: Builtin, arguments: Sequence[Value]) -> Value:
    own = dtype_of(body, arguments[0])
    dtype = DType.f32 if builtin.name.startswith("Float.") and not own.is_float else own
    kinds = [parameter.type for parameter in builtin.signature.parameters]
    operands = [converted(body, x, dtype if kind.definition else DType[kind.name]) for x, kind in zip(arguments, kinds)]

    def require(holds: Atom) -> None:
        body.guard(holds, builtin.implementation, *operands)

    atoms = [operand.atom for operand in operands]
    if builtin.name.endswith(".clamp"):
        require(body.apply(g.less_equal, *atoms[1:]))
    if builtin.name == "Float.log":
        logarithms = [_in_c(body, "log", [operand], DType.f64).atom for operand in operands]
        return number(body.cast(body.apply(g.divide, *logarithms), dtype))
    if builtin.name in ("Float.to_degrees", "Float.to_radians"):
        return cast(body, _traced(body, ON_NODES[builtin.name], [body.cast(atoms[0], DType.f64)], require), dtype)
    if builtin.name in IN_C:
        return _in_c(body, IN_C[builtin.name], operands, dtype)
    # Kernels put a constant operand of `min` first, and of two zeros it would then be the other that wins.
    return _traced(body, ON_NODES[builtin.name], body.copied(atoms) if dtype.is_float else atoms, require)
