"""The machine that the benchmarks run on."""

import os
import platform
import re
from pathlib import Path

from processes import measured

# PyTorch's own kernels, and each library that it calls, choose their instructions separately.
_AVX2_SWITCHES = {
    "TLFLOW_TARGET": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
}


def hold_to_avx2():
    """For every process that starts from now on."""
    os.environ.update(_AVX2_SWITCHES)


def cpu_facts():
    return measured(["-m", "tlflow", "devices", "--json"])["cpu"]


def describe_host():
    cpu = cpu_facts()
    cores = "1 core" if cpu["cores"] == 1 else f"{cpu['cores']} cores"
    return f"{cores} of {_processor_name()} ({cpu['target']})"


def _processor_name():
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return named[1] if named else platform.machine()
