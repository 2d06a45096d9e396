"""A model's starting weights, from `model.pretrained` or `model.init_from`, matched by dotted path."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.base.observer import Observer
from tlflow.base.tensorfile import StoredTensor, TensorFile, as_numbers
from tlflow.config import Config, ModelConfig
from tlflow.data import SettingError, fetch, hub
from tlflow.data.fetch import CHECKSUM
from tlflow.model.manifest import Manifest, matching
from tlflow.model.pretrained.families import blueprint_of
from tlflow.model.pretrained.repository import Repository

_MOST_LISTED = 8
_IGNORED = "num_batches_tracked"


class StartingWeights:
    """The tensors that files supply. Unless it is skipped or an adapter, each of the model's must be there."""

    def __init__(self, config: ModelConfig, manifest: Manifest, stored: Mapping[str, StoredTensor] | None) -> None:
        self._source = (config.pretrained or config.init_from or "").partition(CHECKSUM)[0]
        self._manifest, self._prefixes = manifest, config.init_rename
        self._entries: dict[str, list[StoredTensor]] = {}  # for each path that the files fill; several if it is tied
        self._unused: list[str] = []
        if stored is None:
            return
        for prefix in self._prefixes:
            matching([f"{prefix}*"], manifest.tensors, manifest.ties, "model.init_rename")
        known = {self._stored_name(path) for path in (*manifest.tensors, *manifest.ties)}
        self._unused = [name for name in sorted(stored) if name not in known and not name.endswith(_IGNORED)]
        skipped = matching(config.init_skip, manifest.tensors, manifest.ties, "model.init_skip")
        skipped |= {path for path in manifest.factors if self._stored_name(path) not in stored}
        for path in manifest.tensors:
            if path not in skipped:
                names = map(self._stored_name, manifest.names(path))
                self._entries[path] = [stored[name] for name in names if name in stored]
        if problems := [problem for path in self._entries if (problem := self._problem(path))]:
            notes = [*shortened(problems), "to leave a tensor as initialised, name it in `model.init_skip`"]
            raise TlflowError(f"{self._source} does not fit the model", notes=notes)

    @classmethod
    def of(cls, config: Config, manifest: Manifest, is_tuned: bool = True) -> StartingWeights:
        """Unless `is_tuned`, the checkpoint is used as it was published, with its own head."""
        model = config.model
        with config.blame("model.pretrained" if model.pretrained else "model.init_from"):
            if model.pretrained:
                repository = Repository(model.pretrained)
                blueprint = blueprint_of(repository, config.data if is_tuned else None)
                return cls(model, manifest, _tensors_in(repository.weights, blueprint.rename, is_published=True))
            if model.init_from:
                return cls(model, manifest, _tensors_in(files_at(model.init_from)))
            for key in ("init_skip", "init_rename"):
                if getattr(model, key):
                    raise SettingError(f"model.{key}", "needs `model.init_from` or `model.pretrained`")
            return cls(model, manifest, None)

    def _stored_name(self, path: str) -> str:
        """Of several prefixes that fit, the longest counts."""
        prefix = max(filter(path.startswith, self._prefixes), key=len, default="")
        return self._prefixes.get(prefix, "") + path.removeprefix(prefix)

    def _problem(self, path: str) -> str | None:
        if not self._entries[path]:
            name = self._stored_name(path)
            prefixed = [key for key in self._unused if key.endswith(f".{name}") or name.endswith(f".{key}")]
            if prefixed:
                return f"`{name}` is missing; the file has `{prefixed[0]}`, which `model.init_rename` can map"
            return f"`{name}` is missing{did_you_mean(name, self._unused[:200])}"
        tensor = self._manifest.tensors[path]
        for file, key, _ in self._entries[path]:
            if not file.fits(key, tensor.shape, tensor.dtype):
                return f"`{key}` is {list(file.shapes[key])} in the file, and {list(tensor.shape)} in the model"
        return None

    def report_unused(self, observer: Observer) -> None:
        if self._unused:
            observer.note("unused", f"in {self._source}: {', '.join(shortened(self._unused))}")

    def stored(self) -> dict[str, StoredTensor]:
        """By state name. A tied tensor that the files hold twice must be the same both times."""
        for first, *others in self._entries.values():
            for other in others:
                if not _are_equal(first.file.mapped(first.key), other.file.mapped(other.key)):
                    message = f"the model ties `{other.key}` to `{first.key}`, but they differ in {other.file.path}"
                    raise TlflowError(message)
        return {self._manifest.state_name(path): entries[0] for path, entries in self._entries.items()}


def _are_equal(a: Array, b: Array) -> bool:
    """The first comparison is enough for nearly every file, and needs no converted copy."""
    return np.array_equal(a, b) or np.array_equal(as_numbers(a), as_numbers(b), equal_nan=True)


def _tensors_in(
    files: Sequence[TensorFile], rename: Callable[[str], str | None] = str, is_published: bool = False
) -> dict[str, StoredTensor]:
    return {
        name: StoredTensor(file, key, is_published) for file in files for key in file.shapes if (name := rename(key))
    }


def files_at(location: str) -> list[TensorFile]:
    address = location.partition(CHECKSUM)[0]
    if Path(address).is_dir() or (address.startswith(hub.SCHEME) and not address.endswith(".safetensors")):
        return Repository(location).weights
    return [TensorFile(fetch(location))]


def shortened(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MOST_LISTED
    return [*lines[:_MOST_LISTED], f"and {more} more"] if more > 1 else list(lines)
