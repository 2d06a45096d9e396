"""The settings of a compilation."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from tlflow.errors import TlflowError, did_you_mean

# Those that can be switched off, in the order in which they run.
PASSES = (
    "shape-inference",
    "dead-code",
    "constant-folding",
    "algebra",
    "fold-transposes",
    "sort-contractions",
    "split-reductions",
    "common-subexpressions",
    "fusion",
    "last-use",
)


def _disabled_by_environment() -> frozenset[str]:
    return frozenset(os.environ.get("TLFLOW_DISABLE", "").replace(",", " ").split())


def device_problem(name: str) -> str | None:
    """What is wrong with a device's name, as the rest of a sentence about it."""
    if name in ("metal", "mps"):
        return f"is `{name}`, but Apple GPUs are not supported; use `cpu`"
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", name):
        return f"is `auto`, `cpu`, `cuda` or `cuda:N`, not `{name}`{did_you_mean(name, ['auto', 'cpu', 'cuda'])}"
    return None


@dataclass(frozen=True)
class Options:
    target: str = field(default_factory=lambda: os.environ.get("TLFLOW_TARGET") or "native")
    disabled: frozenset[str] = field(default_factory=_disabled_by_environment)
    precision: str = "f32"  # of contractions: or "bf16", or on a GPU "tf32"
    device: str = "cpu"  # or "cuda", or "cuda:N"
    timed: bool = False  # count each stage's clock ticks

    @property
    def gpu(self) -> int | None:
        """The number of the GPU, if the device is one."""
        return int(self.device.partition(":")[2] or 0) if self.device.startswith("cuda") else None

    def __post_init__(self) -> None:
        if problem := device_problem(self.device):
            raise TlflowError(f"the device {problem}")
        for name in sorted(self.disabled.difference(PASSES)):
            raise TlflowError(
                f"there is no pass `{name}`{did_you_mean(name, PASSES)}", notes=[f"known: {', '.join(PASSES)}"]
            )
