"""The settings of a compilation."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from tlflow.backends.devices import backend_for
from tlflow.backends.protocol import Backend
from tlflow.base.errors import TlflowError, did_you_mean

# Those that can be switched off, in the order in which they run.
PASSES = (
    "shape-inference",
    "tiled-attention",
    "constant-folding",
    "algebra",
    "fold-transposes",
    "sort-contractions",
    "dead-code",
    "recurrences",
    "wide-products",
    "winograd",
    "split-reductions",
    "decoding",
    "common-subexpressions",
    "multiply-adds",
    "fusion",
    "row-fusion",
    "packing-ahead",
    "last-use",
)


def _disabled_by_environment() -> frozenset[str]:
    return frozenset(os.environ.get("TLFLOW_DISABLE", "").replace(",", " ").split())


@dataclass(frozen=True)
class Options:
    target: str = field(default_factory=lambda: os.environ.get("TLFLOW_TARGET") or "native")
    disabled: frozenset[str] = field(default_factory=_disabled_by_environment)
    precision: str = "f32"  # of contractions: or "bf16", or on a GPU "tf32"
    device: str = "cpu"  # or "cuda", or "cuda:N"
    timed: bool = False  # count each stage's clock ticks

    @property
    def backend(self) -> Backend:
        return backend_for(self.device)

    def __post_init__(self) -> None:
        for name in sorted(self.disabled.difference(PASSES)):
            raise TlflowError(
                f"there is no pass `{name}`{did_you_mean(name, PASSES)}", notes=[f"known: {', '.join(PASSES)}"]
            )
