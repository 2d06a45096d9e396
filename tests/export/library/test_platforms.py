"""Libraries for other processors and systems, run under qemu-user where it can run them."""

import shutil
import struct
import subprocess
import sys

import pytest

from tests.compiler import test_random_graphs as graphs
from tests.export.emulation import CROSS_CC, PLATFORM, QEMU, ZIG_CC, emulating, needs_qemu, needs_zig
from tests.export.library.host import answers, assert_same_answers, export, needs_cc, run_example, tlflow
from tests.export.library.test_training import assert_trains_as_the_run_did, checkpoint, run  # noqa: F401
from tests.project import ROOT
from tlflow.backends.cpu.targets import CPUS, runnable
from tlflow.export.library import features
from tlflow.export.library.platforms import host_platform

needs_x86_qemu = pytest.mark.skipif(
    str(host_platform()) != "x86_64-linux-gnu" or not shutil.which("qemu-x86_64"), reason="needs qemu-user on x86-64"
)


@needs_cc
def test_the_native_cpu(digits, pixels, digits_predicted, tmp_path):
    library = export(digits, tmp_path, "--cpu", "native")
    assert f"({runnable()[0]})" in library.with_name("mlp.h").read_text()
    assert_same_answers(answers(run_example(library, pixels[:9])), digits_predicted[:9])


def test_every_cpu_has_its_test():
    assert {name for name, cpu in CPUS.items() if features.is_optional(cpu)} == {
        n for n, cpu in CPUS.items() if cpu.needs
    }


@needs_cc
@needs_x86_qemu
@pytest.mark.parametrize(
    ("cpu", "able", "unable"),
    [
        ("generic", ["qemu64"], []),
        (None, ["Haswell"], ["qemu64", "Nehalem", "SandyBridge", "Haswell,-fma", "Haswell,-xsave", "Haswell,-bmi2"]),
        ("avx512", [], ["Haswell"]),
    ],
)
def test_a_cpu_that_lacks_a_feature_gets_an_error(digits, pixels, digits_predicted, tmp_path, cpu, able, unable):
    library = export(digits, tmp_path, *(["--cpu", cpu] if cpu else []))
    for model in able + unable:
        done = run_example(library, pixels[:3], launcher=["qemu-x86_64", "-cpu", model])
        if model in able:
            assert_same_answers(answers(done), digits_predicted[:3])
        else:
            assert done.returncode == 1 and f"needs a processor with {cpu or 'avx2'}" in done.stderr, model


@needs_zig
@needs_qemu
def test_aarch64_predicts(digits, pixels, digits_predicted, tmp_path):
    library = export(digits, tmp_path, "--platform", PLATFORM)
    assert_same_answers(answers(run_example(library, pixels[:50], CROSS_CC, QEMU)), digits_predicted[:50])


@needs_zig
@needs_qemu
def test_aarch64_trains(run, tmp_path):  # noqa: F811
    library = export(run, tmp_path, "--train", "--platform", PLATFORM, "--checkpoint", checkpoint(run, 3))
    assert_trains_as_the_run_did(run, library, CROSS_CC, QEMU)


@needs_zig
@needs_qemu
def test_some_aarch64_kernels(tmp_path):
    with emulating(tmp_path):
        for seed in (0, 2, 4):
            graphs.test_random_graph(seed)
            graphs.test_matrix_products_of_odd_shapes(seed)
        graphs.test_any_number_of_threads_gives_the_same_bits()


@needs_zig
@needs_qemu
@pytest.mark.slow
def test_all_aarch64_kernels():
    tests = ["tests/compiler/test_primitives.py", "tests/compiler/test_random_graphs.py", "tests/ops"]
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "tests.export.emulation", *tests], cwd=ROOT, check=True)


@needs_zig
@pytest.mark.parametrize(("architecture", "cpu_type"), [("aarch64", 0x0100000C), ("x86_64", 0x01000007)])
def test_mach_o_libraries_link_into_a_program(digits, tmp_path, architecture, cpu_type):
    library = export(digits, tmp_path, "--platform", f"{architecture}-apple-darwin")
    cc = [*ZIG_CC, "-target", f"{architecture}-macos.11.0"]
    subprocess.run([*cc, "example.c", library.name, "-o", "example"], cwd=tmp_path, check=True)
    for file, file_type in ((library, 6), (tmp_path / "example", 2)):  # MH_DYLIB and MH_EXECUTE
        assert struct.unpack_from("<II4xI", file.read_bytes()) == (0xFEEDFACF, cpu_type, file_type)
    assert b"@rpath/libmlp.dylib" in (tmp_path / "example").read_bytes()


def test_another_platform_without_its_linker_names_the_extra(digits, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    other = "x86_64-linux-gnu" if str(host_platform()) == PLATFORM else PLATFORM
    assert "pip install '.[cross]'" in tlflow("export", digits, "--format=lib", "--platform", other, code=1)
