"""The platforms that a library can be made for, and how objects are linked for each."""

from __future__ import annotations

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tlflow.backends.cpu.emitting.linking import Assembler
from tlflow.backends.cpu.targets import CPUS, Cpu, find_cpu, host_architecture
from tlflow.base.errors import TlflowError, did_you_mean, install_advice

_PORTABLE = {"x86_64": "avx2", "aarch64": "neon"}
_SYSTEM_LIBRARIES = ("libm.so.6", "libc.so.6")


class Platform(NamedTuple):
    architecture: str
    system: str

    def __str__(self) -> str:
        return f"{self.architecture}-{self.system}"

    @property
    def is_apple(self) -> bool:
        return self.system == "apple-darwin"

    @property
    def triple(self) -> str:
        """As LLVM spells it."""
        return f"{self.architecture}-apple-macosx11.0" if self.is_apple else f"{self.architecture}-unknown-linux-gnu"

    @property
    def baseline(self) -> Cpu:
        """What every processor of this platform runs."""
        return self._cpus[-1]

    @property
    def _cpus(self) -> list[Cpu]:
        return [cpu for cpu in CPUS.values() if cpu.architecture == self.architecture]

    def cpu(self, name: str | None) -> Cpu:
        if name == "native" and self.architecture != host_architecture():
            raise TlflowError(f"`--cpu native` means this machine's processor, which does not run {self}")
        if (cpu := find_cpu(name or _PORTABLE[self.architecture])).architecture != self.architecture:
            known = ", ".join(cpu.target.name for cpu in self._cpus)
            raise TlflowError(f"`{name}` is not a CPU of {self}", notes=[f"known: {known}"])
        return cpu

    @property
    def origin(self) -> str:
        """What a shell passes to the linker for a program's own folder."""
        return "@loader_path" if self.is_apple else "'$ORIGIN'"

    def library_file(self, name: str) -> str:
        return f"lib{name}.{'dylib' if self.is_apple else 'so'}"


PLATFORMS = {
    str(platform): platform
    for platform in (Platform(cpu, system) for system in ("linux-gnu", "apple-darwin") for cpu in _PORTABLE)
}


def host_platform() -> Platform:
    return Platform(host_architecture(), "apple-darwin" if sys.platform == "darwin" else "linux-gnu")


def find_platform(name: str | None) -> Platform:
    """By default, this machine's. Rust's and Apple's spellings of a triple serve too."""
    name = name or str(host_platform())
    if platform := PLATFORMS.get(name.replace("-unknown-", "-").replace("-pc-", "-").replace("arm64-", "aarch64-")):
        return platform
    message = f"there is no platform `{name}`{did_you_mean(name, PLATFORMS)}"
    raise TlflowError(message, notes=[f"known: {', '.join(PLATFORMS)}"])


class PlatformLinker:
    """This machine's own linker where that serves, else the one in the `ziglang` package."""

    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        own = "cc" if platform.is_apple else "ld"
        if platform == host_platform() and shutil.which(own):
            self._command = [own]
        elif importlib.util.find_spec("ziglang"):
            # Otherwise zig would first build its sanitiser and its own run-time library, which takes many seconds.
            for_apple = ["cc", "-O2", "-rtlib=none", "-target", f"{platform.architecture}-macos.11.0"]
            self._command = [sys.executable, "-m", "ziglang", *(for_apple if platform.is_apple else ["ld.lld"])]
        else:
            raise TlflowError(f"there is no linker for {platform} here", notes=[install_advice("cross")])

    def shared_library(self, objects: Sequence[bytes | bytearray], file: str) -> bytes:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            names = [f"{number}.o" for number in range(len(objects))]
            for name, code in zip(names, objects):
                (folder / name).write_bytes(code)
            if self._platform.is_apple:
                self._run(folder, file, *names, f"-Wl,-install_name,@rpath/{file}", "-Wl,-x")
                return (folder / file).read_bytes()
            # Empty stand-ins make the library ask for libc and libm, but not for this machine's versions of them.
            (folder / "empty.o").write_bytes(Assembler("", self._platform.baseline, self._platform.triple).object())
            for library in _SYSTEM_LIBRARIES:
                self._run(folder, library, "empty.o", "-soname", library)
            options = ["-soname", file, "-s", "-Bsymbolic", "-znoexecstack", "--no-as-needed"]
            self._run(folder, file, *options, *names, *_SYSTEM_LIBRARIES)
            return (folder / file).read_bytes()

    def _run(self, folder: Path, output: str, *arguments: str) -> None:
        command = [*self._command, "-shared", "-o", output, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            raise TlflowError(f"the linker failed for {self._platform}", notes=done.stderr.splitlines()[:10])
