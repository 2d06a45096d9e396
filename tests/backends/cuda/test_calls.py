"""The host's side: copies, graphs, streams, checks and memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.backends.cuda.helpers import CUDA, assert_matches_oracle, outputs
from tests.compiler.engine import assert_close, random_arrays
from tests.compiler.random_graphs import random_function
from tlflow import graph as g
from tlflow.base.errors import CheckFailed, TlflowError
from tlflow.compiler import compile_function, plan_function
from tlflow.graph import DType
from tlflow.graph.oracle import interpret
from tlflow.ops import factorizations
from tlflow.schedule import verify


def descent(layers=3):
    """Layers whose updates can run beside the gradients of the layers before."""
    x, weights = g.input("x", [128, 128]), [g.input(f"w{k}", [128, 128]) for k in range(layers)]
    for w in weights:
        x = g.tanh(g.contract("bi,oi->bo", x, w) * 0.05)
    loss = g.reduce(g.SUM, x * x)
    grads = g.gradients([loss], [g.constant(1.0)], weights)
    return g.Function({"loss": loss}, {w.op.name: w - 0.1 * grad for w, grad in zip(weights, grads)})


def counter():
    x = g.input("x", [g.variable("N", 2, 1 << 30)])
    return compile_function(g.Function({}, {"x": x + 1}), CUDA)


def test_repeats_on_several_streams_equal_the_oracle(gpu):
    function = descent()
    program, arrays = compile_function(function, CUDA), random_arrays(function)
    assert len({launch["stream"] for launch in program.entry["launches"]}) > 1
    wanted = {}
    for _ in range(3):
        wanted = interpret(function, arrays | wanted)
    call = program.bind(arrays)
    call.run(3)
    assert_close({name: (arrays | call.outputs)[name] for name in wanted}, wanted)


def test_a_step_is_one_launch_and_copies_nothing_that_is_kept(driver):
    function = descent()
    arrays = random_arrays(function)
    call, kept = compile_function(function, CUDA).bind(arrays), CUDA.backend.keep(arrays.values())
    call.run(2)
    driver.counts.clear()
    call.run(3)
    assert driver.counts["cuGraphLaunch"] == 3
    assert (driver.counts["bytes up"], driver.counts["bytes down"]) == (0, 4)
    assert not any(name.startswith(("cuLaunch", "cublas", "cuMemAlloc")) for name in driver.counts)
    kept.fetch()
    assert driver.counts["bytes down"] == 4 + 3 * arrays["w0"].nbytes


def test_kept_arrays_come_back_when_they_are_fetched(gpu):
    x = np.zeros(5, np.float32)
    first, second = (counter().bind({"x": x}) for _ in range(2))
    first.run(2)
    kept = CUDA.backend.keep([x])
    first.run(2), second.run(3)
    assert x[0] == 2
    kept.fetch()
    assert x[0] == 7
    del kept
    first.run(2)
    assert x[0] == 9


def test_a_call_can_point_to_other_arrays(gpu):
    old, new = np.zeros(5, np.float32), np.full(5, 10, np.float32)
    call = counter().bind({"x": old})
    call.run(2)
    call.point("x", new)
    call.run(2)
    assert (old[0], new[0]) == (2, 12)


def test_several_threads_may_call_at_once(gpu):
    program, arrays = counter(), [np.full(99, k, np.float32) for k in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: [program.bind({"x": x}).run(3) for _ in range(5)], arrays))
    assert [x[-1] for x in arrays] == [15, 16, 17, 18]


def test_the_first_failed_check_is_raised_with_its_repeat(gpu):
    with g.staging() as stage:
        x = g.input("x", [4], DType.i64)
        g.check(x < 9, x, "late: {value} in row {row}")
        g.loop(
            3, [x], lambda t, carried: [g.check(carried[0] < 8, carried[0], "{value} in row {row}") or carried[0] + 1]
        )
        function = g.Function({}, {"x": x + 1}, stage.checks)
    values = np.array([0, 1, 3, 2])
    call = compile_function(function, CUDA).bind({"x": values})
    with pytest.raises(CheckFailed) as failure:
        call.run(9)
    assert (failure.value.message, failure.value.repeat) == ("8 in row 2", 3)
    values[:] = 0
    call.run(2)
    assert values[0] == 2


def test_sizes_are_checked_before_anything_runs(gpu):
    with pytest.raises(TlflowError, match=r"the size N must be from 2 to \d+\n  with N = 1"):
        counter().bind({"x": np.zeros(1, np.float32)})


def test_lapack_runs_on_the_host_and_is_named(gpu):
    with g.staging() as stage:
        a = g.input("a", [3, 6, 6], DType.f64)
        square = g.contract("bik,bjk->bij", a, a)
        function = g.Function({"y": g.sin(factorizations.cholesky(square))}, {}, stage.checks)
    assert [name for name, _ in compile_function(function, CUDA).host_operations] == ["dpotrf"]
    assert_matches_oracle(function)


def test_calls_share_one_arena_and_all_is_freed(used_bytes):
    x = g.input("x", [g.variable("N"), 100])
    program = compile_function(outputs(g.reduce(g.SUM, g.sin(g.cumulative_sum(x, 1)), [0])), CUDA)
    before = used_bytes()
    calls = [program.bind({"x": np.ones((rows, 100), np.float32)}) for rows in (200, 300, 100)]
    assert 0 <= used_bytes() - before - program.arena_bytes({"N": 300}) < 64
    for call in calls:
        call.run(2)
        assert call.outputs["y0"][0] == pytest.approx(len(call.inputs["x"]) * np.sin(1), 1e-5)
    del calls, call
    assert used_bytes() == before


def test_what_does_not_fit_is_read_from_the_hosts_memory(driver, used_bytes):
    table, ids = np.arange(1 << 20, dtype=np.float32), np.array([5, 1 << 19])
    driver.memory_bytes = used_bytes() + (513 << 20)
    kept = CUDA.backend.keep([ids, table])
    assert kept.bytes_on_host == table.nbytes
    program = compile_function(outputs(g.take(g.input("table", table.shape), g.input("ids", [2], DType.i64))), CUDA)
    assert program({"table": table, "ids": ids})["y0"].tolist() == ids.tolist()


def test_a_full_gpu_is_an_error_that_it_survives(driver, used_bytes):
    driver.memory_bytes = used_bytes() + 1000
    with pytest.raises(TlflowError, match="cuda:0 is out of memory: 4,000 bytes are needed"):
        counter()({"x": np.zeros(1000, np.float32)})
    counter()({"x": (x := np.zeros(10, np.float32))})
    assert x[0] == 1


@pytest.mark.parametrize("function", [descent(40), *(random_function(seed, steps=20) for seed in (0, 2, 3, 5, 8))])
def test_streams_keep_commands_that_share_memory_in_order(function, miniature):
    verify.streams(plan_function(function, CUDA, {"B": 40}).schedule)


def test_each_missing_wait_between_streams_is_rejected():
    schedule = plan_function(descent(), CUDA).schedule
    waiting = [command for command in schedule.commands if command.after]
    assert waiting
    for command in waiting:
        after, command.after = command.after, []
        with pytest.raises(verify.InvalidSchedule, match="does not wait"):
            verify.streams(schedule)
        command.after = after
