"""The run or export that `model.init_from` names: its weights, and the preprocessing that they were trained with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tlflow.base.tensorfile import StoredTensor
from tlflow.config import Config
from tlflow.data import Inheritance, Preprocessing, parse_preprocessing
from tlflow.model.manifest import Manifest
from tlflow.model.pretrained.repository import WEIGHTS
from tlflow.model.pretrained.weights import StartingWeights, files_at
from tlflow.runs.folder import RunFolder

PREPROCESSING_KEY = "preprocessing"  # in an export's metadata


def starting_weights(config: Config, manifest: Manifest) -> StartingWeights:
    """A run folder gives the weights that `tlflow export` would write, unless it holds an export already."""
    run = _run_of(config)
    if run is None or (run.folder / WEIGHTS).is_file():
        return StartingWeights.of(config, manifest)
    with config.blame("model.init_from"):
        checkpoint, theirs = run.checkpoints.choose(), run.manifest
        state = checkpoint.stored_model(run.config, theirs) | checkpoint.averages(theirs)
        stored = {
            name: StoredTensor(*state[theirs.state_name(path)][:2])
            for path in theirs.tensors
            for name in theirs.names(path)
        }
        return StartingWeights(config.model, manifest, stored)


def inheritance_of(config: Config) -> Inheritance | None:
    """None unless the starting weights come from tlflow."""
    if config.model.init_from is None or config.data.refit:
        return None
    with config.blame("model.init_from"):
        if run := _run_of(config):
            shapes = {path: tensor.shape for path, tensor in run.manifest.tensors.items()}
            return _inheritance(run.preprocessing, shapes, config.model.init_skip)
        file, *_ = files_at(config.model.init_from)
        if (text := file.metadata.get(PREPROCESSING_KEY)) is None:
            return Inheritance(None) if "tlflow_export" in file.metadata else None
        return _inheritance(parse_preprocessing(text, file.path), file.shapes, config.model.init_skip)


def _run_of(config: Config) -> RunFolder | None:
    location = config.model.init_from
    return RunFolder.open(Path(location)) if location and RunFolder(Path(location)).exists else None


def _inheritance(earlier: Preprocessing, shapes: Mapping[str, Sequence[int]], skip: Sequence[str]) -> Inheritance:
    """A layer starts afresh if `skip` names every tensor that is as wide as the inputs, or as the outputs."""

    def is_kept(width: int | None, axes: slice) -> bool:
        layers = [name for name, shape in shapes.items() if width in shape[axes]]
        return not layers or not all(any(fnmatchcase(name, pattern) for pattern in skip) for name in layers)

    sizes = earlier.variables()
    inputs = is_kept(sizes.get("vocab") or sizes.get("features"), slice(None))
    return Inheritance(earlier, inputs, targets=is_kept(sizes.get("outputs"), slice(1)))
