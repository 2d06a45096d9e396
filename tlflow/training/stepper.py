"""Runs steps natively. Python's share is a few NumPy operations for each call, however many steps the call has."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tlflow.backends.protocol import Listener
from tlflow.base.dtypes import Array
from tlflow.base.errors import CheckFailed, Place
from tlflow.compiler import BoundProgram, Program, zeros
from tlflow.config import Config
from tlflow.data import Split, bucketed_order, row_order
from tlflow.model import names
from tlflow.training.batches import data_arrays, in_data_terms, resize
from tlflow.training.exchange import Exchange
from tlflow.training.figures import merged
from tlflow.training.hyperparameters import hyperparameters
from tlflow.training.programs import Halves, Piece, Programs, threads_for
from tlflow.training.ranks import Ranks
from tlflow.training.specs import PhaseSpec
from tlflow.training.state import State
from tlflow.training.timeline import Timeline

_ORDER_ROWS = 1 << 18

_Failure = tuple[str, Place | None, int, float]  # what a check has found, with its row counted in the step


class Call(NamedTuple):
    """One run of one of a step's programs, which is about to begin."""

    piece: Piece[Program]
    sizes: dict[str, int]
    rows: Array  # of the split, in the batch
    number: tuple[int, int, int]  # which sorts the calls of all ranks: the phase, the repeat, and the first row
    is_last_repeat: bool


Inspector = Callable[[Call], None]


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
        self._timeline, self._split, self._ranks = timeline, split, ranks
        self._programs, self._halves, self.arena = programs, programs.halves, arena
        self._order = _Order(config, timeline, split.lengths)
        self._factors = zeros(names.MOST_STEPS_IN_A_CALL, "float64")
        self._history = {name: zeros(self._factors.shape, "float32") for name in programs.listed("figures")}
        counters = (names.FIRST_STEP, names.CURSOR, names.POSITION, names.FIRST_ROW, names.REPEAT)
        self._counters = {name: np.zeros((), np.int64) for name in counters}
        resident = {
            **hyperparameters(config),
            **state.model,
            **state.optimizer,
            **state.sums,
            **{names.HISTORY + name: history for name, history in self._history.items()},
            names.SEED: np.array(config.train.seed, np.int64),
            names.RATE_FACTORS: self._factors,
            names.ORDER: self._order.rows,
            **data_arrays(split),
        }
        self.arrays = resident | self._counters
        self._calls: dict[tuple[Piece[Program], int], BoundProgram] = {}  # by the rows of the batch
        for piece in programs.pieces:
            for rows in (programs.batch_rows, *(programs.short_rows if piece.short else ())):
                program = piece.short if piece.short and rows != programs.batch_rows else piece.program
                sizes = {names.BATCH: rows, **split.sizes()}
                self._calls[piece, rows] = program.bind(self.arrays, threads_for(config, program), arena, sizes)
        self.calls = list(self._calls.values())
        self._inspect: Inspector | None = None
        self.residency = programs.step.backend.keep(resident.values())
        self._exchanges = {
            halves.gradient: Exchange(ranks, state, self.residency, halves.sums, programs.shared_buffers)
            for halves in self._halves
            if ranks.count > 1
        }

    def run(self, start: int, stop: int, inspect: Inspector | None = None) -> dict[str, Array]:
        """Run from step `start` to `stop`, or as far as the buffers reach. Returns each figure's sum in each step."""
        timeline, order, counters, self._inspect = self._timeline, self._order, self._counters, inspect
        if new_rows := order.cover(start):
            self.residency.send([order.rows], new_rows)
        stop = min(stop, start + names.MOST_STEPS_IN_A_CALL, order.last_step)
        self._factors[: stop - start] = timeline.rate_factors(np.arange(start, stop))
        self.residency.send([self._factors], stop - start)
        counters[names.FIRST_STEP][...], counters[names.CURSOR][...] = start, 0
        counters[names.POSITION][...] = timeline.position(start) - order.first_position
        step = start
        for rows, steps in self._equal_steps(start, stop):
            try:
                self._run_equal_steps(rows, steps)
            except CheckFailed as error:
                step += error.repeat
                if not np.isfinite(self._figures(step - start)["train_loss"]).all():
                    break  # the real fault came earlier, and the history shows it
                raise in_data_terms(error, self._split, order.of_step(step), f"step {step + 1}") from None
            step += steps
        return self._figures(step - start)

    def _figures(self, steps: int) -> dict[str, Array]:
        self.residency.fetch(self._history.values(), steps)
        return merged({name: history[:steps] for name, history in self._history.items()}, self._programs.phases)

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
        if not self._halves:
            return self._call(self._programs.pieces[0], rows, steps)
        counters = self._counters
        for step in range(steps):
            for halves in self._halves:
                for repeat in range(halves.phase.repeat):
                    counters[names.REPEAT][...] = repeat
                    if failure := self._run_halves(halves, rows):
                        raise CheckFailed(*failure, repeat=step)
            counters[names.CURSOR] += 1
            counters[names.POSITION] += rows

    def _run_halves(self, halves: Halves[Program], rows: int) -> _Failure | None:
        exchange = self._exchanges.get(halves.gradient)
        failure = self._add_gradients(halves, self._ranks.share(rows), exchange.offer if exchange else None)
        if failure := exchange.finish(failure) if exchange else failure:
            return failure
        self._counters[names.FIRST_ROW][...] = rows
        self._call(halves.update, self._programs.batch_rows, 1, halves.phase)
        return None

    def _add_gradients(self, halves: Halves[Program], share: range, listener: Listener | None) -> _Failure | None:
        """Of some of a step's rows. Only the last batch completes any sum, so only that has the listener."""
        batch_rows = self._programs.batch_rows
        whole_batches, last_rows = divmod(len(share), batch_rows)
        if listener and whole_batches and not last_rows:
            whole_batches, last_rows = whole_batches - 1, batch_rows
        first = self._counters[names.FIRST_ROW][...] = share.start
        for rows, batches, listening in ((batch_rows, whole_batches, None), (last_rows, 1, listener)):
            try:
                if rows and batches:
                    self._call(halves.gradient, rows, batches, halves.phase, listening)
            except CheckFailed as error:
                return error.template, error.place, first + error.repeat * rows + error.row, error.value
            first += rows * batches
        return None

    def _call(
        self,
        piece: Piece[Program],
        rows: int,
        times: int,
        phase: PhaseSpec | None = None,
        listener: Listener | None = None,
    ) -> None:
        """The phase is that of a half."""
        call = self._calls[piece, rows]
        if self._inspect is None:
            return call.run(times, listener)
        for done in range(times):
            position, first, repeat = (int(self._counters[x]) for x in (names.POSITION, names.FIRST_ROW, names.REPEAT))
            number, is_last = (phase.number or 0, repeat == phase.repeat - 1) if phase else (0, True)
            batch = self._order.rows[position + first :][:rows]
            self._inspect(Call(piece, call.sizes | {names.BATCH: rows}, batch, (number, repeat, first), is_last))
            try:
                call.run()
            except CheckFailed as error:
                error.repeat = done
                raise


class _Order:
    """A window onto the endless order of rows. Another thread shuffles the next one while this one is trained on."""

    def __init__(self, config: Config, timeline: Timeline, lengths: Array | None) -> None:
        self._train, self._timeline, self._lengths = config.train, timeline, lengths
        self.rows = zeros((max(_ORDER_ROWS, timeline.step_rows),), "int32")
        self.first_position = 0
        self.last_step = -1
        self._upcoming: Array | None = None
        self._shuffling: threading.Thread | None = None

    def cover(self, step: int) -> int:
        """Make the window hold the next step's rows, and return how many rows that has replaced.

        Steps come in order, so a window starts where the last ended.
        """
        if step < self.last_step:
            return 0
        if self._shuffling is None:
            self._shuffle(step)
        else:
            self._shuffling.join()
        assert self._upcoming is not None
        count = len(self._upcoming)
        self.rows[:count] = self._upcoming
        self.first_position, self.last_step = self._timeline.position(step), self._window_end(step)
        self._upcoming = None
        if self.last_step < self._timeline.steps:
            self._shuffling = threading.Thread(target=self._shuffle, args=[self.last_step])
            self._shuffling.start()
        return count

    def of_step(self, step: int) -> Array:
        start, stop = (self._timeline.position(each) - self.first_position for each in (step, step + 1))
        return self.rows[start:stop]

    def _window_end(self, step: int) -> int:
        timeline = self._timeline
        return min(timeline.step_at(timeline.position(step) + len(self.rows)), timeline.steps)

    def _shuffle(self, step: int) -> None:
        timeline, train = self._timeline, self._train
        rows, dropped = timeline.split_rows, timeline.split_rows - timeline.rows
        start, stop = (timeline.position(x) + dropped * timeline.epoch(x) for x in (step, self._window_end(step)))
        if train.shuffle and self._lengths is not None:
            order = bucketed_order(self._lengths, timeline.step_rows, train.seed, start, stop)
        else:
            order = row_order(rows, train.seed, start, stop, train.shuffle)
        self._upcoming = order[np.arange(start, stop) % rows < timeline.rows] if dropped else order
