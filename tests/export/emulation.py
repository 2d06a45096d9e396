"""Runs compiled functions as AArch64 code under qemu-user. As a plug-in, it does so for any tests:

pytest -p tests.export.emulation tests/compiler tests/ops
"""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

from tlflow.backends.cpu import loading, targets
from tlflow.backends.cpu.emitting import linking
from tlflow.backends.cpu.loading import SharedState
from tlflow.export.library.platforms import PlatformLinker, find_platform

PLATFORM = "aarch64-linux-gnu"
SYSTEM_ROOT = Path("/usr", PLATFORM)
ZIG_CC = [sys.executable, "-m", "ziglang", "cc", "-O2", "-rtlib=none"]
CROSS_CC = [*ZIG_CC, "-target", PLATFORM]
QEMU = ["qemu-aarch64", "-cpu", "cortex-a53", "-L", str(SYSTEM_ROOT)]  # the first ARMv8, with no extensions

needs_zig = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs the `cross` extra")
needs_qemu = pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and SYSTEM_ROOT.is_dir()), reason="needs qemu-user and libc6-arm64-cross"
)


@contextmanager
def emulating(folder):
    host = folder / "enter"
    subprocess.run([*CROSS_CC, Path(__file__).with_name("enter.c"), "-o", host], check=True)

    def enter(library, arrays, sizes, arena, shared, threads, repeats):
        blocks = [np.frombuffer(shared, np.uint8), np.array(sizes, np.int64), arena, *arrays]
        ends = np.cumsum([-(-size // 64) * 64 for size in (64 + 8 * len(arrays), *(x.nbytes for x in blocks))])
        starts = ends[:-1].tolist()
        fields = [
            0,
            threads,
            repeats,
            starts[0] + SharedState.yield_function.offset,
            *starts[:3],
            len(arrays),
            *starts[3:],
        ]
        memory = np.memmap(folder / "memory", np.uint8, "w+", shape=ends[-1])
        for start, block in zip([0, *starts], [np.array(fields, np.int64), *blocks]):
            memory[start : start + block.nbytes] = block.reshape(-1).view(np.uint8)
        subprocess.run([*QEMU, host, library, folder / "memory"], check=True)
        for start, block in zip(starts, blocks):
            if block.flags.writeable:
                block.reshape(-1).view(np.uint8)[:] = memory[start : start + block.nbytes]
        return int(memory[:8].view(np.int64)[0])

    def run(self, repeats, inputs, outputs, listener=None):
        if self.program.entry["routines"]:
            pytest.skip("calls a library of this machine")
        arrays = [*inputs.values(), *outputs.values()]
        if status := enter(self.code, arrays, list(self.sizes), self.arena, self.shared, self.threads, repeats):
            self.raise_failure(status)

    linker = PlatformLinker(find_platform(PLATFORM))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(targets, "host_architecture", lambda: "aarch64")
        patch.setattr(linking, "link", lambda codes: linker.shared_library(codes, "model.so"))
        patch.setattr(loading, "load", lambda *_: None)
        patch.setattr(loading.CpuExecutable, "run", run)
        yield


def pytest_configure(config):
    """Before collection, since tests are parametrised by the targets that the machine runs."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(emulating(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
