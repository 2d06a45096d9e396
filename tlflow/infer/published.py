"""A published checkpoint where a run is wanted. Nothing is trained, initialised or written."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tlflow.base.errors import TlflowError
from tlflow.base.formats import Format
from tlflow.config import Config, dump_config, load_config, parse_config
from tlflow.data import Location, Split, hub, load_dataset
from tlflow.data.fetch import CHECKSUM
from tlflow.infer.specs import ManifestSpec
from tlflow.model.manifest import Manifest
from tlflow.model.pretrained.families import blueprint_of, with_blueprint
from tlflow.model.pretrained.repository import CONFIG, Repository
from tlflow.runs.folder import RunFolder
from tlflow.training.factory import ProgramFactory

_REPOSITORY = re.compile(r"(?:https://[\w.]+/)?((?!runs/)[\w-]+/[\w.-]+)")  # by its name, or its web page
_LOSSES = {"classes": "cross_entropy", "binary": "binary_cross_entropy", "numbers": "mse", "any": "model"}


class Published:
    """It has a `config`, a `preprocessing` and a `manifest`, as a `RunFolder` does. Every tensor is frozen."""

    def __init__(self, location: str, overrides: Sequence[str] = ()) -> None:
        self.name = location.partition(CHECKSUM)[0]
        blueprint = blueprint_of(Repository(location), None)
        self.preprocessing = blueprint.preprocessing()
        plain = {
            "model": {"pretrained": location if location.startswith(hub.SCHEME) else os.path.abspath(location)},
            "data": {"train": "unused"},
            "device": "cpu",
            "loss": _LOSSES[self.preprocessing.task],
            "train": {"batch_size": blueprint.batch_size},
        }
        config = with_blueprint(parse_config(dump_config(plain), Path(CONFIG), overrides), blueprint)
        # Nobody wrote this config, so an error must not point into it.
        config.places.clear()
        self.config: Config = replace(config, model=replace(config.model, freeze=("*",)))

    @cached_property
    def factory(self) -> ProgramFactory:
        return ProgramFactory(self.config, self.preprocessing)

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.from_json(self.factory.compile(ManifestSpec(self.factory.model)).metadata["manifest"])

    def read(self, source: str) -> Split:
        """Rows to evaluate on. A language model reads any file that it could be fine-tuned on."""
        if self.preprocessing.kind != "text":
            return self.preprocessing.configured(self.config.data).read(source)
        try:
            return load_dataset(replace(self.config.data, train=Location(source)), self.preprocessing.task).train
        except TlflowError as error:
            if "`data.context`" in error.message:
                error.notes.append("here, that is set as `--set data.context=N`")
            raise


def open_run(
    location: str | None, overrides: Sequence[str] = (), weights: Format | None = None
) -> RunFolder | Published:
    """A run folder, by default the newest. An address on the Hub, or a checkpoint's folder, stands for one."""
    if location is not None and _is_published(location):
        return Published(location, [*overrides, f"model.weights={weights or 'f32'}"])  # so that it is staged once
    if location and (name := _REPOSITORY.fullmatch(location)) and not os.path.exists(Path(location).parent):
        raise TlflowError(f"{location} is not a run folder", notes=[f"a model on the Hub is written hf://{name[1]}"])
    run = RunFolder.open(None if location is None else Path(location))
    run.config = load_config(run.folder, overrides)
    return run


def _is_published(location: str) -> bool:
    folder = Path(location.partition(CHECKSUM)[0])
    return location.startswith(hub.SCHEME) or (os.path.isfile(folder / CONFIG) and not RunFolder(folder).exists)
