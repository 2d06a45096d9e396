"""Finding what a path such as `x`, `nn::Linear::new` or `Option::Some` means."""

from __future__ import annotations

from typing import Any, NamedTuple

from tlflow.base.errors import did_you_mean
from tlflow.lang.builtins import builtin_table
from tlflow.lang.checker.context import Context
from tlflow.lang.checker.declarations import ALIASES, BUILTIN_TYPES, library_hint
from tlflow.lang.definitions import PRELUDE, Enum, FunctionDef, Record, SourceModule, Trait
from tlflow.lang.syntax import tree
from tlflow.lang.types import Hole, Type, TypeParameter, substitute, unify

_OUT_OF_SCOPE = {
    **dict.fromkeys(("Thread", "Channel", "Mutex", "AtomicI64", "AtomicI32"), "threads"),
    **dict.fromkeys(("Http", "TcpListener", "TcpStream"), "network calls"),
    **dict.fromkeys(("Task", "Future"), "`async` and `await`"),
}


class Meaning(NamedTuple):
    item: Any  # a variable, function, record, or the overloads of a builtin; None after an error
    owner: Type | None = None  # the type before the last `::`


def find_path(context: Context, path: tree.Path, calling: bool = False) -> Meaning:
    *route, last = path.segments
    builtins = builtin_table()
    if not route:
        variable = context.variable(last.name)
        item = context.loader.find(path, context.module) or builtins.get(last.name)
        if last.name == "Self" and isinstance(own := context.type_names.get("Self"), Type):
            return Meaning(own.definition, own) if isinstance(own.definition, Record) else _unknown(context, path, [])
        # `let sum = sum(t);` must not hide the function from the next call.
        if variable and not (calling and item and variable.type.known().name not in ("Fn", "_")):
            return Meaning(variable)
        if item and not isinstance(item, SourceModule | Trait | Enum):
            return Meaning(item, context.resolve(path) if last.arguments and isinstance(item, Record) else None)
        known = [*context.variables, *context.module.variables, *context.module.visible(), *PRELUDE]
        return _unknown(context, path, known + [name for name in builtins if name.isidentifier()])

    prefix = tree.Path(route[-1].place, route)
    name = ALIASES.get(prefix.text, prefix.text)
    found = context.loader.find(prefix, context.module)
    if isinstance(found, SourceModule):
        item = found.find(last.name)
        if item and not isinstance(item, SourceModule | Trait | Enum):
            return Meaning(item)
        return _unknown(context, path, [f"{name}::{known}" for known in found.visible()])
    if isinstance(found, Trait) and last.name in found.methods:
        return Meaning(found.methods[last.name])
    owner = context.resolve(prefix) if found or name in BUILTIN_TYPES or name in context.type_names else None
    members: dict[str, Any] = {}
    if owner is None or owner.definition is None:
        start = f"{owner.name if owner else name}::"
        members |= {known.removeprefix(start): builtins[known] for known in builtins if known.startswith(start)}
    if owner is not None:
        members |= methods_of(context, owner)
        members |= owner.definition.variants if isinstance(owner.definition, Enum) else {}
    if last.name in members:
        return Meaning(members[last.name], owner)
    if members or owner:
        context.report(f"`{name}` has no `{last.name}`{did_you_mean(last.name, members)}", last.place)
        return Meaning(None)
    if name in _OUT_OF_SCOPE:
        context.report(f"{_OUT_OF_SCOPE[name]} are outside what tlflow runs", path.place)
        return Meaning(None)
    if starts_at_variable(context, path):
        hint = f"in a slice, part the colons: `{name}: :{last.name}`"
        context.report(f"`{name}` is a variable, so `::` cannot follow it here", path.place, hint)
        return Meaning(None)
    spaces = [known.partition("::")[0] for known in builtins if "::" in known]
    return _unknown(context, prefix, [*context.module.visible(), *PRELUDE, *spaces])


def starts_at_variable(context: Context, path: tree.Path) -> bool:
    """Whether the first name is a variable's, and that of no module or type."""
    first = path.segments[0]
    is_type = first.name in BUILTIN_TYPES or first.name in ALIASES or first.name in context.type_names
    is_item = context.loader.find(tree.Path(first.place, [first]), context.module)
    return not (is_type or is_item) and context.variable(first.name) is not None


def _unknown(context: Context, path: tree.Path, known: list[str]) -> Meaning:
    if path.text in known:
        context.report(f"`{path.text}` is not a value", path.place)
    else:
        suggestion = (
            library_hint(path.text) or did_you_mean(path.text, context.variables) or did_you_mean(path.text, known)
        )
        context.report(f"unknown name `{path.text}`{suggestion}", path.place)
    return Meaning(None)


def methods_of(context: Context, kind: Type) -> dict[str, FunctionDef]:
    """The functions that the program's own `impl`s and traits give a type."""
    if not isinstance(kind.definition, TypeParameter):
        return context.loader.program.methods.get(kind.key, {})
    traits = [trait for bound in kind.definition.bounds if isinstance(bound, Trait) for trait in bound.lineage()]
    return {name: method for trait in traits for name, method in trait.methods.items()}


def instantiate(record: Record, *hints: Type | None) -> tuple[Type, dict[str, Type]]:
    """The type of one value of a record, and those of its fields."""
    holes: dict[Any, Type] = {parameter: Hole() for parameter in record.generics}
    kind = substitute(record.type, holes)
    for hint in hints:
        if hint is not None and unify(kind, hint, solve=False):
            unify(kind, hint)
    return kind, {name: substitute(field, holes) for name, field in record.fields.items()}
