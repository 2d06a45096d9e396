"""C's `fmod` as inline code for scalars and vectors. LLVM's `frem` calls libm for each lane, and is inexact on a GPU.

It is long division of the significands. Each step shifts in as many bits as a float holds, and a fused multiply-add
leaves the exact remainder. One step is enough unless the quotient has more bits than that.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tlflow.backends.llvm.builder import IrType, Register


class _Format(NamedTuple):
    element: str
    word: str  # the integer of the same width
    fraction_bits: int
    bias: int

    def split(self, x: Register) -> tuple[Register, Register]:
        """The significand, from 1 up to 2, and the biased exponent of a magnitude."""
        bits = x.convert("bitcast", self.word)
        significand = bits & (1 << self.fraction_bits) - 1 | self.bias << self.fraction_bits
        return significand.convert("bitcast", self.element), bits >> self.fraction_bits

    def power_of_two(self, biased_exponent: Register) -> Register:
        return (biased_exponent << self.fraction_bits).convert("bitcast", self.element)


_FORMATS = {"float": _Format("float", "i32", 23, 127), "double": _Format("double", "i64", 52, 1023)}


def remainder(x: Register, y: Register) -> Register:
    """With the sign of `x`. A denormal divisor leaves zero."""
    b, form = x.builder, _FORMATS[x.type.element]
    x, y = b.alike(x, y)
    dividend, divisor = b.intrinsic("fabs", x), b.intrinsic("fabs", y)
    (rest, high), (modulus, low) = form.split(dividend), form.split(divisor)
    is_defined = (dividend < math.inf) & (divisor > 0)
    gap = b.select(is_defined, high - low, 0)
    widest = gap if gap.type.lanes == 1 else b.call(IrType(form.word), "llvm.vector.reduce.smax", gap)
    with b.loop(0, widest + 1, form.fraction_bits, [rest]) as loop:
        shift = b.intrinsic("smin", b.intrinsic("smax", gap - loop.index, 0), form.fraction_bits)
        loop.carried = [_reduced(loop.carried[0] * form.power_of_two(shift + form.bias), modulus)]
    magnitude = b.select(dividend < divisor, dividend, loop.carried[0] * form.power_of_two(low))
    return b.select(is_defined, b.intrinsic("copysign", magnitude, x), math.nan)


def _reduced(x: Register, modulus: Register) -> Register:
    """The division may round up to a whole number, and then the quotient is one too large."""
    b = x.builder
    rest = b.intrinsic("fma", 0 - b.intrinsic("floor", x / modulus), modulus, x)
    return b.select(rest < 0, rest + modulus, rest)
