"""Matrix products through cuBLAS. Names, numbers and signatures are those of cublas_api.h and library_types.h."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_int, c_int64, c_size_t, c_void_p
from functools import cache, partial
from typing import Any, NamedTuple

from tlflow.backends.cuda.loading.driver import Device, driver_version
from tlflow.backends.cuda.loading.memory import Allocation
from tlflow.base.errors import TlflowError, install_advice

CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLAS_COMPUTE_32F_FAST_16BF": 75,
    "CUBLAS_COMPUTE_64F": 70,
    "CUDA_R_32F": 0,
    "CUDA_R_64F": 1,
    "MAJOR_VERSION": 0,
}
_PRECISIONS = {
    "f32": "CUBLAS_COMPUTE_32F",
    "tf32": "CUBLAS_COMPUTE_32F_FAST_TF32",
    "bf16": "CUBLAS_COMPUTE_32F_FAST_16BF",
}
_WORKSPACE_BYTES = 32 << 20


def _gemm(stride: Sequence[type], count: Sequence[type]) -> list[type]:
    matrix = [c_void_p, c_int, c_int64, *stride]
    return [c_void_p, c_int, c_int, *[c_int64] * 3, c_void_p, *matrix, *matrix, c_void_p, *matrix, *count, c_int, c_int]


SIGNATURES: dict[str, list[type]] = {
    "cublasGetProperty": [c_int, c_void_p],
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmEx_64": _gemm([], []),
    "cublasGemmBatchedEx_64": _gemm([], [c_int64]),
    "cublasGemmStridedBatchedEx_64": _gemm([c_int64], [c_int64]),
    "cublasGetStatusString": [c_int],
}


class Operand(NamedTuple):
    """Row-major matrices."""

    address: int  # of the first, or with no `stride` in a batch of the list of all their addresses
    leading: int
    is_transposed: bool
    stride: int | None = None


@cache
def _library() -> ctypes.CDLL:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except (DynamicLibNotFoundError, OSError) as error:
        cause = [] if isinstance(error, DynamicLibNotFoundError) else [str(error)]
        raise TlflowError(f"this model's matrix products need cuBLAS; {_advice()}", notes=cause) from None
    for name, arguments in SIGNATURES.items():
        getattr(library, name).argtypes = arguments
    library.cublasGetStatusString.restype = ctypes.c_char_p
    return library


def _advice() -> str:
    return install_advice("cuda12" if driver_version()[0] == 12 else "cuda")


def require_library() -> None:
    """cuBLAS runs on drivers of its own major version, and on later ones."""
    major = c_int()
    _call("cublasGetProperty", CONSTANTS["MAJOR_VERSION"], ctypes.byref(major))
    if major.value > (served := driver_version()[0]):
        message = f"cuBLAS {major.value} cannot run on this driver, which is for CUDA {served}"
        raise TlflowError(message, notes=[f"run `pip uninstall nvidia-cublas`, and then {_advice()}"])


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise TlflowError(f"cuBLAS's {name} failed: {_library().cublasGetStatusString(status).decode()}")


@cache
def _handle(device: Device, stream: int) -> tuple[c_void_p, Allocation]:
    """With a workspace of its own, a handle allocates nothing in a capture, and gives the same bits on any stream."""
    handle, workspace = c_void_p(), Allocation(device, _WORKSPACE_BYTES)
    _call("cublasCreate_v2", ctypes.byref(handle))
    _call("cublasSetStream_v2", handle, int(device.streams[stream]))  # this resets the workspace, so it comes first
    _call("cublasSetWorkspace_v2", handle, workspace.address, workspace.size)
    return handle, workspace


def product(
    device: Device, stream: int, extents: Sequence[int], operands: Sequence[Operand], count: int, precision: str
) -> Callable[[], None]:
    """A call that queues `c = a @ b` for `count` matrices. The precision is `f64`, or one for f32 matrices."""
    (m, n, k), (a, b, c) = extents, operands
    flips = [a.is_transposed, b.is_transposed]
    if c.is_transposed:  # cuBLAS is column-major, so it sees every plain matrix as transposed
        flips = [not flip for flip in flips]
    else:
        m, n, a, b, flips = n, m, b, a, flips[::-1]
    is_wide = precision == "f64"
    element = CONSTANTS["CUDA_R_64F" if is_wide else "CUDA_R_32F"]
    one, zero = (ctypes.pointer(ctypes.c_double(x) if is_wide else ctypes.c_float(x)) for x in (1, 0))
    is_strided = count > 1 and c.stride is not None
    kind = "StridedBatched" if is_strided else "Batched" if count > 1 else ""

    def matrix(x: Operand) -> list[int | None]:
        return [x.address, element, max(1, x.leading), *([x.stride] if is_strided else [])]

    return partial(
        _call,
        f"cublasGemm{kind}Ex_64",
        _handle(device, stream)[0],
        *(CONSTANTS["CUBLAS_OP_T" if flip else "CUBLAS_OP_N"] for flip in flips),
        *(m, n, k, one, *matrix(a), *matrix(b), zero, *matrix(c)),
        *([count] if count > 1 else []),
        CONSTANTS["CUBLAS_COMPUTE_64F" if is_wide else _PRECISIONS[precision]],
        CONSTANTS["CUBLAS_GEMM_DEFAULT"],
    )
