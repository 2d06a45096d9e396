"""The emulator finds the faults that the other tests rely on it to find."""

import numpy as np
import pytest

from tests.backends.cuda.emulator.machine import Fault
from tests.backends.cuda.helpers import CUDA
from tests.backends.cuda.test_calls import descent
from tests.compiler.engine import random_arrays
from tlflow.compiler import compile_function

KERNEL = """
.visible .entry k(
	.param .u64 k_param_0
)
.maxntid 64
{
	ld.param.b64 %rd1, [k_param_0];
	mov.u32 %r1, %tid.x;
	mul.wide.u32 %rd2, %r1, 4;
	add.s64 %rd3, %rd1, %rd2;
	setp.lt.u32 %p1, %r1, 32;
	BODY
	ret;
}
"""
EXCHANGE = "st.global.b32 [%rd3], %r1; {} ld.global.b32 %r2, [%rd1];"


def run(machine, body, blocks=1):
    machine.launch(machine.load(KERNEL.replace("BODY", body))["k"], blocks, 64, [address := machine.allocate(256)])
    return machine.bytes(address, 256).view(np.int32)


@pytest.mark.parametrize(
    ("body", "blocks", "fault"),
    [
        (EXCHANGE.format(""), 1, "race with a write"),
        (EXCHANGE.format("bar.sync 0;"), 2, "race with a write"),
        ("ld.global.b32 %r2, [%rd1]; @!%p1 st.global.b32 [%rd1], %r1;", 1, "race with a read"),
        ("ld.global.b32 %r2, [%rd3+4];", 1, "illegal address"),
        ("ld.global.b32 %r2, [%rd1+2];", 1, "misaligned address"),
        ("@%p1 bar.sync 0;", 1, "threads miss a barrier"),
    ],
)
def test_faults_of_kernels(driver, body, blocks, fault):
    with pytest.raises(Fault, match=fault):
        run(driver.machine, body, blocks)


def test_a_barrier_orders_a_block(driver):
    assert run(driver.machine, EXCHANGE.format("bar.sync 0;")).tolist() == list(range(64))


def test_an_unknown_instruction_is_refused(driver):
    with pytest.raises(NotImplementedError, match=r"sqrt\.approx"):
        run(driver.machine, "sqrt.approx.f32 %r2, %r1;")


def test_a_missing_wait_between_streams_changes_the_result(driver):
    function = descent()
    program, right, wrong = compile_function(function, CUDA), random_arrays(function), random_arrays(function)
    program(right)
    for launch in program.entry["launches"]:
        launch["after"] = []
    program(wrong)
    assert not all(np.allclose(wrong[name], right[name]) for name in right)
