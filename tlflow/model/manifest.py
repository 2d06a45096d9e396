"""What staging a model has learnt about it, in a form that is cached with its programs and stored with its runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tlflow.base.adapters import Adapter
from tlflow.base.dtypes import DType
from tlflow.base.errors import did_you_mean
from tlflow.base.formats import format_for, parts_of
from tlflow.compiler import TensorSpec
from tlflow.data.config import SettingError


class Stored(NamedTuple):
    """A parameter or a buffer."""

    shape: Sequence[int]
    dtype: str  # NumPy's name for it
    role: str  # `weight` for a parameter, else `buffer`
    frozen: bool


@dataclass(frozen=True)
class Manifest:
    struct: str
    sources: list[str]  # the user's TL files, the config's own first
    tensors: dict[str, Stored]  # by dotted path
    ties: dict[str, str]  # from each further path of a tied tensor to its first
    inputs: Sequence[str] = ()  # the files that `new` reads, by the names that it gives
    adapters: Sequence[Adapter] = ()
    format: str = "f32"  # of the frozen matrices
    optimizer_sources: dict[str, list[str]] = field(default_factory=dict)  # as `sources`, by the config key of each

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, plain: Mapping[str, Any]) -> Manifest:
        tensors = {path: Stored(*fields) for path, fields in plain["tensors"].items()}
        adapters = [Adapter(*fields) for fields in plain.get("adapters", ())]
        inputs, format = plain.get("inputs", ()), plain.get("format", "f32")
        optimizers = plain.get("optimizer_sources", {})
        return cls(plain["struct"], plain["sources"], tensors, plain["ties"], inputs, adapters, format, optimizers)

    def state_name(self, path: str) -> str:
        """What programs and checkpoints call a tensor. The optimiser's are named alike, as in `average/PATH`."""
        return f"{self.tensors[path].role}/{path}"

    @property
    def specs(self) -> dict[str, TensorSpec]:
        """Every tensor as files have it, by its state name."""
        return {
            self.state_name(path): TensorSpec(tuple(x.shape), np.dtype(x.dtype)) for path, x in self.tensors.items()
        }

    @cached_property
    def narrow(self) -> dict[str, str]:
        """The format of each matrix that is not held as f32, by its state name."""
        adapters = set(self.factors)
        formats = {
            self.state_name(path): format_for(x.shape, self.format)
            for path, x in self.tensors.items()
            if x.frozen and (x.role, x.dtype) == ("weight", "float32") and path not in adapters
        }
        return {name: format for name, format in formats.items() if format != "f32"}

    @property
    def held(self) -> dict[str, TensorSpec]:
        """The arrays that programs read. A narrow matrix is some parts, each named `STATE_NAME/PART`."""
        specs = self.specs
        for name, format in self.narrow.items():
            for part, (shape, dtype) in parts_of(specs.pop(name).sized({}), format).items():
                specs[f"{name}/{part}"] = TensorSpec(shape, DType[dtype].storage)
        return specs

    @property
    def weights(self) -> list[str]:
        return [path for path, tensor in self.tensors.items() if tensor.role == "weight"]

    @property
    def trained(self) -> list[str]:
        return [path for path in self.weights if not self.tensors[path].frozen]

    @property
    def frozen(self) -> list[str]:
        return [path for path, tensor in self.tensors.items() if tensor.frozen]

    @property
    def factors(self) -> list[str]:
        """The adapters' tensors."""
        return [path for adapter in self.adapters for path in (adapter.down, adapter.up)]

    def without_adapters(self) -> Manifest:
        factors = set(self.factors)
        return replace(self, tensors={path: x for path, x in self.tensors.items() if path not in factors}, adapters=())

    def count(self, paths: Iterable[str]) -> int:
        return sum(prod(self.tensors[path].shape) for path in paths)

    def names(self, path: str) -> list[str]:
        """Every path that leads to a tensor."""
        return [path, *(alias for alias, first in self.ties.items() if first == path)]


def matching(patterns: Iterable[str], paths: Iterable[str], ties: Mapping[str, str], key: str) -> set[str]:
    """The paths that the patterns of a config key select, under any of their names. Each must select something."""
    first_path = {path: path for path in paths}
    first_path |= {alias: first for alias, first in ties.items() if first in first_path}
    selected: set[str] = set()
    for pattern in patterns:
        found = {path for name, path in first_path.items() if fnmatchcase(name, pattern)}
        if not found:
            fields = dict.fromkeys(f"{name.partition('.')[0]}.*" if "." in name else name for name in first_path)
            hint = did_you_mean(pattern, [*fields, *first_path]) or f"; the model has {', '.join([*fields][:12])}"
            raise SettingError(key, f"has the pattern `{pattern}`, which matches nothing{hint}")
        selected |= found
    return selected
