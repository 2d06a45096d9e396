"""The emulator's functions and the product's declarations, against the headers that NVIDIA's packages ship."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.backends.cuda.emulator import blas, driver, functions
from tlflow.backends.cuda.loading.blas import CONSTANTS, SIGNATURES

# What the headers call a pointer, or an integer of 8 bytes or 1. Everything else is an `int` or an enum.
POINTERS = r"\*|\[\]|CU(context|stream|event|module|function|graph|graphExec)\b|cublasHandle_t|cudaStream_t"
WIDTHS = {"size_t|CUdeviceptr|int64_t|long long": 8, "unsigned char": 1, "": 4}


def headers(library, *names):
    folder = pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory(library)
    if folder is None:
        pytest.skip(f"the headers of {library} are not installed")
    return "\n".join(Path(folder, name).read_text() for name in names)


def declared(text, name):
    """Each parameter's kind: a pointer, or an integer's bytes."""
    parameters = re.search(rf"API {name}\((.*?)\);", text, re.S)[1].split(",")
    return [
        "*" if re.search(POINTERS, x) else next(n for key, n in WIDTHS.items() if re.search(key, x)) for x in parameters
    ]


def kinds(types):
    return ["*" if x in (ctypes.c_void_p, ctypes.c_char_p) else ctypes.sizeof(x) for x in types]


def constant(text, name):
    """The first member of an enum needs no number."""
    return int(re.search(rf"\b{name}\s*=\s*(-?\d+)|{{\s*{name},", text)[1] or 0)


def test_the_emulated_driver_is_as_cuda_h_declares_it():
    text = headers("cudart", "cuda.h")
    for name, types in functions(driver.Driver).items():
        assert kinds(types) == declared(text, name.replace("InstantiateWithFlags", "Instantiate")), name
    errors = ("OUT_OF_MEMORY", "NO_DEVICE", "INVALID_PTX")
    assert [constant(text, f"CUDA_ERROR_{name}") for name in errors] == [*driver.DESCRIPTIONS]


def test_cublas_is_called_as_its_header_declares():
    text = headers("cublas", "cublas_api.h") + headers("cudart", "library_types.h")
    for name, types in SIGNATURES.items():
        assert kinds(types) == declared(text, name), name
    assert {name: constant(text, name) for name in CONSTANTS} == CONSTANTS


def test_the_emulated_cublas_takes_what_the_product_passes():
    assert functions(blas.Blas) | {"cublasGetStatusString": [ctypes.c_int]} == SIGNATURES


@pytest.mark.slow
def test_the_real_cublas_has_every_function():
    headers("cublas", "cublas_api.h")
    script = (
        "from tlflow.backends.cuda.loading.blas import _library; print(_library().cublasGetStatusString(7).decode())"
    )
    assert "unsupported value" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
