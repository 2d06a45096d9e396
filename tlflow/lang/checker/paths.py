"""Finding what a path such as `x`, `nn::Linear::new` or `Option::Some` means."""

from __future__ import annotations

from typing import Any, NamedTuple

from tlflow.base.errors import did_you_mean
from tlflow.lang.builtins import builtin_table
from tlflow.lang.builtins.constants import constants_of
from tlflow.lang.checker.annotations import BUILTIN_TYPES
from tlflow.lang.checker.context import Context, callable_type
from tlflow.lang.checker.prelude import library_hint, prelude_files
from tlflow.lang.checker.unsupported import refusal
from tlflow.lang.definitions import PRELUDE, Enum, FunctionDef, Record, SourceModule, Trait
from tlflow.lang.syntax import tree
from tlflow.lang.types import Hole, Type, TypeParameter, is_open, substitute, unify


class Meaning(NamedTuple):
    item: Any  # a variable, function, record, constant, or the overloads of a builtin; None after an error
    owner: Type | None = None  # the type before the last `::`


def find_path(context: Context, path: tree.Path, calling: bool = False) -> Meaning:
    return _find_member(context, path) if path.segments[1:] else _find_name(context, path, calling)


def _find_name(context: Context, path: tree.Path, calling: bool) -> Meaning:
    (segment,) = path.segments
    name, builtins = segment.name, builtin_table()
    if name == "Self" and (own := context.type_names.get("Self")):
        return Meaning(own.definition, own) if isinstance(own.definition, Record) else _unknown(context, path, [])
    variable = context.variable(name)
    item = context.module.find(name) or PRELUDE.get(name) or builtins.get(name)
    # `let sum = sum(t);` must not hide the function from the next call.
    if variable and not (calling and item and not (callable_type(variable.type) or is_open(variable.type))):
        return Meaning(variable)
    if item and not isinstance(item, SourceModule | Trait | Enum):
        return Meaning(item, context.resolve(path) if segment.arguments and isinstance(item, Record) else None)
    known = [*context.variables, *context.module.variables, *context.module.visible(), *PRELUDE]
    return _unknown(context, path, known + [name for name in builtins if name.isidentifier()])


def _find_member(context: Context, path: tree.Path) -> Meaning:
    *route, last = path.segments
    prefix = tree.Path(route[-1].place, route)
    name, found = prefix.text, context.loader.find(prefix, context.module)
    if isinstance(found, SourceModule):
        item = found.find(last.name)
        if item and not isinstance(item, SourceModule | Trait | Enum):
            return Meaning(item)
        return _unknown(context, path, [f"{name}::{known}" for known in found.visible()])
    if isinstance(found, Trait) and last.name in found.methods:
        return Meaning(found.methods[last.name])
    members, owner = members_of(context, prefix, last.name)
    if last.name in members:
        return Meaning(members[last.name], owner)
    if message := None if found else refusal(path.text) or refusal(name):
        context.report(message, path.place)
    elif members or owner:
        context.report(f"`{name}` has no `{last.name}`{did_you_mean(last.name, members)}", last.place)
    elif starts_at_variable(context, path):
        hint = f"in a slice, part the colons: `{name}: :{last.name}`"
        context.report(f"`{name}` is a variable, so `::` cannot follow it here", path.place, hint)
    else:
        spaces = [known.partition("::")[0] for known in builtin_table() if "::" in known]
        return _unknown(context, prefix, [*context.module.visible(), *PRELUDE, *prelude_files(), *spaces])
    return Meaning(None)


def members_of(context: Context, prefix: tree.Path, wanted: str = "") -> tuple[dict[str, Any], Type | None]:
    """What can follow `prefix::`, and the type that the prefix names. The search may stop at what is wanted."""
    name = context.builtin_name(prefix)
    start, builtins = f"{name}::", builtin_table()
    members: dict[str, Any] = {key.removeprefix(start): builtins[key] for key in builtins if key.startswith(start)}
    members |= constants_of(name)
    is_type = (
        not name or name in BUILTIN_TYPES or name in PRELUDE or (name in prelude_files() and wanted not in members)
    )
    if not is_type or name == "Box":
        return members, None
    owner = context.resolve(prefix)
    members |= methods_of(context, owner)
    members |= owner.definition.variants if isinstance(owner.definition, Enum) else {}
    return (members if wanted in members else prelude_methods(context, owner) | members), owner


def starts_at_variable(context: Context, path: tree.Path) -> bool:
    """Whether the first name is a variable's, and that of none of the program's modules and types."""
    name = path.segments[0].name
    return not (name in context.type_names or context.module.find(name)) and context.variable(name) is not None


def _unknown(context: Context, path: tree.Path, known: list[str]) -> Meaning:
    if path.text in known:
        context.report(f"`{path.text}` is not a value", path.place)
    else:
        suggestion = (
            library_hint(path.text) or did_you_mean(path.text, context.variables) or did_you_mean(path.text, known)
        )
        context.report(refusal(path.text) or f"unknown name `{path.text}`{suggestion}", path.place)
    return Meaning(None)


def methods_of(context: Context, kind: Type) -> dict[str, FunctionDef]:
    """The functions that the program's own `impl`s and traits give a type. The prelude sees none of them."""
    if not isinstance(kind.definition, TypeParameter):
        return {} if context.module.is_prelude else context.loader.program.methods.get(kind.key, {})
    traits = [trait for bound in kind.definition.bounds if isinstance(bound, Trait) for trait in bound.lineage()]
    return {name: method for trait in traits for name, method in trait.methods.items()}


def prelude_methods(context: Context, kind: Type) -> dict[str, FunctionDef]:
    """Those that the prelude gives it. An array has a Vec's."""
    owner = Type("Vec") if kind.name == "Array" else kind
    context.loader.prelude(owner.name)
    return context.loader.program.prelude_methods.get(owner.key, {})


def instantiate(record: Record, *hints: Type | None) -> tuple[Type, dict[str, Type]]:
    """The type of one value of a record, and those of its fields."""
    holes: dict[Any, Type] = {parameter: Hole() for parameter in record.generics}
    kind = substitute(record.type, holes)
    for hint in hints:
        if hint is not None and unify(kind, hint, solve=False):
            unify(kind, hint)
    return kind, {name: substitute(field, holes) for name, field in record.fields.items()}
