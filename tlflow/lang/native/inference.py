"""Finding a type's form. What the type leaves open comes from a sample: the value that a variable has now."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tlflow.graph import DType
from tlflow.lang.analysis import changed_by
from tlflow.lang.definitions import OPTION, CheckedProgram, Enum, Record, StructValue, Variant
from tlflow.lang.native.forms import Cell, Character, Choice, Form, Group, Number, Opaque, Range, TensorView, Vector
from tlflow.lang.syntax import tree
from tlflow.lang.types import NUMBER, UNKNOWN, Type, TypeParameter, is_open
from tlflow.lang.values import SCALAR_CLASSES, Tensor, type_key

_MOST_WORDS_IN_PLACE = 16  # of a struct; a larger one is cheaper to hand on as a handle
_NO_SAMPLE: Any = object()

Bindings = dict[TypeParameter, Form]


class FormFinder:
    """One for each compilation, since the first sample of a struct settles the forms of its tensors."""

    def __init__(self, program: CheckedProgram) -> None:
        self._structs: dict[tuple[Record, tuple[Form, ...]], Form] = {}
        self._sampling: set[Record] = set()
        code = [module.syntax.script for module in program.modules]
        nodes = [node for part in (*code, *(one.syntax for one in program.functions)) for node in part.walk()]
        self.is_capacity_read = any(isinstance(node, tree.Member) and node.name == "capacity" for node in nodes)
        targets = (changed_by(node) for node in nodes if isinstance(node, tree.Assign))
        self._assigned_fields = {
            (owner if isinstance(owner := target.owner.type.known().definition, Record) else None, target.name)
            for target in targets
            if isinstance(target, tree.Member)
        }

    def form(self, kind: Type, bindings: Bindings, sample: Any = _NO_SAMPLE) -> Form:
        """A sample also binds the type parameters that it settles."""
        kind = kind.known()
        if kind.definition in bindings:
            return bindings[kind.definition]
        if isinstance(kind.definition, TypeParameter) or is_open(kind) or kind == NUMBER:
            if sample is _NO_SAMPLE:
                return Opaque("_")
            bind(kind, found := self.form(_outermost_type(sample), {}, sample), bindings)
            return found
        if kind.name in SCALAR_CLASSES:
            return Number(DType[kind.name])
        if kind.name in ("Vec", "Array"):
            first = sample[0] if type(sample) is list and sample else _NO_SAMPLE
            return Vector(self.form(kind.arguments[0], bindings, first))
        if kind.name == "()":
            return Group(self._forms(kind.arguments, bindings, sample if type(sample) is tuple else ()))
        if kind.name == "Tensor" and type(sample) is Tensor and sample.dtype.name in SCALAR_CLASSES:
            return TensorView(sample.dtype, len(sample.shape))
        if isinstance(kind.definition, Record):
            return self._struct(kind.definition, self._arguments(kind, bindings, sample), sample)
        if isinstance(kind.definition, Enum) and not _holds_itself(kind.definition):
            arguments = self._arguments(kind, bindings, sample)
            variants = tuple(self._fields(record, arguments, sample) for record in kind.definition.variants.values())
            return Choice(kind.definition, variants, arguments)
        return {"Char": Character(), "Range": Range()}.get(kind.name) or Opaque(kind.title)

    def option(self, form: Form) -> Choice:
        return Choice(OPTION, tuple(self._fields(one, (form,), ()) for one in OPTION.variants.values()), (form,))

    def _forms(self, kinds: Iterable[Type], bindings: Bindings, samples: Iterable[Any]) -> tuple[Form, ...]:
        remaining = iter(samples)
        return tuple(self.form(kind, bindings, next(remaining, _NO_SAMPLE)) for kind in kinds)

    def _arguments(self, kind: Type, bindings: Bindings, sample: Any) -> tuple[Form, ...]:
        stated = self._forms(kind.arguments, bindings, ())
        record = getattr(sample, "record", None)
        if record is None or record in self._sampling or not any(map(_is_unsettled, stated)):
            return stated
        self._sampling.add(record)
        self._forms(record.fields.values(), seen := {}, sample)  # type: ignore[var-annotated]
        self._sampling.remove(record)
        found = [seen.get(one, form) if _is_unsettled(form) else form for one, form in zip(record.generics, stated)]
        for argument, form in zip(kind.arguments, found):
            bind(argument, form, bindings)
        return tuple(found)

    def _fields(self, record: Record, arguments: tuple[Form, ...], sample: Any) -> Group:
        samples = sample if getattr(sample, "record", None) is record else ()
        return Group(
            self._forms(record.fields.values(), dict(zip(record.generics, arguments)), samples), record, arguments
        )

    def _struct(self, record: Record, arguments: tuple[Form, ...], sample: Any) -> Form:
        if (record, arguments) not in self._structs:
            cell = self._structs[record, arguments] = Cell(record, arguments)
            cell.content = self._fields(record, arguments, sample)
            can_change = any({(record, name), (None, name)} & self._assigned_fields for name in record.fields)
            if not (can_change or _holds_itself(record) or len(cell.content.words) > _MOST_WORDS_IN_PLACE):
                self._structs[record, arguments] = cell.content
        return self._structs[record, arguments]


def bind(kind: Type, form: Form, bindings: Bindings) -> None:
    """Learn what the type parameters in a type stand for, from the form of a value of that type."""
    kind = kind.known()
    if not isinstance(parameter := kind.definition, TypeParameter):
        parts = form.parts if isinstance(form, Group) and not form.record else form.arguments
        for argument, part in zip(kind.arguments, parts):
            bind(argument, part, bindings)
    elif form != Opaque("_") and not parameter.is_trait:
        bindings.setdefault(parameter, form)


def _is_unsettled(form: Form) -> bool:
    return form in (Opaque("_"), Opaque("Tensor")) or any(map(_is_unsettled, form.arguments))


def _outermost_type(value: Any) -> Type:
    key = type_key(value)
    if isinstance(value, StructValue | Variant):
        return Type(key.type.name, (UNKNOWN,) * len(key.generics), key)
    return Type(key, (UNKNOWN,) * (len(value) if type(value) is tuple else 1 if key == "Vec" else 0))


def _holds_itself(definition: Record | Enum) -> bool:
    """For an enum, only without a struct between, as such a struct is on the heap."""

    def mentioned(kind: Type) -> Iterator[Any]:
        yield kind.known().definition
        for argument in kind.known().arguments:
            yield from mentioned(argument)

    followed = Enum if isinstance(definition, Enum) else (Record, Enum)
    found: list[Any] = [definition]
    for holder in found:
        records = holder.variants.values() if isinstance(holder, Enum) else [holder]
        for inner in (one for record in records for kind in record.fields.values() for one in mentioned(kind)):
            if inner is definition:
                return True
            if isinstance(inner, followed) and inner not in found:
                found.append(inner)
    return False
