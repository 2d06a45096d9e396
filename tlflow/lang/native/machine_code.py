"""Compiling LLVM's IR into this process."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from tlflow.backends.cpu.targets import find_cpu, host_triple

_ADDRESS, _INTEGER = ctypes.c_void_p, ctypes.c_int64


def load(source: str, *names: str) -> list[int]:
    """The addresses of these symbols. The code is never freed, since an interrupted program may still be in it."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu = find_cpu("native")
    target = llvm.Target.from_triple(host_triple(cpu.architecture))
    machine = target.create_target_machine(cpu.llvm_name, cpu.llvm_features, opt=2, jit=True)
    context = llvm.create_context()
    module = llvm.parse_assembly(source, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
    passes.getModulePassManager().run(module, passes)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    addresses = [engine.get_global_value_address(name) for name in names]
    for owner in (engine, context):
        owner.detach()
    return addresses


class HeapFunctions(NamedTuple):
    new_pinned: Callable[..., Any]
    reserve: Callable[..., Any]
    sweep: Callable[..., Any]


@functools.cache
def heap_functions() -> HeapFunctions:
    """Those of `heap.ll` that Python calls. Once they are loaded, other code can call the rest by name."""
    source = Path(__file__).with_name("heap.ll").read_text(encoding="utf-8")
    new, new_pinned, reserve, sweep = load(source, "tl_new", "tl_new_pinned", "tl_reserve", "tl_sweep")
    llvm.add_symbol("tl_new", new)
    llvm.add_symbol("tl_reserve", reserve)
    return HeapFunctions(
        ctypes.PYFUNCTYPE(_ADDRESS, _ADDRESS, _INTEGER, _INTEGER, _INTEGER)(new_pinned),
        ctypes.PYFUNCTYPE(ctypes.c_bool, _ADDRESS, _ADDRESS, _INTEGER)(reserve),
        ctypes.PYFUNCTYPE(None, _ADDRESS)(sweep),
    )
