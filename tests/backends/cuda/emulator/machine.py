"""The emulated GPU's memory and processor, which are machine.c."""

import ctypes
import subprocess
from bisect import bisect_right
from ctypes import c_char_p, c_int, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np

from tests.backends.cuda.emulator.ptx import translate

HERE = Path(__file__).parent
FIRST_ADDRESS = 1 << 60  # no host has such addresses, so mixing up the two cannot work by luck
ADDRESSES = 1 << 35


class Fault(Exception):
    """What a real GPU would answer with an error or with wrong numbers."""


def build(folder, name, source, *flags, mode=ctypes.RTLD_LOCAL):
    """Compile C, and load it."""
    command = ["cc", "-shared", "-fPIC", "-w", "-pipe", *flags, f"-I{HERE}", "-xc", "-", "-o", folder / name, "-lm"]
    subprocess.run(command, input=source, text=True, check=True)
    return ctypes.CDLL(str(folder / name), mode)


class Machine:
    def __init__(self, folder):
        self.folder, self.modules = folder, 0
        self.c = build(folder, "machine.so", (HERE / "machine.c").read_text(), "-O2", mode=ctypes.RTLD_GLOBAL)
        self.c.gpu_start.argtypes, self.c.gpu_start.restype = [c_uint64, c_uint64], c_void_p
        self.c.gpu_mark.argtypes = [c_uint64, c_uint64, c_int]
        self.c.gpu_launch.argtypes = [c_void_p, c_uint32, c_uint32, c_uint64, c_uint64, c_void_p]
        self.c.gpu_launch.restype = c_char_p
        self.host_address = self.c.gpu_start(FIRST_ADDRESS, ADDRESSES)
        self.starts, self.sizes, self.end = [], {}, FIRST_ADDRESS

    def allocate(self, size):
        """Fresh memory is full of NaN. An address is never used again, and a gap follows each block."""
        address = self.end
        self.end += (size // 256 + 2) * 256
        self.starts.append(address)
        self.sizes[address] = size
        self.c.gpu_mark(address, size, True)
        self.bytes(address, size)[:] = 0xFF
        return address

    def free(self, address):
        if address not in self.sizes:
            raise Fault(f"{address:#x} is not allocated")
        self.c.gpu_mark(address, self.sizes.pop(address), False)

    def bytes(self, address, size):
        start = self.starts[bisect_right(self.starts, address) - 1]
        if not start <= address <= start + self.sizes.get(start, -1) - size:
            raise Fault(f"{size} bytes at {address:#x} are not in one allocation")
        return np.frombuffer((ctypes.c_char * size).from_address(self.host_address + address - FIRST_ADDRESS), np.uint8)

    def load(self, ptx):
        """Each kernel's name, code and entry."""
        source, entries = translate(ptx)
        self.modules += 1
        library = build(self.folder, f"module{self.modules}.so", source, "-O0", "-fwrapv", "-ffp-contract=off")
        return {name: (name, library[name], entry) for name, entry in entries.items()}

    def launch(self, kernel, blocks, threads, parameters):
        name, code, entry = kernel
        values = (c_uint64 * len(parameters))(*parameters)
        if message := self.c.gpu_launch(code, blocks, threads, entry.registers, entry.shared_bytes, values):
            raise Fault(f"{name}: {message.decode()}")
