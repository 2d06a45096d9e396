"""f32 functions as inline vector code, since LLVM would call libm once for each lane.

Scalars take the same code, so that a result does not depend on how its kernel is vectorised.

The coefficients are minimax fits on the stated ranges, lowest power first. Results are within a few units in the
last place; NaN and the infinities behave as in libm, and what would be denormal is zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tlflow.backends.llvm.builder import I1, Register

# (expm1(r) - r) / r^2 for |r| <= ln(2) / 2
_EXPM1 = (0.500000006, 0.16666543, 0.0416662821, 0.00836658237, 0.0013946448)
# (log1p(f) - f) / f^2 for 1 + f from sqrt(1/2) to sqrt(2)
_LOG1P = (
    -0.499999891,
    0.333333084,
    -0.250015236,
    0.200030095,
    -0.166111048,
    0.141635789,
    -0.132093263,
    0.13004248,
    -0.0782119766,
)
# tanh(x) / x as a ratio of polynomials in x^2, for |x| <= 9
_TANH = (
    (0.999999979, 0.133810251, 0.00349558756, 2.06090743e-05, 1.33546524e-08),
    (1, 0.467143407, 0.0258769799, 0.000328563395, 7.77655418e-07),
)
# erf(x) / x likewise, for |x| <= 4
_ERF = (
    (1.12837914, 0.193545871, 0.0531018598, 0.00388338146, 0.000284567227, 1.98678201e-06),
    (1, 0.504858118, 0.115350341, 0.0152073246, 0.0011855812, 3.74202418e-05),
)
# (atan(z) - z) / z^3 in z^2, for |z| <= 1
_ATAN = (
    -0.333331527,
    0.199937728,
    -0.142110551,
    0.106660037,
    -0.0755221217,
    0.0432118343,
    -0.0163679108,
    0.00292068769,
)
# log2((1 + s) / (1 - s)) / s by Taylor's series in s^2, for |s| <= 0.172, and 2^r by that in r, for |r| <= 1 / 2
_LOG2 = tuple(2 / math.log(2) / k for k in range(1, 13, 2))
_EXP2 = tuple(math.log(2) ** k / math.factorial(k) for k in range(9))
_LN2_HIGH = 355 / 512  # has few bits, so that its products with exponents are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_SQRT_HALF_BITS = 0x3F3504F3
# sin(r) / r by Taylor's series in r^2, for |r| <= pi / 2
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7))
_PI_HIGH = round(math.pi * 2**28) / 2**28  # likewise exact in products with the half turns of an angle
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)  # the sine is what `math.pi` lacks
_LARGEST_ANGLE = 2.0**20
ROUNDER = 1.5 * 2**52  # adding it rounds an f64 to an integer, which lands in the low bits


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    total = x.multiply_add(coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = total.multiply_add(x, coefficient)
    return total


def _clamp(x: Register, low: float, high: float) -> Register:
    """NaN passes through."""
    x = x.builder.select(x < low, low, x)
    return x.builder.select(x > high, high, x)


def _reduce_exponent(x: Register) -> tuple[Register, Register]:
    """`(h, p)` with `exp(x) = 2 * h * (1 + p)`. Half the power of two spans all results, with 0 and infinity."""
    x = _clamp(x, -87.5, 89.5)
    rounder = 1.5 * 2**23 + 126  # adding it leaves the biased exponent in the low bits
    shifted = x.multiply_add(math.log2(math.e), rounder)
    n = shifted - rounder
    r = n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x))
    half = (shifted.convert("bitcast", "i32") << 23).convert("bitcast", "float")
    return half, (r * r).multiply_add(_polynomial(r, _EXPM1), r)


def exp(x: Register) -> Register:
    half, p = _reduce_exponent(x)
    return p.multiply_add(2, 2) * half


def expm1(x: Register) -> Register:
    half, p = _reduce_exponent(x)
    return x.builder.select(x > 88, p.multiply_add(2, 2) * half, half.multiply_add(p, half - 0.5) * 2)


def _reduce_logarithm(x: Register) -> tuple[Register, Register]:
    """`(n, f)` with `x = 2^n * (1 + f)`, and `1 + f` from sqrt(1/2) to sqrt(2)."""
    bits = x.convert("bitcast", "i32")
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    return exponent.convert("sitofp", "float"), (bits - (exponent << 23)).convert("bitcast", "float") - 1


def _or_special_logarithm(x: Register, ordinary: Register) -> Register:
    """What every logarithm gives where `x` is not positive and finite."""
    b = x.builder
    not_positive = b.select(x.equals(0), b.constant(-math.inf, x.type), math.nan)
    return b.select(x > 0, b.select(x < math.inf, ordinary, x), not_positive)


def log(x: Register) -> Register:
    n, f = _reduce_logarithm(x)
    small_terms = (f * f).multiply_add(_polynomial(f, _LOG1P), n * _LN2_LOW)
    return _or_special_logarithm(x, n.multiply_add(_LN2_HIGH, small_terms + f))


def log1p(x: Register) -> Register:
    u = x + 1
    lost = (x - (u - 1)) / u  # what rounding took from the sum, to first order
    return log(u) + x.builder.select((u > 0) & (u < math.inf), lost, 0)


def _positive_power(x: Register, y: Register) -> Register:
    """`2^(y * log2(x))`, worked out in f64, since `y` magnifies the logarithm's error."""
    n, f = _reduce_logarithm(x)
    n, f, y = (z.convert("fpext", "double") for z in (_or_special_logarithm(x, n), f, y))
    s = f / (f + 2)
    exponent = _clamp(y * s.multiply_add(_polynomial(s * s, _LOG2), n), -200, 200)
    rounder = ROUNDER + 1023  # with the bias of an exponent
    shifted = exponent + rounder
    scale = (shifted.convert("bitcast", "i64") << 52).convert("bitcast", "double")
    return (_polynomial(exponent - (shifted - rounder), _EXP2) * scale).convert("fptrunc", "float")


def power(x: Register, y: Register, positive_power: Callable[..., Register] = _positive_power) -> Register:
    """The signs and the special cases, which are the same in every precision."""
    b = x.builder
    magnitude = b.intrinsic("fabs", x)
    result = b.select(magnitude.equals(1) & y.equals(y), 1, positive_power(magnitude, y))
    is_whole, is_even = (b.intrinsic("floor", z).equals(z) for z in (y, y * 0.5))
    fractional = b.select((x < 0) & (x > -math.inf), math.nan, result)
    result = b.select(is_whole, b.select(is_even, result, b.intrinsic("copysign", result, x)), fractional)
    return b.select(y.equals(0) | x.equals(1), 1, result)


def _arctangent(z: Register) -> Register:
    square = z * z
    return (z * square).multiply_add(_polynomial(square, _ATAN), z)


def atan2(y: Register, x: Register, arctangent: Callable[[Register], Register] = _arctangent) -> Register:
    """Mirrors the point into the first octant, so `arctangent` only meets ratios from 0 to 1."""
    b = x.builder
    up, along = b.intrinsic("fabs", y), b.intrinsic("fabs", x)
    is_steep = up > along
    ratio = b.select(is_steep, along, up) / b.select(is_steep, up, along)
    angle = arctangent(b.select(up.equals(along), b.select(up.equals(0), up, 1), ratio))
    angle = b.select(is_steep, math.pi / 2 - angle, angle)
    is_left = x.convert("bitcast", f"i{x.type.bits}") < 0
    return b.intrinsic("copysign", b.select(is_left, math.pi - angle, angle), y)


def _saturating(x: Register, limit: float, ratio: tuple[Sequence[float], Sequence[float]]) -> Register:
    b = x.builder
    square = x * x
    inside = _clamp(x * _polynomial(square, ratio[0]) / _polynomial(square, ratio[1]), -1, 1)
    return b.select(square > limit * limit, b.intrinsic("copysign", 1.0, x), inside)


def tanh(x: Register) -> Register:
    return _saturating(x, 9, _TANH)


def erf(x: Register) -> Register:
    return _saturating(x, 4, _ERF)


def _wave(name: str, x: Register) -> Register:
    """`sin` or `cos`, worked out in f64. A lane with a huge angle is left to libm."""
    b, lead = x.builder, 0.5 if name == "cos" else 0.0
    angle = x.convert("fpext", "double")
    shifted = angle.multiply_add(1 / math.pi, lead) + ROUNDER  # the count of half turns
    n = shifted - ROUNDER - lead
    r = n.multiply_add(-_PI_LOW, n.multiply_add(-_PI_HIGH, angle))
    sine = (r * _polynomial(r * r, _SINE)).convert("fptrunc", "float")
    is_even = (shifted.convert("bitcast", "i64").resized("i32") & 1).equals(0)
    near = b.select(is_even, sine, sine * -1)
    is_huge = b.intrinsic("fabs", x) > _LARGEST_ANGLE
    any_is_huge = b.call(I1, "llvm.vector.reduce.or", is_huge) if x.type.lanes > 1 else is_huge
    with b.when(any_is_huge, [near]) as mended:
        mended.carried = [b.select(is_huge, b.intrinsic(name, x), near)]
    return mended.carried[0]


def sin(x: Register) -> Register:
    return _wave("sin", x)


def cos(x: Register) -> Register:
    return _wave("cos", x)


INLINE: dict[str, Callable[..., Register]] = {
    function.__name__: function for function in (exp, expm1, log, log1p, tanh, erf, sin, cos, power, atan2)
}
