"""A compiled function, and the calls of it."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from tlflow.backends.descriptor import Descriptor
from tlflow.backends.devices import backend_for
from tlflow.backends.machine import zeros
from tlflow.backends.protocol import Binding, Listener
from tlflow.base.dtypes import Array
from tlflow.base.errors import CheckFailed, TlflowError
from tlflow.base.printing import printed_text


class Program(Descriptor):
    useful_threads = Descriptor.useful_threads  # its own attribute, which a test of the thread counts may replace

    def __init__(self, fields: Mapping[str, Any], path: Path) -> None:
        super().__init__(fields)
        self.path, self.backend = path, backend_for(fields["device"])

    def bind(
        self,
        arrays: Mapping[str, Array],
        threads: int = 1,
        arena: Array | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> BoundProgram:
        """Arrays that the function does not use are ignored. `sizes` gives those that no input's shape shows."""
        inputs = {name: arrays[name] for name in self.inputs}
        all_sizes = self._sizes(inputs, sizes or {})
        for name, array in inputs.items():
            self._check(name, array, all_sizes)
        self.require_sizes(all_sizes)  # before any memory is taken for sizes that may be wrong
        return BoundProgram(self, inputs, all_sizes, threads, arena)

    def __call__(self, arrays: Mapping[str, Array], threads: int = 1) -> dict[str, Array]:
        call = self.bind(arrays, threads)
        call.run()
        return call.outputs

    @cached_property
    def positions(self) -> dict[tuple[str, bool], int]:
        """Of each argument in a binding, by its name and whether it is an output."""
        names = [(name, False) for name in self.inputs] + [(name, True) for name in self.outputs | self.printed]
        return {name: position for position, name in enumerate(names)}

    def _sizes(self, inputs: Mapping[str, Array], given: Mapping[str, int]) -> dict[str, int]:
        if not self.variables:
            return {}
        shown = [pair for name, spec in self.inputs.items() for pair in zip(spec.shape, inputs[name].shape)]
        known = {**dict(reversed(shown)), **self.fixed_sizes, **given}
        if missing := [name for name in self.variables if name not in known]:
            raise ValueError(f"no input shows the size {', '.join(missing)}")
        return {name: known[name] for name in self.variables}

    def _check(self, name: str, array: Array, sizes: Mapping[str, int]) -> None:
        spec = self.inputs[name]
        if array.shape != spec.sized(sizes):
            raise TlflowError(f"`{name}` must have shape {list(spec.sized(sizes))}, but has {list(array.shape)}")
        if array.dtype != spec.dtype or not array.flags.c_contiguous:
            raise ValueError(f"`{name}` must be a C-contiguous array of {spec.dtype}")
        if name in self.updated and not array.flags.writeable:
            raise ValueError(f"`{name}` is updated, and so must be writeable")


class BoundProgram:
    """A program with its arrays, which it keeps alive. It can run any number of times."""

    def __init__(
        self, program: Program, inputs: dict[str, Array], sizes: dict[str, int], threads: int, arena: Array | None
    ) -> None:
        self.program, self.inputs, self.sizes, self.threads = program, inputs, sizes, threads
        self.outputs = {name: zeros(spec.sized(sizes), spec.dtype) for name, spec in program.outputs.items()}
        self.repeats = 0
        binding = Binding(
            [*inputs.values(), *self.outputs.values(), *self._printed_arrays().values()], sizes, threads, arena
        )
        self.executable = program.backend.load(program, program.path, binding)

    @property
    def arena(self) -> Array | None:
        return self.executable.arena

    def point(self, name: str, array: Array, is_output: bool = False) -> None:
        """Use another array for an input or an output. It has the old one's shape and type, and overlaps no output."""
        side = self.outputs if is_output else self.inputs
        old = side[name]
        if array.shape != old.shape or array.dtype != old.dtype or not array.flags.c_contiguous:
            raise ValueError(f"`{name}` must be a C-contiguous {old.dtype} array of shape {old.shape}")
        side[name] = array
        self.executable.point(self.program.positions[name, is_output], array)

    def resize(self, name: str, value: int) -> None:
        """Give another value to a size that no array's shape depends on, such as the start of a slice."""
        self.sizes[name] = value
        self.executable.resize(name, value)

    def run(self, repeat: int = 1, listener: Listener | None = None) -> None:
        """Run the function that many times, or until a check fails. A listener suits only a single run."""
        self.repeats += repeat
        if self.program.printed:
            self._run_printing(repeat)
        else:
            self.executable.run(repeat, self.inputs, self.outputs, listener)

    def _run_printing(self, repeats: int) -> None:
        """What leads up to a failed check is printed too."""
        printed = self._printed_arrays()
        for name, array in printed.items():
            self.executable.point(self.program.positions[name, True], array)
        for repeat in range(repeats):
            try:
                self.executable.run(1, self.inputs, self.outputs | printed)
            except CheckFailed as error:
                error.repeat = repeat
                raise
            finally:
                sys.stderr.writelines(printed_text(self.program.fields["prints"], printed))

    def _printed_arrays(self) -> dict[str, Array]:
        return {name: zeros(spec.sized(self.sizes), spec.dtype) for name, spec in self.program.printed.items()}
