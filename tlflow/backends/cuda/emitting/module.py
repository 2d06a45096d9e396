"""A module of kernels, and for each schedule the list of its launches, which is plain JSON.

A size or an offset is a number, or a formula in the run-time sizes and the counters of the loops around it. An
address is a pair: the number of a base, and an offset in bytes. The bases are the function's arguments, then the
arena, the checks' records and each literal.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from tlflow import graph as g
from tlflow.backends.cuda.arranging.commands import Checking, Launch, MatrixProduct
from tlflow.backends.cuda.emitting.kernels import PRELUDE, KernelCode, emit_kernel
from tlflow.backends.cuda.targets import ARCHITECTURE, PTX_FEATURE, RECORD_BYTES
from tlflow.backends.descriptor import formula
from tlflow.base.errors import Place
from tlflow.graph import Dim
from tlflow.schedule.axes import without_shifts
from tlflow.schedule.commands import Buffer, Command, ExternalCall, Repeat
from tlflow.schedule.schedule import Schedule

Json = dict[str, Any]


class PtxModule:
    def __init__(self) -> None:
        self._definitions: list[str] = []
        self._names: dict[KernelCode, str] = {}

    def __str__(self) -> str:
        return "\n\n".join([*self._definitions, PRELUDE]) + "\n"

    def add(self, schedule: Schedule) -> Json:
        """What a host needs to run the schedule."""
        return _LaunchWriter(self, schedule).entry()

    def kernel(self, code: KernelCode, label: str) -> str:
        if code not in self._names:
            self._names[code] = name = f"{re.split('[^a-z]', label)[0]}_{len(self._names)}"
            self._definitions.append(emit_kernel(name, code))
        return self._names[code]

    def ptx(self) -> str:
        """The driver compiles it for the GPU at hand, and keeps the result in a cache of its own."""
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
        machine = target.create_target_machine(ARCHITECTURE, PTX_FEATURE, opt=3)
        module = llvm.parse_assembly(str(self), llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(2)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return str(machine.emit_assembly(module))


class _LaunchWriter:
    def __init__(self, module: PtxModule, schedule: Schedule) -> None:
        self.module, self.schedule = module, schedule
        self.arena = len(schedule.arguments)
        self.addresses: dict[Buffer, tuple[int, Dim]] = {x: (k, 0) for k, x in enumerate(schedule.arguments.values())}
        self.sites: dict[int, tuple[str, Place | None]] = {}
        self.routines: list[tuple[str, str]] = []
        self.literals: list[str] = []
        starts: dict[Dim, Dim] = {}
        end: Dim = 0
        for unit, size in schedule.arena.zones.items():
            starts[unit], end = end, end + unit * size
        for buffer, slot in schedule.arena.slots.items():
            self.addresses[buffer] = self.arena, starts[slot.unit] + slot.unit * slot.start

    def entry(self) -> Json:
        launches = [
            self._command(command) | {"stream": command.stream, "after": command.after}
            for command in self.schedule.commands
        ]
        return {
            "launches": launches,
            "literals": self.literals,
            "routines": self.routines,
            "sites": [self.sites[site] for site in range(len(self.sites))],
        }

    def _address(self, buffer: Buffer, elements: Dim = 0) -> tuple[int, int | str]:
        if buffer not in self.addresses:
            assert buffer.array is not None
            self.addresses[buffer] = self.arena + 2 + len(self.literals), 0
            self.literals.append(base64.b64encode(buffer.array.tobytes()).decode())
        base, offset = self.addresses[buffer]
        return base, formula(offset + elements * buffer.dtype.bytes)

    def _command(self, command: Command) -> Json:
        if isinstance(command, Repeat):
            inside = [self._command(x) for x in command.commands]
            return {
                "kind": "loop",
                "counter": str(command.counter),
                "count": formula(command.count),
                "launches": inside,
                "flag": command.flag and self._address(command.flag),
            }
        if isinstance(command, MatrixProduct):
            return self._product(command)
        if isinstance(command, ExternalCall):
            return self._call(command)
        assert isinstance(command, Launch)
        return self._kernel(command)

    def _kernel(self, launch: Launch) -> Json:
        checks = [stage for stage in launch.stages if isinstance(stage, Checking)]
        for check in checks:
            self.sites[check.site] = check.message, check.place
            self.addresses[check.buffers[-1]] = self.arena + 1, check.site * RECORD_BYTES
        nests, shifts = zip(*(without_shifts(stage.nest) for stage in launch.stages))
        code = KernelCode(nests, launch.threads, launch.chunk)
        buffers = [
            self._address(x.buffers[k], own.get(k, 0))
            for x, own in zip(launch.stages, shifts)
            for k in range(max(own) + 1)
        ]
        return {
            "kind": "kernel",
            "name": self.module.kernel(code, "rows" if launch.chunk else launch.stages[0].label),
            "blocks": formula(launch.blocks),
            "threads": launch.threads,
            "buffers": buffers,
            "sizes": [str(size) for size in code.sizes],
            "sites": [check.site for check in checks],
        }

    def _product(self, product: MatrixProduct) -> Json:
        operands = [
            {
                "address": self._address(buffer, matrix.start),
                "leading": formula(matrix.leading),
                "is_transposed": matrix.is_transposed,
                "strides": _formulas(matrix.batch_strides),
            }
            for buffer, matrix in product.operands
        ]
        return {
            "kind": "product",
            "element_bytes": product.operands[0][0].dtype.bytes,
            "extents": _formulas(product.extents),
            "batch": _formulas(product.batch),
            "operands": operands,
        }

    def _call(self, call: ExternalCall) -> Json:
        if (routine := (call.op.library, call.op.symbol)) not in self.routines:
            self.routines.append(routine)
        return {
            "kind": "routine",
            "routine": self.routines.index(routine),
            "strings": call.op.strings,
            "count": formula(g.product(call.op.batch)),
            "buffers": [self._address(buffer) for buffer in call.buffers],
            "bytes": _formulas([buffer.bytes for buffer in call.buffers]),
        }


def _formulas(sizes: Sequence[Dim]) -> list[int | str]:
    return [formula(size) for size in sizes]
