"""Calls. A function is lowered once for each form of its arguments, which is also what settles its type parameters."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tlflow import graph as g
from tlflow.graph import DType
from tlflow.lang import limits
from tlflow.lang.builtins import builtin_methods
from tlflow.lang.builtins.numbers import ON_NODES
from tlflow.lang.builtins.signatures import match_arguments
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import Constant, FunctionDef, Record
from tlflow.lang.evaluation.dispatch import accepts
from tlflow.lang.frames import Site
from tlflow.lang.native import ir
from tlflow.lang.native.forms import STRING, Choice, Form, Group, Opaque, Vector
from tlflow.lang.native.inference import Bindings, bind
from tlflow.lang.native.ir import Diverged, Local
from tlflow.lang.native.lowering import objects, tensors
from tlflow.lang.native.lowering.body import NOTHING, Body, Value, rule
from tlflow.lang.native.lowering.numbers import constant, converted, method, value_of
from tlflow.lang.overloading import SHOW
from tlflow.lang.syntax import tree
from tlflow.lang.types import INTEGERS, NUMBERS, UNIT

_MOST_INSTANCES = 500  # a generic function may call itself on ever larger types
_ON_TENSORS: dict[str, Callable[..., Value]] = {
    "Tensor.dim": tensors.size,
    "Tensor.len": tensors.length,
    "Tensor.get": tensors.element,
}
_WORTH_ASKING_IN_A_LOOP = ("print", "println", "Any.print", "System::time")
_ASKED_ONCE = ("Output", "Strings", "System")  # the groups of builtins that change none of their arguments


@rule(tree.Call)
def _call(body: Body, call: tree.Call) -> Value:
    target, callee = call.target, call.callee
    if isinstance(target, Constant):
        return constant(target.value, DType[target.type.name])
    if target is None and not isinstance(callee, tree.Member):
        body.refuse("a closure")
    receiver = [callee.owner] if isinstance(callee, tree.Member) else []
    values = [value_of(body, part) for part in (*receiver, *(argument.value for argument in call.arguments))]
    if isinstance(target, Record):
        return construct(body, body.form(call.type), target, dict(zip(call.slots, values)))
    names = [*(None for _ in receiver), *(argument.name for argument in call.arguments)]
    if isinstance(callee, tree.Member) and target is None:
        target = _method_of(body, values[0].form, callee.name)
    elif isinstance(target, FunctionDef) and not receiver and target.belongs_to_trait:
        target = _method_of(body, body.form(call.type_arguments["Self"]), target.syntax.name)
    if call.target is None and not (call.slots or len(values) == 1):
        body.refuse("a call that is checked only as the program runs")
    slots = match_arguments(target.name, target.signature.parameters, names)
    if isinstance(target, Builtin):
        return _builtin_call(body, target, slots, values, call)
    return call_function(body, target, dict(zip(slots, values)), body.form(call.type), body.site)


def _method_of(body: Body, form: Form, name: str) -> FunctionDef | Builtin:
    found = body.evaluator.program.method(form.key, name)
    builtins = builtin_methods(form.key, name) or (builtin_methods("f32", name) if form.key in INTEGERS else [])
    if isinstance(form, Opaque) or not (found or len(builtins) == 1):
        body.refuse(f"`{name}` on a value whose type is found only as the program runs")
    return found or builtins[0]


@rule(tree.Construct)
def _construct(body: Body, node: tree.Construct) -> Value:
    record = node.path.meaning
    fields = {record.position(field.name): value_of(body, field.value) for field in node.fields}
    return construct(body, body.form(node.type), record, fields)


def construct(body: Body, form: Form, record: Record, fields: dict[int, Value]) -> Value:
    if record.constraints or isinstance(form, Opaque):
        body.refuse("a struct with tensors" if record.constraints else "an enum that holds itself")
    in_order = [fields[position] for position in sorted(fields)]
    if isinstance(form, Choice):
        return body.variant(form, form.tag(record), in_order)
    return objects.new_struct(body, form, in_order)


# Functions


def call_function(
    body: Body, function: FunctionDef, arguments: dict[int, Value], result: Form | None, site: Site | None
) -> Value:
    """The arguments are by their parameters' positions. `result` is the form that the caller expects, if it knows."""
    bindings: Bindings = {}
    passed = {}
    for slot, value in sorted(arguments.items()):
        kind = function.signature.parameters[slot].type
        passed[slot] = converted(body, value, DType[kind.name]) if kind.name in NUMBERS else value
        bind(kind, passed[slot].form, bindings)
    if result:
        bind(function.signature.result, result, bindings)
    callee = _instance(body, function, {slot: value.form for slot, value in passed.items()}, bindings)
    if not callee.is_complete:  # every cycle of calls has such a call
        body.guard(body.apply(g.less, body.function.depth, limits.DEEPEST_CALL), _overflow)
    callee.result = callee.result or callee.form(callee.stated_result)
    callee.function.results = callee.result.words
    targets = [*map(Local, callee.result.words)]
    body.unit.sites.append(site)
    atoms = [atom for value in passed.values() for atom in value.atoms]
    body.emit(ir.Call(targets, callee.function, atoms, len(body.unit.sites) - 1))
    return Value(callee.result, targets)


def _overflow() -> NoReturn:
    raise RecursionError


def _instance(caller: Body, function: FunctionDef, forms: dict[int, Form], bindings: Bindings) -> Body:
    instances, key = caller.unit.instances, (function, *forms.items(), frozenset(bindings.items()))
    if key in instances:
        return instances[key]
    if len(instances) == _MOST_INSTANCES or function.syntax.body is None:
        caller.refuse("too many functions")
    body = instances[key] = Body(caller.unit, function.name, function.place, bindings)
    body.stated_result = function.signature.result
    for slot, parameter in enumerate(function.syntax.parameters):
        if slot in forms:
            body.function.parameters += (words := [*map(Local, forms[slot].words)])
            body.declare(parameter.variable, Value(forms[slot], words))
        elif parameter.default:
            body.declare(parameter.variable, value_of(body, parameter.default))
    if function.on_return:
        body.refuse("a function that returns a tensor")
    if function.on_entry:
        tensors.enforce(body, function.on_entry, [body.read(one.variable) for one in function.syntax.parameters], True)
    with contextlib.suppress(Diverged):
        result = value_of(body, function.syntax.body)
        body.leave(NOTHING if function.signature.result == UNIT else result)
    body.is_complete = True
    return body


def overloaded(body: Body, symbol: str, *operands: Value) -> Value | None:
    """The result of the method that an `impl` has made this operator, if there is one."""
    if all(isinstance(operand.form.key, str) for operand in operands):
        return None
    for function in body.evaluator.program.operators.get((operands[0].form.key, symbol), ()):
        kinds = [parameter.type for parameter in function.signature.parameters]
        if len(kinds) == len(operands) and all(accepts(kind, x.form.key) for kind, x in zip(kinds, operands)):
            return call_function(body, function, dict(enumerate(operands)), None, body.site)
    return None


# Builtins


def _builtin_call(body: Body, builtin: Builtin, slots: list[int], values: list[Value], call: tree.Call) -> Value:
    name, in_order = builtin.name, [value for _, value in sorted(zip(slots, values), key=lambda pair: pair[0])]
    if name == "len" and values[0].form.key != "String":
        name = f"{values[0].form.key}.len"
    if name in ON_NODES:
        return method(body, builtin, in_order)
    if name in objects.CHANGING:
        body.unit.changed.add(in_order[0].form)
    if lowering := objects.BUILTINS.get(name) or _ON_TENSORS.get(name):
        return lowering(body, *in_order)
    if name == "range":
        return Value(body.form(call.type), [value.atom for value in in_order])
    if name == "Vec::new" or (name == "Vec::with_capacity" and not body.unit.forms.is_capacity_read):
        for capacity in values:
            body.guard(body.apply(g.less_equal, 0, capacity.atom), _in_python(body, builtin, slots, values), capacity)
        return objects.new_vec(body, body.form(call.type))
    if name in ("assert", "Option.unwrap", "Result.unwrap", "Option.expect", "Result.expect"):
        holds = body.condition(in_order[0]) if name == "assert" else objects.succeeded(body, in_order[0])
        shown = [_failure(body, value) if value is in_order[0] and name != "assert" else value for value in values]
        body.guard(holds, _in_python(body, builtin, slots, shown), *shown)
        return NOTHING if name == "assert" else objects.content(in_order[0])
    if name in ("panic", "System::exit"):
        body.stop(_in_python(body, builtin, slots, values), values)
    if name in ("format", "Any.to_string", "String.concat", "String::from_int"):
        return body.text(_in_python(body, builtin, slots, values), values)
    result = body.form(call.type)
    is_asked_once = body.runs_once and builtin.group.title in _ASKED_ONCE and not isinstance(result, Vector | Choice)
    if not (is_asked_once or name in _WORTH_ASKING_IN_A_LOOP):
        body.refuse(f"`{name}`")
    return body.ask(_in_python(body, builtin, slots, values), values, result)


def _failure(body: Body, value: Value) -> Value:
    """A `None` or an `Err`, without what the good variant would hold."""
    assert isinstance(value.form, Choice)
    good, bad = value.form.variants
    form = Choice(value.form.enum, (Group((), good.record), bad), ())
    return Value(form, [*value.part(0).atoms, *value.part(2).atoms])


def _in_python(body: Body, builtin: Builtin, slots: list[int], values: Sequence[Value]) -> Any:
    """The builtin, as a function of copies of these values."""
    for form in (form for value in values for form in value.form.walk()):
        # Either could lead Python to objects that native code has changed.
        if (isinstance(form, Opaque) and form != STRING) or (form.key, SHOW) in body.evaluator.program.operators:
            body.refuse(f"`{builtin.name}` of such a value")
    implementation, parameters = body.evaluator.implementation(builtin), builtin.signature.parameters

    def call(*given: Any) -> Any:
        filled: list[Any] = [[] if parameter.variadic else parameter.default for parameter in parameters]
        for slot, value in zip(slots, given):
            filled[slot] = [*filled[slot], value] if parameters[slot].variadic else value
        return implementation(*filled)

    return call
