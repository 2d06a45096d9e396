"""These tests run on the emulator, or with TLFLOW_TEST_GPU=1 on the machine's own GPU."""

import ctypes
import gc
import os
from contextlib import suppress

import pytest

from tlflow.backends.cuda import generator
from tlflow.backends.cuda.targets import Gpu

ON_HARDWARE = os.environ.get("TLFLOW_TEST_GPU") == "1"

# With these limits, small tensors take the paths that large ones take otherwise.
MINIATURE = Gpu(
    threads=256,
    block_points=128,
    longest_fold=1,
    library_points=1,
    library_extent=2,
    fewest_sorted_ids=2,
    ids_in_a_slab=12,
    ids_in_a_run=3,
)


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    if ON_HARDWARE:
        pytest.skip("needs the emulator")
    pytest.importorskip("cuda.bindings", reason="needs the `cuda-test` extra")
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        pytest.skip("an earlier test has loaded the real driver; run tests/backends/cuda alone")
    from tests.backends.cuda.emulator import Emulator

    return Emulator(tmp_path_factory.mktemp("emulator"))


@pytest.fixture
def driver(emulator):
    """The emulated driver, to count calls or to change its machine. It cannot be unloaded, so it ends with no GPU."""
    emulator.driver.reset()
    yield emulator.driver
    emulator.driver.gpus = 0
    faults, emulator.faults = emulator.faults, []
    if faults:
        raise faults[0]


@pytest.fixture
def gpu(request):
    if not ON_HARDWARE:
        request.getfixturevalue("driver")


@pytest.fixture
def used_bytes(driver):
    """What is allocated on the emulated GPU, once all garbage is gone."""
    from tlflow.backends.cuda.loading.driver import open_device

    def measure():
        gc.collect()
        with open_device(0), open_device(1):
            return driver.memory_bytes - driver.free_bytes

    return measure


@pytest.fixture
def miniature(monkeypatch, tmp_path):
    monkeypatch.setattr(generator, "GPU", MINIATURE)
    monkeypatch.setenv("TLFLOW_CACHE", str(tmp_path / "cache"))
