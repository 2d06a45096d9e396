"""Which rows and which learning rate each step gets. Everything here is a pure function of the step's number."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tlflow.config import Config, ScheduleConfig
from tlflow.runs.progress import Progress

DEFAULT_EPOCHS = 10
LOG_LINES = 1000

Steps = TypeVar("Steps", int, NDArray[np.int64])


class Course(NamedTuple):
    """What validation decided for another run, in shares of the planned steps."""

    end: float
    rate_drops: list[float]


class Timeline:
    """A step takes `accumulate` batches, and never crosses the end of an epoch; the last of an epoch may be short.

    `step` always means the number of steps behind us.
    """

    def __init__(self, config: Config, rows: int, start: Progress | None = None) -> None:
        train = config.train
        self.batch_size = min(train.batch_size, rows)
        self.step_rows = min(train.batch_size * train.accumulate, rows)
        self.split_rows = rows
        self.rows = rows - rows % self.step_rows if train.drop_last else rows  # in an epoch
        self.epoch_steps = -(-self.rows // self.step_rows)
        # Zero, unless a resume accepted another batch size or other data: then the epoch goes on near where it was.
        self._shift = 0
        if start is not None:
            within = min(start.row // self.step_rows, self.epoch_steps - 1)
            self._shift = start.epoch * self.epoch_steps + within - start.step
        by_epochs = (train.epochs or DEFAULT_EPOCHS) * self.epoch_steps - self._shift
        self.steps = by_epochs if train.steps is None else train.steps
        self._planned = self.steps  # which the schedule spans
        self.log_every = train.log_every or max(1, -(-self.steps // LOG_LINES))
        self._eval_every = train.eval_every
        self._schedule, self._peak = config.schedule, config.peak_rate
        self._drops = start.rate_drops if start else []  # the run's own list, which grows

    def follow(self, course: Course) -> None:
        self.steps = round(course.end * self._planned)
        self._drops = [round(share * self._planned) for share in course.rate_drops]

    @property
    def epochs(self) -> int:
        return -(-(self.steps + self._shift) // self.epoch_steps)

    @property
    def step_sizes(self) -> set[int]:
        """The rows of a whole step, and of an epoch's last if that is short and the run gets so far."""
        ends_an_epoch = self.position(self.steps) >= self.rows
        return {self.step_rows, self.rows % self.step_rows} - {0} if ends_an_epoch else {self.step_rows}

    def epoch(self, step: Steps) -> Steps:
        """The whole epochs behind us."""
        return (step + self._shift) // self.epoch_steps

    def position(self, step: int) -> int:
        """The rows behind us, over all epochs."""
        epoch, within = divmod(step + self._shift, self.epoch_steps)
        return epoch * self.rows + within * self.step_rows

    def step_at(self, position: int) -> int:
        """The most steps that take no row past this position."""
        epoch, row = divmod(position, self.rows)
        return epoch * self.epoch_steps + row // self.step_rows - self._shift

    def equal_steps(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """The steps from `start` to `stop` as (rows in a step, consecutive steps of that size)."""
        whole_steps, short_rows = divmod(self.rows, self.step_rows)
        while start < stop:
            whole_left = whole_steps - (start + self._shift) % self.epoch_steps if short_rows else stop - start
            rows, steps = (self.step_rows, min(whole_left, stop - start)) if whole_left else (short_rows, 1)
            yield rows, steps
            start += steps

    def next_evaluation(self, step: int) -> int:
        """The first step after this one at which an evaluation is due."""
        if self._eval_every:
            return min(next_multiple(step, self._eval_every), self.steps)
        return min(next_multiple(step + self._shift, self.epoch_steps) - self._shift, self.steps)

    def rate_factors(self, steps: NDArray[np.int64]) -> NDArray[np.float64]:
        """What the peak rates are multiplied by in the step that follows each of these."""
        floor = self._schedule.min_lr / self._peak if self._peak else 0.0
        return _factors(self._schedule, steps, self._planned, floor, self._drops)


def next_multiple(step: int, period: int) -> int:
    return (step // period + 1) * period


def _factors(
    schedule: ScheduleConfig, steps: NDArray[np.int64], total: int, floor: float, drops: Sequence[int]
) -> NDArray[np.float64]:
    """The warm-up's last step and the step after it are both at the peak, and no step has a rate of zero."""
    warmup = schedule.warmup_steps
    since = np.maximum(steps - warmup, 0)
    done = since / max(total - warmup, 1)
    match schedule.name:
        case "constant":
            decayed = np.ones(len(steps))
        case "linear":
            decayed = floor + (1 - floor) * (1 - done)
        case "cosine":
            decayed = floor + (1 - floor) * (1 + np.cos(np.pi * done)) / 2
        case "step":
            decayed = np.maximum(schedule.gamma ** (since // (schedule.step_size or 1)), floor)
        case "one_cycle":
            decayed = _one_cycle(schedule, since, total - warmup)
        case "plateau":
            decayed = np.maximum(schedule.factor ** np.searchsorted(drops, steps, "right"), floor)
    return np.where(steps < warmup, (steps + 1) / max(warmup, 1), decayed)


def _one_cycle(schedule: ScheduleConfig, steps: NDArray[np.int64], total: int) -> NDArray[np.float64]:
    """Half a cosine up to the peak, and half a cosine down, with their ends on the steps where PyTorch has them."""
    first, peak = 1 / schedule.div_factor, schedule.pct_start * total - 1
    climbs = steps < peak
    start, end = np.where(climbs, first, 1), np.where(climbs, 1, first / schedule.final_div_factor)
    done = np.where(climbs, steps / (peak or 1), (steps - peak) / (total - 1 - peak or 1))
    return np.asarray(end + (start - end) * (1 + np.cos(np.pi * done)) / 2)
