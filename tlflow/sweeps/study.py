"""Optuna's part: which settings to try next, and which trials to give up. Its study lives only in memory."""

from __future__ import annotations

from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from tlflow.model.metrics import is_better
from tlflow.sweeps.folder import Trial
from tlflow.sweeps.space import Point, Range, Space
from tlflow.sweeps.workers import STAGES

_UNPRUNED_TRIALS = 5  # the first to finish, which give the others something to be compared with
_UNPRUNED_STAGES = STAGES // 3  # a high rate is often behind at first, and ahead in the end


class Study:
    def __init__(self, space: Space, monitor: str, seed: int, earlier: Sequence[Trial]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._monitor = space, monitor
        self._distributions = {key: _distribution(values) for key, values in space.varied.items()}
        self._running: dict[str, optuna.Trial] = {}
        self._study = optuna.create_study(
            direction="minimize" if is_better(monitor, 0, 1) else "maximize",
            sampler=optuna.samplers.TPESampler(seed=(seed + len(earlier)) % 2**32),  # or a resume would draw the same
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _UNPRUNED_STAGES),
        )
        for trial in earlier:
            if trial.is_over:
                self.begin(trial)
                self.end(trial)

    def begin(self, trial: Trial) -> None:
        """Sample the settings of a trial that has none yet."""
        if trial.point:
            self._study.enqueue_trial(trial.point)
        asked = self._running[trial.name] = self._study.ask(self._distributions)
        trial.point = trial.point or self._rounded(asked.params)
        for stage, value in trial.curve:
            asked.report(value, stage)

    def _rounded(self, sampled: Point) -> Point:
        return {
            key: values.rounded(float(sampled[key])) if isinstance(values, Range) else sampled[key]
            for key, values in self._space.varied.items()
        }

    def should_prune(self, trial: Trial, stage: int, value: float) -> bool:
        """Whether the trial is behind the median of the finished ones at this stage."""
        if not trial.curve or stage > trial.curve[-1][0]:
            trial.curve.append((stage, value))
            self._running[trial.name].report(value, stage)
        return self._running[trial.name].should_prune()

    def end(self, trial: Trial) -> None:
        """A failure counts as pruned, so that the sampler learns to keep away from it."""
        asked, value = self._running.pop(trial.name), trial.figures.get(self._monitor)
        if trial.is_complete and value is not None:
            self._study.tell(asked, value)
        else:
            self._study.tell(asked, state=TrialState.PRUNED)


def _distribution(values: list[str] | Range) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(values)
    if values.is_whole:
        return IntDistribution(int(values.low), int(values.high), log=values.is_log)
    return FloatDistribution(values.low, values.high, log=values.is_log)
