"""Runs steps natively. Python's share is a few NumPy operations for each call, however many steps the call has."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import CheckFailed, Place
from tlflow.compiler import BoundProgram, Program, zeros
from tlflow.config import Config
from tlflow.data import Split, bucketed_order, row_order
from tlflow.model import names
from tlflow.training.batches import data_arrays, in_data_terms, resize
from tlflow.training.hyperparameters import hyperparameters, peak_rates
from tlflow.training.programs import Programs, threads_for
from tlflow.training.ranks import Ranks
from tlflow.training.state import State
from tlflow.training.timeline import Timeline

_ORDER_ROWS = 1 << 18


class Stepper:
    def __init__(
        self,
        config: Config,
        programs: Programs[Program],
        state: State,
        split: Split,
        timeline: Timeline,
        arena: Array | None,
        ranks: Ranks,
    ) -> None:
        """Binds the programs to their arrays, once. `model/names.py` says what each input holds."""
        self._timeline, self._split, self._state, self._ranks = timeline, split, state, ranks
        self._batch_rows = programs.batch_rows
        self._order = _Order(config, timeline, split.lengths)
        self._peaks = np.array(peak_rates(config))
        precision = (programs.update or programs.step).inputs[names.HYPERPARAMETERS].dtype
        table = np.array(hyperparameters(config), precision)
        self._rates = zeros((names.MOST_STEPS_IN_A_CALL, len(self._peaks)), "float32")
        self._history = {name: zeros(self._rates.shape[:1], "float32") for name in programs.step.metadata["figures"]}
        counters = (names.FIRST_STEP, names.CURSOR, names.POSITION, names.FIRST_ROW)
        self._counters = {name: np.zeros((), np.int64) for name in counters}
        arrays = {
            **state.model,
            **state.optimizer,
            **state.sums,
            **data_arrays(split),
            **self._counters,
            **{names.HISTORY + name: history for name, history in self._history.items()},
            names.SEED: np.array(config.train.seed, np.int64),
            names.RATES: self._rates,
            names.HYPERPARAMETERS: table,
            names.ORDER: self._order.rows,
        }

        self.calls: list[BoundProgram] = []

        def bound(program: Program, rows: int) -> Callable[[int], None]:
            sizes = {names.BATCH: rows, **split.sizes()}
            self.calls.append(program.bind(arrays, threads_for(config, program), arena, sizes))
            return self.calls[-1].run

        self._batches = {programs.batch_rows: bound(programs.step, programs.batch_rows)}
        if programs.short_step:
            self._batches |= {rows: bound(programs.short_step, rows) for rows in programs.short_rows}
        self._update = bound(programs.update, programs.batch_rows) if programs.update else None
        resident = {names.HYPERPARAMETERS: table} | state.model | state.optimizer | state.sums | data_arrays(split)
        exchanged = {*state.sums, *programs.shared_buffers} if ranks.count > 1 else {names.FAILURES}  # by the host
        self.residency = programs.step.backend.keep(x for name, x in resident.items() if name not in exchanged)

    def run(self, start: int, stop: int) -> dict[str, Array]:
        """Run from step `start` to `stop`, or as far as the buffers reach. Returns each figure's sum in each step."""
        timeline, order, counters = self._timeline, self._order, self._counters
        order.cover(start)
        stop = min(stop, start + names.MOST_STEPS_IN_A_CALL, order.last_step)
        self._rates[: stop - start] = timeline.rate_factors(np.arange(start, stop))[:, None] * self._peaks
        counters[names.FIRST_STEP][...], counters[names.CURSOR][...] = start, 0
        counters[names.POSITION][...] = timeline.position(start) - order.first_position
        step = start
        for rows, steps in self._equal_steps(start, stop):
            try:
                self._run_equal_steps(rows, steps)
            except CheckFailed as error:
                step += error.repeat
                if not np.isfinite(self._history["train_loss"][: step - start]).all():
                    break  # the real fault came earlier, and the history shows it
                raise in_data_terms(error, self._split, order.of_step(step), f"step {step + 1}") from None
            step += steps
        return {name: history[: step - start] for name, history in self._history.items()}

    def _equal_steps(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """As the timeline's. Where rows differ in length, each step comes alone, with the programs sized for it."""
        if self._split.lengths is None:
            yield from self._timeline.equal_steps(start, stop)
            return
        for rows in map(self._order.of_step, range(start, stop)):
            for call in self.calls:
                resize(call, self._split.sizes(rows))
            yield len(rows), 1

    def _run_equal_steps(self, rows: int, steps: int) -> None:
        if self._update is None:
            return self._batches[rows](steps)
        ranks, state = self._ranks, self._state
        share, failures = ranks.share(rows), state.sums[names.FAILURES]
        for step in range(steps):
            failure = self._add_gradients(share)
            failures[...] = failure is not None
            ranks.add_up(state.sum_block)
            if failures:
                raise CheckFailed(*next(filter(None, ranks.from_all(failure))), repeat=step)
            ranks.copy_leaders(state.buffer_block)
            self._counters[names.FIRST_ROW][...] = rows
            self._update(1)

    def _add_gradients(self, share: range) -> tuple[str, Place | None, int, float] | None:
        """Of some of a step's rows. Returns what a failed check found, with its row counted in the step."""
        whole_batches, short_rows = divmod(len(share), self._batch_rows)
        first = self._counters[names.FIRST_ROW][...] = share.start
        for rows, batches in ((self._batch_rows, whole_batches), (short_rows, 1)):
            try:
                if rows and batches:
                    self._batches[rows](batches)
            except CheckFailed as error:
                return error.template, error.place, first + error.repeat * rows + error.row, error.value
            first += rows * batches
        return None


class _Order:
    """A window onto the endless order of rows. Another thread shuffles the next one while this one is trained on."""

    def __init__(self, config: Config, timeline: Timeline, lengths: Array | None) -> None:
        self._train, self._timeline, self._lengths = config.train, timeline, lengths
        self.rows = zeros((max(_ORDER_ROWS, timeline.step_rows),), "int32")
        self.first_position = 0
        self.last_step = -1
        self._upcoming: Array | None = None
        self._shuffling: threading.Thread | None = None

    def cover(self, step: int) -> None:
        """Make the window hold the next step's rows. Steps come in order, so a window starts where the last ended."""
        if step < self.last_step:
            return
        if self._shuffling is None:
            self._shuffle(step)
        else:
            self._shuffling.join()
        assert self._upcoming is not None
        self.rows[: len(self._upcoming)] = self._upcoming
        self.first_position, self.last_step = self._timeline.position(step), self._window_end(step)
        self._upcoming = None
        if self.last_step < self._timeline.steps:
            self._shuffling = threading.Thread(target=self._shuffle, args=[self.last_step])
            self._shuffling.start()

    def of_step(self, step: int) -> Array:
        start, stop = (self._timeline.position(each) - self.first_position for each in (step, step + 1))
        return self.rows[start:stop]

    def _window_end(self, step: int) -> int:
        timeline = self._timeline
        return min(timeline.step_at(timeline.position(step) + len(self.rows)), timeline.steps)

    def _shuffle(self, step: int) -> None:
        timeline, train = self._timeline, self._train
        start, stop = map(timeline.position, (step, self._window_end(step)))
        if train.shuffle and self._lengths is not None:
            self._upcoming = bucketed_order(self._lengths, timeline.step_rows, train.seed, start, stop)
        else:
            self._upcoming = row_order(timeline.rows, train.seed, start, stop, train.shuffle)
