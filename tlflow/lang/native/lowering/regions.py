"""Lowering a region: the function at which native code is entered, with its inputs and its exits."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from tlflow.lang.analysis import Region
from tlflow.lang.definitions import FunctionDef
from tlflow.lang.evaluation.dispatch import ProgramEvaluator
from tlflow.lang.native import ir
from tlflow.lang.native.forms import Group
from tlflow.lang.native.inference import FormFinder
from tlflow.lang.native.lowering import control, expressions  # noqa: F401 (for their rules)
from tlflow.lang.native.lowering.body import NOTHING, Body, Unit, Value, box_symbol, grouped
from tlflow.lang.native.lowering.calls import call_function
from tlflow.lang.native.lowering.numbers import value_of
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.types import UNKNOWN, Type


class Outcome(NamedTuple):
    returns: bool  # from the function, with the one value; or else the loop has ended, with its variables' values
    values: tuple[Any, ...]


class Lowered(NamedTuple):
    unit: Unit
    root: ir.Function
    variables: list[Variable]  # those of the region's inputs that it uses
    inputs: Group  # what is left of a `for`'s source, those variables, and then the unit's boxes


class _Root(Body):
    def __init__(self, unit: Unit, region: Region, samples: Mapping[Variable, Any]) -> None:
        super().__init__(unit, region.title, region.syntax.place, {})
        self._region, self._samples = region, samples
        self.inputs: dict[Variable, Value] = {}
        for variable, sample in samples.items():  # any of them may settle a type parameter of another
            unit.forms.form(variable.type, self.bindings, sample)

    @property
    def runs_once(self) -> bool:
        return not self.loops

    def given(self, kind: Type, sample: Any) -> Value:
        form = self.bounded(self.unit.forms.form(kind, self.bindings, sample))
        return Value(form, [*map(ir.Local, form.words)])

    def variable(self, variable: Variable) -> Value:
        if variable not in self.variables:
            self.variables[variable] = self.inputs[variable] = self.given(variable.type, self._samples[variable])
        return self.variables[variable]

    def leave(self, value: Value) -> NoReturn:
        if not self._region.may_return:
            self.refuse("a `return` of a tensor, or past a variable that a closure assigns")
        self.stop(lambda result: Outcome(True, (result,)), [value], is_exit=True)

    def leave_with_failure(self, value: Value) -> NoReturn:
        self.leave(value)


def lower(
    evaluator: ProgramEvaluator, region: Region, samples: Mapping[Variable, Any], source: Any, to_the_end: bool
) -> Lowered:
    """Up to the end of the region's function, or else of its loop. Raises `Refusal`."""
    unit = Unit(evaluator, FormFinder(evaluator.program))
    root = _Root(unit, region, samples)
    remaining = NOTHING
    if isinstance(region.start, tree.For):
        remaining = root.given(_items_type(region.start), source)
    with contextlib.suppress(ir.Diverged):
        _lower_code(root, region, remaining, to_the_end)
    boxes = [Value(cell, [ir.Local(ir.Pointer.HANDLE)]) for cell in unit.boxes.values()]
    inputs = grouped([remaining, *root.inputs.values(), *boxes])
    assert isinstance(inputs.form, Group)
    root.function.code[:0] = [
        ir.Receive([atom for atom in inputs.atoms if isinstance(atom, ir.Local)]),
        *(ir.Store(box.atom, box_symbol(variable), "boxes") for variable, box in zip(unit.boxes, boxes)),
    ]
    return Lowered(unit, root.function, [*root.inputs], inputs.form)


def _items_type(loop: tree.For) -> Type:
    """Anything but a Vec is left to the sample, since Python makes a list of a tensor's elements."""
    kind = loop.source.type.known()
    return kind if kind.name in ("Vec", "Array") else UNKNOWN


def _lower_code(root: _Root, region: Region, remaining: Value, to_the_end: bool) -> NoReturn:
    start = region.start
    if isinstance(start, FunctionDef):
        root.leave(call_function(root, start, dict(enumerate(map(root.read, region.inputs))), None, None))
    if isinstance(start, tree.For):
        control.run_over(root, start, remaining)
    else:
        root.raw(start)
    if not to_the_end:
        root.stop(lambda *values: Outcome(False, values), [*map(root.read, region.assigned)], is_exit=True)
    rest = region.rest or []
    for statement in rest[: -1 if region.rest_has_value else None]:
        root.raw(statement)
    root.leave(value_of(root, rest[-1]) if rest and region.rest_has_value else NOTHING)
