"""A trained model as plain values, which need no run folder. A published one is known by its address."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from tlflow.base.errors import TlflowError
from tlflow.infer.published import Published
from tlflow.infer.trained import TrainedModel
from tlflow.model.decision import Decision
from tlflow.runs.bundle import bundled, unbundled

FORMAT = 1


def packed(model: TrainedModel) -> dict[str, Any]:
    state: dict[str, Any] = {"format": FORMAT, "name": model.run.name, "weights": model.chosen_weights}
    if isinstance(model.run, Published):
        return state | {"pretrained": model.run.config.model.pretrained}
    assert model.checkpoint is not None
    decision = model.decision.positive, model.decision.threshold
    chosen = {"checkpoint": model.checkpoint.path.name, "raw": not model.is_averaged, "decision": decision}
    return state | chosen | {"files": bundled(model.run, model.checkpoint)}


def unpacked(state: dict[str, Any]) -> TrainedModel:
    if state["format"] > FORMAT:
        raise TlflowError(f"this pickle has format {state['format']}; upgrade tlflow to read it")
    weights = state["weights"]
    if "pretrained" in state:
        return TrainedModel(Published(state["pretrained"], [f"model.weights={weights or 'f32'}"]), weights=weights)
    run = unbundled(state["files"], Path(tempfile.mkdtemp(prefix="tlflow-")))
    weakref.finalize(run, _remove, run.folder, os.getpid())
    run.name = state["name"]
    model = TrainedModel(run, state["checkpoint"], state["raw"], weights=weights)
    model.decision = Decision(*state["decision"])
    return model


def _remove(folder: Path, owner: int) -> None:
    """A forked worker shares the folder, and must leave it."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
