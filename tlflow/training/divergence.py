"""Why training has reached a NaN or an infinity.

Steps are deterministic, so healthy ones need no checks. After a failure they are run again from the last checkpoint,
and only the step that goes wrong is taken apart.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.base.tensorfile import as_numbers
from tlflow.compiler import Options, compile_function
from tlflow.data import Split
from tlflow.model import names
from tlflow.runs.checkpoints import NotFinite, first_not_finite
from tlflow.training.ranks import Ranks
from tlflow.training.staging.faults import NAN, Fault, first_fault
from tlflow.training.state import State
from tlflow.training.stepper import Call, Stepper

_EXAMINED_STEPS = 2  # a loss goes wrong in its own step, or by the update of the one before
_GROWTH = 10  # of a tensor's root mean square; healthy training stays far below it
_MOST_ROWS_SHOWN = 5


class _Finding(NamedTuple):
    step: int  # counted from 1
    fault: Fault
    rows: list[int]  # of the data
    scales: dict[str, float]  # of the weights, before that step


@dataclass(frozen=True)
class Replay:
    """All ranks take part."""

    restart: Callable[[], tuple[int, State, Stepper]]  # at the last checkpoint, or else at the start
    first_state: Callable[[], State]
    options: Options
    split: Split
    ranks: Ranks

    def explained(self, error: NotFinite) -> TlflowError:
        """The error with its cause, if that can be found: the search needs more memory than a step."""
        with suppress(MemoryError, TlflowError), redirect_stderr(io.StringIO()):  # the model has printed all this once
            last: int | _Finding | None = error.step
            while isinstance(last, int):
                last = self._search(last)
            if last and self.ranks.is_leader:
                return self._report(error, last)
        return error

    def _search(self, last: int) -> int | _Finding | None:
        """Go half of the way to the step `last` at a time. Returns an earlier bound if the state is bad before that."""
        step, state, stepper = self.restart()
        while step < last - _EXAMINED_STEPS:
            stop = step + (last - step) // 2
            while step < stop:
                step += len(stepper.run(step, stop)["count"])
            stepper.residency.fetch()
            if first_not_finite(state.changing):
                return step
        return next(filter(None, (self._examine(state, stepper, each) for each in range(step, last))), None)

    def _examine(self, state: State, stepper: Stepper, step: int) -> _Finding | None:
        """Run one step, and search each of its calls just before it runs."""
        stepper.residency.fetch()
        scales, found = _scales(state), list[tuple[tuple[int, ...], _Finding]]()

        def search(call: Call) -> None:
            if not found and (fault := self._fault_in(call, stepper)):
                rows = [self.split.position(int(row)) for row in call.rows[fault.rows]]
                found.append((call.number, _Finding(step + 1, fault, rows, scales)))

        with suppress(TlflowError):  # a check may fail for the same cause
            stepper.run(step, step + 1, search)
        findings = [each for theirs in self.ranks.from_all(found) for each in theirs]
        return min(findings, key=lambda each: each[0])[1] if findings else None

    def _fault_in(self, call: Call, stepper: Stepper) -> Fault | None:
        function = call.piece.graph.staged.function

        def evaluate(outputs: Mapping[str, g.Node]) -> Mapping[str, Array]:
            program = compile_function(
                replace(function, outputs=outputs, updates={}, checks=()), self.options, call.sizes
            )
            return program(stepper.arrays, program.useful_threads)

        results = [x for name, x in function.updates.items() if _must_be_finite(name)]
        buffers = [x for name, x in function.updates.items() if name.startswith("buffer/")]
        return first_fault(results, buffers, evaluate)

    def _report(self, error: NotFinite, finding: _Finding) -> TlflowError:
        fault, value = finding.fault, "NaN" if finding.fault.grade == NAN else "infinity"
        when = "" if finding.step == error.step else f" of step {finding.step}"
        notes = [f"there it computes {fault.computed}"] if fault.computed else []
        if growth := self._growth(finding):
            notes.append(f"{growth}; lower `optimizer.lr`, or set `optimizer.clip_norm`")
        elif finding.rows:
            shown = ", ".join(map(str, sorted(finding.rows)[:_MOST_ROWS_SHOWN]))
            subject = f"row {shown} is" if len(finding.rows) == 1 else f"{len(finding.rows)} rows, such as {shown}, are"
            notes.append(f"of this batch, only {subject} at fault; {_numbering(self.split)}")
        return TlflowError(f"{error.message}: {_cause(fault, value, when)}", fault.place, notes)

    def _growth(self, finding: _Finding) -> str | None:
        """Only then would a lower rate help."""
        fault, first = finding.fault, _scales(self.first_state())
        ratios = {name: scale / (first[name] or 1) for name, scale in finding.scales.items() if np.isfinite(scale)}
        name = max(ratios, key=ratios.__getitem__, default="")
        if ratios.get(name, 0) < _GROWTH:
            return None if fault.origin.role != "update" or fault.grade == NAN else "the step is too large to hold"
        sizes = f"from a root mean square of {first[name]:.2g} to {finding.scales[name]:.2g}"
        return f"the weights have grown, `{name.partition('/')[2]}` {sizes}"


def _must_be_finite(name: str) -> bool:
    """A logged figure need not be, and a buffer may hold an infinity on purpose."""
    is_figure = name.startswith((names.HISTORY, names.TOTAL))
    return name.endswith("/train_loss") if is_figure else not name.startswith("buffer/")


def _numbering(split: Split) -> str:
    """Only arrays and tables know the places of their rows, once some are held out or left out."""
    if split.preprocessing.kind in ("arrays", "table"):
        return f"rows are counted from 0 in {split.source}"
    return f"rows are counted from 0 among those that training takes from {split.source}"


def _scales(state: State) -> dict[str, float]:
    weights = {name: x for name, x in state.changing.items() if name.startswith("weight/") and x.size}
    return {name: float(np.square(abs(as_numbers(x)), dtype=np.float64).mean() ** 0.5) for name, x in weights.items()}


def _cause(fault: Fault, value: str, when: str) -> str:
    role, layer, operation = fault.origin
    if fault.stored:
        kind, _, path = fault.stored.rpartition("/")
        return f"the {kind} `{path}` holds {'a' if fault.grade == NAN else 'an'} {value} from the start"
    if role == "data":
        return f"the data{when} holds {'a' if fault.grade == NAN else 'an'} {value}"
    if role == "update":
        return f"`{operation}` made the first {value}, in the optimiser's update{when}" + (layer and f", for `{layer}`")
    maker = f"the gradient of `{operation}`" if role == "gradient" else f"`{operation}`"
    where = f"in the {'backward' if role == 'gradient' else 'forward'} pass{when}"
    return f"{maker} made the first {value}, {where}" + (layer and f", in the layer `{layer}`")
