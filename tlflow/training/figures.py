"""From the sums that a step or an evaluation gives for each phase, to the figures of the log."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tlflow.config.schema import CLASS_METRICS, TOP_K, VALUE_METRICS
from tlflow.training.specs import PhaseSpec

GRADIENT_NORM = "grad_norm"

# What the log and the results of `eval` already use.
_RESERVED = ("step", "epoch", "lr", "count", "loss", "train_loss", "run", "checkpoint", "split", "classes", "confusion")


def is_reserved(name: str) -> bool:
    return name in _RESERVED or name.startswith(("val_", "best_"))


def merged(sums: Mapping[str, Any], phases: Sequence[PhaseSpec]) -> dict[str, Any]:
    """Sums with one `count`, from numbers or from arrays of them.

    Each phase counts its own elements, so it gives its means. `train_loss` is the sum of the phases' losses, and a name
    that several of them log is the mean of theirs.
    """
    if phases[0].number is None:
        return dict(sums)
    losses, others = [], defaultdict(list)
    logged = {name.partition("/")[2] for name in sums}
    with np.errstate(all="ignore"):
        for phase in phases:
            own = {name.removeprefix(phase.prefix): x for name, x in sums.items() if name.startswith(phase.prefix)}
            count, title = np.maximum(own.pop("count"), 1), _title(phase, logged)
            losses.append(own.pop("train_loss") / count)
            if not is_reserved(title):
                others[title].append(losses[-1])
            for name, total in own.items():
                others[f"{title}_{name}" if name == GRADIENT_NORM else name].append(total / count)
        means = {name: sum(values) / len(values) for name, values in others.items()}
        return {"count": np.ones_like(losses[0]), "train_loss": sum(losses), **means}


def _title(phase: PhaseSpec, logged: Collection[str]) -> str:
    """The name of a phase's loss in the log, where a metric or a logged figure keeps its own."""
    name = phase.method if phase.loss.name == "model" else phase.loss.name
    is_taken = name in (*logged, *CLASS_METRICS, *VALUE_METRICS, "perplexity") or TOP_K.fullmatch(name)
    return f"{name}_loss" if is_taken and not is_reserved(name) else name
