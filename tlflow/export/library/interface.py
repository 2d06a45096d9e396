"""The functions that a library exports, as LLVM IR. They check their arguments, and then enter the kernels.

This module is compiled for the oldest processor of its platform, so it can tell any other that it lacks a feature.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import reduce
from importlib import resources
from pathlib import PurePath

from tlflow.backends.cpu.targets import Cpu
from tlflow.backends.llvm.builder import I1, I32, I64, POINTER, Builder, IrType, Register
from tlflow.backends.llvm.point import Sizes
from tlflow.base.errors import Place
from tlflow.export.library import features
from tlflow.export.library.image import Image
from tlflow.export.library.kernels import CompiledRoutine, EntryPoint
from tlflow.export.library.routines import LEARNING_RATE
from tlflow.schedule.memory import ALIGNMENT

_MESSAGE_BYTES = 512
_MOST_THREADS = 1024
_WORTH_A_TEAM_FLOPS = 10_000_000


class ReturnCode(IntEnum):
    """As in runtime/library/model.h."""

    OK = 0
    BAD_SIZE = 1
    BAD_VALUE = 2
    BAD_ARGUMENT = 3
    BAD_WORKSPACE = 4
    BAD_CPU = 5


def runtime_text(file: str) -> str:
    return (resources.files("tlflow.runtime") / "library" / file).read_text(encoding="utf-8")


class Interface:
    def __init__(self, name: str, cpu: Cpu, image: Image, own_files: Sequence[str]) -> None:
        self.name, self.cpu, self.image, self._own_files = name, cpu, image, own_files
        self._strings: dict[str, str] = {}
        zeros = f"[{image.bytes - len(image.digest)} x i8]"
        digest = _bytes(image.digest)
        self._definitions = [
            runtime_text("calls.ll"),
            f"@tl.image = private constant {{ [{len(image.digest)} x i8], {zeros} }} "
            f"{{ {digest}, {zeros} zeroinitializer }}, align {ALIGNMENT}",
        ]
        if features.is_optional(cpu):
            self._definitions += [runtime_text("cpuid.ll"), features.feature_test(cpu)]

    def __str__(self) -> str:
        strings = [
            f"@{symbol} = private unnamed_addr constant " + _bytes(text.encode(errors="replace") + b"\0")
            for text, symbol in self._strings.items()
        ]
        return "\n\n".join([*self._definitions, *strings]) + "\n"

    def string(self, text: str) -> str:
        return "ptr @" + self._strings.setdefault(text, f"tl.text{len(self._strings)}")

    def add_routine(self, compiled: CompiledRoutine, has_state: bool) -> None:
        """`NAME_bytes` and `NAME`. Where callers have states, a method also gets `NAME_with`, which takes one."""
        routine = compiled.routine
        symbol = f"{self.name}_{routine.name}"
        rest = [f"i64 %size{k}" for k in range(len(routine.sizes))]
        if routine.trains:
            rest.append("float %rate")
        rest += [f"ptr %array{k}" for k in range(len(routine.arguments))]
        self._add_bytes(symbol, compiled)
        self._add_description(symbol, compiled)
        body = self._call(symbol, compiled)
        if routine.trains:
            return self._define(body, f"i32 @{symbol}", "ptr %workspace", "ptr %state", *rest)
        self._define(
            body, f"{'' if has_state else 'internal'} i32 @{symbol}_with", "ptr %workspace", "ptr %state", *rest
        )
        b = Builder()
        b.do(f"ret {b.call(I32, f'{symbol}_with', 'ptr %workspace', 'ptr @tl.image', *rest)}")
        self._define(b, f"i32 @{symbol}", "ptr %workspace", *rest)

    def add_state(self, names: Mapping[str, str]) -> None:
        """The functions of a state. `names` leads from each name that a caller may use to the image's."""
        b = Builder()
        b.do(f"ret i64 {self.image.bytes}")
        self._define(b, f"i64 @{self.name}_state_bytes")

        b = _Body(self)
        state, size = b.pointer("state", "state"), b.parameter("bytes")
        too_small = b.compare("ult", size, self.image.bytes)
        b.fail_if(too_small, ReturnCode.BAD_ARGUMENT, f"a state needs {self.image.bytes} bytes, and has %llu", size)
        b.run("llvm.memcpy", state, b.symbol("tl.image"), self.image.bytes, b.constant(0, I1))
        b.do("ret i32 0")
        self._define(b, f"i32 @{self.name}_state_init", "ptr %workspace", "ptr %state", "i64 %bytes")

        tensors = {name: self.image.tensors[stored] for name, stored in names.items()}
        rows = [
            f"%tensor {{ {self.string(name)}, i64 {x.offset}, i64 {x.array.nbytes} }}" for name, x in tensors.items()
        ]
        rows.append("%tensor zeroinitializer")
        self._definitions.append(f"@tl.tensors = private constant [{len(rows)} x %tensor] [{', '.join(rows)}]")
        for action in ("read", "write"):
            parameters = "ptr %workspace", "ptr %state", "ptr %name", "ptr %values", "i64 %bytes"
            self._define(self._copy(action == "read"), f"i32 @{self.name}_state_{action}", *parameters)

    def _define(self, b: Builder, head: str, *parameters: str) -> None:
        self._definitions.append(b.text(f"{head}({', '.join(parameters)}) nounwind"))

    def _copy(self, reads: bool) -> Builder:
        b = _Body(self)
        state, name, values, size = (
            b.state(),
            b.pointer("name", "name"),
            b.pointer("values", "values"),
            b.parameter("bytes"),
        )
        row = b.call(POINTER, "tl.find_tensor", b.symbol("tl.tensors"), name)
        b.fail_if(b.is_null(b.load(POINTER, row)), ReturnCode.BAD_ARGUMENT, "there is no tensor `%.200s`", name)
        offset, wanted = (b.load(I64, b.at(row, "i64", field)) for field in (1, 2))
        b.fail_if(
            b.compare("ne", size, wanted), ReturnCode.BAD_SIZE, "`%s` has %llu bytes, not %llu", name, wanted, size
        )
        stored = b.at(state, "i8", offset)
        b.run("llvm.memmove", *((values, stored) if reads else (stored, values)), size, b.constant(0, I1))
        b.do("ret i32 0")
        return b

    def _add_bytes(self, symbol: str, compiled: CompiledRoutine) -> None:
        """Enough for every variant, so that what serves a batch serves each smaller one."""
        b, extents = Builder(), compiled.routine.sizes
        given = [b.parameter(f"size{k}") for k in range(len(extents))]
        threads = b.parameter("threads", I32).resized("i64")
        for value, extent in zip(given, extents):
            b.leave_if((value < extent.low) | (value > extent.high), "i64 0")
        b.leave_if((threads < 1) | (threads > _MOST_THREADS), "i64 0")
        sizes = Sizes(b, {extent.size: value for value, extent in zip(given, extents)})
        schedules = [entry.schedule for entry in compiled.any_batch + compiled.one_row]
        needs = [sizes.size(each.arena.bytes) + threads * each.thread_bytes for each in schedules]
        b.do(f"ret {reduce(lambda x, y: b.intrinsic('smax', x, y), needs) + ALIGNMENT}")
        self._define(b, f"i64 @{symbol}_bytes", *map(str, given), "i32 %threads")

    def _add_description(self, symbol: str, compiled: CompiledRoutine) -> None:
        b, extents = Builder(), compiled.routine.sizes
        values = [b.load(I64, b.at(b.parameter("sizes", POINTER), "i64", k)) for k in range(len(extents))]
        _print(b, "ptr %text", "i64 %room", self.string(", ".join(f"{x.name} %lld" for x in extents)), *values)
        b.do("ret void")
        self._define(b, f"internal void @{symbol}.sizes", "ptr %text", "i64 %room", "ptr %sizes")

    def _call(self, symbol: str, compiled: CompiledRoutine) -> Builder:
        b, routine = _Body(self), compiled.routine
        if features.is_optional(self.cpu):
            message = f"this library needs a processor with {self.cpu.target.name}; export it with --cpu generic"
            b.fail_if(b.call(I1, "tl.is_runnable").equals(0), ReturnCode.BAD_CPU, message)
        state = b.state()
        addresses = {name: b.at(state, "i8", tensor.offset) for name, tensor in self.image.tensors.items()}
        given = {extent.size: b.parameter(f"size{k}") for k, extent in enumerate(routine.sizes)}
        for (name, _, low, high, _), value in zip(routine.sizes, given.values()):
            message = f"`{name}` must be from {low} to {high}, and is %lld"
            b.fail_if((value < low) | (value > high), ReturnCode.BAD_SIZE, message, value)
        for k, argument in enumerate(routine.arguments):
            array = b.pointer(f"array{k}", argument.name)
            addresses |= {name: b.at(array, "i8", start) for name, start in argument.holds or [(argument.key, 0)]}
        if routine.trains:
            addresses[LEARNING_RATE] = b.vector([b.parameter("rate", IrType("float"))])
        threads = b.check_workspace(symbol, [*given.values()])
        all_sizes = b.vector([*given.values()])

        def run(entry_points: list[EntryPoint]) -> None:
            for entry in entry_points:
                schedule = entry.schedule
                arguments = b.vector([addresses[buffer.name] for buffer in schedule.arguments.values()])
                sizes = b.vector([given[size] for size in schedule.variables])
                is_large = Sizes(b, given).size(schedule.flops) > _WORTH_A_TEAM_FLOPS
                team = threads if schedule.most_threads != 1 else b.select(is_large, threads, 1)
                ends = self._declare(entry), b.symbol(f"{symbol}.sizes"), all_sizes
                status = b.call(I32, "tl.enter", b.workspace, b.symbol(entry.symbol), arguments, sizes, team, *ends)
                b.leave_if(status > 0, status)

        if compiled.one_row:
            with b.when(b.parameter("size0").equals(1)):
                run(compiled.one_row)
                b.leave_if(b.constant(1, I1), "i32 0")
        run(compiled.any_batch)
        b.do("ret i32 0")
        return b

    def _declare(self, entry: EntryPoint) -> str:
        """Declares an entry point, and returns the table of its messages."""
        formats = [self.string(self._format(message, place)) for message, place in entry.sites]
        self._definitions += [
            f"declare hidden i32 @{entry.symbol}(ptr, ptr, ptr, ptr, i64, i64, i64)",
            f"@{entry.symbol}.formats = private constant [{len(formats)} x ptr] [{', '.join(formats)}]",
        ]
        return f"ptr @{entry.symbol}.formats"

    def _format(self, message: str, place: Place | None) -> str:
        """A site's message for `tl.enter`. It names the user's own line, and none of this machine's folders."""
        own = [x for x in (place, *place.callers()) if x.file in self._own_files] if place else []
        where = f"{PurePath(own[0].file).name}:{own[0].line}: " if own else ""
        where, message = (text.replace("%", "%%") for text in (where, message))
        # A format must use every argument below its last, if only to print none of it.
        return where + message.replace("{row}", "%1$s").replace("{value}", "%2$s") + "%1$.0s%2$.0s (with %3$s)"


class _Body(Builder):
    """A function that takes a workspace and returns a status."""

    def __init__(self, interface: Interface) -> None:
        super().__init__()
        self._interface = interface
        self.workspace = self.parameter("workspace", POINTER)
        self.leave_if(self.is_null(self.workspace), self.constant(ReturnCode.BAD_ARGUMENT, I32))
        self._message = self.call(POINTER, "tl.message", self.workspace)
        self.store(self.constant(0, IrType("i8")), self._message)

    def is_null(self, pointer: Register) -> Register:
        return self.emit(I1, f"icmp eq {pointer}, null")

    def fail_if(self, condition: Register, status: ReturnCode, format: str, *values: Register) -> None:
        with self.when(condition):
            _print(self, self._message, self.constant(_MESSAGE_BYTES), self._interface.string(format), *values)
        self.leave_if(condition, self.constant(status, I32))

    def pointer(self, parameter: str, name: str) -> Register:
        pointer = self.parameter(parameter, POINTER)
        self.fail_if(self.is_null(pointer), ReturnCode.BAD_ARGUMENT, f"`{name}` is null")
        return pointer

    def state(self) -> Register:
        state, name = self.pointer("state", "state"), self._interface.name
        is_foreign = self.compare("ne", self.load(I64, state), self._interface.image.signature)
        self.fail_if(is_foreign, ReturnCode.BAD_ARGUMENT, f"`state` was not made by this model's {name}_state_init")
        return state

    def vector(self, values: Sequence[Register]) -> Register:
        """The values side by side on the stack."""
        element = values[0].type.element if values else "i64"
        vector = self.emit(POINTER, f"alloca {element}, i64 {len(values)}")
        for position, value in enumerate(values):
            self.store(value, self.at(vector, element, position))
        return vector

    def check_workspace(self, symbol: str, sizes: Sequence[Register]) -> Register:
        """Returns the number of its threads."""
        threads, size = self.call(I32, "tl.threads", self.workspace), self.call(I64, "tl.bytes", self.workspace)
        message = f"a team has from 1 to {_MOST_THREADS} threads, not %d"
        self.fail_if((threads < 1) | (threads > _MOST_THREADS), ReturnCode.BAD_ARGUMENT, message, threads)
        needed = self.call(I64, f"{symbol}_bytes", *sizes, threads)
        size = self.select(self.is_null(self.call(POINTER, "tl.memory", self.workspace)), 0, size)
        message = "this call needs a workspace of %llu bytes, and has %llu"
        self.fail_if(self.compare("ult", size, needed), ReturnCode.BAD_WORKSPACE, message, needed, size)
        return threads


def _print(b: Builder, *arguments: Register | str) -> None:
    b.emit(I32, f"call i32 (ptr, i64, ptr, ...) @snprintf({', '.join(map(str, arguments))})")


def _bytes(data: bytes) -> str:
    return f'[{len(data)} x i8] c"' + "".join(f"\\{byte:02X}" for byte in data) + '"'
