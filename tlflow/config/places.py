"""Where each key of a config was written, so that an error can point there."""

from collections.abc import Iterator
from contextlib import contextmanager

from tlflow.base.errors import Place, TlflowError
from tlflow.data.config import SettingError


class Places(dict[str, Place]):
    def of(self, key: str) -> Place | None:
        """Where a dotted key was set, or else the nearest section around it."""
        while key and key not in self:
            key = key.rpartition(".")[0]
        return self.get(key)

    @contextmanager
    def blame(self, key: str) -> Iterator[None]:
        """Give the key's place to any error inside that has none of its own."""
        try:
            yield
        except TlflowError as error:
            error.place = error.place or self.of(error.key if isinstance(error, SettingError) else key)
            raise
