"""The instruction sets that the CPU back end knows, and which of them this machine runs."""

from __future__ import annotations

import platform
import sys
from typing import NamedTuple

from tlflow.backends.processor import l2_cache_bytes
from tlflow.base.errors import TlflowError, did_you_mean


class Target(NamedTuple):
    """What decides the shape of a kernel."""

    name: str
    vector_bytes: int
    registers: int  # vector registers that a tile may fill
    l2_bytes: int = 1 << 20  # typical of the level; it sizes blocks, and never changes a result
    has_fma: bool = True
    pairs_bf16: bool = False  # whether one instruction multiplies pairs of bf16 into f32 sums

    @property
    def lanes(self) -> int:
        """Of f32."""
        return self.vector_bytes // 4


class Cpu(NamedTuple):
    target: Target
    architecture: str
    llvm_name: str
    llvm_features: str = ""
    needs: tuple[str, ...] = ()  # as NumPy names them


_LEAST_L2_BYTES, _MOST_L2_BYTES = 256 << 10, 2 << 20  # a virtual machine may report anything
_AVX2 = ("AVX2", "FMA3", "F16C")
_AVX512 = (*_AVX2, "AVX512_SKX")

# The best first. A level is compiled for, and not the exact processor, so that machines of one level agree to the bit.
CPUS = {
    cpu.target.name: cpu
    for cpu in (
        Cpu(
            Target("avx512bf16", 64, 32, pairs_bf16=True),
            "x86_64",
            "x86-64-v4",
            "+avx512bf16",
            (*_AVX512, "AVX512BF16"),
        ),
        Cpu(Target("avx512", 64, 32), "x86_64", "x86-64-v4", "", _AVX512),
        Cpu(Target("avx2", 32, 16, l2_bytes=512 << 10), "x86_64", "x86-64-v3", "", _AVX2),
        Cpu(Target("neon", 16, 32, l2_bytes=512 << 10), "aarch64", "generic", "+neon"),
        Cpu(Target("generic", 16, 15, l2_bytes=256 << 10, has_fma=False), "x86_64", "x86-64"),
    )
}


def host_architecture() -> str:
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(machine := platform.machine().lower(), machine)


def host_triple(architecture: str) -> str:
    return f"{architecture}-apple-macosx11.0" if sys.platform == "darwin" else f"{architecture}-unknown-linux-gnu"


def runnable() -> list[str]:
    """The names of the targets that this machine runs, the best first."""
    from numpy._core._multiarray_umath import __cpu_features__ as features  # type: ignore[import-not-found]

    here = host_architecture()
    return [name for name, cpu in CPUS.items() if cpu.architecture == here and all(features.get(x) for x in cpu.needs)]


def find_cpu(name: str) -> Cpu:
    """`native` has this machine's own cache."""
    if name == "native":
        if not (names := runnable()):
            raise TlflowError(f"tlflow compiles for x86-64 and AArch64, and this machine is {platform.machine()}")
        cpu = CPUS[names[0]]
        l2_bytes = min(max(l2_cache_bytes() or cpu.target.l2_bytes, _LEAST_L2_BYTES), _MOST_L2_BYTES)
        return cpu._replace(target=cpu.target._replace(l2_bytes=l2_bytes))
    if name not in CPUS:
        raise TlflowError(
            f"there is no CPU target `{name}`{did_you_mean(name, CPUS)}", notes=[f"known: {', '.join(CPUS)}"]
        )
    return CPUS[name]
