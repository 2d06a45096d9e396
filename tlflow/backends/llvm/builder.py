"""A small writer of LLVM IR as text, in which scalars and vectors mix freely."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

Operand: TypeAlias = "Register | int | float"


class IrType(NamedTuple):
    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    @property
    def bits(self) -> int:
        return {"float": 32, "double": 64, "ptr": 64}.get(self.element) or int(self.element[1:])

    def of(self, element: str) -> IrType:
        return IrType(element, self.lanes)


I1, I32, I64, POINTER = IrType("i1"), IrType("i32"), IrType("i64"), IrType("ptr")

# No fast-math flag is ever set. Each operation rounds on its own, so an expression has the same bits in every kernel
# that computes it, and NaN and infinity keep their meaning.
_FLOAT_OPCODES = {"add": "fadd", "sub": "fsub", "mul": "fmul"}


class Register:
    """A value. Its operators emit instructions, signed where that matters; numbers take its type."""

    __slots__ = ("builder", "name", "type")

    def __init__(self, builder: Builder, type: IrType, name: str) -> None:
        self.builder, self.type, self.name = builder, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __add__(self, other: Operand) -> Register:
        return self.builder.binary("add", self, other)

    def __sub__(self, other: Operand) -> Register:
        return self.builder.binary("sub", self, other)

    def __rsub__(self, other: Operand) -> Register:
        return self.builder.binary("sub", other, self)

    def __mul__(self, other: Operand) -> Register:
        return self.builder.binary("mul", self, other)

    def __truediv__(self, other: Operand) -> Register:
        return self.builder.binary("fdiv", self, other)

    def __floordiv__(self, other: Operand) -> Register:
        """Of numbers that are not negative."""
        return self.builder.binary("udiv", self, other)

    def __mod__(self, other: Operand) -> Register:
        return self.builder.binary("urem", self, other)

    def __and__(self, other: Operand) -> Register:
        return self.builder.binary("and", self, other)

    def __or__(self, other: Operand) -> Register:
        return self.builder.binary("or", self, other)

    def __lshift__(self, other: Operand) -> Register:
        return self.builder.binary("shl", self, other)

    def __rshift__(self, other: Operand) -> Register:
        return self.builder.binary("ashr", self, other)

    def __lt__(self, other: Operand) -> Register:
        return self.builder.compare("olt" if self.type.is_float else "slt", self, other)

    def __gt__(self, other: Operand) -> Register:
        return self.builder.compare("ogt" if self.type.is_float else "sgt", self, other)

    def __ge__(self, other: Operand) -> Register:
        return self.builder.compare("oge" if self.type.is_float else "sge", self, other)

    def equals(self, other: Operand) -> Register:
        return self.builder.compare("oeq" if self.type.is_float else "eq", self, other)

    def multiply_add(self, factor: Operand, addend: Operand) -> Register:
        return self.builder.multiply_add(self, factor, addend)

    def convert(self, opcode: str, element: str) -> Register:
        wanted = self.type.of(element)
        return self if wanted == self.type else self.builder.emit(wanted, f"{opcode} {self} to {wanted}")

    def resized(self, element: str, signed: bool = True) -> Register:
        """An integer in another width."""
        wider = IrType(element).bits > self.type.bits
        return self.convert(("sext" if signed else "zext") if wider else "trunc", element)

    __radd__ = __add__
    __rmul__ = __mul__


class Scope:
    """A loop or a condition. Inside it, assign the next values to `carried`. After it they are the final ones."""

    index: Register
    carried: list[Register]
    following: Register | None = None  # assign the next index, if it is not one step on


class Builder:
    """The body of one function."""

    def __init__(self, has_fma: bool = True) -> None:
        self.lines = ["entry:"]
        self._has_fma = has_fma
        self._block = "entry"
        self._available: dict[str, Register] = {}  # pure instructions that have run on every path to here

    def text(self, header: str) -> str:
        return "\n".join([f"define {header} {{", *self.lines, "}"])

    def parameter(self, name: str, type: IrType = I64) -> Register:
        return Register(self, type, f"%{name}")

    def symbol(self, name: str) -> Register:
        return Register(self, POINTER, f"@{name}")

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def emit(self, type: IrType, instruction: str) -> Register:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {instruction}")
        return Register(self, type, name)

    def _pure(self, type: IrType, instruction: str) -> Register:
        """Emitted only once. Offsets repeat much of their arithmetic, and LLVM's time goes by the line."""
        if instruction not in self._available:
            self._available[instruction] = self.emit(type, instruction)
        return self._available[instruction]

    def _forget_since(self, count: int) -> None:
        while len(self._available) > count:
            self._available.popitem()

    def constant(self, value: float, type: IrType = I64) -> Register:
        if type.is_float:
            rounded = struct.unpack("f", struct.pack("f", value))[0] if type.element == "float" else value
            text = "0x" + struct.pack(">d", rounded).hex().upper()
        else:
            half = 1 << type.bits - 1
            text = str((int(value) + half) % (2 * half) - half)
        return Register(self, type, text if type.lanes == 1 else f"splat ({type.element} {text})")

    def sequence(self, values: Sequence[int], element: str = "i32") -> Register:
        if len(values) == 1:
            return self.constant(values[0], IrType(element))
        return Register(self, IrType(element, len(values)), "<" + ", ".join(f"{element} {x}" for x in values) + ">")

    def splat(self, x: Register, lanes: int) -> Register:
        if x.type.lanes == lanes:
            return x
        wide = IrType(x.type.element, lanes)
        if x.name[0] not in "%@":
            return Register(self, wide, f"splat ({x})")
        first = self.emit(wide, f"insertelement {wide} poison, {x}, i64 0")
        return self.emit(wide, f"shufflevector {first}, {wide} poison, {wide.of('i32')} zeroinitializer")

    def vector(self, elements: Sequence[Register]) -> Register:
        whole = Register(self, IrType(elements[0].type.element, len(elements)), "poison")
        for lane, element in enumerate(elements):
            whole = self.emit(whole.type, f"insertelement {whole}, {element}, i64 {lane}")
        return whole

    def shuffle(self, a: Register, b: Register, picks: Sequence[int]) -> Register:
        if len(picks) == 1:
            return self.emit(IrType(a.type.element), f"extractelement {a}, i64 {picks[0]}")
        return self.emit(IrType(a.type.element, len(picks)), f"shufflevector {a}, {b}, {self.sequence(picks)}")

    def alike(self, *operands: Operand, lanes: int = 1) -> list[Register]:
        """The operands in one type; plain numbers alone are i64."""
        types = [x.type for x in operands if isinstance(x, Register)] or [I64]
        common = IrType(types[0].element, max(lanes, *(t.lanes for t in types)))
        return [self.splat(x, common.lanes) if isinstance(x, Register) else self.constant(x, common) for x in operands]

    def binary(self, opcode: str, a: Operand, b: Operand) -> Register:
        x, y = self.alike(a, b)
        if opcode == "add" and "0" in (x.name, y.name):
            return y if x.name == "0" else x
        return self._pure(x.type, f"{_FLOAT_OPCODES.get(opcode, opcode) if x.type.is_float else opcode} {x}, {y.name}")

    def multiply_add(self, a: Operand, b: Operand, c: Operand) -> Register:
        """`a * b + c` of floats, rounded once if the target has an instruction for it."""
        x, y, z = self.alike(a, b, c)
        return self.intrinsic("fma", x, y, z) if self._has_fma else x * y + z

    def compare(self, predicate: str, a: Operand, b: Operand) -> Register:
        x, y = self.alike(a, b)
        return self._pure(x.type.of("i1"), f"{'fcmp' if x.type.is_float else 'icmp'} {predicate} {x}, {y.name}")

    def select(self, condition: Register, a: Operand, b: Operand) -> Register:
        x, y = self.alike(a, b, lanes=condition.type.lanes)
        return self.emit(x.type, f"select {condition}, {x}, {y}")

    def intrinsic(self, name: str, *operands: Operand) -> Register:
        """A pure one whose operands and result share a type."""
        arguments = self.alike(*operands)
        if (key := " ".join(map(str, [name, *arguments]))) not in self._available:
            self._available[key] = self.call(arguments[0].type, f"llvm.{name}", *arguments)
        return self._available[key]

    def call(self, result: IrType, name: str, *arguments: Register | str) -> Register:
        return self.emit(result, f"call {result} @{name}({', '.join(map(str, arguments))})")

    def run(self, name: str, *arguments: Operand) -> None:
        """Call a function that returns nothing."""
        self.do(f"call void @{name}({', '.join(str(self.alike(x)[0]) for x in arguments)})")

    def at(self, pointer: Register, element: str, offset: Operand) -> Register:
        (index,) = self.alike(offset)
        if index.name == "0":
            return pointer
        return self._pure(index.type.of("ptr"), f"getelementptr {element}, {pointer}, {index}")

    def load(self, type: IrType, address: Register, mask: Register | None = None) -> Register:
        """Through one address or a vector of them. Lanes that the mask leaves out read nothing and give zero."""
        aligned = f"align {type.bits // 8}"
        if mask is None and address.type.lanes == 1:
            return self.emit(type, f"load {type}, {address}, {aligned}")
        name = "llvm.masked.load" if address.type.lanes == 1 else "llvm.masked.gather"
        where = f"{address.type} {aligned} {address.name}"
        return self.call(type, name, where, self._mask(mask, type), self.constant(0, type))

    def store(self, value: Register, address: Register, mask: Register | None = None) -> None:
        aligned = f"align {value.type.bits // 8}"
        if mask is None and address.type.lanes == 1:
            self.do(f"store {value}, {address}, {aligned}")
        else:
            name = "llvm.masked.store" if address.type.lanes == 1 else "llvm.masked.scatter"
            self.do(
                f"call void @{name}({value}, {address.type} {aligned} {address.name}, {self._mask(mask, value.type)})"
            )

    def prefetch(self, address: Register) -> None:
        """Ask for a cache line. Any address will do."""
        self.do(f"call void @llvm.prefetch({address}, i32 0, i32 3, i32 1)")

    def _mask(self, mask: Register | None, type: IrType) -> Register:
        return self.splat(mask or self.constant(1, I1), type.lanes)

    def _enter(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self._block = block

    def label(self, name: str) -> None:
        """Start a block that control may reach from anywhere."""
        self._enter(name)
        self._forget_since(0)

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: int = 1, carried: Sequence[Register] = ()) -> Iterator[Scope]:
        first, end = self.alike(start, stop)
        name, before = f"loop{len(self.lines)}", self._block
        self.do(f"br {first < end}, label %{name}, label %{name}.end")
        self._enter(name)
        position, available, initial = len(self.lines), len(self._available), [first, *carried]
        loop = Scope()
        loop.index, *loop.carried = phis = [self.emit(x.type, "") for x in initial]
        yield loop
        following = [loop.following or self.binary("add nsw", loop.index, step), *loop.carried]
        self.do(f"br {following[0] < end}, label %{name}, label %{name}.end")
        joins = [f"phi {x.type} [{x.name}, %{before}], [{y.name}, %{self._block}]" for x, y in zip(initial, following)]
        self.lines[position : position + len(phis)] = [f"  {phi.name} = {join}" for phi, join in zip(phis, joins)]
        self._enter(f"{name}.end")
        self._forget_since(available)
        loop.carried = [self.emit(x.type, join) for x, join in zip(carried, joins[1:])]

    @contextmanager
    def when(self, condition: Register, carried: Sequence[Register] = ()) -> Iterator[Scope]:
        """Code that runs only on a condition. `carried` works as in a loop."""
        inside, available = Scope(), len(self._available)
        inside.carried = list(carried)
        if condition.name == self.constant(1, I1).name:
            yield inside
            return
        name, before = f"when{len(self.lines)}", self._block
        self.do(f"br {condition}, label %{name}, label %{name}.end")
        self._enter(name)
        yield inside
        self.do(f"br label %{name}.end")
        joins = [
            f"phi {x.type} [{x.name}, %{before}], [{y.name}, %{self._block}]" for x, y in zip(carried, inside.carried)
        ]
        self._enter(f"{name}.end")
        self._forget_since(available)
        inside.carried = [self.emit(x.type, join) for x, join in zip(carried, joins)]

    def leave_if(self, condition: Register, result: Register | str = "void") -> None:
        name = f"leave{len(self.lines)}"
        self.do(f"br {condition}, label %{name}, label %{name}.not")
        self._enter(name)
        self.do(f"ret {result}")
        self._enter(f"{name}.not")
