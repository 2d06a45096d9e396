"""From the IR to LLVM's. Each local is a stack slot, which LLVM makes a register of."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tlflow.backends.llvm import arithmetic
from tlflow.backends.llvm.builder import POINTER, Builder, IrType, Register
from tlflow.graph import DType
from tlflow.lang import limits
from tlflow.lang.native import ir
from tlflow.lang.native.ir import Atom, Function, Local, Pointer

# Arguments and results pass through the mailbox, and `calls` holds the site of each call that is under way. `ask` is a
# function of Python's that takes a request and that depth, and says whether it has failed. `stopped` holds the last
# request and its depth. Stopping unwinds only native frames, which hold nothing that must be released.
_FRAME = """
@heap = global [5 x i64] zeroinitializer
@mailbox = global [{words} x i64] zeroinitializer
@calls = global [{depth} x i32] zeroinitializer
@ask = global ptr null
@stopped = global [2 x i64] zeroinitializer
@way_out = internal global [128 x i64] zeroinitializer, align 16

declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn

define void @enter() {{
  store ptr null, ptr @heap
  %jumped = call i32 @_setjmp(ptr @way_out) returns_twice
  %is_first = icmp eq i32 %jumped, 0
  br i1 %is_first, label %run, label %done
run:
  call void @f0.0(i64 0) noinline
  br label %done
done:
  ret void
}}

define internal void @stop(i64 %request, i64 %depth) noinline noreturn {{
  store i64 %request, ptr @stopped
  store i64 %depth, ptr getelementptr (i64, ptr @stopped, i64 1)
  call void @_longjmp(ptr @way_out, i32 1)
  unreachable
}}

define internal void @request(i64 %request, i64 %depth) noinline {{
  %ask = load ptr, ptr @ask
  %failed = call i32 %ask(i64 %request, i64 %depth)
  %goes_on = icmp eq i32 %failed, 0
  br i1 %goes_on, label %back, label %out
back:
  ret void
out:
  call void @stop(i64 %request, i64 %depth)
  unreachable
}}
"""
_CHANGE_MEMORY = ("tl_new", "tl_reserve", "memmove")  # the other functions of C are arithmetic
# LLVM never inlines a function into itself. So a small recursive one is written this often, each copy calling the next,
# and all but the first are inlined.
_RECURSIVE_COPIES, _MOST_COPIED_INSTRUCTIONS = 4, 100


def emit_module(root: Function) -> str:
    return _Module(root).text()


def _type(word: ir.Word) -> IrType:
    return POINTER if isinstance(word, Pointer) else IrType(arithmetic.register_element(word))


def _structure(words: Sequence[ir.Word]) -> IrType:
    return IrType(
        "{" + ", ".join(str(_type(word)) for word in words) + "}" if len(words) != 1 else str(_type(words[0]))
    )


class _Module:
    def __init__(self, root: Function) -> None:
        self.functions = [root]
        for function in self.functions:
            self.functions += [one for one in dict.fromkeys(_callees(function)) if one not in self.functions]
        self.allocating = self._find_allocating()
        self.declarations: dict[str, str] = {}
        self._areas: dict[Hashable, int] = {}

    def _find_allocating(self) -> set[Function]:
        found = {one for one in self.functions if any(type(x) is ir.CallC and x.name == "tl_new" for x in one.code)}
        while callers := {one for one in self.functions if one not in found and found.intersection(_callees(one))}:
            found |= callers
        return found

    def area(self, area: Hashable) -> str:
        """LLVM's type-based alias analysis, with an area for a type, keeps a Vec's length in a register."""
        return f"!tbaa !{2 * self._areas.setdefault(area, len(self._areas)) + 2}"

    def text(self) -> str:
        code = [instruction for function in self.functions for instruction in function.code]
        words = max(len(x[-1]) for x in code if isinstance(x, ir.Ask | ir.Receive | ir.Stop))
        frame = _FRAME.format(words=words + 1, depth=limits.DEEPEST_CALL + len(self.functions))
        bodies = [_Emitter(self, one, copy).text() for one in self.functions for copy in range(_copies(one))]
        areas = [
            f'!{2 * n + 1} = !{{!"area{n}", !0, i64 0}}\n!{2 * n + 2} = !{{!{2 * n + 1}, !{2 * n + 1}, i64 0}}'
            for n in self._areas.values()
        ]
        return "\n".join([frame, *self.declarations.values(), *bodies, '!0 = !{!"tl"}', *areas])


def _callees(function: Function) -> list[Function]:
    return [instruction.function for instruction in function.code if type(instruction) is ir.Call]


def _copies(function: Function) -> int:
    is_small = len(function.code) <= _MOST_COPIED_INSTRUCTIONS
    return _RECURSIVE_COPIES if is_small and _callees(function).count(function) in (1, 2) else 1


class _Emitter:
    def __init__(self, module: _Module, function: Function, copy: int) -> None:
        self._copy = copy
        self._module, self._function, self._b = module, function, Builder(has_fma=False)
        self._slots: dict[Local, str] = {}
        self._handles = 0  # those in the frame that the collector reads
        self._has_frame = function in module.allocating
        self._prologue: list[str] = []

    def text(self) -> str:
        b, function = self._b, self._function
        parameters = [function.depth, *function.parameters]
        registers = [b.parameter(f"p{at}", _type(local.word)) for at, local in enumerate(parameters)]
        for local, register in zip(parameters, registers):
            self._set(local, register)
        for instruction in function.code:
            self._emit(instruction)
        frame = [
            f"%frame = alloca [{self._handles + 2} x ptr]",
            f"call void @llvm.memset(ptr %frame, i8 0, i64 {8 * (self._handles + 2)}, i1 false)",
            "%outer = load ptr, ptr @heap",
            f"%linked = insertvalue {{ptr, i64}} {{ptr null, i64 {self._handles}}}, ptr %outer, 0",
            "store {ptr, i64} %linked, ptr %frame",
            "store ptr %frame, ptr @heap",
        ]
        b.lines[1:1] = [f"  {line}" for line in (*(frame if self._has_frame else ()), *self._prologue)]
        name, inlining = self._name(function, self._copy), "alwaysinline" if self._copy else ""
        result = _structure(function.results) if function.results else "void"
        return b.text(f"internal {result} @{name}({', '.join(map(str, registers))}) nounwind {inlining}")

    def _name(self, function: Function, copy: int) -> str:
        return f"f{self._module.functions.index(function)}.{copy}"

    def _slot(self, local: Local) -> tuple[str, str]:
        """Its address, and what an access to it is marked with."""
        is_root = self._has_frame and local.word is Pointer.HANDLE
        if local not in self._slots:
            name = self._slots[local] = f"%s{len(self._slots)}"
            in_frame = f"getelementptr ptr, ptr %frame, i64 {self._handles + 2}"
            self._prologue.append(f"{name} = {in_frame if is_root else f'alloca {_type(local.word)}'}")
            if is_root:
                self._handles += 1
        return self._slots[local], f", {self._module.area('frames')}" if is_root else ""

    def _get(self, atom: Atom) -> Register:
        b, kind = self._b, _type(atom.word)
        if isinstance(atom, Local):
            address, mark = self._slot(atom)
            return b.emit(kind, f"load {kind}, ptr {address}{mark}")
        if isinstance(atom, ir.Symbol):
            if atom != ir.HEAP:
                self._module.declarations[atom.name] = f"@{atom.name} = internal global ptr null"
            return b.symbol(atom.name)
        return Register(b, POINTER, "null") if kind == POINTER else b.constant(atom.value, kind)

    def _set(self, local: Local, value: Register) -> None:
        address, mark = self._slot(local)
        self._b.do(f"store {value}, ptr {address}{mark}")

    def _load(self, target: Local, address: Register, area: Hashable) -> None:
        word = target.word
        kind = POINTER if isinstance(word, Pointer) else IrType(arithmetic.memory_element(word))
        value = self._b.emit(kind, f"load {kind}, {address}, {self._module.area(area)}")
        self._set(target, value if isinstance(word, Pointer) else arithmetic.from_memory(value, word))

    def _store(self, source: Atom, address: Register, area: Hashable) -> None:
        value = self._get(source)
        stored = value if isinstance(source.word, Pointer) else arithmetic.to_memory(value, source.word)
        self._b.do(f"store {stored}, {address}, {self._module.area(area)}")

    def _emit(self, instruction: ir.Instruction) -> None:
        b = self._b
        match instruction:
            case ir.Move(target, source):
                self._set(target, self._get(source))
            case ir.Apply(target, op, operands):
                dtype = operands[-1].word
                assert isinstance(dtype, DType)
                self._set(target, arithmetic.apply(op, dtype, [*map(self._get, operands)]))
            case ir.Cast(target, source):
                assert isinstance(target.word, DType)
                if isinstance(source.word, Pointer):
                    self._set(target, self._get(source).convert("ptrtoint", "i64"))
                else:
                    self._set(target, arithmetic.cast(self._get(source), source.word, target.word))
            case ir.Offset(target, base, distance):
                self._set(target, b.at(self._get(base), "i8", self._get(distance)))
            case ir.Load(target, address, area):
                self._load(target, self._get(address), area)
            case ir.Store(source, address, area):
                self._store(source, self._get(address), area)
            case ir.Call():
                self._call(instruction)
            case ir.CallC():
                self._call_c(instruction)
            case ir.Ask(request, arguments):
                self._send("request", request, arguments)
            case ir.Stop(request, arguments):
                self._send("stop", request, arguments)
                b.do("unreachable")
            case ir.Receive(targets):
                for at, target in enumerate(targets):
                    self._load(target, b.at(b.symbol("mailbox"), "i64", at), "mailbox")
            case ir.Label():
                b.label(f"l{id(instruction)}")
            case ir.Jump(label):
                b.do(f"br label %l{id(label)}")
            case ir.Branch(condition, then, otherwise):
                b.do(f"br {self._get(condition)}, label %l{id(then)}, label %l{id(otherwise)}")
            case ir.Return(values):
                self._return([*map(self._get, values)], _structure([value.word for value in values]))

    def _call(self, call: ir.Call) -> None:
        b, depth = self._b, self._get(self._function.depth)
        self._store(ir.Immediate(call.site, DType.i32), b.at(b.symbol("calls"), "i32", depth), "calls")
        copy = (self._copy + 1) % _copies(call.function) if call.function is self._function else 0
        name, arguments = self._name(call.function, copy), [depth + 1, *map(self._get, call.arguments)]
        if not call.targets:
            return b.run(name, *arguments)
        result = b.call(_structure(call.function.results), name, *arguments)
        for at, target in enumerate(call.targets):
            self._set(
                target, b.emit(_type(target.word), f"extractvalue {result}, {at}") if call.targets[1:] else result
            )

    def _return(self, values: list[Register], kind: IrType) -> None:
        b = self._b
        if self._has_frame:
            b.do("store ptr %outer, ptr @heap")
        result = Register(b, kind, "poison") if values[1:] else next(iter(values), "void")
        for at, value in enumerate(values if values[1:] else ()):
            result = b.emit(kind, f"insertvalue {result}, {value}, {at}")
        b.do(f"ret {result}")

    def _call_c(self, call: ir.CallC) -> None:
        kind, arguments = _type(call.target.word), [*map(self._get, call.arguments)]
        # Without `nobuiltin`, LLVM would swap some calls for others that round differently.
        promises = "nounwind" if call.name in _CHANGE_MEMORY else "nounwind nobuiltin willreturn memory(none)"
        parameters = ", ".join(str(argument.type) for argument in arguments)
        self._module.declarations[call.name] = f"declare {kind} @{call.name}({parameters}) {promises}"
        self._set(call.target, self._b.call(kind, call.name, *arguments))

    def _send(self, function: str, request: int, arguments: Sequence[Atom]) -> None:
        b = self._b
        for at, argument in enumerate(arguments):
            self._store(argument, b.at(b.symbol("mailbox"), "i64", at), "mailbox")
        b.run(function, request, self._get(self._function.depth))
