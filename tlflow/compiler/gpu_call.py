"""A call of a program that was compiled for a GPU."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tlflow.backends.cuda.driver import cuda, open_device
from tlflow.backends.cuda.launching import Launcher, Loaded
from tlflow.backends.cuda.memory import Allocation, arena_of, residents
from tlflow.backends.cuda.targets import RECORD_BYTES
from tlflow.compiler.program import Call, evaluate, place_from
from tlflow.errors import CheckFailed


class GpuCall(Call):
    """A run copies the inputs to the device, and the updates and outputs back, all but those that are kept there."""

    def _prepare(self, arena: NDArray[np.uint8] | None) -> None:
        program, manifest = self.program, self.program.manifest
        self.sizes = {name: int(value) for name, value in self.sizes.items()}
        self._require_sizes()
        self._device = device = open_device(manifest["gpu"])
        self._loaded = Loaded(
            device, program.path, manifest["launches"], program.routines, manifest["precision"], evaluate
        )
        self._arena, self._arena_bytes = arena_of(device), program.arena_bytes(self.sizes)
        self.arena = np.zeros(0, np.uint8)
        self.outputs = self._new_outputs()
        self._records = np.zeros((len(manifest["sites"]), RECORD_BYTES // 8))
        self._copies: dict[int, Allocation] = {}
        self._bases: list[int] = []  # what the launcher was made for
        literals = [np.frombuffer(base64.b64decode(text), np.uint8) for text in manifest["literals"]]
        with device:
            self._arena.address(self._arena_bytes)
            self._own = [Allocation(device, size) for size in (self._records.nbytes, *map(len, literals))]
            for allocation, literal in zip(self._own[1:], literals):
                allocation.upload(literal)

    def _require_sizes(self) -> None:
        manifest = self.program.manifest
        for slack, message, place in manifest["requirements"]:
            if evaluate(slack, {**manifest["fixed_sizes"], **self.sizes}) < 0:
                raise self._refusal(message, place_from(place))

    def resize(self, name: str, value: int) -> None:
        if value != self.sizes[name]:
            self.sizes[name], self._bases = int(value), []

    def _point(self, position: int, array: NDArray[Any]) -> None:
        """Each run looks at the arrays anew."""

    def run(self, repeat: int = 1) -> None:
        """The repeats are queued all at once, so those after a failed check run too. The first failure is raised."""
        with self._device as device:
            bases, results = self._send_inputs()
            bases += [self._arena.address(self._arena_bytes), *(allocation.address for allocation in self._own)]
            if bases != self._bases:
                self._require_sizes()
                self._launcher, self._bases = Launcher(self._loaded, bases, self.sizes), bases
            if self._records.size:
                cuda.cuMemsetD8Async(self._own[0].address, 0, self._records.nbytes, device.streams[0])
            self._launcher.queue(repeat)
            for allocation, array in [*results, (self._own[0], self._records)]:
                allocation.download(array)
        visits = self._launcher.visits
        if failures := [(int(x[0]) // visits[site], site) for site, x in enumerate(self._records) if x[1] > 0]:
            turn, site = min(failures)
            _, row, value = self._records[site].tolist()
            raise CheckFailed(*self.program.site(site + 1), int(row) - 1, value, turn)

    def _send_inputs(self) -> tuple[list[int], list[tuple[Allocation, NDArray[Any]]]]:
        """The address of each argument, and the results to bring back."""
        kept, addresses, results = residents(self._device), [], []
        for (name, is_output), position in self.program.positions.items():
            array = (self.outputs if is_output else self.inputs)[name]
            changes = is_output or name in self.program.updated
            if resident := kept.get(id(array)):
                resident.is_ahead |= changes
                addresses.append(resident.allocation.address)
                continue
            if position not in self._copies:
                self._copies[position] = Allocation(self._device, array.nbytes)
            copy = self._copies[position]
            addresses.append(copy.address)
            if not is_output:
                copy.upload(array)
            if changes:
                results.append((copy, array))
        return addresses, results
