"""`train.watch`: figures of each layer, from programs that run just before the step's own and change nothing."""

from __future__ import annotations

import math
from collections import Counter

from tlflow.base.dtypes import Array
from tlflow.config import Config
from tlflow.training.figures import GRADIENT_NORM
from tlflow.training.programs import threads_for
from tlflow.training.ranks import Ranks
from tlflow.training.step_specs import UpdateHalf
from tlflow.training.stepper import Call, Stepper


def watched_step(
    config: Config, stepper: Stepper, ranks: Ranks, step: int
) -> tuple[dict[str, Array], dict[str, float]]:
    """Run one step. Returns its history, and the layers' figures."""
    sums: Counter[str] = Counter()

    def measure(call: Call) -> None:
        is_same_on_all_ranks = isinstance(call.piece.graph, UpdateHalf)
        if call.piece.watch and call.is_last_repeat and (ranks.is_leader or not is_same_on_all_ranks):
            program = call.piece.watch
            bound = program.bind(stepper.arrays, threads_for(config, program), stepper.arena, call.sizes)
            bound.run()
            sums.update({name: x.item() for name, x in bound.outputs.items()})

    history = stepper.run(step, step + 1, measure)
    total: Counter[str] = Counter()
    for theirs in ranks.from_all(sums):
        total.update(theirs)
    return history, _figures(total)


def _figures(sums: Counter[str]) -> dict[str, float]:
    figures, squares = {}, 0.0
    for name, value in sums.items():
        kind, _, layer = name.partition("/")
        if kind == "elements" and value:
            mean = figures[f"activation_mean/{layer}"] = sums[f"sum/{layer}"] / value
            figures[f"activation_std/{layer}"] = math.sqrt(max(sums[f"squares/{layer}"] / value - mean * mean, 0))
        elif kind == "gradient":
            figures[f"{GRADIENT_NORM}/{layer}"], squares = math.sqrt(value), squares + value
        elif kind == "weight" and value:
            figures[f"update_ratio/{layer}"] = math.sqrt(sums[f"change/{layer}"] / value)
    return {GRADIENT_NORM: math.sqrt(squares), **figures}
