"""`model.init_from`: starting weights from a safetensors file, matched by dotted path."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.base.observer import Observer
from tlflow.base.tensorfile import TensorFile
from tlflow.config import ModelConfig
from tlflow.data import SettingError, fetch
from tlflow.model.manifest import Manifest, matching

_MOST_LISTED = 8
_IGNORED = "num_batches_tracked"


class Pretrained:
    """The tensors that a file supplies. Unless `init_skip` names it, each of the model's must be there."""

    def __init__(self, config: ModelConfig, manifest: Manifest) -> None:
        self._source, self._manifest = config.init_from, manifest
        self._keys: dict[str, list[str]] = {}  # in the file, for each path that it fills
        self._unused: list[str] = []
        if config.init_from is None:
            if config.init_skip:
                raise SettingError("model.init_skip", "needs `model.init_from`")
            return
        self._file = file = TensorFile(fetch(config.init_from, hub_file="model.safetensors"))
        skipped = matching(config.init_skip, manifest.tensors, manifest.ties, "model.init_skip")
        known = {*manifest.tensors, *manifest.ties}
        self._unused = [key for key in sorted(file.shapes) if key not in known and not key.endswith(_IGNORED)]
        for path in manifest.tensors:
            if path not in skipped:
                self._keys[path] = [key for key in manifest.names(path) if key in file.shapes]
        if problems := [problem for path in self._keys if (problem := self._problem(path))]:
            notes = [*shortened(problems), "to leave a tensor as initialised, name it in `model.init_skip`"]
            raise TlflowError(f"{config.init_from} does not fit the model", notes=notes)

    def _problem(self, path: str) -> str | None:
        if not self._keys[path]:
            prefixed = [key for key in self._unused if key.endswith(f".{path}") or path.endswith(f".{key}")]
            hint = f"; the file has `{prefixed[0]}`" if prefixed else did_you_mean(path, self._unused[:200])
            return f"`{path}` is missing{hint}"
        tensor = self._manifest.tensors[path]
        for key in self._keys[path]:
            if not self._file.fits(key, tensor.shape, tensor.dtype):
                return f"`{key}` is {list(self._file.shapes[key])} in the file, and {list(tensor.shape)} in the model"
        return None

    @property
    def is_complete(self) -> bool:
        return len(self._keys) == len(self._manifest.tensors)

    def report_unused(self, observer: Observer) -> None:
        if self._unused:
            observer.note("unused", f"in {self._source}: {', '.join(shortened(self._unused))}")

    def read_into(self, state: Mapping[str, Array]) -> None:
        for path, (first, *others) in self._keys.items():
            target = state[self._manifest.state_name(path)]
            self._file.read_into(first, target)
            for other in others:
                self._file.read_into(other, copy := np.empty_like(target))
                if not np.array_equal(copy, target, equal_nan=True):
                    raise TlflowError(f"the model ties `{other}` to `{first}`, but they differ in {self._file.path}")


def shortened(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MOST_LISTED
    return [*lines[:_MOST_LISTED], f"and {more} more"] if more > 1 else list(lines)
