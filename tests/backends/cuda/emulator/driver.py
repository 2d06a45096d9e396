"""A stand-in for libcuda. Each public method is the function of that name in cuda.h, with its C types.

Queued work runs as late as the API allows, at a synchronisation, and the newest first wherever no stream or event
orders it. So a missing wait gives wrong numbers.
"""

import ctypes
import heapq
import itertools
import threading
from collections import Counter
from ctypes import c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field

from tests.backends.cuda.emulator.machine import FIRST_ADDRESS, Fault

OUT_OF_MEMORY, NO_DEVICE, INVALID_PTX = 2, 100, 218
ERROR_LOG_BUFFER, ERROR_LOG_BUFFER_SIZE_BYTES = 5, 6
DESCRIPTIONS = {
    OUT_OF_MEMORY: b"out of memory",
    NO_DEVICE: b"no CUDA-capable device is detected",
    INVALID_PTX: b"a PTX JIT compilation failed",
}
MULTIPROCESSOR_COUNT, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 75, 76


@dataclass(eq=False)
class Work:
    act: object
    after: list
    number: int = field(default_factory=itertools.count().__next__)
    is_done: bool = False


@dataclass(eq=False)
class Stream:
    last: list = field(default_factory=list)
    capture: list | None = None  # the work of the graph that it is recording


def ancestors(works):
    found, pending = set(), list(works)
    while pending:
        if (work := pending.pop()) not in found and not work.is_done:
            found.add(work)
            pending += work.after
    return found


def newest_first(works):
    missing = {work: len(works.intersection(work.after)) for work in works}
    followers = {work: [] for work in works}
    for work in works:
        for earlier in works.intersection(work.after):
            followers[earlier].append(work)
    ready = sorted((-work.number, work) for work in works if not missing[work])
    while ready:
        yield (work := heapq.heappop(ready)[1])
        for follower in followers[work]:
            missing[follower] -= 1
            if not missing[follower]:
                heapq.heappush(ready, (-follower.number, follower))


def put(address, type, value):
    type.from_address(address).value = value


def require(condition, message):
    if not condition:
        raise Fault(message)


class Driver:
    def __init__(self, machine):
        self.machine, self.objects, self.handles = machine, {}, itertools.count(0x1000)
        self.local, self.pinned, self.capturing = threading.local(), {}, None
        self.reset()

    def reset(self):
        """The settings and counts that a test may change."""
        self.version, self.gpus, self.capability, self.memory_bytes = 13000, 2, (9, 0), 16 << 30
        self.blas_version, self.complaint = 13, b""  # with a complaint, no PTX compiles
        self.counts = Counter()

    def new(self, place, value):
        put(place, c_void_p, handle := next(self.handles))
        self.objects[handle] = value

    @property
    def free_bytes(self):
        return self.memory_bytes - sum(
            size for at, size in self.machine.sizes.items() if at not in self.pinned.values()
        )

    def in_context(self):
        require(getattr(self.local, "context", None), "this thread has no current context")

    def outside_capture(self):
        self.in_context()
        require(self.capturing is None, "this call is not allowed during a capture")

    def queue(self, handle, act):
        self.in_context()
        stream = self.objects[handle]
        stream.last = [Work(act, stream.last)]
        if stream.capture is not None:
            stream.capture += stream.last

    def cuInit(self, flags: c_uint):
        return 0 if self.gpus else NO_DEVICE

    def cuDriverGetVersion(self, version: c_void_p):
        put(version, c_int, self.version)

    def cuGetErrorString(self, error: c_int, text: c_void_p):
        put(text, c_char_p, DESCRIPTIONS.get(error, b"unknown error"))

    def cuDeviceGetCount(self, count: c_void_p):
        put(count, c_int, self.gpus)

    def cuDeviceGet(self, device: c_void_p, ordinal: c_int):
        require(ordinal < self.gpus, "no such device")
        put(device, c_int, ordinal)

    def cuDeviceGetName(self, name: c_void_p, length: c_int, device: c_int):
        ctypes.memmove(name, b"Emulated GPU\0".ljust(length, b"\xff"), length)

    def cuDeviceTotalMem(self, size: c_void_p, device: c_int):
        put(size, c_size_t, self.memory_bytes)

    def cuDeviceGetAttribute(self, value: c_void_p, attribute: c_int, device: c_int):
        major, minor = self.capability
        put(value, c_int, {MULTIPROCESSOR_COUNT: 4, CAPABILITY_MAJOR: major, CAPABILITY_MINOR: minor}[attribute])

    def cuDevicePrimaryCtxRetain(self, context: c_void_p, device: c_int):
        self.new(context, f"cuda:{device}")

    def cuCtxSetCurrent(self, context: c_void_p):
        self.local.context = self.objects[context]
        self.counts[self.local.context] += 1

    def cuMemGetInfo(self, free: c_void_p, total: c_void_p):
        self.in_context()
        put(free, c_size_t, max(0, self.free_bytes))
        put(total, c_size_t, self.memory_bytes)

    def cuMemAlloc(self, address: c_void_p, size: c_size_t):
        self.outside_capture()
        require(size, "an allocation of no bytes")
        if size > self.free_bytes:
            return OUT_OF_MEMORY
        put(address, c_uint64, self.machine.allocate(size))

    def cuMemFree(self, address: c_uint64):
        self.outside_capture()
        self.machine.free(address)

    def cuMemHostAlloc(self, host: c_void_p, size: c_size_t, flags: c_uint):
        self.outside_capture()
        require(flags == 2, "the memory is not mapped for the device")
        address = self.machine.allocate(size)
        put(host, c_void_p, own := self.machine.host_address + address - FIRST_ADDRESS)
        self.pinned[own] = address

    def cuMemHostGetDevicePointer(self, address: c_void_p, host: c_void_p, flags: c_uint):
        put(address, c_uint64, self.pinned[host])

    def cuMemFreeHost(self, host: c_void_p):
        self.outside_capture()
        self.machine.free(self.pinned.pop(host))

    def cuMemcpyHtoDAsync(self, address: c_uint64, host: c_void_p, size: c_size_t, stream: c_void_p):
        """Pageable memory has been read by the time that the call returns."""
        self.outside_capture()
        self.counts["bytes up"] += size
        data = ctypes.string_at(host, size)
        self.queue(stream, lambda: ctypes.memmove(self.machine.bytes(address, size).ctypes.data, data, size))

    def cuMemcpyDtoHAsync(self, host: c_void_p, address: c_uint64, size: c_size_t, stream: c_void_p):
        self.outside_capture()
        self.counts["bytes down"] += size
        self.queue(stream, lambda: ctypes.memmove(host, self.machine.bytes(address, size).ctypes.data, size))

    def cuMemsetD8Async(self, address: c_uint64, value: c_ubyte, size: c_size_t, stream: c_void_p):
        self.queue(stream, lambda: self.machine.bytes(address, size).fill(value))

    def cuModuleLoadDataEx(self, module: c_void_p, image: c_char_p, count: c_uint, options: c_void_p, values: c_void_p):
        self.outside_capture()
        given = dict(zip((c_int * count).from_address(options), (c_uint64 * count).from_address(values)))
        if self.complaint:
            text = self.complaint[: given[ERROR_LOG_BUFFER_SIZE_BYTES] - 1] + b"\0"
            ctypes.memmove(given[ERROR_LOG_BUFFER], text, len(text))
            return INVALID_PTX
        self.new(module, self.machine.load(image.decode()))

    def cuModuleUnload(self, module: c_void_p):
        self.outside_capture()
        del self.objects[module]

    def cuModuleGetFunction(self, function: c_void_p, module: c_void_p, name: c_char_p):
        self.new(function, self.objects[module][name.decode()])

    def cuLaunchKernel(
        self, function: c_void_p, blocks: c_uint, grid_y: c_uint, grid_z: c_uint, threads: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: c_void_p, parameters: c_void_p, extra: c_void_p,
    ):  # fmt: skip
        kernel = _, _, entry = self.objects[function]
        require((grid_y, grid_z, block_y, block_z, shared_bytes, extra) == (1, 1, 1, 1, 0, None), "not emulated")
        require(0 < blocks < 1 << 31 and 0 < threads <= entry.most_threads <= 1024, "the launch's shape is invalid")
        require(
            threads % 32 == 0 and entry.parameters * 8 <= 32764, "a warp is short, or there are too many parameters"
        )
        values = [c_uint64.from_address(at).value for at in (c_void_p * entry.parameters).from_address(parameters)]
        self.queue(stream, lambda: self.machine.launch(kernel, blocks, threads, values))

    def cuStreamCreate(self, stream: c_void_p, flags: c_uint):
        self.in_context()
        self.new(stream, Stream())

    def cuStreamSynchronize(self, stream: c_void_p):
        self.outside_capture()
        works = list(newest_first(ancestors(self.objects[stream].last)))
        for work in works:
            work.is_done, work.after = True, []
        for work in works:
            work.act()

    def cuEventCreate(self, event: c_void_p, flags: c_uint):
        self.in_context()
        self.new(event, Stream())

    def cuEventRecord(self, event: c_void_p, stream: c_void_p):
        self.objects[event] = Stream(self.objects[stream].last, self.objects[stream].capture)

    def cuStreamWaitEvent(self, stream: c_void_p, event: c_void_p, flags: c_uint):
        stream, event = self.objects[stream], self.objects[event]
        require(event.capture is (self.capturing and self.capturing[0].capture), "the wait crosses a capture's edge")
        if event.capture is not None and stream.capture is None:
            stream.last, stream.capture = [], event.capture
            self.capturing.append(stream)
        stream.last = stream.last + event.last

    def cuStreamBeginCapture(self, stream: c_void_p, mode: c_int):
        self.outside_capture()
        self.capturing = [stream := self.objects[stream]]
        self.queued_before, stream.last, stream.capture = stream.last, [], []

    def cuStreamEndCapture(self, stream: c_void_p, graph: c_void_p):
        stream, streams, self.capturing = self.objects[stream], self.capturing, None
        works, joined = set(stream.capture), ancestors(stream.last)
        for each in streams:
            each.last, each.capture = [], None
        streams[0].last = self.queued_before
        require(stream is streams[0] and works == joined, "the capture has work that was not joined")
        self.new(graph, list(newest_first(works)))

    def cuGraphInstantiateWithFlags(self, executable: c_void_p, graph: c_void_p, flags: c_uint64):
        self.new(executable, self.objects[graph])

    def cuGraphLaunch(self, executable: c_void_p, stream: c_void_p):
        works = self.objects[executable]
        self.queue(stream, lambda: [work.act() for work in works])

    def cuGraphDestroy(self, graph: c_void_p):
        del self.objects[graph]

    def cuGraphExecDestroy(self, executable: c_void_p):
        del self.objects[executable]
