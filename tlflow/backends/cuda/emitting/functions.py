"""The functions that a CPU takes from libm, which a GPU does not have. They work in f64, on scalars.

Each reduces its argument exactly, with fused multiply-adds, and sums a Taylor series. Results are within a few units
in the last place, and NaN and the infinities behave as in libm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import reduce

from tlflow.backends.llvm.builder import Operand, Register
from tlflow.backends.llvm.transcendental import ROUNDER, atan2, power

_LN2_HIGH = 2977044471 / 2**32  # has few bits, so that its products with exponents are exact
_LN2_LOW = 1.9082149292705877e-10
_HALF_PI = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_LARGEST_ANGLE = 2.0**48  # beyond it an angle counts as zero
_ERF_TERMS = 110


def _fma(x: Register, y: Operand, z: Operand) -> Register:
    return x.multiply_add(y, z)


def _series(x: Register, coefficients: Iterable[float]) -> Register:
    """Lowest power first."""
    *others, last = coefficients
    return reduce(lambda total, c: _fma(x, total, c), reversed(others), x.builder.constant(last, x.type))


def _magnitude(x: Register) -> Register:
    return x.builder.intrinsic("fabs", x)


def _signed(x: Register, like: Register) -> Register:
    return x.builder.intrinsic("copysign", x, like)


def _at_most(x: Register, limit: float) -> Register:
    """NaN passes through."""
    return x.builder.select(x > limit, limit, x)


def _nearest_multiple(x: Register, unit: float) -> tuple[Register, Register]:
    """As a float and as an integer."""
    shifted = _fma(x, 1 / unit, ROUNDER)
    return shifted - ROUNDER, shifted.convert("bitcast", "i64").resized("i32")


def _reduce_exponent(x: Register, tail: Operand = 0) -> tuple[Register, Register, Register]:
    """`(p, s, t)` with `exp(x + tail) = (1 + p) * s * t`. Two powers of two span all results, with 0 and infinity."""
    x = x.builder.select(x < -750, -750, _at_most(x, 710))
    n, exponent = _nearest_multiple(x, math.log(2))
    r = _fma(n, -_LN2_HIGH, x) + _fma(n, -_LN2_LOW, tail)
    halves = exponent >> 1, exponent - (exponent >> 1)
    s, t = (((half + 1023).resized("i64") << 52).convert("bitcast", "double") for half in halves)
    return _fma(r * r, _series(r, (1 / math.factorial(k) for k in range(2, 14))), r), s, t


def exp(x: Register, tail: Operand = 0) -> Register:
    p, s, t = _reduce_exponent(x, tail)
    return _fma(p, s, s) * t


def expm1(x: Register) -> Register:
    p, s, t = _reduce_exponent(x)
    return x.builder.select(x > 700, _fma(p, s, s) * t, _fma(p, s * t, s * t - 1))


def _logarithm(x: Register) -> tuple[Register, Register]:
    """With what rounding took from it, which a power needs. `log(m) = 2 * atanh((m - 1) / (m + 1))`."""
    b = x.builder
    is_denormal = x < 2.0**-1022
    bits = b.select(is_denormal, x * 2.0**54, x).convert("bitcast", "i64")
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    m = (bits - (exponent << 52)).convert("bitcast", "double")
    n = (exponent - b.select(is_denormal, 54, 0)).resized("i32").convert("sitofp", "double")
    s = (m - 1) / (m + 1)
    lost = (_fma(0 - s, m + 1, m - 1) - s * (m - ((m + 1) - 1))) / (m + 1)
    rest = s * s * s * _series(s * s, (2 / k for k in range(3, 27, 2))) + _fma(n, _LN2_LOW, lost * 2)
    rough = _fma(n, _LN2_HIGH, s + s)
    rest = _fma(n, _LN2_HIGH, 0 - rough) + (s + s) + rest
    result = rough + rest
    special = b.select(x.equals(0), -math.inf, b.select(x < 0, math.nan, x))
    return b.select((x > 0) & (x < math.inf), result, special), rough - result + rest


def log(x: Register) -> Register:
    return _logarithm(x)[0]


def log1p(x: Register) -> Register:
    u = x + 1
    return log(u) + x.builder.select((u > 0) & (u < math.inf), (x - (u - 1)) / u, 0)


def _positive_power(x: Register, y: Register) -> Register:
    high, low = _logarithm(x)
    product = y * high
    return exp(product, x.builder.select(_magnitude(product) < 750, _fma(y, low, _fma(y, high, 0 - product)), 0))


def tanh(x: Register) -> Register:
    t = expm1(_at_most(_magnitude(x), 20) * 2)
    return _signed(t / (t + 2), x)


def erf(x: Register) -> Register:
    """By the series for `erf(x) * exp(x^2)`, whose terms never cancel."""
    b, z = x.builder, _at_most(_magnitude(x), 6)
    square = z * z
    with b.loop(0, _ERF_TERMS, carried=[b.constant(1, x.type)]) as loop:
        odd = (2 * _ERF_TERMS + 1 - loop.index * 2).convert("sitofp", "double")
        loop.carried = [_fma(square * 2 / odd, loop.carried[0], 1)]
    result = z * loop.carried[0] * exp(0 - square) * (2 / math.sqrt(math.pi))
    return _signed(b.select(z.equals(6), 1, _at_most(result, 1)), x)


def _sine(x: Register, quarter_turns: int) -> Register:
    b = x.builder
    x = b.select(_magnitude(x) < _LARGEST_ANGLE, x, x * 0)
    n, quadrant = _nearest_multiple(x, math.pi / 2)
    r = reduce(lambda rest, part: _fma(n, -part, rest), _HALF_PI, x)
    cosine, sine = (_series(r * r, ((-1) ** k / math.factorial(2 * k + odd) for k in range(10))) for odd in (0, 1))
    quadrant += quarter_turns
    result = b.select((quadrant & 1).equals(0), r * sine, cosine)
    return b.select((quadrant & 2).equals(0), result, 0 - result)


def _arctangent(ratio: Register) -> Register:
    b, is_far = ratio.builder, ratio > math.tan(math.pi / 8)
    z = b.select(is_far, (ratio - 1) / (ratio + 1), ratio)
    angle = z * _series(z * z, ((-1) ** k / (2 * k + 1) for k in range(21)))
    return b.select(is_far, angle + math.pi / 4, angle)


# By the names under which the shared arithmetic calls them.
LIBM: dict[str, Callable[..., Register]] = {
    "llvm.exp": exp,
    "llvm.log": log,
    "llvm.pow": lambda x, y: power(x, y, _positive_power),
    "llvm.tanh": tanh,
    "llvm.sin": lambda x: _sine(x, 0),
    "llvm.cos": lambda x: _sine(x, 1),
    "llvm.atan2": lambda y, x: atan2(y, x, _arctangent),
    "expm1": expm1,
    "log1p": log1p,
    "erf": erf,
}
