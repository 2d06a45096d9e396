"""Finding the type that an annotation states. A program's own names come before the language's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from tlflow.base.errors import Place, did_you_mean
from tlflow.lang.checker.prelude import library_hint, prelude_files
from tlflow.lang.checker.unsupported import refusal
from tlflow.lang.definitions import PRELUDE, Enum, Record, SourceModule, Trait
from tlflow.lang.syntax import tree
from tlflow.lang.types import ELEMENTS, NUMBERS, UNIT, UNKNOWN, Hole, Projection, Type, TypeParameter, substitute

# With the number of type arguments that each takes.
BUILTIN_TYPES = dict.fromkeys((*NUMBERS, "bool", "String", "Char", "Tensor", "void"), 0) | {
    "Vec": 1,
    "HashMap": 2,
    "Box": 1,
}
ALIASES = {"usize": "i64", "GradTensor": "Tensor", "char": "Char"}

TypeNames = dict[str, Type]  # `Self` and the type parameters


class TypeResolver(ABC):
    def __init__(self) -> None:
        # By the key of a type and the name: the type as its `impl` writes it, and the associated type in those terms.
        self.associated: dict[tuple[Any, str], tuple[Type, Type]] = {}

    @abstractmethod
    def report(self, message: str, place: Place, *notes: str) -> Type: ...

    @abstractmethod
    def prelude(self, name: str) -> SourceModule | None: ...

    def find(self, path: tree.Path, module: SourceModule) -> Any:
        """The program's item that a path names, through any modules on the way."""
        *route, last = path.segments
        for segment in route:
            module = module.find(segment.name)
            if not isinstance(module, SourceModule):
                return None
        return module.find(last.name)

    def builtin_name(self, syntax: tree.Syntax | None, module: SourceModule, names: TypeNames) -> str:
        """Which of the language's types an annotation may mean: none, if the program has a type of that name."""
        if not isinstance(syntax, tree.Path) or syntax.text in names:
            return ""
        is_own = not module.is_prelude and isinstance(self.find(syntax, module), Record | Enum | Trait)
        return "" if is_own else ALIASES.get(syntax.text, syntax.text)

    def resolve(self, syntax: tree.Syntax | None, module: SourceModule, names: TypeNames, infer: bool = False) -> Type:
        """With `infer`, what the annotation leaves out is found from use."""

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
                return self._named(syntax, module, names, infer)
        return self.report("expected a type", syntax.place) if syntax else UNKNOWN

    def _named(self, path: tree.Path, module: SourceModule, names: TypeNames, infer: bool) -> Type:
        if path.text in names or path.text == "_":
            return names.get(path.text) or (Hole() if infer else UNKNOWN)
        name, arguments = self.builtin_name(path, module, names), path.segments[-1].arguments
        if name == "Tensor":
            return self._tensor(path, arguments, names)
        found = path.meaning = self._of_the_language(name) if name else self.find(path, module)
        if isinstance(found, Trait):
            return found.type
        if found is None and name not in BUILTIN_TYPES:
            return self._projection(path, module, names) or self._unknown(path, module, names)
        count = len(found.generics) if found else BUILTIN_TYPES[name]
        if arguments and len(arguments) != count:
            return self.report(f"`{name or path.text}` takes {count} type arguments, not {len(arguments)}", path.place)
        given = tuple(self.resolve(argument, module, names, infer) for argument in arguments)
        given = given or tuple(Hole() if infer else UNKNOWN for _ in range(count))
        if found:
            return Type(found.type.name, given, found.type.definition)
        if name == "Box":  # a value that needs a box in Rust is a handle here
            return given[0]
        return UNIT if name == "void" else Type(name, given)

    def _of_the_language(self, name: str) -> Record | Enum | None:
        if name in BUILTIN_TYPES or name in PRELUDE:
            return PRELUDE.get(name)
        module = self.prelude(name)
        return module.names[name] if module else None

    def _unknown(self, path: tree.Path, module: SourceModule, names: TypeNames) -> Type:
        name = path.text
        if name in ELEMENTS:
            return self.report(f"`{name}` is a type of tensors' elements, not of scalars", path.place)
        known = [*BUILTIN_TYPES, *names, *module.visible(), *PRELUDE, *prelude_files()]
        message = refusal(name) or f"unknown type `{name}`{library_hint(name) or did_you_mean(name, known)}"
        return self.report(message, path.place)

    def _tensor(self, syntax: tree.Path, arguments: list[tree.Syntax], names: TypeNames) -> Type:
        if not arguments:
            return Type("Tensor")
        element, *shape = arguments
        name = ALIASES.get(element.text, element.text) if isinstance(element, tree.Path) else ""
        if name not in (*ELEMENTS, *names, "_"):
            self.report(f"a tensor's elements are one of {', '.join(ELEMENTS)}", element.place)
        elif shape[1:] or (shape and not isinstance(shape[0], tree.Literal | tree.Sizes)):
            self.report("a tensor's type is written `Tensor<f32, 2>` or `Tensor<f32, [B, 10]>`", syntax.place)
        return Type("Tensor", (Type(name),) if name in ELEMENTS else ())

    # Associated types

    def _projection(self, path: tree.Path, module: SourceModule, names: TypeNames) -> Type | None:
        """`Self::Item`, `C::Item` or `Counter::Item`."""
        *route, last = path.segments
        prefix = tree.Path(path.place, route)
        if not route or self.builtin_name(prefix, module, names):
            return None
        owner = self.resolve(prefix, module, names)
        if isinstance(owner.definition, TypeParameter):
            traits = [one for bound in owner.definition.bounds if isinstance(bound, Trait) for one in bound.lineage()]
            known = [kind.name for trait in traits if trait.syntax for kind in trait.syntax.types]
            if last.name not in (*known, "Output"):  # which the operators' traits have
                return self.report(f"`{owner}` has no type `{last.name}`{did_you_mean(last.name, known)}", last.place)
        return Projection(owner, lambda kind: self.associated_type(kind, last.name))

    def associated_type(self, owner: Type, name: str) -> Type | None:
        if (owner.key, name) not in self.associated:
            return None
        written, value = self.associated[owner.key, name]
        pairs = zip(written.arguments, owner.arguments)
        return substitute(
            value, {one.definition: kind for one, kind in pairs if isinstance(one.definition, TypeParameter)}
        )
