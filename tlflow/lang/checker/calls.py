"""Checking calls: of functions, methods, builtins, closures and constructors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.lang.builtins import builtin_table, receiver_families
from tlflow.lang.builtins.signatures import match_arguments
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.checker.context import Context, callable_type, fits, implements, rule
from tlflow.lang.checker.paths import find_path, instantiate, methods_of, prelude_methods
from tlflow.lang.checker.prelude import types_with_method
from tlflow.lang.definitions import OPTION, Constant, FunctionDef, FunctionSignature, Parameter, Record, Trait
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.types import NUMBER, UNKNOWN, Hole, Type, TypeParameter, is_open, substitute, unify

_RESIZING = {"push", "pop", "insert", "remove", "clear", "extend"}


@rule(tree.Call)
def _call(context: Context, call: tree.Call, expected: Type | None) -> Type:
    callee = call.callee
    if isinstance(callee, tree.Member):
        return check_method_call(context, call, callee, context.infer(callee.owner), expected)
    if not isinstance(callee, tree.Path):
        return _value_call(context, call, context.infer(callee))
    callee.meaning, owner = find_path(context, callee, calling=True)
    match target := callee.meaning:
        case Variable():
            callee.type = target.type
            return _value_call(context, call, target.type.known())
        case Record():
            call.target = target
            kind, fields = instantiate(target, owner, expected)
            signature = FunctionSignature([Parameter(name, field) for name, field in fields.items()], kind)
            return _apply(context, call, target.title, signature, expected)
        case FunctionDef():
            call.target = target
            given = _given_types(context, target, callee, owner)
            return _apply(context, call, target.name, target.signature, expected, given=given)
        case Constant() as constant:
            call.target = constant
            return _apply(context, call, callee.text, FunctionSignature([], constant.type), expected)
        case [Builtin(), *_]:
            return _builtin_call(context, call, target, owner or expected)
    return _unchecked(context, call)


def _given_types(
    context: Context, function: FunctionDef, path: tree.Path, owner: Type | None
) -> list[tuple[Type, Type]]:
    """Pairs of a type in the function's terms and what the path says it is, as in `Pair<i64>::new` or `id::<f32>`."""
    own = [function.type_names[one.name] for one in function.syntax.generics]
    given = list(zip(own, map(context.resolve, path.segments[-1].arguments)))
    return [*given, (function.type_names["Self"], owner)] if owner else given


def check_method_call(
    context: Context, call: tree.Call, member: tree.Member, receiver: Type, expected: Type | None
) -> Type:
    """The program's own methods and fields come first, then the builtins, and then the prelude."""
    name = member.name
    if is_open(receiver):
        for owner in types_with_method(name):  # the receiver may turn out to be any of them
            context.loader.prelude(owner)
        return _unchecked(context, call)
    methods = methods_of(context, receiver)
    if name in methods:
        return _declared_method_call(context, call, member, methods[name], receiver, expected)
    fields = instantiate(receiver.definition, receiver)[1] if isinstance(receiver.definition, Record) else {}
    if name in fields and callable_type(fields[name]):
        return _value_call(context, call, fields[name])
    builtins, families = builtin_table(), receiver_families(receiver)
    as_vec = Type("Vec", receiver.arguments) if receiver.name == "Array" else receiver
    for family in families:
        if (overloads := builtins.get(f"{family}.{name}")) and not (receiver.name == "Array" and name in _RESIZING):
            result = _builtin_call(context, call, overloads, expected, as_vec)
            if receiver == NUMBER or isinstance(receiver.definition, TypeParameter):
                call.target = None
            return receiver if result is as_vec else result
    if name in (methods := methods | prelude_methods(context, receiver)):
        return _declared_method_call(context, call, member, methods[name], as_vec, expected)
    if name in fields:
        is_layer = "forward" in methods_of(context, fields[name].known())
        hint = f"; to call the layer, write `{name}.forward(...)`" if is_layer else ""
        context.report(f"`{name}` is a field of `{receiver}`, not a method{hint}", member.place)
    else:
        known = [known.partition(".")[2] for known in builtins if known.partition(".")[0] in families]
        suggestion = did_you_mean(name, {*methods, *known} - {name})
        context.report(f"`{receiver}` has no method `{name}`{suggestion}", member.place)
    return _unchecked(context, call)


def _declared_method_call(
    context: Context, call: tree.Call, member: tree.Member, method: FunctionDef, receiver: Type, expected: Type | None
) -> Type:
    if not method.signature.is_method:
        context.report(f"`{member.name}` takes no `self`; call it as `{method.name}(...)`", member.place)
        return _unchecked(context, call)
    result = _apply(context, call, method.name, method.signature, expected, receiver)
    call.target = None if isinstance(receiver.definition, TypeParameter) else method
    return result


def _value_call(context: Context, call: tree.Call, callee: Type) -> Type:
    kind = callable_type(callee)
    if kind is None:
        if not is_open(callee):
            hint = "; to call the layer, write `.forward(...)`" if "forward" in methods_of(context, callee) else ""
            context.report(f"a value of type {callee} cannot be called{hint}", call.place)
        return _unchecked(context, call)
    parameters = [Parameter(f"#{at + 1}", one) for at, one in enumerate(kind.arguments[:-1])]
    return _apply(context, call, "this closure", FunctionSignature(parameters, kind.arguments[-1]), None)


def _unchecked(context: Context, call: tree.Call) -> Type:
    for argument in call.arguments:
        context.infer(argument.value)
    return UNKNOWN


def _builtin_call(
    context: Context, call: tree.Call, overloads: list[Builtin], expected: Type | None, receiver: Type | None = None
) -> Type:
    names = [argument.name for argument in call.arguments]

    def parameters(builtin: Builtin) -> list[Parameter] | None:
        """Those that the arguments fill, if they can."""
        own = builtin.signature.without_self if receiver else builtin.signature.parameters
        try:
            return [own[slot] for slot in match_arguments("", own, names)]
        except TlflowError:
            return None

    candidates = [(builtin, filled) for builtin in overloads if (filled := parameters(builtin)) is not None]
    inferred = len(candidates) > 1
    if inferred:
        found = [context.infer(argument.value) for argument in call.arguments]
        candidates = [
            (builtin, filled)
            for builtin, filled in candidates
            if all(
                fits(kind, _wanted(substitute(one.type, dict.fromkeys(builtin.signature.generics, UNKNOWN)), kind))
                for kind, one in zip(found, filled)
            )
        ]
    if not candidates and len(overloads) > 1:
        forms = [builtin.declaration for builtin in overloads]
        context.report(f"these arguments fit no form of `{overloads[0].name}`", call.place, *forms)
        return UNKNOWN if inferred else _unchecked(context, call)
    builtin = call.target = candidates[0][0] if candidates else overloads[0]
    if builtin.name in ("print", "println", "format", "panic") and len(call.arguments) > 1:
        _check_format(context, call)
    result = _apply(context, call, builtin.name, builtin.signature, expected, receiver, inferred=inferred)
    if builtin.name == "Param::checkpoint" and call.slots:
        _check_passed_on(context, *(argument.value for argument in call.arguments))
    return result


def _check_passed_on(context: Context, function: tree.Expression, *arguments: tree.Expression) -> None:
    if (kind := callable_type(function.type)) is None:
        if not is_open(function.type):
            context.report(f"expected a function, such as `self.block.forward`, found {function.type}", function.place)
        return
    if len(arguments) >= len(kind.arguments):
        context.report(f"this function takes {len(kind.arguments) - 1} arguments, not {len(arguments)}", function.place)
    for argument, wanted in zip(arguments, kind.arguments[:-1]):
        context.convert(argument, wanted)


def _wanted(parameter: Type, found: Type) -> Type:
    """A builtin's `Option<T>` also takes a bare `T`."""
    return parameter.arguments[0] if parameter.definition is OPTION and found.definition is not OPTION else parameter


def _check_format(context: Context, call: tree.Call) -> None:
    template, values = call.arguments[0].value, len(call.arguments) - 1
    if not isinstance(template, tree.Literal) or not isinstance(template.value, str):
        context.report("with several arguments, the first is a literal with a `{}` for each other one", template.place)
    elif (places := template.value.count("{}")) != values:
        context.report(f"this text has {places} `{{}}`, but {values} values follow it", template.place)


def _apply(
    context: Context,
    call: tree.Call,
    title: str,
    signature: FunctionSignature,
    expected: Type | None,
    receiver: Type | None = None,
    given: Sequence[tuple[Type, Type]] = (),
    inferred: bool = False,
) -> Type:
    """Check the arguments against a signature, whose type parameters they settle. Returns the result's type."""
    holes: dict[Any, Type] = {parameter: Hole() for parameter in signature.generics}
    result, parameters = substitute(signature.result, holes), signature.parameters
    if receiver is not None:
        given, parameters = [(parameters[0].type, receiver)], parameters[1:]
    for own, actual in given:
        if not unify(substitute(own, holes), actual):
            context.report(f"`{title}` is for {own}, not {actual}", call.place)
    if (
        expected is not None
        and not is_open(result)
        and result.known().arguments
        and unify(result, expected, solve=False)
    ):
        unify(result, expected)
    try:
        call.slots = match_arguments(title, parameters, [argument.name for argument in call.arguments])
    except TlflowError as error:
        context.report(error.message, call.place)
        if not inferred:
            _unchecked(context, call)
        return result

    functions = {parameter: bound for parameter in holes if (bound := callable_type(parameter.type))}
    for argument, slot in zip(call.arguments, call.slots):
        parameter, value = parameters[slot], argument.value
        wanted = substitute(functions.get(parameter.type.definition, parameter.type), holes)
        found = value.type.known() if inferred else context.infer(value, wanted)
        if isinstance(call.target, Builtin) and not call.target.group.raw:
            wanted = _wanted(wanted, found)
        context.convert(value, wanted, f"`{parameter.name}`")
    for parameter, hole in holes.items():
        for trait in parameter.bounds:
            if isinstance(trait, Trait) and not implements(hole, trait):
                context.report(f"`{hole}` does not implement `{trait.name}`, which `{title}` needs", call.place)
    call.type_arguments = {parameter.name: hole for parameter, hole in holes.items()}
    return result


@rule(tree.Construct)
def _construct(context: Context, construct: tree.Construct, expected: Type | None) -> Type:
    record, owner = find_path(context, construct.path)
    if not isinstance(record, Record):
        if record is not None:
            context.report(f"`{construct.path.text}` is not a struct", construct.place)
        for field in construct.fields:
            context.infer(field.value)
        return UNKNOWN
    construct.path.meaning = record
    kind, fields = instantiate(record, owner, expected)
    missing = dict(fields)
    for field in construct.fields:
        name = field.name or ""
        if name not in fields:
            context.report(f"`{record.title}` has no field `{name}`{did_you_mean(name, fields)}", field.place)
        elif missing.pop(name, None) is None:
            context.report(f"the field `{name}` is given twice", field.place)
        context.check(field.value, fields.get(name, UNKNOWN), f"the field `{name}`")
    if missing and len(construct.fields) < len(fields):
        context.report(f"`{record.title}` also needs {', '.join(f'`{name}`' for name in missing)}", construct.place)
    return kind
