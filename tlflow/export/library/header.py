"""A library's header."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from string import Template

from tlflow import graph as g
from tlflow.data import Preprocessing, RawInput
from tlflow.data.tables.table import Table
from tlflow.data.text import Text
from tlflow.export.library import c_text
from tlflow.export.library.image import PlacedTensor
from tlflow.export.library.interface import runtime_text
from tlflow.export.library.routines import LEARNING_RATE, ArrayArgument, Routine
from tlflow.export.library.row_encoder import row_encoder_fields
from tlflow.model.decision import Decision

_STEP = (
    "One step of the run's optimiser on a batch. Parameter groups keep their rates in proportion to `learning_rate`. "
    "A call that fails leaves the state as it was."
)


def class_names(preprocessing: Preprocessing) -> Sequence[str]:
    return preprocessing.alphabet if isinstance(preprocessing, Text) else preprocessing.classes


def count_macro(name: str, routine: Routine, argument: ArrayArgument) -> str:
    return f"{name}_{routine.name}_{argument.name}_count".upper()


class Header:
    def __init__(self, name: str, preprocessing: Preprocessing) -> None:
        self._name, self._includes = name, {"stddef", "stdint"}
        self._parts = list(self._data(preprocessing))

    def text(self, **fields: object) -> str:
        includes = "\n".join(f"#include <{header}.h>" for header in sorted(self._includes))
        return self._filled("model.h", includes=includes, declarations="\n\n".join(self._parts), **fields)

    def add_row_encoder(self, table: Table) -> None:
        self._includes |= {"float", "math", "stdio", "stdlib", "string"}
        self._parts.append(runtime_text("cells.h").rstrip())
        self._parts.append(self._filled("row.h", **row_encoder_fields(self._name, table)).rstrip())

    def add_decision(self, decision: Decision, output: ArrayArgument, classes: int) -> None:
        self._includes.add("math")
        width = 1 if output.meaning == "binary" else output.shape[-1]
        fields = {"positive": decision.positive_class, "threshold": repr(decision.threshold), "classes": classes}
        self._parts.append(self._filled("decide.h", width=width, **fields).rstrip())

    def add_state(self, tensors: Mapping[str, PlacedTensor], learning_rate: float) -> None:
        rows = [f'    {{{c_text.string(name)}, "{x.type}", {x.array.nbytes}}},' for name, x in tensors.items()]
        self._parts.append(self._filled("state.h", tensors="\n".join(rows), rate=float(learning_rate)).rstrip())

    def add_routine(self, routine: Routine, has_state: bool) -> None:
        symbol, extents = f"{self._name}_{routine.name}", routine.sizes
        sizes = [f"int64_t {extent.name}" for extent in extents]
        arrays = [f"{'' if x.is_output else 'const '}{c_text.TYPES[x.dtype]} *{x.name}" for x in routine.arguments]
        state = f"{self._name}_state *state"
        lines = [_comment(_STEP if routine.trains else f"The model's `{routine.name}` method.", self._table(routine))]
        if routine.trains:
            lines.append(_prototype(symbol, state, *sizes, f"float {LEARNING_RATE}", *arrays))
        else:
            lines.append(_prototype(symbol, *sizes, *arrays))
            if has_state:
                lines += ["", _comment("The same with the parameters of a state.")]
                lines.append(_prototype(f"{symbol}_with", f"const {state}", *sizes, *arrays))
        lines += ["", _comment("The workspace for up to these sizes and threads, or 0 if they are out of range.")]
        lines.append(f"size_t {symbol}_bytes({', '.join(sizes)}, int threads);")
        lines += ["", _comment("The largest sizes, and the number of elements in each array.")]
        lines += [f"#define {f'{symbol}_max_{extent.name}'.upper()} {extent.high}" for extent in extents]
        names = {extent.size: f"(int64_t)({extent.name})" for extent in extents}
        lines += [
            f"#define {count_macro(self._name, routine, x)}({', '.join(extent.name for extent in extents)}) "
            f"({c_text.expression(g.product(x.shape), names)})"
            for x in routine.arguments
        ]
        self._parts.append("\n".join(lines))

    def _filled(self, file: str, **fields: object) -> str:
        return Template(runtime_text(file)).substitute(name=self._name, NAME=self._name.upper(), **fields)

    def _table(self, routine: Routine) -> list[str]:
        heads = [x.name + shape for x, shape in zip(routine.arguments, routine.shapes)]
        return [f"{head:<{max(map(len, heads))}}  {x.about}" for head, x in zip(heads, routine.arguments)]

    def _bag(self, argument: str, raw: RawInput) -> str:
        symbol = f"{self._name}_{argument}"
        about = f"Fills one row of `{argument}` from UTF-8 texts, one for each of the columns above. NULL is empty."
        return self._filled(
            "bag.h",
            hashes=c_text.array(f"const uint32_t {symbol}_hashes_", [*map(str, raw.hashes), "0"]),
            about=_comment(about),
            names=c_text.strings(f"{symbol}_texts", raw.texts),
            symbol=symbol,
            SYMBOL=symbol.upper(),
            columns=len(raw.texts),
            count=len(raw.hashes),
            length=raw.shape[0],
        ).rstrip()

    def _data(self, preprocessing: Preprocessing) -> Iterator[str]:
        name = self._name
        for raw in (raw for raw in preprocessing.raw_inputs().values() if raw.columns):
            about = (
                "The input columns in order, up to a null. Give each in the data's own units, or NaN if it is missing."
            )
            yield _comment(about) + "\n" + c_text.strings(f"{name}_columns", raw.columns)
            lists = {k: raw.categories[column] for k, column in enumerate(raw.columns) if column in raw.categories}
            if lists:
                about = (
                    "For each column of categories its values, up to a null; for any other column, a null. "
                    "Give a value as its index, and a value that is not listed as the index of the null."
                )
                parts = [c_text.strings(f"{name}_column{k}_", values) for k, values in lists.items()]
                entries = [f"{name}_column{k}_" if k in lists else "NULL" for k in range(len(raw.columns))]
                yield "\n".join(
                    [_comment(about), *parts, c_text.array(f"const char *const *const {name}_categories", entries)]
                )
        if bags := {argument: raw for argument, raw in preprocessing.raw_inputs().items() if raw.texts}:
            yield runtime_text("words.h").rstrip()
            yield from (self._bag(argument, raw) for argument, raw in bags.items())
        if classes := class_names(preprocessing):
            yield _comment("The classes in order, up to a null.") + "\n" + c_text.strings(f"{name}_classes", classes)
        elif targets := preprocessing.output_names():
            yield _comment("The targets in order, up to a null.") + "\n" + c_text.strings(f"{name}_targets", targets)


def _comment(text: str, table: Sequence[str] = ()) -> str:
    lines = textwrap.wrap(text, c_text.WIDTH - len("/*  */"))
    if not table:
        return "/* " + "\n * ".join(lines) + " */"
    return "/* " + "\n * ".join(lines) + "\n *\n" + "".join(f" *   {row}\n" for row in table) + " */"


def _prototype(symbol: str, *parameters: str) -> str:
    head, listed = f"tlflow_status {symbol}(", ["tlflow_workspace *workspace", *parameters]
    whole = f"{head}{', '.join(listed)});"
    return whole if len(whole) <= c_text.WIDTH else f"{head}\n{c_text.packed(listed).removesuffix(',')});"
