"""A stand-in for cuBLAS: column-major products by NumPy, with the library's rules for its arguments."""

from ctypes import c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np

from tests.backends.cuda.emulator.driver import require

ELEMENTS = {0: (np.float32, c_float), 1: (np.float64, c_double)}
# By element and compute type: how many low bits of the inputs are lost.
DROPPED_BITS = {(0, 68): 0, (0, 77): 13, (0, 75): 16, (1, 70): 0}


def narrowed(x, dropped):
    return ((x.view(np.uint32) + (1 << dropped - 1)) >> dropped << dropped).view(np.float32) if dropped else x


class Blas:
    def __init__(self, driver):
        self.driver, self.machine = driver, driver.machine

    def cublasGetProperty(self, kind: c_int, value: c_void_p):
        require(kind == 0, "only the major version is emulated")
        c_int.from_address(value).value = self.driver.blas_version

    def cublasCreate_v2(self, handle: c_void_p):
        self.driver.outside_capture()
        self.driver.new(handle, SimpleNamespace(stream=None, workspace=None))

    def cublasSetStream_v2(self, handle: c_void_p, stream: c_void_p):
        vars(self.driver.objects[handle]).update(stream=stream, workspace=None)

    def cublasSetWorkspace_v2(self, handle: c_void_p, workspace: c_void_p, size: c_size_t):
        require(workspace % 256 == 0, "the workspace is not aligned")
        self.driver.objects[handle].workspace = workspace, size

    def cublasGemmEx_64(
        self, handle: c_void_p, flip_a: c_int, flip_b: c_int, m: c_int64, n: c_int64, k: c_int64, alpha: c_void_p,
        a: c_void_p, a_type: c_int, lda: c_int64, b: c_void_p, b_type: c_int, ldb: c_int64, beta: c_void_p,
        c: c_void_p, c_type: c_int, ldc: c_int64, compute: c_int, algorithm: c_int,
    ):  # fmt: skip
        self.gemm(SimpleNamespace(**locals()), lambda: [(a, b, c)])

    def cublasGemmStridedBatchedEx_64(
        self, handle: c_void_p, flip_a: c_int, flip_b: c_int, m: c_int64, n: c_int64, k: c_int64, alpha: c_void_p,
        a: c_void_p, a_type: c_int, lda: c_int64, a_stride: c_int64,
        b: c_void_p, b_type: c_int, ldb: c_int64, b_stride: c_int64, beta: c_void_p,
        c: c_void_p, c_type: c_int, ldc: c_int64, c_stride: c_int64, count: c_int64, compute: c_int, algorithm: c_int,
    ):  # fmt: skip
        call, size = SimpleNamespace(**locals()), np.dtype(ELEMENTS[c_type][0]).itemsize
        starts = (a, a_stride), (b, b_stride), (c, c_stride)
        self.gemm(call, lambda: [[start + i * stride * size for start, stride in starts] for i in range(count)])

    def cublasGemmBatchedEx_64(
        self, handle: c_void_p, flip_a: c_int, flip_b: c_int, m: c_int64, n: c_int64, k: c_int64, alpha: c_void_p,
        a: c_void_p, a_type: c_int, lda: c_int64, b: c_void_p, b_type: c_int, ldb: c_int64, beta: c_void_p,
        c: c_void_p, c_type: c_int, ldc: c_int64, count: c_int64, compute: c_int, algorithm: c_int,
    ):  # fmt: skip
        def listed():
            lists = np.stack([self.machine.bytes(at, 8 * count).view(np.uint64) for at in (a, b, c)], axis=1)
            require(not (lists % 16).any(), "a listed matrix is not aligned")
            return lists.tolist()

        self.gemm(SimpleNamespace(**locals()), listed)

    def gemm(self, call, addresses):
        handle, (dtype, scalar) = self.driver.objects[call.handle], ELEMENTS[call.c_type]
        dropped = DROPPED_BITS[call.c_type, call.compute]
        require(handle.workspace, "without a workspace, cuBLAS would allocate one")
        require(call.a_type == call.b_type == call.c_type and call.algorithm == -1, "not supported")
        require([scalar.from_address(x).value for x in (call.alpha, call.beta)] == [1, 0], "not emulated")
        shapes = (
            (call.m, call.k, call.lda, call.flip_a),
            (call.k, call.n, call.ldb, call.flip_b),
            (call.m, call.n, call.ldc, 0),
        )

        def matrix(address, rows, columns, leading, is_flipped):
            if {0: False, 1: True}[is_flipped]:
                return matrix(address, columns, rows, leading, 0).T
            size = np.dtype(dtype).itemsize
            require(min(rows, columns) >= 0 and leading >= max(1, rows) and address % size == 0, "invalid value")
            span = ((columns - 1) * leading + rows) * size if rows and columns else 0
            return np.ndarray((rows, columns), dtype, self.machine.bytes(address, span), strides=(size, leading * size))

        def multiply():
            self.machine.bytes(*handle.workspace)
            for triple in addresses():
                a, b, c = (matrix(address, *shape) for address, shape in zip(triple, shapes))
                require(not np.shares_memory(a, c) and not np.shares_memory(b, c), "the result overlaps an operand")
                with np.errstate(all="ignore"):
                    c[...] = narrowed(a, dropped) @ narrowed(b, dropped)

        self.driver.queue(handle.stream, multiply)
