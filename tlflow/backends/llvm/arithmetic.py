"""The elementwise primitives, on scalars and vectors alike.

In registers a 16-bit float is an f32 and a boolean is one bit; `from_memory` and `to_memory` convert.
"""

from __future__ import annotations

from collections.abc import Sequence

from tlflow import graph as g
from tlflow.backends.llvm.builder import Builder, IrType, Register
from tlflow.backends.llvm.remainder import remainder
from tlflow.backends.llvm.transcendental import INLINE
from tlflow.graph import DType

_OPCODES = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "scaled": "mul",
    "divide": "fdiv",
    "bit_and": "and",
    "bit_or": "or",
    "bit_xor": "xor",
}
_PREDICATES = {  # for floats, signed and unsigned integers
    "equal": ("oeq", "eq", "eq"),
    "not_equal": ("une", "ne", "ne"),
    "less": ("olt", "slt", "ult"),
    "less_equal": ("ole", "sle", "ule"),
}
_INTRINSICS = {
    "power": "pow",
    **{name: name for name in ("sqrt", "floor", "sin", "cos", "atan2", "exp", "log", "tanh")},
}
_LIBM = ("expm1", "log1p", "erf")  # in f64, for which LLVM has no intrinsic

DECLARATIONS = "\n".join(f"declare double @{name}(double) nounwind" for name in _LIBM)


def register_element(dtype: DType) -> str:
    return "i1" if dtype is DType.bool else "float" if dtype.is_half else memory_element(dtype)


def memory_element(dtype: DType) -> str:
    return {DType.f32: "float", DType.f64: "double"}.get(dtype) or f"i{8 * dtype.bytes}"


def apply(op: g.Elementwise, dtype: DType, operands: Sequence[Register]) -> Register:
    """`dtype` is that of the operands."""
    b, name = operands[0].builder, op.name
    x, y = operands[0], operands[-1]
    if name in _OPCODES:
        return b.binary(_OPCODES[name], x, y)
    if name in _PREDICATES:
        return b.compare(_PREDICATES[name][0 if dtype.is_float else 1 if dtype.is_signed else 2], x, y)
    if name in INLINE and dtype is DType.f32:
        return INLINE[name](*operands)
    if name in _INTRINSICS:
        return b.intrinsic(_INTRINSICS[name], *operands)
    if name in _LIBM:
        return _each_lane(name, x)
    match name:
        case "decoded":
            return x
        case "select":
            return b.select(*operands)
        case "multiply_add":
            return b.multiply_add(*operands)
        case "negate":
            return b.emit(x.type, f"fneg {x}") if dtype.is_float else 0 - x
        case "absolute":
            return b.intrinsic("fabs", x) if dtype.is_float else b.select(x < 0, 0 - x, x) if dtype.is_signed else x
        case "maximum" | "minimum" if dtype.is_float:
            x, y = (y, x) if x.name[0] == "%" and y.name[0] != "%" else (x, y)  # a constant needs no test for NaN
            return b.select(b.compare("uno", x, x), x, b.select(x > y if name == "maximum" else x < y, x, y))
        case "maximum" | "minimum":
            return b.intrinsic(("s" if dtype.is_signed else "u") + name[:3], x, y)
        case "log_add_exp":
            gap = b.select(x.equals(y), 0, b.intrinsic("copysign", x - y, -1.0))
            return apply(g.maximum, dtype, operands) + apply(g.log1p, dtype, [apply(g.exp, dtype, [gap])])
        case "pair":
            return _pair(*b.alike(x, y))
        case "dot_pairs":
            words = [z.convert("bitcast", "i32") for z in operands]
            low, high = (
                [z.convert("bitcast", "float") for z in some]
                for some in ([w << 16 for w in words], [w & -0x10000 for w in words])
            )
            return low[0].multiply_add(low[1], high[0] * high[1])
        case "remainder":
            return remainder(x, y)
        case "quotient":
            return _quotient(b, x, y, dtype.is_signed)
        case "shift_left" | "shift_right":
            opcode = "shl" if name == "shift_left" else "ashr" if dtype.is_signed else "lshr"
            return b.binary(opcode, x, y & (x.type.bits - 1))
    raise NotImplementedError(name)


def _pair(low: Register, high: Register) -> Register:
    """Only a target with bf16 instructions gets pairs, so LLVM's own rounding is one instruction."""
    b, lanes = low.builder, low.type.lanes
    both = b.vector([low, high]) if lanes == 1 else b.shuffle(low, high, range(2 * lanes))
    halves = both.convert("fptrunc", "bfloat")
    zipped = b.shuffle(halves, halves, [k // 2 + k % 2 * lanes for k in range(2 * lanes)])
    return b.emit(low.type, f"bitcast {zipped} to {low.type}")


def add_pair_products(total: Register, x: Register, y: Register) -> Register:
    b, halves = total.builder, IrType("bfloat", 2 * total.type.lanes)
    operands = [b.emit(halves, f"bitcast {z} to {halves}") for z in (x, y)]
    return b.call(total.type, "llvm.x86.avx512bf16.dpbf16ps.512", total, *operands)


def sums_of_four(x: Register) -> Register:
    """Neighbours first. Where they are products of 16-bit integers, LLVM finds the processor's dot instruction."""
    b, half = x.builder, x.type.lanes // 2
    pairs = b.shuffle(x, x, range(0, 2 * half, 2)) + b.shuffle(x, x, range(1, 2 * half, 2))
    return b.shuffle(pairs, pairs, range(half // 2)) + b.shuffle(pairs, pairs, range(half // 2, half))


def _each_lane(name: str, x: Register) -> Register:
    b, scalar = x.builder, IrType(x.type.element)
    if x.type.lanes == 1:
        return b.call(scalar, name, x)
    for lane in range(x.type.lanes):
        x = b.emit(x.type, f"insertelement {x}, {b.call(scalar, name, b.shuffle(x, x, [lane]))}, i64 {lane}")
    return x


def _quotient(b: Builder, x: Register, y: Register, signed: bool) -> Register:
    """The processor traps on a divisor of 0, and on the lowest integer over -1."""
    if not signed:
        return b.select(y.equals(0), 0, x // b.select(y.equals(0), 1, y))
    traps = y.equals(0) | y.equals(-1)
    return b.select(traps, x * y, b.binary("sdiv", x, b.select(traps, 1, y)))


def cast(x: Register, source: DType, wanted: DType) -> Register:
    b, element = x.builder, register_element(wanted)
    if wanted is DType.bool:
        return b.compare("une" if source.is_float else "ne", x, 0)
    if not wanted.is_float:
        if not source.is_float:
            return x.resized(element, source.is_signed)
        return b.call(x.type.of(element), "llvm.fptosi.sat" if wanted.is_signed else "llvm.fptoui.sat", x)
    if source.is_float:
        x = x.convert("fpext" if wanted is DType.f64 else "fptrunc", element)
    else:
        x = x.convert("sitofp" if source.is_signed else "uitofp", element)
    return from_memory(to_memory(x, wanted), wanted) if wanted.is_half and wanted is not source else x


def from_memory(x: Register, dtype: DType) -> Register:
    if not dtype.is_half:
        return x.builder.compare("ne", x, 0) if dtype is DType.bool else x
    b, bits = x.builder, x.resized("i32", signed=False)
    if dtype is DType.bf16:
        return (bits << 16).convert("bitcast", "float")
    magnitude = bits & 0x7FFF
    tiny = (magnitude.convert("sitofp", "float") * 2.0**-24).convert("bitcast", "i32")
    moved = b.select(magnitude < 0x7C00, (magnitude << 13) + (112 << 23), (magnitude << 13) | 0x7F800000)
    return (b.select(magnitude < 0x400, tiny, moved) | (bits & 0x8000) << 16).convert("bitcast", "float")


def to_memory(x: Register, dtype: DType) -> Register:
    """16-bit floats round to nearest, and to even on a tie."""
    if not dtype.is_half:
        return x.resized("i8", signed=False) if dtype is DType.bool else x
    b, bits = x.builder, x.convert("bitcast", "i32")
    is_nan = b.compare("uno", x, x)
    if dtype is DType.bf16:
        return b.select(is_nan, 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).resized("i16")
    magnitude = bits & 0x7FFFFFFF
    normal = b.intrinsic("smin", (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13, 0x7C00)
    tiny = (b.intrinsic("fabs", x) + 0.5).convert("bitcast", "i32") & 0x7FF  # the sum's last place is 2^-24
    finite = b.select(magnitude < (113 << 23), tiny, normal)
    return (b.select(is_nan, 0x7E00, finite) | bits >> 16 & 0x8000).resized("i16")
