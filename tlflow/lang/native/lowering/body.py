"""The state of lowering: of one region with all that it calls, and of one function in that."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from tlflow.base.errors import Place
from tlflow.lang.evaluation.dispatch import ProgramEvaluator
from tlflow.lang.frames import Site, site_at
from tlflow.lang.native import ir
from tlflow.lang.native.forms import (
    BOOL,
    FIELDS,
    MOST_WORDS,
    STRING,
    UNIT,
    Cell,
    Choice,
    Form,
    Group,
    Number,
    Opaque,
    Text,
)
from tlflow.lang.native.inference import Bindings, FormFinder
from tlflow.lang.native.ir import WORD_BYTES, Atom, Diverged, Label, Local
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.base import Rules
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.types import UNKNOWN, Type


class Refusal(Exception):
    """The code cannot be compiled, and goes on in Python."""

    def __init__(self, reason: str, place: Place) -> None:
        self.reason, self.place = reason, place


class Value(NamedTuple):
    form: Form
    atoms: Sequence[Atom]

    @property
    def atom(self) -> Atom:
        (atom,) = self.atoms
        return atom

    def part(self, position: int) -> Value:
        """Of a group, or of an enum's layout."""
        group = self.form.layout if isinstance(self.form, Choice) else self.form
        assert isinstance(group, Group)
        return Value(group.parts[position], self.atoms[group.span(position)])


NOTHING = Value(UNIT, ())


def number(atom: Atom) -> Value:
    assert not isinstance(atom.word, ir.Pointer)
    return Value(Number(atom.word), [atom])


def grouped(values: Sequence[Value]) -> Value:
    return Value(Group(tuple(value.form for value in values)), [atom for value in values for atom in value.atoms])


class Request(NamedTuple):
    """Something that native code asks Python to do."""

    action: Callable[..., Any]
    takes: Group
    gives: Form
    site: Site
    is_exit: bool  # so the objects that came from Python must be brought up to date


@dataclass
class Unit:
    evaluator: ProgramEvaluator
    forms: FormFinder
    instances: dict[Hashable, Body] = field(default_factory=dict)  # each function, for each form of its arguments
    requests: list[Request] = field(default_factory=list)
    sites: list[Site | None] = field(default_factory=list)  # of the calls
    boxes: dict[Variable, Cell] = field(default_factory=dict)  # of the top-level variables
    constants: list[Any] = field(default_factory=list)  # the first opaque values
    changed: set[Form] = field(default_factory=set)  # the forms of the objects that it may change


RULES = Rules[Value]()
rule = RULES.declare  # how one kind of expression is lowered


class Body(ir.FunctionBuilder):
    def __init__(self, unit: Unit, title: str, place: Place, bindings: Bindings) -> None:
        super().__init__()
        self.unit, self.evaluator, self.title, self.place, self.bindings = unit, unit.evaluator, title, place, bindings
        self.variables: dict[Variable, Value] = {}
        self.loops: list[tuple[Label, Label]] = []  # where `continue` and `break` go
        self.stated_result = UNKNOWN
        self.result: Form | None = None  # that of the first `return`
        self.is_complete = False

    @property
    def runs_once(self) -> bool:
        """Whether the code at this point runs at most once each time that native code is entered."""
        return False

    def refuse(self, what: str) -> NoReturn:
        raise Refusal(what, self.place)

    @contextlib.contextmanager
    def at(self, place: Place) -> Iterator[None]:
        outer, self.place = self.place, place
        try:
            yield
        finally:
            self.place = outer

    @property
    def site(self) -> Site:
        return site_at(self.place, self.title)

    # Forms

    def form(self, kind: Type) -> Form:
        return self.bounded(self.unit.forms.form(kind, self.bindings))

    def bounded(self, form: Form) -> Form:
        if any(len(part.words) > MOST_WORDS for part in form.walk()):
            self.refuse(f"a value of more than {MOST_WORDS} numbers")
        return form

    def expect(self, value: Value, form: Form) -> Sequence[Atom]:
        if value.form != form and value.form.key == form.key == "String":
            self.refuse("a string that is made and kept")
        if value.form != form:
            self.refuse("a value whose type is found only as the program runs")
        return value.atoms

    def condition(self, value: Value) -> Atom:
        return self.expect(value, BOOL)[0]

    def constant(self, value: Any, form: Opaque) -> Value:
        self.unit.constants.append(value)
        return Value(form, [ir.i64(len(self.unit.constants) - 1)])

    def variant(self, form: Choice, tag: int, fields: Sequence[Value] = ()) -> Value:
        atoms: list[Atom] = [ir.i64(tag), *(ir.Immediate(0, word) for word in form.words[1:])]
        given = zip(fields, form.variants[tag].parts, strict=True)
        atoms[form.layout.span(tag + 1)] = [atom for value, part in given for atom in self.expect(value, part)]
        return Value(form, atoms)

    # Asking Python

    def _request(self, action: Callable[..., Any], takes: Value, gives: Form = UNIT, is_exit: bool = False) -> int:
        assert isinstance(takes.form, Group)
        self.unit.requests.append(Request(action, takes.form, gives, self.site, is_exit))
        return len(self.unit.requests) - 1

    def ask(self, action: Callable[..., Any], arguments: Sequence[Value], gives: Form = UNIT) -> Value:
        takes, targets = grouped(arguments), [*map(Local, gives.words)]
        self.emit(ir.Ask(self._request(action, takes, gives), takes.atoms))
        self.emit(ir.Receive(targets))
        return Value(gives, targets)

    def text(self, make: Callable[..., Any], pieces: Sequence[Value]) -> Value:
        """A string. One that Python made at each pass of a loop could never be freed, so that one is put off."""
        if self.runs_once:
            return self.ask(make, pieces, STRING)
        whole = grouped(pieces)
        if not (pieces and isinstance(whole.form, Group) and whole.form.never_changes):
            self.refuse("the text of a value that can change")
        return Value(self.bounded(Text(whole.form, make)), whole.atoms)

    def stop(self, action: Callable[..., Any], arguments: Sequence[Value] = (), is_exit: bool = False) -> NoReturn:
        takes = grouped(arguments)
        self.emit(ir.Stop(self._request(action, takes, is_exit=is_exit), takes.atoms))
        raise Diverged

    def guard(self, holds: Atom, action: Callable[..., Any], *arguments: Value) -> None:
        """Where the condition fails, Python does the operation, and raises its error."""
        with self.unless(holds):
            self.stop(action, arguments)

    def leave(self, value: Value) -> NoReturn:
        """`return`."""
        self.result = self.result or value.form
        self.emit(ir.Return(self.expect(value, self.result)))
        raise Diverged

    def leave_with_failure(self, value: Value) -> NoReturn:
        """What `?` does with a `None` or an `Err`."""
        result = self.result or self.form(self.stated_result)
        if not isinstance(result, Choice):
            self.refuse("`?` in a function whose type is found only as the program runs")
        error = value.part(2)
        self.leave(self.variant(result, 1, [error.part(at) for at in range(len(error.form.inner))]))

    # Memory

    def load_words(self, form: Form, address: Atom, area: Callable[[int], Hashable]) -> Value:
        words = enumerate(form.words)
        return Value(form, [self.load(word, self.offset(address, at, WORD_BYTES), area(at)) for at, word in words])

    def store_words(self, atoms: Sequence[Atom], address: Atom, area: Callable[[int], Hashable]) -> None:
        for at, atom in enumerate(atoms):
            self.emit(ir.Store(atom, self.offset(address, at, WORD_BYTES), area(at)))

    def field(self, owner: Value, position: int) -> Value:
        if not isinstance(cell := owner.form, Cell):
            return owner.part(position)
        first = cell.content.span(position).start
        address = self.offset(owner.atom, FIELDS + first * WORD_BYTES)
        return self.load_words(cell.content.parts[position], address, lambda at: (cell, first + at))

    def set_field(self, owner: Value, position: int, value: Value) -> None:
        cell = owner.form
        assert isinstance(cell, Cell)
        first = cell.content.span(position).start
        address = self.offset(owner.atom, FIELDS + first * WORD_BYTES)
        self.store_words(self.expect(value, cell.content.parts[position]), address, lambda at: (cell, first + at))

    # Variables

    def variable(self, variable: Variable) -> Value:
        """The locals that hold it."""
        return self.variables[variable]

    def _box(self, variable: Variable, declared: Form | None = None) -> Value:
        boxes = self.unit.boxes
        if variable not in boxes:
            held = self.evaluator.translator.boxes.setdefault(variable, [])
            if not (declared or held):
                self.refuse("a variable that has no value yet")
            boxes[variable] = Cell(None)
            boxes[variable].content = Group((declared or self.bounded(self.unit.forms.form(variable.type, {}, *held)),))
        return Value(boxes[variable], [self.load(ir.Pointer.HANDLE, box_symbol(variable), "boxes")])

    def read(self, variable: Variable) -> Value:
        if variable.top_level:
            return self.field(self._box(variable), 0)
        value = self.variable(variable)
        # The rest of the expression may assign it.
        return Value(value.form, self.copied(value.atoms)) if variable.mutable else value

    def assign(self, variable: Variable, value: Value) -> None:
        if variable.top_level:
            self.set_field(box := self._box(variable), 0, value)
            self.unit.changed.add(box.form)
        else:
            held = self.variable(variable)
            self.move([atom for atom in held.atoms if isinstance(atom, Local)], self.expect(value, held.form))

    def declare(self, variable: Variable, value: Value) -> None:
        if variable.top_level:
            self._box(variable, value.form)
            self.assign(variable, value)
        else:
            self.variables[variable] = Value(value.form, self.copied(value.atoms)) if variable.mutable else value

    # Expressions

    def raw(self, expression: tree.Expression) -> Value:
        """Its value, before any conversion."""
        with self.at(expression.place):
            if type(expression) not in RULES:
                self.refuse("a closure" if isinstance(expression, tree.Closure) else "work on whole tensors")
            return RULES[type(expression)](self, expression)


def box_symbol(variable: Variable) -> ir.Symbol:
    return ir.Symbol(f"box.{variable.serial}")


class Join:
    """The value of whichever of several branches is taken."""

    def __init__(self, body: Body) -> None:
        self._body, self._end = body, Label()
        self._targets: list[Local] = []
        self._form: Form | None = None

    def arrive(self, branch: Callable[[], Value]) -> None:
        with self._body.leading_to(self._end):
            value = branch()
            if self._form is None:
                self._form, self._targets = value.form, [*map(Local, value.form.words)]
            self._body.move(self._targets, self._body.expect(value, self._form))

    def value(self) -> Value:
        if self._form is None:
            raise Diverged
        self._body.emit(self._end)
        return Value(self._form, self._targets)


def either(body: Body, condition: Atom, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    join, other = Join(body), Label()
    body.jump_unless(condition, other)
    join.arrive(then)
    body.emit(other)
    join.arrive(otherwise)
    return join.value()
