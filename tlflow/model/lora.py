"""`model.lora`: which layers get adapters, and which tensors are then trained."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from tlflow.config.schema import LoraConfig
from tlflow.data.config import SettingError
from tlflow.model.manifest import matching

if TYPE_CHECKING:
    from tlflow.lang.model import LoadedModel

_MOST_LISTED = 12


@dataclass(frozen=True)
class LoraSpec:
    settings: LoraConfig
    new: tuple[str, ...]  # patterns of the tensors that the starting weights do not give, such as a new head's

    def apply(self, model: LoadedModel) -> set[str]:
        """Add the adapters. Returns the paths of the tensors to train: theirs, and the new ones."""
        new = matching(self.new, model.tensors, model.ties, "model.init_skip")
        # A new layer is trained whole, and PEFT has no form for an adapter that two layers share.
        unfit = {*new, *model.ties, *model.ties.values()}
        layers = [path for path in model.linear_layers if f"{path}.weight".lstrip(".") not in unfit]
        if not layers:
            message = f"needs a Linear layer that is neither new nor tied, and `{model.name}` has none"
            raise SettingError("model.lora", message)
        if not self.settings.match:
            raise SettingError("model.lora.match", "needs a pattern")
        chosen = {path for pattern in self.settings.match for path in _matched(pattern, layers)}
        return new | model.adapt([path for path in layers if path in chosen], self.settings.rank, self.settings.scale)


def _matched(pattern: str, layers: list[str]) -> list[str]:
    if found := [path for path in layers if fnmatchcase(path, pattern)]:
        return found
    if near := [path for path in layers if path.endswith(f".{pattern}")]:
        raise SettingError("model.lora.match", f"takes whole paths, such as `{near[0]}`; write `*.{pattern}`")
    kinds = list(dict.fromkeys(f"*.{path.rpartition('.')[2]}" if "." in path else path for path in layers))
    message = f"has the pattern `{pattern}`, which matches no Linear layer that is neither new nor tied"
    raise SettingError("model.lora.match", f"{message}; those are {', '.join(kinds[:_MOST_LISTED])}")
