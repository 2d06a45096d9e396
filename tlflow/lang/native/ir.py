"""The typed IR between the checker's tree and LLVM: flat code on locals that each hold one word."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tlflow import graph as g
from tlflow.graph import DType

WORD_BYTES = 8  # in a struct, an element of several words, and a message to or from Python


class Pointer(enum.Enum):
    ADDRESS = enum.auto()
    HANDLE = enum.auto()  # of an object on the heap, which the collector must see


Word: TypeAlias = DType | Pointer


@dataclass(eq=False)
class Local:
    word: Word


class Immediate(NamedTuple):
    value: float
    word: Word


class Symbol(NamedTuple):
    """The address of one of the module's variables."""

    name: str
    word: Word = Pointer.ADDRESS


Atom: TypeAlias = Local | Immediate | Symbol

HEAP = Symbol("heap")


class Move(NamedTuple):
    target: Local
    source: Atom


class Apply(NamedTuple):
    """One of the kernels' own operations."""

    target: Local
    op: g.Elementwise
    operands: Sequence[Atom]


class Cast(NamedTuple):
    target: Local
    source: Atom


class Offset(NamedTuple):
    target: Local
    base: Atom
    bytes: Atom


class Load(NamedTuple):
    target: Local
    address: Atom
    area: Hashable  # accesses with different areas never touch the same bytes


class Store(NamedTuple):
    source: Atom
    address: Atom
    area: Hashable


class Call(NamedTuple):
    targets: Sequence[Local]
    function: Function
    arguments: Sequence[Atom]
    site: int


class CallC(NamedTuple):
    """A function of the C library or of `heap.ll`."""

    target: Local
    name: str
    arguments: Sequence[Atom]


class Ask(NamedTuple):
    """Have Python do something, and go on."""

    request: int
    arguments: Sequence[Atom]


class Receive(NamedTuple):
    """Take Python's answer, or at the very start the region's inputs."""

    targets: Sequence[Local]


class Stop(NamedTuple):
    """Leave native code, and then have Python do something."""

    request: int
    arguments: Sequence[Atom]


class Label:
    pass


class Jump(NamedTuple):
    label: Label


class Branch(NamedTuple):
    condition: Atom
    then: Label
    otherwise: Label


class Return(NamedTuple):
    values: Sequence[Atom]


Instruction: TypeAlias = (
    Move | Apply | Cast | Offset | Load | Store | Call | CallC | Ask | Receive | Stop | Label | Jump | Branch | Return
)


@dataclass(eq=False)
class Function:
    parameters: list[Local] = field(default_factory=list)
    results: Sequence[Word] = ()
    depth: Local = field(default_factory=lambda: Local(DType.i64))  # the number of native calls around it
    code: list[Instruction] = field(default_factory=list)


class Diverged(Exception):
    """Control has left, so the code that would follow is never reached and has no value."""


def i64(number: int) -> Immediate:
    return Immediate(number, DType.i64)


class FunctionBuilder:
    def __init__(self) -> None:
        self.function = Function()

    def emit(self, instruction: Instruction) -> None:
        self.function.code.append(instruction)

    def move(self, targets: Sequence[Local], sources: Sequence[Atom]) -> None:
        for target, source in zip(targets, sources, strict=True):
            assert target.word is source.word
            self.emit(Move(target, source))

    def copied(self, atoms: Sequence[Atom]) -> list[Local]:
        self.move(copies := [Local(atom.word) for atom in atoms], atoms)
        return copies

    def apply(self, op: g.Elementwise, *operands: Atom | int) -> Local:
        """A plain integer is an `i64`."""
        atoms = [i64(operand) if isinstance(operand, int) else operand for operand in operands]
        assert atoms[0].word is atoms[-1].word or op.name == "select"
        self.emit(Apply(target := Local(DType.bool if op.is_comparison else atoms[-1].word), op, atoms))
        return target

    def cast(self, source: Atom, dtype: DType) -> Atom:
        if source.word is dtype:
            return source
        self.emit(Cast(target := Local(dtype), source))
        return target

    def offset(self, base: Atom, count: Atom | int, stride: int = 1) -> Local:
        distance = i64(count * stride) if isinstance(count, int) else self.apply(g.multiply, count, stride)
        self.emit(Offset(target := Local(Pointer.ADDRESS), base, distance))
        return target

    def load(self, word: Word, address: Atom, area: Hashable) -> Local:
        self.emit(Load(target := Local(word), address, area))
        return target

    def call_c(self, result: Word, name: str, *arguments: Atom) -> Local:
        self.emit(CallC(target := Local(result), name, arguments))
        return target

    def is_below(self, index: Atom, length: Atom | int) -> Local:
        """`0 <= index < length`."""
        return self.apply(g.bit_and, self.apply(g.less_equal, 0, index), self.apply(g.less, index, length))

    def jump_unless(self, condition: Atom, label: Label) -> None:
        self.emit(Branch(condition, onward := Label(), label))
        self.emit(onward)

    @contextlib.contextmanager
    def leading_to(self, label: Label) -> Iterator[None]:
        """Code after which control goes to the label, unless it has left."""
        with contextlib.suppress(Diverged):
            yield
            self.emit(Jump(label))

    @contextlib.contextmanager
    def unless(self, condition: Atom) -> Iterator[None]:
        inside, end = Label(), Label()
        self.emit(Branch(condition, end, inside))
        self.emit(inside)
        with self.leading_to(end):
            yield
        self.emit(end)

    @contextlib.contextmanager
    def counting(self, start: Atom, stop: Atom) -> Iterator[tuple[Local, Label, Label]]:
        """A loop. Gives its index, and where `continue` and `break` go."""
        (index,), head, step, end = self.copied([start]), Label(), Label(), Label()
        self.emit(Jump(head))
        self.emit(head)
        self.jump_unless(self.apply(g.less, index, stop), end)
        with self.leading_to(step):
            yield index, step, end
        self.emit(step)
        self.move([index], [self.apply(g.add, index, 1)])
        self.emit(Jump(head))
        self.emit(end)
