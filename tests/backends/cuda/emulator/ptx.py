"""Translates PTX to C, an instruction at a time, so that what runs in the tests is the very text that a driver gets.

It knows the instructions that LLVM emits for tlflow's kernels, and refuses any other.
"""

import re
from typing import NamedTuple

TYPE = re.compile(r"pred|[busf](8|16|32|64)")
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
ROUNDINGS = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
SPECIAL = {"%tid.x": "thread->number", "%ctaid.x": "thread->block"}

# `{f}` ends the name of a function of floats. Operands come with their instruction's type.
FORMULAS = {
    "mov": "{0}",
    "cvta": "{0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "prmt": "gpu_permute({0}, {1}, {2})",
}
INTEGER_FORMULAS = FORMULAS | {
    "mad": "{0} * {1} + {2}",
    "div": "{1} ? {0} / {1} : -1",
    "rem": "{1} ? {0} % {1} : -1",
    "abs": "{0} < 0 ? -{0} : {0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "not": "~{0}",
}
FLOAT_FORMULAS = FORMULAS | {
    "div": "{0} / {1}",
    "rcp": "1 / {0}",
    "fma": "fma{f}({0}, {1}, {2})",
    "sqrt": "sqrt{f}({0})",
    "abs": "fabs{f}({0})",
    "min": "fmin{f}({0}, {1})",
    "max": "fmax{f}({0}, {1})",
    "copysign": "copysign{f}({1}, {0})",
}
KNOWN_MODIFIERS = {"ftz", "rn", "lo", "to", "global"}
JUMP_TABLE = r"(\$\w+): \.branchtargets([^;]*);"


class Entry(NamedTuple):
    parameters: int
    most_threads: int
    registers: int
    shared_bytes: int


def translate(ptx):
    """The source, and each kernel's entry by its name."""
    ptx = re.sub(r"//.*", "", ptx)
    source, entries = ['#include "machine.h"'], {}
    shared = re.search(r"\.shared .* (\w+)\[(\d+)\];", ptx)
    for name, parameters, threads, body in re.findall(
        r"\.entry (\w+)\((.*?)\)\s*\.maxntid (\d+)\s*{(.*?)\n}\s*\n", ptx + "\n", re.S
    ):
        kernel = _Kernel(re.findall(r"\.param \.u64 .*?(\w+)\s*(?:,|$)", parameters), shared and shared[1])
        source.append(kernel.function(name, body))
        uses_shared = shared and shared[1] in body
        entries[name] = Entry(
            len(kernel.parameters), int(threads), len(kernel.registers), int(shared[2]) if uses_shared else 0
        )
    assert len(entries) == ptx.count(".entry")
    return "\n".join(source), entries


class _Kernel:
    def __init__(self, parameters, shared):
        self.parameters, self.shared = parameters, shared
        self.registers, self.stops = {}, 0

    def function(self, name, body):
        lines = []
        self.jump_tables = dict(re.findall(JUMP_TABLE, body))
        for label, statement in re.findall(r"(\$\w+):|([@\w.][^;]*);", re.sub(JUMP_TABLE, "", body)):
            if label:
                lines.append(f"{label}:;")
            elif not statement.startswith((".reg", ".shared", ".pragma")):
                lines.append(self.statement(statement))
        cases = "".join(f"case {k}: goto resume{k}; " for k in range(1, self.stops + 1))
        header = f"enum Stop {name}(Thread *thread, Register *r, const u64 *parameters)"
        return "\n".join([f"{header} {{", f"switch (thread->resume) {{ {cases}}}", *lines, "}"])

    def statement(self, text):
        guard, opcode, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", text, re.S).groups()
        name, *suffixes = opcode.split(".")
        types = [x for x in suffixes if TYPE.fullmatch(x)]
        operands = re.findall(r"{[^}]*}|[^,\s]+", rest)
        try:
            code = getattr(self, f"_{name}", self.arithmetic)(name, set(suffixes) - set(types), types, *operands)
        except (KeyError, AssertionError) as error:
            raise NotImplementedError(f"the emulator does not know `{text}`") from error
        return f"if ({self.read(guard, 'pred')}) {{ {code} }}" if guard else code

    def register(self, name):
        return f"r[{self.registers.setdefault(name, len(self.registers))}]"

    def read(self, operand, type, modifiers=()):
        if operand[0] == "!":
            return f"!{self.read(operand[1:], type)}"
        if operand in SPECIAL:
            return SPECIAL[operand]
        if operand == self.shared:
            return "0"
        if operand[0] not in "-0123456789":
            value = f"{self.register(operand)}.{type}"
        elif type == "pred":
            return str(int(operand != "0"))
        else:
            value = f"((Register){{{re.sub('^0[fd]', '0x', operand)}ull}}).{type}"
        return f"gpu_flush({value})" if type == "f32" and "ftz" in modifiers else value

    def write(self, operand, type, value, modifiers=()):
        """An integer fills its register, since loads and conversions may widen it."""
        if type[0] != "f":
            return f"{self.register(operand)}.u64 = ({type})({value}){' & 1' * (type == 'pred')};"
        return f"{self.register(operand)}.{type} = {'gpu_flush' * (type == 'f32' and 'ftz' in modifiers)}({value});"

    def arithmetic(self, name, modifiers, types, result, *operands):
        [type] = types
        values = [self.read(x, type, modifiers) for x in operands]
        if modifiers & {"wide", "hi"}:
            bits, is_high = int(type[1:]), "hi" in modifiers
            assert name == "mul" or (name == "mad" and not is_high)
            product = f"({'unsigned ' * (type[0] == 'u')}__int128){values[0]} * {values[1]}"
            type = type if is_high else f"{type[0]}{2 * bits}"
            addend = f" + {self.read(operands[2], type)}" if name == "mad" else ""
            return self.write(result, type, f"{product} >> {bits}" if is_high else product + addend)
        assert modifiers <= KNOWN_MODIFIERS
        formula = (FLOAT_FORMULAS if type[0] == "f" else INTEGER_FORMULAS)[name]
        return self.write(result, type, formula.format(*values, f="f" * (type == "f32")), modifiers)

    def _mov(self, name, modifiers, types, result, source):
        """Braces hold the parts of a wider value, lowest first."""
        [type], parts = types, re.findall(r"[%\w]+", result if result[0] == "{" else source)
        part = f"b{int(type[1:]) // len(parts)}" if "{" in result + source else None
        if result[0] == "{":
            return " ".join(
                self.write(x, part, f"{self.read(source, type)} >> {k * int(part[1:])}") for k, x in enumerate(parts)
            )
        if source[0] == "{":
            return self.write(
                result,
                type,
                " | ".join(f"(u64){self.read(x, part)} << {k * int(part[1:])}" for k, x in enumerate(parts)),
            )
        return self.arithmetic(name, modifiers, types, result, source)

    def _shl(self, name, modifiers, types, result, value, count):
        """A count beyond the width counts as the width."""
        [type], count = types, self.read(count, "u32")
        wide = f"({'unsigned ' * (type[0] != 's')}__int128){self.read(value, type)}"
        return self.write(result, type, f"{wide} {'<<' if name == 'shl' else '>>'} ({count} < 64 ? {count} : 64)")

    _shr = _shl

    def _shf(self, name, modifiers, types, result, low, high, count):
        assert "wrap" in modifiers
        both, count = (
            f"((u64){self.read(high, 'u32')} << 32 | {self.read(low, 'u32')})",
            f"({self.read(count, 'u32')} & 31)",
        )
        return self.write(result, "u32", f"{both} << {count} >> 32" if "l" in modifiers else f"{both} >> {count}")

    def _bfe(self, name, modifiers, types, result, value, start, length):
        [type], spare = types, int(types[0][1:]) - int(length)
        assert int(start) <= spare
        return self.write(result, type, f"({type})({self.read(value, type)} << {spare - int(start)}) >> {spare}")

    def _selp(self, name, modifiers, types, result, a, b, condition):
        type = f"b{types[0][1:]}"
        return self.write(result, type, f"{self.read(condition, 'pred')} ? {self.read(a, type)} : {self.read(b, type)}")

    def _setp(self, name, modifiers, types, result, *operands):
        [test], (a, b) = modifiers - {"ftz"}, (self.read(x, *types, modifiers) for x in operands)
        unordered = f"({a} != {a} || {b} != {b})" if types[0][0] == "f" else "0"
        if test in ("nan", "num"):
            return self.write(result, "pred", "!" * (test == "num") + unordered)
        holds = f"{a} {COMPARISONS[test.removesuffix('u')]} {b}"
        return self.write(
            result, "pred", f"{unordered} || {holds}" if test.endswith("u") else f"!{unordered} && {holds}"
        )

    def _cvt(self, name, modifiers, types, result, source):
        assert modifiers <= {"rn", "ftz", *ROUNDINGS} and "f16" not in types
        wanted, given = types
        value = self.read(source, given, modifiers)
        for rounding in modifiers & ROUNDINGS.keys():
            value = f"{ROUNDINGS[rounding]}({value})"
        if given[0] == "f" and wanted[0] != "f":  # it saturates, and what NaN gives differs between the types
            bits = int(wanted[1:]) - (wanted[0] == "s")
            low, high = -(2**bits) * (wanted[0] == "s"), 2**bits - 1
            value = f"{value} >= {high}.0 ? {high}ull : {value} > {low}.0 ? (u64)({wanted}){value} : {low}ull"
        return self.write(result, wanted, value, modifiers)

    def memory(self, modifiers, type, address, values, writes):
        [space] = modifiers - {"v2", "v4"}
        base, _, offset = address[1:-1].partition("+")
        if space == "param":
            assert not offset
            yield values, f"({type})parameters[{self.parameters.index(base)}]"
            return
        assert space in ("global", "shared")
        size = int(type[1:]) // 8
        for k, value in enumerate(values[1:-1].replace(",", " ").split() if values[0] == "{" else [values]):
            yield (
                value,
                f"*({type} *)gpu_{space}({self.read(base, 'u64')} + {int(offset or 0) + k * size}, {size}, {writes})",
            )

    def _ld(self, name, modifiers, types, result, address):
        return " ".join(self.write(x, *types, at) for x, at in self.memory(modifiers, *types, address, result, 0))

    def _st(self, name, modifiers, types, address, source):
        return " ".join(
            f"{at} = {self.read(x, *types)};" for x, at in self.memory(modifiers, *types, address, source, 1)
        )

    def _bra(self, name, modifiers, types, label):
        return f"goto {label};"

    def _brx(self, name, modifiers, types, index, table):
        cases = "".join(f"case {k}: goto {label}; " for k, label in enumerate(self.jump_tables[table].split(",")))
        return f"switch ({self.read(index, 'u32')}) {{ {cases}}}"

    def _ret(self, name, modifiers, types):
        return "return FINISHED;"

    _exit = _ret

    def stop(self, reason):
        self.stops += 1
        return f"thread->resume = {self.stops}; return {reason}; resume{self.stops}:;"

    def _bar(self, name, modifiers, types, barrier):
        assert (modifiers, barrier) == ({"sync"}, "0")
        return self.stop("AT_BARRIER")

    def _shfl(self, name, modifiers, types, result, value, distance, clamp, members):
        assert (modifiers, clamp, members) == ({"sync", "bfly"}, "31", "-1")
        offer = f"thread->shuffled = {self.read(value, 'u32')}; thread->distance = {self.read(distance, 'u32')};"
        return f"{offer} {self.stop('AT_SHUFFLE')} {self.write(result, 'u32', 'thread->shuffled')}"
