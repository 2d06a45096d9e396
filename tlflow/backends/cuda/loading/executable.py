"""A program for a GPU, with its binding."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tlflow.backends.cuda.loading.driver import Device, cuda
from tlflow.backends.cuda.loading.launching import Launcher, prepare
from tlflow.backends.cuda.loading.memory import Allocation, arena_of, residents
from tlflow.backends.cuda.targets import RECORD_BYTES
from tlflow.backends.descriptor import Descriptor
from tlflow.backends.protocol import Binding, Listener
from tlflow.base.dtypes import Array
from tlflow.base.errors import CheckFailed


class CudaExecutable:
    """A run copies the inputs to the device, and the updates and outputs back, all but those that are kept there."""

    def __init__(self, device: Device, program: Descriptor, code: Path, binding: Binding) -> None:
        self.arena: Array | None = None
        self.ticks = np.zeros(0, np.int64)
        self._device, self._program, self._code = device, program, code
        self._sizes = {name: int(value) for name, value in binding.sizes.items()}
        self._arena, self._arena_bytes = arena_of(device), program.arena_bytes(self._sizes)
        self._records = np.zeros((len(program.entry["sites"]), RECORD_BYTES // 8))
        self._copies: dict[int, Allocation] = {}
        self._bases: list[int] = []  # what the launcher was made for
        literals = [np.frombuffer(base64.b64decode(text), np.uint8) for text in program.entry["literals"]]
        with device:
            prepare(device, program, code)
            self._arena.address(self._arena_bytes)
            self._device_records = Allocation(device, self._records.nbytes)
            self._literals = [Allocation(device, literal.nbytes) for literal in literals]
            for allocation, literal in zip(self._literals, literals):
                allocation.upload(literal)

    def point(self, position: int, array: Array) -> None:
        """Each run looks at the arrays anew."""

    def resize(self, name: str, value: int) -> None:
        if value != self._sizes[name]:
            self._sizes[name], self._bases = int(value), []

    def run(
        self, repeats: int, inputs: Mapping[str, Array], outputs: Mapping[str, Array], listener: Listener | None = None
    ) -> None:
        """The repeats are queued all at once, so those after a failed check run too. Nothing is announced."""
        done = 0
        while done < repeats:
            queued = self._run_some(repeats - done, inputs, outputs)
            self._raise_first_failure(done, queued)
            done += queued

    def _run_some(self, repeats: int, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> int:
        """Only one, if the visits of a check cannot tell in which repeat it failed."""
        with self._device as device:
            bases, results = self._send(inputs, outputs)
            bases += [self._arena.address(self._arena_bytes), self._device_records.address]
            bases += [literal.address for literal in self._literals]
            if bases != self._bases:
                self._program.require_sizes(self._sizes)
                self._launcher, self._bases = Launcher(device, self._program, self._code, bases, self._sizes), bases
            if self._records.size:
                cuda.cuMemsetD8Async(self._device_records.address, 0, self._records.nbytes, device.streams[0])
            repeats = 1 if self._launcher.asks_the_device else repeats
            self._launcher.queue(repeats)
            for allocation, array in [*results, (self._device_records, self._records)]:
                allocation.download(array)
        return repeats

    def _send(
        self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
    ) -> tuple[list[int], list[tuple[Allocation, Array]]]:
        """The address of each argument, and the results to bring back."""
        kept, addresses, results = residents(self._device), [], []
        for position, (name, array) in enumerate([*inputs.items(), *outputs.items()]):
            is_input = position < len(inputs)
            changes = not is_input or name in self._program.updated
            if resident := kept.get(id(array)):
                resident.is_ahead |= changes
                addresses.append(resident.allocation.address)
                continue
            if position not in self._copies:
                self._copies[position] = Allocation(self._device, array.nbytes)
            copy = self._copies[position]
            addresses.append(copy.address)
            if is_input:
                copy.upload(array)
            if changes:
                results.append((copy, array))
        return addresses, results

    def _raise_first_failure(self, done: int, queued: int) -> None:
        """`arranging/launches.py` describes a check's record."""
        failures = [
            (done + min(int(passes) // self._launcher.visits[site], queued - 1), site, int(row) - 1, value)
            for site, (passes, row, value) in enumerate(self._records.tolist())
            if row > 0
        ]
        if failures:
            repeat, site, row, value = min(failures)
            raise CheckFailed(*self._program.site(site), row, value, repeat)
