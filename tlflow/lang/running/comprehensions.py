"""Comprehensions in a running program: staged into one operation where they can be, else element by element."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tlflow import graph as g
from tlflow.base.errors import NotStatic, TlflowError
from tlflow.lang.definitions import StructValue
from tlflow.lang.diagnostics import TooLarge
from tlflow.lang.evaluation.dispatch import ProgramEvaluator
from tlflow.lang.followed import FOLLOWED_NAMES, plain
from tlflow.lang.frames import place_of
from tlflow.lang.running.provisional import DROPPED
from tlflow.lang.semantics.tensors import within_limits
from tlflow.lang.staging.comprehensions import Extent
from tlflow.lang.staging.stager import Stager
from tlflow.lang.syntax import tree
from tlflow.lang.values import NUMBER_NAMES, Scalar, Tensor

Node = tree.Comprehension | tree.Aggregate


class _Way(NamedTuple):
    with_top_level: bool  # the functions that the body calls may read top-level variables
    fixes_integers: bool  # it is compiled for the values of the integers that it uses


_WAYS = (_Way(False, False), _Way(True, False), _Way(False, True), _Way(True, True))  # the most general first


def _cannot_be_staged(*arguments: Any) -> None:
    raise NotStatic("compiled code cannot call a closure that was made outside the comprehension")


class _Outliner:
    """Takes the tensors and numbers out of values as operands. What is left is what an operation depends on."""

    def __init__(self, runner: ProgramEvaluator, way: _Way) -> None:
        self._runner, self._way = runner, way
        self.operands: list[Tensor] = []

    def _varies(self, value: Any) -> bool:
        return type(value) in NUMBER_NAMES and type(value) not in (bool, int if self._way.fixes_integers else None)

    def outline(self, value: Any, above: tuple[int, ...] = ()) -> tuple[Any, ...]:
        kind = type(value)
        if id(value) in above:
            raise NotStatic("compiled code cannot use a struct that holds itself")
        if kind is list and value and self._varies(value[0]):
            return self.outline(self._runner.brackets(value, None))
        if kind is Tensor or self._varies(value):
            self.operands.append(self._runner.operand(value))
            return (Tensor if kind is Tensor else Scalar,)
        if isinstance(value, list | tuple | dict | StructValue):
            parts = value.items() if isinstance(value, dict) else value
            return kind, *(self.outline(part, (*above, id(value))) for part in parts)
        return None, _cannot_be_staged if callable(value) else value, kind

    def extent(self, generator: tree.Generator, source: Any) -> Any:
        if not isinstance(source, range):
            return self.outline(source)
        is_literal = generator.source is None or isinstance(getattr(generator.source, "start", 0), tree.Literal)
        first = (None, source.start, int) if is_literal else self.outline(source.start)
        return Extent, first, (None, max(source.stop - source.start, 0), int)


class Comprehensions:
    def __init__(self, runner: ProgramEvaluator) -> None:
        self._runner, self._stager = runner, Stager(runner.program)
        self._stager.is_strict_about_rank = False
        self._ways: dict[Node, int] = {}  # the first that has not failed
        self._obstacles: dict[Node, TlflowError] = {}
        self.by_elements: TlflowError | None = None  # why the innermost comprehension is not compiled

    def evaluate(self, node: Node, title: str, sources: list[Any], captured: list[Any]) -> Any:
        while self.by_elements is None and (number := self._ways.get(node, 0)) < len(_WAYS):
            try:
                return self._compiled(node, title, sources, captured, _WAYS[number])
            except (NotStatic, TooLarge) as error:
                error.place = error.place or place_of(error)
                self._ways[node], self._obstacles[node] = number + 1, error.with_traceback(None)
        outer = self.by_elements
        self.by_elements = outer or self._obstacles[node]
        try:
            if isinstance(node, tree.Aggregate):
                return self._aggregate(node, title, sources[0], captured)
            return self._tensor(node, title, sources, captured)
        finally:
            self.by_elements = outer

    def _compiled(self, node: Node, title: str, sources: list[Any], captured: list[Any], way: _Way) -> Any:
        runner, outliner = self._runner, _Outliner(self._runner, way)
        generators = [node.generator] if isinstance(node, tree.Aggregate) else node.generators
        boxes = runner.translator.boxes if way.with_top_level else {}
        outlines = (list, *map(outliner.extent, generators, sources)), (list, *map(outliner.outline, captured))
        top_level = tuple((variable, outliner.outline(box[0])) for variable, box in boxes.items() if box)
        result = runner.compute(self._stage, node, title, outlines, top_level, outliner.operands)
        return result if node.type.name == "Tensor" else runner.element(result, ())

    def _stage(self, node: Node, title: str, outlines: Any, top_level: Any, operands: list[g.Node]) -> g.Node:
        stager, nodes = self._stager, iter(operands)
        stager.begin(step=None)
        sources, captured = (_filled(outline, nodes) for outline in outlines)
        for box in stager.translator.boxes.values():
            box.clear()
        for variable, outline in top_level:
            stager.translator.boxes.setdefault(variable, []).append(_filled(outline, nodes))
        result = stager.comprehension(node, title, sources, captured)
        return result.node if isinstance(result, Scalar) else result.value

    def _tensor(self, node: tree.Comprehension, title: str, sources: list[Any], captured: list[Any]) -> Tensor:
        runner, names = self._runner, [generator.name for generator in node.generators]
        element, axes = runner.translator.element(node, title), [names.index(output.name) for output in node.outputs]
        within_limits(tuple(max(source.stop - source.start, 0) for source in sources))
        shape = [len(sources[axis]) for axis in axes]
        sums = np.zeros([*shape, len(axes)] if node.body is None and axes[1:] else shape)
        history = None
        for indices in itertools.product(*sources):
            counts, value = element(*captured, *indices)
            if runner.truth(counts()):
                own = [indices[axis] for axis in axes]
                term = value() if node.body else own if axes[1:] else own[0]
                sums[tuple(index - sources[axis].start for index, axis in zip(own, axes))] += plain(term)
                history = DROPPED if type(term) in FOLLOWED_NAMES else history
        return Tensor(runner.from_array(sums, g.DType.f32).value, history)

    def _aggregate(self, node: tree.Aggregate, title: str, source: Any, captured: list[Any]) -> Any:
        runner = self._runner
        halves = (runner.translator.element(node, title)(*captured, item) for item in runner.iterate(source))
        terms = [value() for counts, value in halves if runner.truth(counts())]
        values = np.array(terms, np.float64)
        result = {
            "sum": values.sum(),
            "avg": values.sum() / np.float64(len(values)),
            "max": values.max(initial=-np.inf),
            "min": values.min(initial=np.inf),
            "count": len(values),
        }[node.kind]
        tensor = runner.from_array(np.array(result), g.DType.f32)
        tensor.history = DROPPED if any(type(term) in FOLLOWED_NAMES for term in terms) else None
        return tensor if node.type.name == "Tensor" else runner.element(tensor, ())


def _filled(outline: tuple[Any, ...], nodes: Iterator[g.Node]) -> Any:
    kind, *parts = outline
    if kind in (Tensor, Scalar, None):
        return kind(next(nodes)) if kind else parts[0]
    values = [_filled(part, nodes) for part in parts]
    return Extent(*values) if kind is Extent else kind(values)
