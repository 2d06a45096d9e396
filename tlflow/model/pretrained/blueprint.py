"""What a family makes of a checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tlflow.data import DataConfig, Preprocessing
from tlflow.model.pretrained.repository import Repository


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    source: str  # a file in `models/`
    struct: str
    args: Mapping[str, Any]  # of `new`, as in `model.args`: lists are tuples, and `$outputs` and its like may be used
    data: Mapping[str, Any] = field(default_factory=dict)  # defaults for keys of `data:`, such as `tokenizer`
    preprocessing: Callable[[], Preprocessing]  # of its inputs and outputs, where it is used without a run
    batch_size: int = 32  # of its calls there
    rename: Callable[[str], str | None] = str  # from a key in the files to a path in the model, or None to pass it over
    fresh: tuple[str, ...] = ()  # patterns of the tensors that the files do not give, such as a new head's


Family: TypeAlias = Callable[[Repository, DataConfig | None], Blueprint]
"""It is given the data to fine-tune on, or None where the checkpoint is used as it is."""
