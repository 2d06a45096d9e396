"""Loading modules, and declaring their items: everything short of the bodies of functions."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Any

from tlflow.base.errors import Place, TlflowError, did_you_mean
from tlflow.lang import limits
from tlflow.lang.definitions import (
    PRELUDE,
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
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.parser import parse, read_source
from tlflow.lang.types import ELEMENTS, NUMBERS, UNIT, UNKNOWN, Hole, Type, TypeParameter, substitute, unify

STANDARD_LIBRARY = Path(__file__).parent.parent / "std"
# Of two `use m::*`, the later wins. Only these names of the library do so, or each new one could break a program.
_FIRST_LIBRARY_NAMES = {
    *("Linear", "Conv1d", "Conv2d", "Embedding", "LayerNorm", "RmsNorm", "BatchNorm1d", "BatchNorm2d", "Dropout"),
    *("Gru", "Lstm", "KvCache", "MultiheadAttention", "Lora"),
    *("uniform_parameter", "normal_parameter", "fan_in_parameter", "optional_bias", "plus_bias", "group_width"),
    *("split_heads", "join_heads", "within_reach", "self_attention"),
}
BUILTIN_TYPES = dict.fromkeys((*NUMBERS, "bool", "String", "Char", "Tensor"), 0) | {"Vec": 1, "HashMap": 2}
ALIASES = {"usize": "i64", "GradTensor": "Tensor", "char": "Char"}
_DEFINITION = re.compile(r"^(?:struct|enum|trait|fn) (\w+)", re.MULTILINE)
_MOST_IMPORTS_DEEP = 64
# Bounds that every value meets, since values copy, compare and print without being asked.
_IMPLIED_TRAITS = {"Clone", "Copy", "Debug", "Display", "PartialEq", "Eq", "PartialOrd", "Ord", "Hash"}
_OPERATOR_TRAITS = {"Add", "Sub", "Mul", "Div", "Neg"}


def library_hint(name: str) -> str:
    """A suffix for a message, if a module of the standard library defines this name."""
    for path in sorted(STANDARD_LIBRARY.glob("*.tl")):
        if name in _DEFINITION.findall(path.read_text(encoding="utf-8")):
            return f"; add `use {path.stem}::*;` at the top of the file"
    return ""


class Loader:
    def __init__(self) -> None:
        self.program = CheckedProgram()
        self.structs: list[tuple[Record, SourceModule]] = []
        self.errors: list[TlflowError] = []
        self.serials = itertools.count()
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
            module = SourceModule(path, parse(read_source(path, place), str(path)))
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
                declared.append((item, definition))
                if ALIASES.get(item.name, item.name) in BUILTIN_TYPES:
                    self.report(f"`{item.name}` is a type of the language itself", item.place)
                self._define(module.names, item.name, definition, item.place)
        for item, definition in declared:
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

    def _declare_fields(self, module: SourceModule, item: tree.Struct, record: Record, names: dict[str, Type]) -> None:
        record.syntax = item
        for field in item.fields:
            if field.name in record.fields:
                self.report(f"`{field.name}` is defined twice", field.place)
            record.fields[field.name] = self.resolve(field.annotation, module, names)

    def _declare_trait(self, module: SourceModule, item: tree.Trait, trait: Trait, names: dict[str, Type]) -> None:
        trait.supertraits = [found for bound in item.supertraits if (found := self._trait(module, bound))]
        names = names | {"Self": TypeParameter("Self", [trait]).type}
        for method in item.methods:
            self._define(
                trait.methods, method.name, self._function(module, method, trait.name, names, True), method.place
            )

    def _declare_impl(self, module: SourceModule, item: tree.Impl) -> tuple[Trait, Type, Place] | None:
        names = self._bound(module, item.generics, {})
        target = names["Self"] = self.resolve(item.target, module, names)
        if isinstance(target.definition, TypeParameter):
            self.report("an `impl` is for one named type", item.place)
        methods = self.program.methods.setdefault(target.key, {})
        for method in item.methods:
            self._define(methods, method.name, self._function(module, method, target.name, names), method.place)
        trait = self._trait(module, item.trait) if item.trait else None
        if trait is None:
            return None
        trait.implementers.add(target.key)
        for method in item.methods:
            if method.name not in trait.methods:
                suggestion = did_you_mean(method.name, trait.methods)
                self.report(f"the trait `{trait.name}` has no method `{method.name}`{suggestion}", method.place)
            elif not _meets(methods[method.name].signature, trait.methods[method.name].signature):
                declared = trait.methods[method.name].place
                self.report(f"`{method.name}` differs from its declaration at {declared}", method.place)
        for name, declaration in trait.methods.items():
            if methods.setdefault(name, declaration).syntax.body is None:
                self.report(f"`{target}` lacks `{name}`, which the trait `{trait.name}` needs", item.place)
        return trait, target, item.place

    def _function(
        self, module: SourceModule, item: tree.Function, owner: str, outer: dict[str, Type], in_trait: bool = False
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
        generics = [kind.definition for kind in names.values() if isinstance(kind.definition, TypeParameter)]
        result = self.resolve(item.result, module, names) if item.result else UNIT
        signature = FunctionSignature(list(parameters.values()), result, generics)
        function = FunctionDef(f"{owner}::{item.name}" if owner else item.name, item, module, names, signature)
        if item.body and len(parameters) == len(item.parameters):
            self.program.functions.append(function)
        return function

    def _bound(self, module: SourceModule, generics: list[tree.Generic], outer: dict[str, Type]) -> dict[str, Type]:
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
        if not isinstance(found, Trait) and name not in _IMPLIED_TRAITS | _OPERATOR_TRAITS:
            traits = [known for known, meaning in module.visible().items() if isinstance(meaning, Trait)]
            self.report(f"`{name}` is not a trait{did_you_mean(name, traits)}", syntax.place)
        return found if isinstance(found, Trait) else None

    # Types

    def find(self, path: tree.Path, module: SourceModule) -> Any:
        """The item that a path names, through any modules on the way."""
        *route, last = path.segments
        for segment in route:
            module = module.find(segment.name)
            if not isinstance(module, SourceModule):
                return None
        return module.find(last.name) or (None if route else PRELUDE.get(last.name))

    def resolve(
        self, syntax: tree.Syntax | None, module: SourceModule, names: dict[str, Type], infer: bool = False
    ) -> Type:
        """The type that an annotation states. With `infer`, what it leaves out is found from use."""

        def inner(part: tree.Syntax | None) -> Type:
            return self.resolve(part, module, names, infer)

        match syntax:
            case tree.TupleType():
                return Type("()", tuple(map(inner, syntax.parts)))
            case tree.ArrayType():
                return Type("Array", (inner(syntax.element),))
            case tree.FunctionType():
                return Type("Fn", (*map(inner, syntax.parameters), inner(syntax.result) if syntax.result else UNIT))
            case tree.Path():
                pass
            case _:
                return self.report("expected a type", syntax.place) if syntax else UNKNOWN
        name, arguments = ALIASES.get(syntax.text, syntax.text), syntax.segments[-1].arguments
        if name in names or name == "_":
            return names.get(name) or (Hole() if infer else UNKNOWN)
        if name == "Tensor":
            return self._tensor(syntax, arguments, names)
        found = None if name in BUILTIN_TYPES else self.find(syntax, module)
        if isinstance(found, Trait):
            return TypeParameter(found.name, [found]).type
        if name not in BUILTIN_TYPES and not isinstance(found, Enum | Record):
            if name in ELEMENTS:
                return self.report(f"`{name}` is a type of tensors' elements, not of scalars", syntax.place)
            known = [*BUILTIN_TYPES, *names, *module.visible(), *PRELUDE]
            return self.report(f"unknown type `{name}`{library_hint(name) or did_you_mean(name, known)}", syntax.place)
        count = len(found.generics) if found else BUILTIN_TYPES[name]
        if arguments and len(arguments) != count:
            return self.report(f"`{name}` takes {count} type arguments, not {len(arguments)}", syntax.place)
        given = tuple(map(inner, arguments)) or tuple(Hole() if infer else UNKNOWN for _ in range(count))
        return Type(found.type.name, given, found.type.definition) if found else Type(name, given)

    def _tensor(self, syntax: tree.Path, arguments: list[tree.Syntax], names: dict[str, Type]) -> Type:
        if not arguments:
            return Type("Tensor")
        element, *shape = arguments
        name = ALIASES.get(element.text, element.text) if isinstance(element, tree.Path) else ""
        if name not in (*ELEMENTS, *names, "_"):
            self.report(f"a tensor's elements are one of {', '.join(ELEMENTS)}", element.place)
        elif shape[1:] or (shape and not isinstance(shape[0], tree.Literal | tree.Sizes)):
            self.report("a tensor's type is written `Tensor<f32, 2>` or `Tensor<f32, [B, 10]>`", syntax.place)
        return Type("Tensor", (Type(name),) if name in ELEMENTS else ())


def _meets(method: FunctionSignature, declared: FunctionSignature) -> bool:
    def shape(signature: FunctionSignature) -> Type:
        whole = Type("Fn", (*(parameter.type for parameter in signature.parameters), signature.result))
        return substitute(whole, dict.fromkeys(signature.generics, UNKNOWN))

    return method.is_method == declared.is_method and unify(shape(method), shape(declared))
