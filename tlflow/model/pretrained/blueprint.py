"""What a family makes of a checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tlflow.data import DataConfig, Preprocessing
from tlflow.model.pretrained.repository import Repository


@dataclass(frozen=True)
class NewHead:
    layer: str  # the path of its last layer, which is always new
    architecture: str | None  # transformers' class for the model with this head, or None in timm
    hidden: str | None = None  # the path of a layer before that, if the checkpoint lacks it
    key: Callable[[str], str] = str  # from a path in the model to the key that this class reads

    @property
    def patterns(self) -> list[str]:
        """Of the tensors that the files do not give."""
        return [f"{path}.*" for path in (self.hidden, self.layer) if path]


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    source: str  # a file in `models/`
    struct: str
    args: Mapping[str, Any]  # of `new`, as in `model.args`: lists are tuples, and `$outputs` and its like may be used
    data: Mapping[str, Any] = field(default_factory=dict)  # defaults for keys of `data:`, such as `tokenizer`
    preprocessing: Callable[[], Preprocessing]  # of its inputs and outputs, where it is used without a run
    batch_size: int = 32  # of its calls there
    rename: Callable[[str], str | None] = str  # from a key in the files to a path in the model, or None to pass it over
    head: NewHead | None = None  # where it is fine-tuned to predict the data's classes or numbers


Family: TypeAlias = Callable[[Repository, DataConfig | None], Blueprint]
"""It is given the data to fine-tune on, or None where the checkpoint is used as it is."""
