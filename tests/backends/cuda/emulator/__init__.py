"""A GPU for machines that have none.

An `Emulator` loads stand-ins under the names of NVIDIA's libraries. The product, and the real `cuda-bindings` below it,
then find them as they would the real ones, and run unchanged.
"""

import ctypes
import inspect
from ctypes import c_char_p, c_int, c_uint64, c_void_p

from tests.backends.cuda.emulator.blas import Blas
from tests.backends.cuda.emulator.driver import Driver, put
from tests.backends.cuda.emulator.machine import Machine, build

_FAILED = 999
_WORDS = [f"x{k}" for k in range(24)]  # all arguments are integers or pointers, and passing on too many does no harm


def functions(library):
    """The C types of each function's parameters."""
    methods = {name: method for name, method in inspect.getmembers(library, callable) if name.startswith("cu")}
    return {name: list(method.__annotations__.values()) for name, method in methods.items()}


class Emulator:
    def __init__(self, folder):
        self.driver = Driver(Machine(folder))
        self.faults = []  # exceptions cannot pass through C, so the call fails and they wait here
        self.versions = {}  # of CUDA, in which the bindings have asked for each function
        self._callbacks = {}
        for library in (self.driver, blas := Blas(self.driver)):
            for name, types in functions(library).items():
                self._callbacks[name] = ctypes.CFUNCTYPE(c_int, *types)(self._guarded(name, getattr(library, name)))
        find = ctypes.CFUNCTYPE(c_int, c_char_p, c_void_p, c_int, c_uint64, c_void_p)
        self._callbacks["cuGetProcAddress"] = self._callbacks["cuGetProcAddress_v2"] = find(self._find)
        status_text = 'const char *cublasGetStatusString(int status) { return "the emulator refused the call"; }'
        self._library(folder, "libcuda.so.1", ["cuGetProcAddress_v2"])
        self._library(folder, "libcublas.so.13", functions(blas), status_text)
        self._library(folder, "libcublasLt.so.13", [])

    def _guarded(self, name, method):
        def call(*arguments):
            self.driver.counts[name] += 1
            try:
                return method(*arguments) or 0
            except Exception as fault:
                self.faults.append(fault)
                return _FAILED

        return call

    def _address(self, name):
        return ctypes.cast(self._callbacks[name], c_void_p).value

    def _find(self, name, function, version, flags, status):
        self.versions[name.decode()] = version
        put(function, c_void_p, self._address(name.decode()) if name.decode() in self._callbacks else None)
        return 0

    def _library(self, folder, soname, names, source=""):
        parameters, arguments = ", ".join(f"long {word}" for word in _WORDS), ", ".join(_WORDS)
        for name in names:
            target = f"((int (*)({parameters})){self._address(name)}ul)"
            source += f"\nint {name}({parameters}) {{ return {target}({arguments}); }}"
        build(folder, soname, source, f"-Wl,-soname,{soname}")
