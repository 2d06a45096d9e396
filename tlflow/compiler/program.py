"""A compiled function, and calls of it."""

from __future__ import annotations

import ctypes
import pkgutil
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tlflow.backends.cpu.loading import Team, enter, load
from tlflow.compiler.machine import usable_cores, zeros
from tlflow.errors import CheckFailed, Place, TlflowError

ENTRY = "tlflow_entry"

Formula = int | str  # a number, or an expression in the run-time sizes


@lru_cache(4096)
def _parsed(formula: str) -> CodeType:
    return compile(formula, "<size>", "eval")


def evaluate(formula: Formula, sizes: Mapping[str, int]) -> int:
    if isinstance(formula, int):
        return formula
    try:
        return int(eval(_parsed(formula), {"__builtins__": {"min": min, "max": max}}, sizes))
    except ZeroDivisionError:  # of an empty tensor
        return 0


class TensorSpec(NamedTuple):
    shape: tuple[Formula, ...]
    dtype: np.dtype[Any]  # as memory holds it, so uint16 for bf16

    def sized(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple([max(0, evaluate(size, sizes)) for size in self.shape])


class Program:
    """Everything here comes from the manifest, which is plain JSON."""

    def __init__(self, manifest: Mapping[str, Any], path: Path) -> None:
        self.manifest, self.path = manifest, path
        self.inputs, self.outputs = (
            {name: TensorSpec(tuple(shape), np.dtype(dtype)) for name, (shape, dtype) in manifest[side].items()}
            for side in ("inputs", "outputs")
        )
        self.updated: frozenset[str] = frozenset(manifest["updated"])
        self.variables: list[str] = manifest["variables"]
        self.metadata: Any = manifest["metadata"]
        self.kernels: int = manifest["kernels"]
        self.flops: Formula = manifest["flops"]
        self.gpu: int | None = manifest.get("gpu")

    @property
    def useful_threads(self) -> int:
        """All usable cores, or one for a function so small that threads would slow it."""
        return _cores() if self.manifest["is_worth_threads"] else 1

    def arena_bytes(self, sizes: Mapping[str, int] | None = None, threads: int = 1) -> int:
        shared = evaluate(self.manifest["arena_bytes"], {**self.manifest["fixed_sizes"], **(sizes or {})})
        return shared + threads * int(self.manifest["thread_bytes"])

    def bind(
        self,
        arrays: Mapping[str, NDArray[Any]],
        threads: int = 1,
        arena: NDArray[np.uint8] | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> Call:
        """Arrays that the function does not use are ignored. `sizes` gives those that no input's shape shows."""
        if self.gpu is None:
            return Call(self, arrays, threads, arena, sizes or {})
        from tlflow.compiler.gpu_call import GpuCall

        return GpuCall(self, arrays, threads, arena, sizes or {})

    @property
    def on_host(self) -> list[tuple[str, Place | None]]:
        """The operations that have no form for the device, and so run on the CPU."""
        return [(name, place_from(fields)) for name, fields in self.manifest.get("on_host", ())]

    def __call__(self, arrays: Mapping[str, NDArray[Any]], threads: int = 1) -> dict[str, NDArray[Any]]:
        call = self.bind(arrays, threads)
        call.run()
        return call.outputs

    @cached_property
    def positions(self) -> dict[tuple[str, bool], int]:
        names = [(name, False) for name in self.inputs] + [(name, True) for name in self.outputs]
        return {name: position for position, name in enumerate(names)}

    @cached_property
    def routines(self) -> list[int | None]:
        libraries = [
            (ctypes.CDLL(str(pkgutil.resolve_name(finder)())), name) for finder, name in self.manifest["routines"]
        ]
        return [ctypes.cast(library[name], ctypes.c_void_p).value for library, name in libraries]

    def site(self, number: int) -> tuple[str, Place | None]:
        message, fields = self.manifest["sites"][number - 1]
        return message, place_from(fields)


_cores = cache(usable_cores)


def place_from(fields: Sequence[Any] | None) -> Place | None:
    return Place(*fields[:-1])._replace(caller=place_from(fields[-1])) if fields else None


class Call:
    """A program with its arrays. It keeps them alive, and running it allocates nothing."""

    def __init__(
        self,
        program: Program,
        arrays: Mapping[str, NDArray[Any]],
        threads: int,
        arena: NDArray[np.uint8] | None,
        sizes: Mapping[str, int],
    ) -> None:
        self.program, self.threads, self.repeats = program, threads, 0
        self.inputs = {name: arrays[name] for name in program.inputs}
        self.sizes = self._sizes(sizes) if program.variables else {}
        for name, array in self.inputs.items():
            self._check(name, array)
        self._prepare(arena)

    def _prepare(self, arena: NDArray[np.uint8] | None) -> None:
        program, threads = self.program, self.threads
        self._entry = load(program.path, ENTRY)
        self._team = Team()
        self._sizes_array = (ctypes.c_int64 * len(self.sizes))(*self.sizes.values())
        if self.sizes or program.manifest["sites"]:  # before any memory is taken for sizes that may be wrong
            self._raise_if(self._entry(None, self._sizes_array, None, ctypes.byref(self._team), 0, 1, 0))
        needed = program.arena_bytes(self.sizes, threads)
        self.arena = zeros(needed, np.uint8) if arena is None else arena
        if self.arena.nbytes < needed:
            raise ValueError(f"the arena has {self.arena.nbytes} bytes of the {needed} that are needed")
        self.outputs = self._new_outputs()
        self.ticks = np.zeros(1 + len(program.manifest["stages"]), np.int64)  # if timed: in all, then by stage
        self._team.ticks = self.ticks.ctypes.data
        addresses = [array.ctypes.data for array in (*self.inputs.values(), *self.outputs.values())] + program.routines
        arguments = (ctypes.c_void_p * len(addresses))(*addresses)
        self._pointers = arguments, self._sizes_array, self.arena.ctypes.data, ctypes.byref(self._team)

    def _new_outputs(self) -> dict[str, NDArray[Any]]:
        return {name: zeros(spec.sized(self.sizes), spec.dtype) for name, spec in self.program.outputs.items()}

    def _sizes(self, given: Mapping[str, int]) -> dict[str, int]:
        pairs = [
            pair for name, spec in self.program.inputs.items() for pair in zip(spec.shape, self.inputs[name].shape)
        ]
        known = {**dict(reversed(pairs)), **self.program.manifest["fixed_sizes"], **given}
        if missing := [name for name in self.program.variables if name not in known]:
            raise ValueError(f"no input shows the size {', '.join(missing)}")
        return {name: known[name] for name in self.program.variables}

    def _check(self, name: str, array: NDArray[Any]) -> None:
        spec = self.program.inputs[name]
        if array.shape != spec.sized(self.sizes):
            raise TlflowError(f"`{name}` must have shape {list(spec.sized(self.sizes))}, but has {list(array.shape)}")
        if array.dtype != spec.dtype or not array.flags.c_contiguous:
            raise ValueError(f"`{name}` must be a C-contiguous array of {spec.dtype}")
        if name in self.program.updated and not array.flags.writeable:
            raise ValueError(f"`{name}` is updated, and so must be writeable")

    def point(self, name: str, array: NDArray[Any], is_output: bool = False) -> None:
        """Use another array for an input or an output. It has the old one's shape and type, and overlaps no output."""
        side = self.outputs if is_output else self.inputs
        old = side[name]
        if array.shape != old.shape or array.dtype != old.dtype or not array.flags.c_contiguous:
            raise ValueError(f"`{name}` must be a C-contiguous {old.dtype} array of shape {old.shape}")
        side[name] = array
        self._point(self.program.positions[name, is_output], array)

    def _point(self, position: int, array: NDArray[Any]) -> None:
        self._pointers[0][position] = array.ctypes.data

    def resize(self, name: str, value: int) -> None:
        """Give another value to a size that no array's shape depends on, such as the start of a slice."""
        self.sizes[name] = self._sizes_array[self.program.variables.index(name)] = value

    def run(self, repeat: int = 1) -> None:
        """Run the function that many times. A failed check ends the call once its repeat is complete."""
        self.repeats += repeat
        if status := enter(self._entry, self._pointers, self.threads, repeat):
            self._raise_if(status)

    def _raise_if(self, status: int) -> None:
        if status:
            team, (message, place) = self._team, self.program.site(status)
            repeats, team.failed_after = team.failed_after, 0
            if repeats:
                raise CheckFailed(message, place, team.row, team.value, repeats - 1)
            raise self._refusal(message, place)

    def _refusal(self, message: str, place: Place | None) -> TlflowError:
        return TlflowError(message, place, ["with " + ", ".join(f"{name} = {n}" for name, n in self.sizes.items())])
