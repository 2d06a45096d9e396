"""The files of a published checkpoint, in a folder or on the Hugging Face Hub."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tlflow.base.errors import Place, TlflowError
from tlflow.base.files import refuse_lfs_pointer
from tlflow.base.tensorfile import TensorFile
from tlflow.data import hub
from tlflow.data.cache import file_digest
from tlflow.data.fetch import CHECKSUM, fetch, require_checksum
from tlflow.model.pretrained.settings import Settings, read_json

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"

# All but the weights. They are fetched together, so they can be looked for beside each other.
_SMALL_FILES = (
    CONFIG,
    INDEX,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "preprocessor_config.json",
    "vocab.txt",
    "added_tokens.json",
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "*_Pooling/config.json",
)


class Repository:
    """The weights are downloaded only when they are asked for. A location may end in `#sha256=DIGEST`."""

    def __init__(self, location: str) -> None:
        self.name, _, self._checksum = location.partition(CHECKSUM)
        self._is_remote = self.name.startswith(hub.SCHEME)
        if self._is_remote:
            self.folder, self._address = hub.download_folder(self.name, _SMALL_FILES)
        elif not Path(self.name).parent.exists():  # as for `owner/name`, or the address of a model's web page
            notes = ["a model on the Hub is written hf://owner/name"]
            raise TlflowError("there is no such folder", Place(self.name), notes)
        else:
            self.folder, self._address = fetch(self.name), self.name
            if not self.folder.is_dir():
                raise TlflowError(f"a checkpoint is a folder, with {CONFIG} and {WEIGHTS}", Place(self.name))

    @cached_property
    def config(self) -> Settings:
        return Settings(read_json(self.file(CONFIG)), self.file(CONFIG))

    @property
    def small_files(self) -> list[str]:
        """The names of those files that tlflow knows, apart from the weights."""
        return [str(file.relative_to(self.folder)) for pattern in _SMALL_FILES for file in self.folder.glob(pattern)]

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def file(self, name: str) -> Path:
        if not self.has(name):
            raise TlflowError(f"this checkpoint has no {name}", Place(self.name))
        refuse_lfs_pointer(self.folder / name)
        return self.folder / name

    def settings(self, name: str) -> Settings:
        """One of its JSON files, which is empty if it is absent."""
        return Settings(read_json(self.file(name)) if self.has(name) else {}, self.folder / name)

    @property
    def pinned(self) -> str:
        """A location that gives these very weights or fails."""
        return f"{self._address}{CHECKSUM}{_digest([file.path for file in self.weights])}"

    @cached_property
    def weights(self) -> list[TensorFile]:
        """One file, or the shards."""
        shards = self.settings(INDEX).section("weight_map")
        names = sorted({shards.get(key, str) for key in shards.values}) or [WEIGHTS]
        if outside := [name for name in names if Path(name).name != name]:
            raise TlflowError(f"the shard `{outside[0]}` is not a file of this folder", Place(str(shards.path)))
        for name in names:
            if self._is_remote and not self.has(name):
                with suppress(hub.NoSuchFile):  # which is explained below
                    hub.download_file(f"{self._address}/{name}")
        if names == [WEIGHTS] and not self.has(WEIGHTS):
            notes = [
                "pickled weights (.bin, .pt) can run code, so they are never read",
                "if you trust them, load the model in transformers, and write it to a folder with `save_pretrained`",
            ]
            raise TlflowError(f"this checkpoint has no {WEIGHTS}", Place(self.name), notes)
        files = [TensorFile(self.file(name)) for name in names]
        if self._checksum:
            require_checksum(_digest([file.path for file in files]), self._checksum, self.name)
        return files


def _digest(paths: Sequence[Path]) -> str:
    """The SHA-256 of one file, or of the shards' digests."""
    digests = [file_digest(path) for path in paths]
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
