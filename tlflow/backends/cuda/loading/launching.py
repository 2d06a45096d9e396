"""Queues a list of launches: one by one the first time, and from then on as one CUDA graph."""

from __future__ import annotations

import ctypes
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tlflow.backends.cuda.loading import blas
from tlflow.backends.cuda.loading.driver import Device, DriverError, cuda
from tlflow.backends.cuda.loading.memory import Allocation
from tlflow.backends.descriptor import Descriptor, evaluate

Json = Mapping[str, Any]
Sizes = Mapping[str, int]
Action = Callable[[], object]

_LARGEST_GRAPH = 100_000  # launches; only a very long loop has more
_LOG_BYTES = 4096  # of the driver's compiler, whose first complaints are those that matter


class _Module:
    """Loaded PTX. It is unloaded once no launcher holds it, and it is not among the latest."""

    def __init__(self, device: Device, path: Path) -> None:
        log, option = bytearray(_LOG_BYTES), cuda.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            self._handle = cuda.cuModuleLoadDataEx(path.read_bytes() + b"\0", len(options), options, [log, len(log)])
        except DriverError as error:
            error.notes += [f"while compiling {path}", *log.partition(b"\0")[0].decode(errors="replace").splitlines()]
            raise
        self._kernels: dict[str, Any] = {}
        device.release_with(self, cuda.cuModuleUnload, self._handle)

    def kernel(self, name: str) -> Any:
        if name not in self._kernels:
            self._kernels[name] = cuda.cuModuleGetFunction(self._handle, name.encode())
        return self._kernels[name]


_load = lru_cache(256)(_Module)


def prepare(device: Device, program: Descriptor, ptx: Path) -> None:
    """Compile the kernels and find cuBLAS, so that neither can fail once a run has begun."""
    _load(device, ptx)
    if _has_products(program.entry["launches"]):
        blas.require_library()


def _has_products(launches: Sequence[Json]) -> bool:
    return any(launch["kind"] == "product" or _has_products(launch.get("launches", ())) for launch in launches)


class Launcher:
    """For one set of sizes and addresses. The sizes give each loop's count, so loops are unrolled here."""

    def __init__(self, device: Device, program: Descriptor, ptx: Path, bases: Sequence[int], sizes: Sizes) -> None:
        self._device, self._program, self._module, self._bases = device, program, _load(device, ptx), bases
        self.visits: Counter[int] = Counter()  # of each check, in one repeat
        self._lists: list[Allocation] = []
        self.asks_the_device = False  # whether a loop goes on; then each repeat may have other launches
        self._actions = list(self._on_streams(sizes))
        self._has_run = False
        self._graph: Any = None

    def queue(self, repeats: int) -> None:
        """The first run loads code and lets cuBLAS prepare itself, which a capture may not do."""
        needs_the_host = self._program.routines or self.asks_the_device
        may_capture = not needs_the_host and 0 < len(self._actions) <= _LARGEST_GRAPH
        for _ in range(repeats):
            if self._has_run and may_capture:
                self._graph = self._graph or self._captured()
                cuda.cuGraphLaunch(self._graph, self._device.streams[0])
            else:
                self._act()
                self._has_run = True

    def _act(self) -> None:
        for action in self._actions:
            action()

    def _captured(self) -> Any:
        stream = self._device.streams[0]
        cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            self._act()
        except BaseException:
            with suppress(DriverError):  # the first fault is the one to tell
                cuda.cuGraphDestroy(cuda.cuStreamEndCapture(stream))
            raise
        graph = cuda.cuStreamEndCapture(stream)
        try:
            executable = cuda.cuGraphInstantiate(graph, 0)
        finally:
            cuda.cuGraphDestroy(graph)
        self._device.release_with(self, cuda.cuGraphExecDestroy, executable)
        return executable

    def _on_streams(self, sizes: Sizes) -> Iterator[Action]:
        """The other streams branch off the first, and join it again. In a capture, that gives the graph its edges."""
        launches, streams, event = self._program.entry["launches"], self._device.streams, self._device.event
        awaited = {number for launch in launches for number in launch["after"]}
        branches = sorted({launch["stream"] for launch in launches} - {0})

        def handover(source: int, target: int) -> Iterator[Action]:
            yield partial(cuda.cuEventRecord, event(-1), streams[source])
            yield partial(cuda.cuStreamWaitEvent, streams[target], event(-1), 0)

        for branch in branches:
            yield from handover(0, branch)
        for number, launch in enumerate(launches):
            stream = streams[launch["stream"]]
            yield from (partial(cuda.cuStreamWaitEvent, stream, event(other), 0) for other in launch["after"])
            yield from self._resolved(launch, launch["stream"], sizes)
            if number in awaited:
                yield partial(cuda.cuEventRecord, event(number), stream)
        for branch in branches:
            yield from handover(branch, 0)

    def _resolved(self, launch: Json, stream: int, sizes: Sizes) -> Iterator[Action]:
        if launch["kind"] == "loop" and launch["flag"]:
            yield self._until_stopped(launch, stream, sizes)
        elif launch["kind"] == "loop":
            for iteration in range(evaluate(launch["count"], sizes)):
                for inner in launch["launches"]:
                    yield from self._resolved(inner, stream, {**sizes, launch["counter"]: iteration})
        else:
            resolve = {"kernel": self._kernel, "product": self._product, "routine": self._routine}[launch["kind"]]
            yield from resolve(launch, stream, sizes)

    def _until_stopped(self, loop: Json, stream: int, sizes: Sizes) -> Action:
        """The host waits for each iteration, and reads its flag."""
        self.asks_the_device = True
        device, [address], flag = self._device, self._addresses([loop["flag"]], sizes), np.ones(1, np.uint8)

        def run() -> None:
            for iteration in range(evaluate(loop["count"], sizes)):
                for inner in loop["launches"]:
                    for action in self._resolved(inner, stream, {**sizes, loop["counter"]: iteration}):
                        action()
                cuda.cuStreamSynchronize(device.streams[stream])
                device.download(flag.ctypes.data, address, 1)
                device.wait()
                if not flag[0]:
                    break

        return run

    def _numbers(self, formulas: Sequence[Any], sizes: Sizes) -> list[int]:
        return [evaluate(formula, sizes) for formula in formulas]

    def _addresses(self, pairs: Sequence[Any], sizes: Sizes) -> list[int]:
        return [self._bases[base] + evaluate(offset, sizes) for base, offset in pairs]

    def _kernel(self, launch: Json, stream: int, sizes: Sizes) -> Iterator[Action]:
        if (blocks := evaluate(launch["blocks"], sizes)) > 0:
            self.visits.update(launch["sites"])
            values = (*self._addresses(launch["buffers"], sizes), *self._numbers(launch["sizes"], sizes))
            kernel, shape = self._module.kernel(launch["name"]), (blocks, 1, 1, launch["threads"], 1, 1)
            parameters = values, (ctypes.c_longlong,) * len(values)
            yield partial(cuda.cuLaunchKernel, kernel, *shape, 0, self._device.streams[stream], parameters, 0)

    def _product(self, launch: Json, stream: int, sizes: Sizes) -> Iterator[Action]:
        extents, batch = ([max(0, n) for n in self._numbers(launch[key], sizes)] for key in ("extents", "batch"))
        count, element = math.prod(batch), launch["element_bytes"]

        def operand(fields: Json) -> blas.Operand:
            [address], strides = self._addresses([fields["address"]], sizes), self._numbers(fields["strides"], sizes)
            if len(batch) > 1 and count > 1:
                address = self._listed(address + element * np.tensordot(strides, np.indices(batch), 1))
            leading = evaluate(fields["leading"], sizes)
            return blas.Operand(address, leading, fields["is_transposed"], strides[0] if len(batch) == 1 else None)

        if count and all(extents[:2]):
            precision = "f64" if element == 8 else self._program.entry["precision"]
            yield blas.product(self._device, stream, extents, [*map(operand, launch["operands"])], count, precision)

    def _listed(self, addresses: np.ndarray[Any, Any]) -> int:
        self._lists.append(Allocation(self._device, addresses.nbytes))
        self._lists[-1].upload(addresses)
        self._device.wait()
        return self._lists[-1].address

    def _routine(self, launch: Json, stream: int, sizes: Sizes) -> Iterator[Action]:
        """It has no form for the GPU, so its operands go to the host and back."""
        device, count = self._device, evaluate(launch["count"], sizes)
        addresses, lengths = self._addresses(launch["buffers"], sizes), self._numbers(launch["bytes"], sizes)
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(addresses), *[ctypes.c_size_t] * launch["strings"])
        routine = signature(self._program.routines[launch["routine"]] or 0)

        def on_host() -> None:
            copies = [np.empty(length, np.uint8) for length in lengths]
            for copy, address in zip(copies, addresses):
                device.download(copy.ctypes.data, address, copy.nbytes)
            device.wait()
            for k in range(count):
                routine(*(copy.ctypes.data + k * copy.nbytes // count for copy in copies), *[1] * launch["strings"])
            for copy, address in zip(copies, addresses):
                device.upload(address, copy.ctypes.data, copy.nbytes)
            device.wait()

        yield on_host
