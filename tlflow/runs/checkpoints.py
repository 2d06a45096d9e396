"""The `checkpoints` folder of a run: atomic, checksummed, versioned and rotated safetensors files.

`step-N.safetensors` holds every tensor that training changes, and the progress as metadata. Tensors that never change
are in `frozen-CRC.safetensors`, which is written once and named by each checkpoint that needs it. Those that
`model.pretrained` gives are not saved at all.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.base.files import PARTIAL, explained
from tlflow.base.tensorfile import CHECKSUM, StoredTensor, TensorFile, as_numbers, checksum_holds, crc_of, write_tensors
from tlflow.compiler import TensorSpec
from tlflow.config import Config
from tlflow.model.manifest import Manifest
from tlflow.model.pretrained.weights import StartingWeights
from tlflow.runs.progress import Progress

FORMAT = 1

_NAME = re.compile(r"step-([0-9]+)\.safetensors")


class DamagedCheckpoint(TlflowError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"the checkpoint {path} is damaged: its checksum does not match")
        self.path = path


class NotFinite(TlflowError):
    """Training has reached a NaN or an infinity, in that step or an earlier one."""

    def __init__(self, message: str, step: int) -> None:
        super().__init__(message)
        self.step = step


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose checksums hold."""

    path: Path
    progress: Progress
    tensors: dict[str, TensorFile]  # the file that holds each

    @classmethod
    def open(cls, path: Path) -> Checkpoint:
        if not checksum_holds(path):
            raise DamagedCheckpoint(path)
        files = [TensorFile(path)]
        metadata = files[0].metadata
        if "progress" not in metadata:
            raise DamagedCheckpoint(path)
        if (stored_format := int(metadata["tlflow_checkpoint"])) > FORMAT:
            raise TlflowError(
                f"this checkpoint has format {stored_format}; upgrade tlflow to read it", Place(str(path))
            )
        if "frozen" in metadata:
            frozen = path.with_name(metadata["frozen"])
            if not checksum_holds(frozen):
                raise TlflowError(f"{frozen}, which holds the frozen weights, is damaged: its checksum does not match")
            files.append(TensorFile(frozen))
        tensors = {name: file for file in files for name in file.shapes if name != CHECKSUM}
        return cls(path, Progress(**json.loads(metadata["progress"])), tensors)

    def stored(self, name: str, spec: TensorSpec) -> StoredTensor:
        file, shape = self.tensors.get(name), spec.sized({})
        if file is None or not file.fits(name, shape, spec.dtype.name):
            found = f"has the shape {list(file.shapes[name])} here" if file else "is not here"
            message = f"the model needs `{name.partition('/')[2]}` of shape {list(shape)}, which {found}"
            raise TlflowError(message, Place(str(self.path)))
        return StoredTensor(file, name)

    def stored_model(self, config: Config, manifest: Manifest) -> dict[str, StoredTensor]:
        """Every tensor of the model, by state name: here, or else in `model.pretrained`."""
        specs, published = manifest.specs, {}
        if config.model.pretrained and specs.keys() - self.tensors.keys():
            published = StartingWeights.of(config, manifest).stored()
        own = [name for name in specs if name in self.tensors or name not in published]
        return published | {name: self.stored(name, specs[name]) for name in own}

    def averages(self, manifest: Manifest) -> dict[str, StoredTensor]:
        """The moving averages, by the state names of the weights that they stand in for."""
        specs, averages = manifest.specs, {manifest.state_name(path): f"average/{path}" for path in manifest.weights}
        return {name: self.stored(x, specs[name]) for name, x in averages.items() if x in self.tensors}


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._frozen_file: Path | None = None

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}.safetensors"

    def steps(self) -> list[int]:
        """Oldest first."""
        return sorted(int(found[1]) for path in self.folder.glob("step-*") if (found := _NAME.fullmatch(path.name)))

    def choose(self, choice: str | None = None) -> Checkpoint:
        """`best`, `last` or a file. By default the best where there is one, else the last."""
        if choice not in (None, "best", "last"):
            assert choice is not None
            return _open_named(self.folder / choice if os.path.isfile(self.folder / choice) else Path(choice))
        steps = self.steps()
        if not steps:
            raise TlflowError(f"{self.folder.parent} has no checkpoint yet")
        try:
            last = Checkpoint.open(self.path(steps[-1]))
            best_step = last.progress.best_step
            if choice == "best" and best_step is None:
                raise TlflowError("this run has no best checkpoint, because it has not been validated; use `last`")
            if choice == "last" or best_step is None or best_step == steps[-1]:
                return last
            return Checkpoint.open(self.path(best_step))
        except DamagedCheckpoint as error:
            others = [self.path(step).name for step in steps if self.path(step) != error.path]
            error.notes += [f"choose another with --checkpoint: {', '.join(others)}"] if others else []
            raise

    def newest_whole(self) -> tuple[Checkpoint | None, list[Path]]:
        """The checkpoint to resume from, and the damaged ones that are newer."""
        damaged: list[Path] = []
        for step in reversed(self.steps()):
            try:
                return Checkpoint.open(self.path(step)), damaged
            except DamagedCheckpoint as error:
                damaged.append(error.path)
        return None, damaged

    def set_aside(self, damaged: Collection[Path]) -> None:
        """Take damaged files out of the rotation, and delete what a killed save left behind."""
        with explained(f"cannot tidy {self.folder}"):
            for path in damaged:
                path.replace(path.with_name(path.name + ".damaged"))
            for path in self.folder.glob(f"*{PARTIAL}"):
                path.unlink()

    def save(self, tensors: Mapping[str, Array], frozen: Mapping[str, Array], progress: Progress, keep: int) -> None:
        """Write a checkpoint, and only then delete those beyond the `keep` newest and the best."""
        if name := first_not_finite(tensors):
            *role, path = name.split("/")
            message = f"the {' '.join(role).replace('_', ' ')} `{path}` is not finite after step {progress.step}"
            raise NotFinite(message, progress.step)
        metadata = {"tlflow_checkpoint": str(FORMAT), "progress": json.dumps(vars(progress))}
        if frozen:
            metadata["frozen"] = self._save_frozen(frozen).name
        write_tensors(self.path(progress.step), tensors, metadata, checksum=True)
        for step in self.steps()[:-keep]:
            if step != progress.best_step:
                with explained(f"cannot delete {self.path(step)}"):
                    self.path(step).unlink()

    def _save_frozen(self, frozen: Mapping[str, Array]) -> Path:
        if self._frozen_file is None:
            crc = crc_of(piece for name in sorted(frozen) for piece in (name.encode(), frozen[name]))
            path = self.folder / f"frozen-{crc:08x}.safetensors"
            if not path.exists():
                write_tensors(path, frozen, {"tlflow_checkpoint": str(FORMAT)}, checksum=True)
            self._frozen_file = path
        return self._frozen_file


def _open_named(path: Path) -> Checkpoint:
    try:
        return Checkpoint.open(path)
    except DamagedCheckpoint:
        if _NAME.match(path.name):
            raise
    notes = ["exported weights go into `model.init_from`; with `train.steps=0` that makes a run of them"]
    raise TlflowError(f"{path} is not a checkpoint of tlflow, or is damaged", notes=notes)


def first_not_finite(tensors: Mapping[str, Array]) -> str | None:
    """Buffers aside, which may hold an infinity on purpose, as a mask does."""
    for name, stored in tensors.items():
        tensor = as_numbers(stored)
        if tensor.dtype.kind in "fc" and tensor.size:
            parts = tensor.reshape(-1).view(tensor.real.dtype)
            extremes = [parts.min(), parts.max()]  # a NaN shows in both, and neither needs a temporary
            if np.isnan(extremes).any() if name.startswith("buffer/") else not np.isfinite(extremes).all():
                return name
    return None
