"""From IR to an object file, and from that to a shared library."""

from __future__ import annotations

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import llvmlite.binding as llvm

from tlflow.backends.cpu.targets import Cpu, host_triple


class Assembler:
    """Optimises a module, and gives it in any form."""

    def __init__(self, source: str, cpu: Cpu, triple: str = "") -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self._machine = llvm.Target.from_triple(triple or host_triple(cpu.architecture)).create_target_machine(
            cpu.llvm_name, cpu.llvm_features, opt=1, reloc="pic", codemodel="small"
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
        with _in_written_order():
            return bytes(self._machine.emit_object(self._module))

    def assembly(self) -> str:
        with _in_written_order():
            return str(self._machine.emit_assembly(self._module))


@contextmanager
def _in_written_order() -> Iterator[None]:
    """LLVM's scheduler may move all of a tile's loads up, and then spill its sums. The switch is for the process."""
    llvm.set_option("tlflow", "-enable-misched=0")
    try:
        yield
    finally:
        llvm.set_option("tlflow", "-enable-misched=1")


def objects(sources: Sequence[str], cpu: Cpu) -> list[bytes]:
    """All at once. llvmlite lets one thread in at a time, so each but the first gets a process."""

    def elsewhere(source: str) -> bytes:
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        command, job = [sys.executable, "-P", "-m", __name__], pickle.dumps((source, cpu))
        done = subprocess.run(command, input=job, capture_output=True, env=environment, check=False)
        return done.stdout if done.returncode == 0 else Assembler(source, cpu).object()

    with ThreadPoolExecutor(len(sources)) as pool:
        others = pool.map(elsewhere, sources[1:])
        return [Assembler(sources[0], cpu).object(), *others]


def link(codes: Sequence[bytes]) -> bytes | None:
    """A shared library for this machine, or None where it has no working linker. libm comes from the host process."""
    darwin = ["cc", "-shared", "-undefined", "dynamic_lookup"]
    command = darwin if sys.platform == "darwin" else ["ld", "-shared", "-z", "noexecstack"]
    if not shutil.which(command[0]):
        return None
    with tempfile.TemporaryDirectory() as name:
        for number, code in enumerate(codes):
            Path(name, f"{number}.o").write_bytes(code)
            command.append(f"{number}.o")
        done = subprocess.run([*command, "-o", "model.so"], cwd=name, capture_output=True, check=False)
        return Path(name, "model.so").read_bytes() if done.returncode == 0 else None


if __name__ == "__main__":
    sys.stdout.buffer.write(Assembler(*pickle.load(sys.stdin.buffer)).object())
