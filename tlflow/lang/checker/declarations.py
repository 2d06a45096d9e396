"""Loading modules, and declaring their items: everything short of the bodies of functions."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tlflow.base.errors import Place, TlflowError, did_you_mean
from tlflow.lang import limits
from tlflow.lang.checker.annotations import TypeNames, TypeResolver
from tlflow.lang.checker.prelude import prelude_files
from tlflow.lang.definitions import (
    CheckedProgram,
    Enum,
    FunctionDef,
    FunctionSignature,
    Parameter,
    Record,
    SourceModule,
    Trait,
)
from tlflow.lang.diagnostics import Errors
from tlflow.lang.locations import STANDARD_LIBRARY
from tlflow.lang.overloading import OPERATOR_TRAITS
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.parser import parse_file
from tlflow.lang.types import UNIT, UNKNOWN, Type, TypeParameter, substitute, unify

# Of two `use m::*`, the later wins. Only these names of the library do so, or each new one could break a program.
_FIRST_LIBRARY_NAMES = {
    *("Linear", "Conv1d", "Conv2d", "Embedding", "LayerNorm", "RmsNorm", "BatchNorm1d", "BatchNorm2d", "Dropout"),
    *("Gru", "Lstm", "KvCache", "MultiheadAttention", "Lora"),
    *("uniform_parameter", "normal_parameter", "fan_in_parameter", "optional_bias", "plus_bias", "group_width"),
    *("split_heads", "join_heads", "within_reach", "self_attention"),
}
_MOST_IMPORTS_DEEP = 64
# Bounds that every value meets, since values copy, compare and print without being asked.
_IMPLIED_TRAITS = {"Clone", "Copy", "Debug", "Display", "PartialEq", "Eq", "PartialOrd", "Ord", "Hash"}
_LOOKS_GENERIC = re.compile(r"[A-Z][0-9]*")

Reader = Callable[[Path, Place | None], tree.Module]


class Loader(TypeResolver):
    def __init__(self, read: Reader = parse_file) -> None:
        super().__init__()
        self.program = CheckedProgram()
        self.structs: list[tuple[Record, SourceModule]] = []
        self.errors: list[TlflowError] = []
        self.serials = itertools.count()
        self._read = read
        self._loaded: dict[Path, SourceModule] = {}
        self._loading: list[Path] = []

    def report(self, message: str, place: Place, *notes: str) -> Type:
        """Record an error. Returns the type that lets checking go on without further complaint."""
        self.errors.append(TlflowError(message, place, notes))
        if len(self.errors) == limits.ERRORS_SOUGHT:
            raise Errors.of(self.errors)
        return UNKNOWN

    # Modules

    def load(self, path: Path, place: Place | None) -> SourceModule:
        identity = path.resolve()
        if identity in self._loading:
            cycle = [*self._loading[self._loading.index(identity) :], identity]
            raise TlflowError(f"these modules import each other: {' -> '.join(one.name for one in cycle)}", place)
        if len(self._loading) > _MOST_IMPORTS_DEEP:
            raise TlflowError(f"imports are nested more than {_MOST_IMPORTS_DEEP} deep", place)
        if identity not in self._loaded:
            if path.parent != STANDARD_LIBRARY:
                self.program.dependencies.add(path)
            module = SourceModule(path, self._read(path, place))
            self._loading.append(identity)
            for item in module.syntax.items:
                if isinstance(item, tree.Import):
                    self._import(module, item)
            self._loading.pop()
            self._declare(module)
            if path.parent == STANDARD_LIBRARY:
                module.yielding = module.names.keys() - _FIRST_LIBRARY_NAMES
            self._loaded[identity] = module
            self.program.modules.append(module)
        return self._loaded[identity]

    def prelude(self, name: str) -> SourceModule | None:
        """The file that declares or adds to the type of this name."""
        if (path := prelude_files().get(name)) is None:
            return None
        if path not in self._loaded:
            self._loaded[path] = SourceModule(path, parse_file(path), is_prelude=True)
            self._declare(self._loaded[path])
        return self._loaded[path]

    def _import(self, module: SourceModule, item: tree.Import) -> None:
        folders = (module.path.parent, STANDARD_LIBRARY)
        candidates = [folder / f"{item.module[:200]}.tl" for folder in folders]
        self.program.dependencies.add(candidates[0])  # even if absent: it would hide the standard library's module
        path = next((path for path in candidates if path.is_file()), None)
        if path is None:
            known = [file.stem for folder in folders for file in folder.glob("*.tl")]
            message = f"there is no module `{item.module}`{did_you_mean(item.module, known)}"
            raise TlflowError(message, item.place, [f"looked for {candidates[0]}, and in the standard library"])
        imported = module.names[item.module] = self.load(path, item.place)
        if item.everything:
            module.opened.append(imported)
        for one in item.names:
            if found := imported.find(one.name):
                self._define(module.names, one.alias, found, one.place)
            else:
                self.report(
                    f"`{item.module}` has no `{one.name}`{did_you_mean(one.name, imported.visible())}", one.place
                )

    # Items

    def _define(self, names: dict[str, Any], name: str, meaning: Any, place: Place) -> None:
        if name in names and names[name] is not meaning:
            self.report(f"`{name}` is defined twice", place)
        else:
            names[name] = meaning

    def _declare(self, module: SourceModule) -> None:
        kinds = {tree.Struct: Record, tree.Enum: Enum, tree.Trait: Trait}
        declared: list[tuple[Any, Any]] = []
        for item in module.syntax.items:
            if isinstance(item, tree.Struct | tree.Enum | tree.Trait):
                generics = dict.fromkeys(one.name for one in item.generics)  # `where` names them again
                definition = kinds[type(item)](item.name, [TypeParameter(name, []) for name in generics])
                definition.syntax = item
                declared.append((item, definition))
                self._define(module.names, item.name, definition, item.place)
        # Traits go first, since the other items' bounds may ask for their associated types.
        for item, definition in sorted(declared, key=lambda pair: not isinstance(pair[1], Trait)):
            names = self._bound(module, item.generics, {one.name: one.type for one in definition.generics})
            if isinstance(definition, Trait):
                self._declare_trait(module, item, definition, names)
            elif isinstance(definition, Record):
                self._declare_fields(module, item, definition, names | {"Self": definition.type})
                self.structs.append((definition, module))
            else:
                for variant in item.variants:
                    record = Record(variant.name, definition.generics, enum=definition)
                    self._declare_fields(module, variant, record, names | {"Self": definition.type})
                    self._define(definition.variants, variant.name, record, variant.place)
        for item in module.syntax.items:
            if isinstance(item, tree.Function):
                self._define(module.names, item.name, self._function(module, item, "", {}), item.place)
        traits = [self._declare_impl(module, item) for item in module.syntax.items if isinstance(item, tree.Impl)]
        for trait, target, place in filter(None, traits):
            for parent in trait.supertraits:
                if target.key not in parent.implementers:
                    self.report(f"`{trait.name}` needs `{target}` to implement `{parent.name}` too", place)

    def _declare_fields(self, module: SourceModule, item: tree.Struct, record: Record, names: TypeNames) -> None:
        record.syntax = item
        for field in item.fields:
            if field.name in record.fields:
                self.report(f"`{field.name}` is defined twice", field.place)
            record.fields[field.name] = self.resolve(field.annotation, module, names)

    def _declare_trait(self, module: SourceModule, item: tree.Trait, trait: Trait, names: TypeNames) -> None:
        trait.supertraits = [found for bound in item.supertraits if (found := self._trait(module, bound))]
        names = names | {"Self": TypeParameter("Self", [trait]).type}
        for method in item.methods:
            self._define(
                trait.methods, method.name, self._function(module, method, trait.name, names, True), method.place
            )

    def _declare_impl(self, module: SourceModule, item: tree.Impl) -> tuple[Trait, Type, Place] | None:
        names = self._bound(module, [*self._implied_generics(module, item), *item.generics], {})
        target = names["Self"] = self.resolve(item.target, module, names)
        if isinstance(target.definition, TypeParameter):
            self.report("an `impl` is for one named type", item.place)
        for kind in item.types:
            names[f"Self::{kind.name}"] = value = self._associated_value(module, kind, names)
            is_ambiguous = (target.key, kind.name) in self.associated  # as `Output` is, with several operators
            self.associated[target.key, kind.name] = target, UNKNOWN if is_ambiguous else value
        own: dict[str, FunctionDef] = {}
        for method in item.methods:
            self._define(own, method.name, self._function(module, method, target.title, names), method.place)
        table = self.program.prelude_methods if module.is_prelude else self.program.methods
        methods = table.setdefault(target.key, {})
        operator = self._declare_operator(item, target, own)
        for name, function in own.items():
            if function is not operator or name not in methods:  # an operator may have one for each right side
                self._define(methods, name, function, function.place)
        trait = self._trait(module, item.trait) if item.trait else None
        if trait is None:
            return None
        trait.implementers.add(target.key)
        self._hold_to_trait(item, trait, own)
        for name, declaration in trait.methods.items():
            if methods.setdefault(name, declaration).syntax.body is None:
                self.report(f"`{target}` lacks `{name}`, which the trait `{trait.name}` needs", item.place)
        return trait, target, item.place

    def _implied_generics(self, module: SourceModule, item: tree.Impl) -> list[tree.Generic]:
        """The `T` of `impl Box<T>`, which needs no `impl<T>` if it is a letter or the type's own name for it."""
        found = self.find(item.target, module) if isinstance(item.target, tree.Path) else None
        declared = [parameter.name for parameter in getattr(found, "generics", ())]
        names = [part for part in item.target.walk() if isinstance(part, tree.Path) and part is not item.target]
        sizes = {part for node in item.target.walk() if isinstance(node, tree.Sizes) for part in node.walk()}
        return [
            tree.Generic(name.place, name.text, [])
            for name in names
            if (name.text in declared or _LOOKS_GENERIC.fullmatch(name.text))
            and name not in sizes
            and not self.find(name, module)
        ]

    def _associated_value(self, module: SourceModule, kind: tree.AssociatedType, names: TypeNames) -> Type:
        if kind.value is None:
            return self.report(f"in an `impl`, write `type {kind.name} = ...;`", kind.place)
        return self.resolve(kind.value, module, names)

    def _declare_operator(self, item: tree.Impl, target: Type, own: dict[str, FunctionDef]) -> FunctionDef | None:
        """The method that this `impl` makes an operator of, if any."""
        trait = OPERATOR_TRAITS.get(item.trait.segments[-1].name) if isinstance(item.trait, tree.Path) else None
        if trait is None or (method := own.get(trait.method)) is None or not method.signature.is_method:
            return None
        overloads = self.program.operators.setdefault((target.key, trait.symbol), [])
        if any(_takes_the_same(method.signature, other.signature) for other in overloads):
            self.report(f"`{trait.method}` is defined twice", method.place)
        overloads.append(method)
        return method

    def _hold_to_trait(self, item: tree.Impl, trait: Trait, own: dict[str, FunctionDef]) -> None:
        for name, method in own.items():
            if name not in trait.methods:
                suggestion = did_you_mean(name, trait.methods)
                self.report(f"the trait `{trait.name}` has no method `{name}`{suggestion}", method.place)
            elif not _meets(method.signature, trait.methods[name].signature):
                self.report(f"`{name}` differs from its declaration at {trait.methods[name].place}", method.place)
        assert trait.syntax is not None
        wanted, given = ({kind.name: kind for kind in holder.types} for holder in (trait.syntax, item))
        for name in given.keys() - wanted.keys():
            self.report(f"the trait `{trait.name}` has no type `{name}`{did_you_mean(name, wanted)}", given[name].place)
        for name in wanted.keys() - given.keys():
            self.report(f"this lacks `type {name} = ...;`, which the trait `{trait.name}` needs", item.place)

    def _function(
        self, module: SourceModule, item: tree.Function, owner: str, outer: TypeNames, in_trait: bool = False
    ) -> FunctionDef:
        names = self._bound(module, item.generics, outer)
        parameters: dict[str, Parameter] = {}
        for at, one in enumerate(item.parameters):
            if one.name == "self" and at == 0 and owner:
                kind = names["Self"]
            elif one.annotation is None:
                wrong = "`self` belongs first, in an `impl`" if one.name == "self" else f"`{one.name}` needs a type"
                kind = self.report(wrong, one.place)
            else:
                kind = self.resolve(one.annotation, module, names)
            if one.name in parameters:
                self.report(f"`{one.name}` is defined twice", one.place)
            parameters[one.name] = Parameter(one.name, kind, one.default is None)
        if item.body is None and not in_trait:
            self.report(f"`{item.name}` needs a body", item.place)
        stated = [kind.definition for name, kind in names.items() if "::" not in name]
        generics = [definition for definition in stated if isinstance(definition, TypeParameter)]
        result = self.resolve(item.result, module, names) if item.result else UNIT
        signature = FunctionSignature(list(parameters.values()), result, generics)
        function = FunctionDef(f"{owner}::{item.name}" if owner else item.name, item, module, names, signature)
        if item.body and len(parameters) == len(item.parameters):
            self.program.functions.append(function)
        return function

    def _bound(self, module: SourceModule, generics: list[tree.Generic], outer: TypeNames) -> TypeNames:
        """The type names in scope, once these parameters and their bounds are added."""
        names = {one.name: TypeParameter(one.name, []).type for one in generics} | outer
        for one in generics:
            for bound in one.bounds:
                is_function = isinstance(bound, tree.FunctionType)
                found = self.resolve(bound, module, names) if is_function else self._trait(module, bound)
                if found and isinstance(parameter := names[one.name].definition, TypeParameter):
                    parameter.bounds.append(found)
        return names

    def _trait(self, module: SourceModule, syntax: tree.Syntax) -> Trait | None:
        found = self.find(syntax, module) if isinstance(syntax, tree.Path) else None
        name = syntax.text if isinstance(syntax, tree.Path) else "this"
        if not isinstance(found, Trait) and name not in _IMPLIED_TRAITS | OPERATOR_TRAITS.keys():
            traits = [known for known, meaning in module.visible().items() if isinstance(meaning, Trait)]
            self.report(f"`{name}` is not a trait{did_you_mean(name, traits)}", syntax.place)
        return found if isinstance(found, Trait) else None


def _takes_the_same(one: FunctionSignature, other: FunctionSignature) -> bool:
    return [parameter.type.key for parameter in one.parameters] == [each.type.key for each in other.parameters]


def _meets(method: FunctionSignature, declared: FunctionSignature) -> bool:
    def shape(signature: FunctionSignature) -> Type:
        whole = Type("Fn", (*(parameter.type for parameter in signature.parameters), signature.result))
        return substitute(whole, dict.fromkeys(signature.generics, UNKNOWN))

    return method.is_method == declared.is_method and unify(shape(method), shape(declared))
