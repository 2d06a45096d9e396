"""From IR to an object file, and from that to a shared library."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import llvmlite.binding as llvm

from tlflow.backends.cpu.targets import Cpu, host_triple


class Assembler:
    """Optimises a module, and gives it in any form."""

    def __init__(self, source: str, cpu: Cpu, triple: str = "") -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self._machine = llvm.Target.from_triple(triple or host_triple(cpu.architecture)).create_target_machine(
            cpu.llvm_name, cpu.llvm_features, opt=3, reloc="pic", codemodel="small"
        )
        self._module = llvm.parse_assembly(source, llvm.create_context())
        self._module.triple = self._machine.triple
        self._module.data_layout = str(self._machine.target_data)
        self._module.verify()
        # The loops are already vectorised and unrolled as they should be, so tidying is all that is left to do.
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(self._module, llvm.create_pass_builder(self._machine, llvm.create_pipeline_tuning_options(1)))

    def object(self) -> bytes:
        return bytes(self._machine.emit_object(self._module))

    def assembly(self) -> str:
        return str(self._machine.emit_assembly(self._module))


def link(code: bytes) -> bytes | None:
    """A shared library for this machine, or None where it has no working linker. libm comes from the host process."""
    darwin = ["cc", "-shared", "-undefined", "dynamic_lookup"]
    command = darwin if sys.platform == "darwin" else ["ld", "-shared", "-z", "noexecstack"]
    if not shutil.which(command[0]):
        return None
    with tempfile.TemporaryDirectory() as name:
        Path(name, "model.o").write_bytes(code)
        done = subprocess.run([*command, "model.o", "-o", "model.so"], cwd=name, capture_output=True, check=False)
        return Path(name, "model.so").read_bytes() if done.returncode == 0 else None
