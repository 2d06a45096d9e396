"""Checking a file on its own: each function is staged on symbolic arguments, as far as its signature allows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tlflow import graph as g
from tlflow.base.errors import NotStatic, TlflowError
from tlflow.lang.checker import load_program
from tlflow.lang.definitions import CheckedProgram, Enum, FunctionDef, Record
from tlflow.lang.diagnostics import Errors, Panic, TooLarge
from tlflow.lang.locations import STANDARD_LIBRARY
from tlflow.lang.shapes import Shapes, show_shape
from tlflow.lang.staging.session import define_top_level, evaluating
from tlflow.lang.staging.stager import Stager
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Claim, Constraints
from tlflow.lang.types import FLOATS, INTEGERS, Type
from tlflow.lang.values import SCALAR_CLASSES, Scalar, Tensor, by_path

# An integer that decides the structure, such as a number of layers, cannot stay symbolic. A mistake counts only if
# it shows with each of these in its place.
_SAMPLES = (2, 1, 12)
_MOST_ITERATIONS, _MOST_NODES = 20_000, 60_000  # `main` may be a whole training run


class Checked(NamedTuple):
    name: str
    signature: str  # with the shapes that staging found
    skipped: str | None  # why its shapes were not checked


def check_file(path: Path) -> list[Checked]:
    """Every function in the file and in the modules beside it. Raises every error that was found, as one."""
    return check_shapes(load_program(path))


def check_shapes(program: CheckedProgram, shapes: Shapes | None = None) -> list[Checked]:
    """The same for a program whose types are right. It notes the shapes that it finds, even after an error."""
    stager = Stager(program)
    if shapes:
        stager.translator.observe(shapes.observe)
    stager.most_iterations, stager.most_nodes = _MOST_ITERATIONS, _MOST_NODES
    own = [
        function
        for function in program.functions
        if function.module is program.root or not function.module.path.is_relative_to(STANDARD_LIBRARY)
    ]
    checks = [functools.partial(_check_function, stager, function, shapes) for function in own]
    if program.root.syntax.script.statements:
        checks.insert(0, functools.partial(_check_top_level, stager, shapes))
    checked, errors = [], []
    for check in checks:
        try:
            checked.append(check())
        except TlflowError as error:
            errors.append(error)
    if errors:
        raise Errors.of(errors)
    return checked


def _begin(stager: Stager) -> None:
    stager.begin()
    stager.registry, stager.may_register = {}, True
    define_top_level(stager)


@contextlib.contextmanager
def _staging(stager: Stager, code: tree.Syntax, shapes: Shapes | None) -> Iterator[None]:
    with g.staging(), evaluating(stager), shapes.noting(code) if shapes else contextlib.nullcontext():
        yield


def _check_top_level(stager: Stager, shapes: Shapes | None) -> Checked:
    root = stager.program.root
    try:
        with _staging(stager, root.syntax.script, shapes):
            _begin(stager)
            stager.translator.script(root, root.syntax.script.statements)()
    except (NotStatic, TooLarge, Panic) as error:
        return Checked("the top level", "", error.message)
    return Checked("the top level", "", None)


def _check_function(stager: Stager, function: FunctionDef, shapes: Shapes | None) -> Checked:
    """With its flags set, and then clear."""
    checked, has_flags = _check_with(stager, function, True, shapes)
    if has_flags and (other := _check_with(stager, function, False, shapes)[0]).skipped is not None:
        return other
    return checked


def _check_with(stager: Stager, function: FunctionDef, flag: bool, shapes: Shapes | None) -> tuple[Checked, bool]:
    fixed: set[str] = set()
    failures: list[TlflowError] = []
    while len(failures) < (len(_SAMPLES) if fixed else 1):
        trial = _Trial(stager, dict.fromkeys(fixed, _SAMPLES[len(failures)]), flag)
        try:
            with _staging(stager, function.syntax, shapes):
                return Checked(function.name, trial.signature(function), None), trial.has_flags
        except (NotStatic, TooLarge, Panic) as error:
            if not (more := (_names_in(error) & trial.integers) - fixed):
                return Checked(function.name, _declared(function), error.message), trial.has_flags
            fixed |= more
        except TlflowError as error:
            error.place = error.place or function.place
            failures.append(error)
    raise failures[0]


def _names_in(error: TlflowError) -> set[str]:
    sizes = [x.slack if isinstance(x, g.Condition) else x for _, x in by_path(getattr(error, "unknown", ()))]
    return {str(name) for name in g.variables(*(size for size in sizes if isinstance(size, g.Size)))}


def _declared(function: FunctionDef) -> str:
    signature = function.signature
    types = [str(parameter.type) for parameter in signature.without_self]
    return f"({', '.join(types)}) -> {signature.result}"


class _Trial:
    """One attempt to call a function on arguments that are made up from its signature."""

    def __init__(self, stager: Stager, fixed: dict[str, int], flag: bool) -> None:
        self.stager, self.program, self.fixed = stager, stager.program, fixed
        self.flag, self.has_flags = flag, False
        self.integers: set[str] = set()  # the names of the variables that stand for integer arguments
        self._taken: set[str] = set()
        self._building: list[Record] = []

    def signature(self, function: FunctionDef) -> str:
        _begin(self.stager)
        self.stager.can_roll = False
        arguments = self._arguments(function)
        self.stager.can_roll = function.syntax.name != "new"
        result = self._call(function, arguments)
        shown = [show_shape(value) for name, value in arguments.items() if name != "self"]
        return f"({', '.join(shown)}) -> {show_shape(result)}"

    def _call(self, function: FunctionDef, arguments: dict[str, Any]) -> Any:
        own = function.type_names["Self"].key if "Self" in function.type_names else None
        return self.stager.call_function(function, [*arguments.values()], [*arguments], own)

    def _arguments(self, function: FunctionDef) -> dict[str, Any]:
        """Those with a default are left out."""
        parameters = function.signature.parameters
        named = [(one.name, one.type) if one.required else None for one in parameters]
        return self._values(named, function.on_entry)

    def _values(self, named: list[tuple[str, Type] | None], constraints: Constraints | None) -> dict[str, Any]:
        claims = {(claim.subject, claim.route): claim for claim in (constraints.claims if constraints else ())}
        sizes: dict[str, g.Dim] = {}
        return {
            entry[0]: self._value(*entry, {route: one for (of, route), one in claims.items() if of == at}, sizes)
            for at, entry in enumerate(named)
            if entry
        }

    def _variable(self, name: str) -> g.Size:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return g.variable(name)

    def _value(self, name: str, kind: Type, claims: dict[tuple[int, ...], Claim], sizes: dict[str, g.Dim]) -> Any:
        if kind.name == "i64":
            self.integers.add(str(variable := self._variable(name)))
            return sizes.setdefault(name, self.fixed.get(str(variable), variable))
        if kind.name == "bool":
            self.has_flags = True
            return self.flag
        if kind.name in FLOATS:
            return SCALAR_CLASSES[kind.name](0.5)  # no shape depends on it, and it serves as a rate or a probability
        if kind.name in INTEGERS:
            return Scalar(g.input(name, (), g.DType[kind.name]))
        if isinstance(kind.definition, Enum):
            variants = kind.definition.variants.values()
            if plain := next((variant for variant in variants if not variant.fields), None):
                return plain.values()
        if kind.name == "Tensor":
            return self._tensor(name, claims.get(()), sizes)
        if kind.name == "()":
            inner = [{r[1:]: one for r, one in claims.items() if r[:1] == (at,)} for at in range(len(kind.arguments))]
            return tuple(self._value(name, part, own, sizes) for part, own in zip(kind.arguments, inner))
        if isinstance(kind.definition, Record) and kind.definition not in self._building:
            self._building.append(kind.definition)
            try:
                return self._struct(kind.definition)
            finally:
                self._building.pop()
        raise NotStatic(f"the type {kind} does not say enough about `{name}`")

    def _tensor(self, name: str, claim: Claim | None, sizes: dict[str, g.Dim]) -> Tensor:
        """A size that is more than a name or a number gets a variable, which the function's constraints tie down."""
        if claim is None or claim.rank is None:
            raise NotStatic(f"the type of `{name}` states no rank")
        shape: list[g.Dim] = []
        for axis, size in enumerate(claim.sizes or [None] * claim.rank):
            if isinstance(size, tree.Literal):
                shape.append(int(size.value))
            elif isinstance(size, tree.Path):
                shape.append(sizes.get(size.text) or sizes.setdefault(size.text, self._variable(size.text)))
            else:
                shape.append(self._variable(f"{name}{axis}"))
        node = g.input(name, shape, g.DType[claim.element or "f32"])
        node.place = claim.place
        return Tensor(node)

    def _struct(self, record: Record) -> Any:
        """From its `new` if it has one, and else from the types of its fields."""
        new = self.program.methods.get(record, {}).get("new")
        if new and not new.signature.is_method and new.signature.result.definition is record:
            return self._call(new, self._arguments(new))
        value = record.values(self._values([*record.fields.items()], record.constraints).values())
        return self.stager.translator.function(record)(value) if record.constraints else value
