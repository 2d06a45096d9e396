"""Loading a library, and calling its entry point as `emitting/module.py` describes it."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tlflow.backends.cpu.threads import EntryPoint, enter
from tlflow.backends.descriptor import Descriptor
from tlflow.backends.machine import zeros
from tlflow.backends.protocol import Binding, Listener
from tlflow.base.dtypes import Array
from tlflow.base.errors import CheckFailed

ENTRY = "tlflow_entry"

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 3)
_LISTENER = ctypes.CFUNCTYPE(None, ctypes.c_int64)


class SharedState(ctypes.Structure):
    """What the threads of one call share, as runtime/threads.ll lays it out."""

    _fields_ = (
        ("barrier", ctypes.c_char * 128),
        ("failed_after", ctypes.c_int64),
        ("site", ctypes.c_int64),
        ("row", ctypes.c_int64),
        ("value", ctypes.c_double),
        ("yield_function", ctypes.c_void_p),
        ("ticks", ctypes.c_void_p),
        ("listener", _LISTENER),
    )


class CpuExecutable:
    """Running it allocates nothing."""

    def __init__(self, program: Descriptor, code: Path, binding: Binding) -> None:
        self.program, self.code, self.threads = program, code, binding.threads
        needed = program.arena_bytes(binding.sizes, binding.threads)
        arena = zeros(needed, np.uint8) if binding.arena is None else binding.arena
        if arena.nbytes < needed:
            raise ValueError(f"the arena has {arena.nbytes} bytes of the {needed} that are needed")
        self.arena: Array | None = arena
        self.ticks = np.zeros(1 + len(program.stages), np.int64)
        self.shared = SharedState(yield_function=_sched_yield(), ticks=self.ticks.ctypes.data)
        addresses = [array.ctypes.data for array in binding.arrays] + program.routines
        self._arguments = (ctypes.c_void_p * len(addresses))(*addresses)
        self.sizes = (ctypes.c_int64 * len(binding.sizes))(*binding.sizes.values())
        self._pointers = self._arguments, self.sizes, arena.ctypes.data, ctypes.byref(self.shared)
        self._entry, self._announcements = load(code, ENTRY), program.entry["announcements"]

    def point(self, position: int, array: Array) -> None:
        self._arguments[position] = array.ctypes.data

    def resize(self, name: str, value: int) -> None:
        self.sizes[self.program.variables.index(name)] = value

    def run(
        self, repeats: int, inputs: Mapping[str, Array], outputs: Mapping[str, Array], listener: Listener | None = None
    ) -> None:
        """A failed check ends the call once its repeat is complete."""
        if announcements := self._announcements:
            self.shared.listener = _LISTENER(lambda k: listener(announcements[k])) if listener else _LISTENER()
        if status := enter(self._entry, self._pointers, self.threads, repeats):
            self.raise_failure(status)

    def raise_failure(self, status: int) -> None:
        self.program.require_sizes(dict(zip(self.program.variables, self.sizes)))
        repeats, self.shared.failed_after = self.shared.failed_after, 0
        raise CheckFailed(*self.program.site(status - 1), self.shared.row, self.shared.value, repeats - 1)


@cache
def _sched_yield() -> int | None:
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value


@lru_cache(256)
def load(path: Path, name: str) -> EntryPoint:
    """A function of a shared library, or of an object file, which LLVM links in memory."""
    owner: Any
    if path.suffix == ".so":
        owner = _library(path)
        entry = _SIGNATURE((name, owner))
    else:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        jit = llvm.create_lljit_compiler(use_jit_link=True)
        library = llvm.JITLibraryBuilder().add_object_img(path.read_bytes()).add_current_process()
        owner = jit, library.export_symbol(name).link(jit, "model")
        entry = _SIGNATURE(owner[1][name])
    entry.owner = owner  # type: ignore[attr-defined]
    return entry


def _library(path: Path) -> ctypes.CDLL:
    """Linux maps no code from a `noexec` mount, so from there a copy in memory is loaded."""
    if not os.statvfs(path).f_flag & getattr(os, "ST_NOEXEC", 0):
        return ctypes.CDLL(str(path))
    from tempfile import TemporaryDirectory

    with open(os.memfd_create(path.name), "wb") as copy, TemporaryDirectory() as folder:
        copy.write(path.read_bytes())
        copy.flush()
        # The loader knows a library by its name, and the next one may get this descriptor's number.
        (name := Path(folder, path.name)).symlink_to(f"/proc/self/fd/{copy.fileno()}")
        return ctypes.CDLL(str(name))
