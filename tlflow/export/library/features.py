"""The test, at a library's first call, of whether the processor has the instructions that its kernels use."""

from __future__ import annotations

from typing import NamedTuple

from tlflow.backends.cpu.targets import Cpu
from tlflow.backends.llvm.builder import I1, I32, I64, Builder, IrType

_EAX, _EBX, _ECX = range(3)


class _Level(NamedTuple):
    flags: dict[tuple[int, int, int], tuple[int, ...]]  # by CPUID's leaf, subleaf and register, the bits to be set
    saved: int  # the bits of XCR0


_V3 = _Level(
    {
        # SSE3, SSSE3, FMA, CMPXCHG16B, SSE4.1, SSE4.2, MOVBE, POPCNT, XSAVE, OSXSAVE, AVX, F16C
        (1, 0, _ECX): (0, 9, 12, 13, 19, 20, 22, 23, 26, 27, 28, 29),
        (7, 0, _EBX): (3, 5, 8),  # BMI, AVX2, BMI2
        (0x80000001, 0, _ECX): (0, 5),  # LAHF, LZCNT
    },
    0x06,
)
_V4 = _Level({(7, 0, _EBX): (16, 17, 28, 30, 31)}, 0xE0)  # AVX-512 F, DQ, CD, BW, VL
_BF16 = _Level({(7, 1, _EAX): (5,)}, 0)

_LEVELS = {"neon": (), "generic": (), "avx2": (_V3,), "avx512": (_V3, _V4), "avx512bf16": (_V3, _V4, _BF16)}


def is_optional(cpu: Cpu) -> bool:
    """Whether some processors of its architecture lack it."""
    return bool(_LEVELS[cpu.target.name])


def feature_test(cpu: Cpu) -> str:
    """Defines `i1 @tl.is_runnable()`. It remembers a yes, since CPUID is slow in a virtual machine."""
    b, levels = Builder(), _LEVELS[cpu.target.name]
    b.leave_if(b.emit(IrType("i8"), "load atomic i8, ptr @tl.has_run monotonic, align 1").equals(1), "i1 true")
    for level in levels:
        for place, bits in level.flags.items():
            arguments = [b.constant(number, I32) for number in (*place, sum(1 << bit for bit in bits))]
            b.leave_if(b.call(I1, "tl.has_bits", *arguments).equals(0), "i1 false")
    saved = sum(level.saved for level in levels)
    b.leave_if((b.call(I64, "tl.saved_registers") & saved) < saved, "i1 false")
    b.do("store atomic i8 1, ptr @tl.has_run monotonic, align 1")
    b.do("ret i1 true")
    return "@tl.has_run = internal global i8 0\n\n" + b.text("internal i1 @tl.is_runnable() nounwind")
