"""Kernels that work row by row become one, and any number of threads gives them the same bits."""

import numpy as np
import pytest

from tests.compiler.engine import assert_close, random_arrays, run_compiled, with_gradients
from tests.compiler.steps import planned
from tlflow import graph as g
from tlflow.compiler import Options, plan_function
from tlflow.graph.oracle import interpret
from tlflow.ops import normalization, softmax
from tlflow.ops.attention import attention
from tlflow.schedule import verify
from tlflow.schedule.commands import ParallelLoop, parallel_loops, stages_of

B = g.variable("B", 0)
ROW_WISE = {
    "softmax": softmax,
    "layer norm": lambda x: normalization.layer_norm(x, g.input("gain", [200]), g.input("bias", [200])),
    "RMS norm": lambda x: normalization.rms_norm(x, g.input("gain", [200])),
}


def assert_right_on_any_threads(function, sizes=None, threads=(2, 3, 7)):
    arrays = random_arrays(function, sizes)
    one = run_compiled(function, arrays, sizes=sizes)
    assert_close(one, interpret(function, arrays, sizes or {}))
    for count in threads:
        np.testing.assert_equal(run_compiled(function, arrays, threads=count, sizes=sizes), one)


@pytest.mark.parametrize("rows", [(512,), (3, 197), (B, 16)], ids=str)
@pytest.mark.parametrize("name", ROW_WISE)
def test_a_softmax_or_a_norm_is_one_kernel(name, rows):
    function = g.Function({"y": ROW_WISE[name](g.input("x", [*rows, 200]))})
    assert plan_function(function).kernels == 1
    assert plan_function(function, Options(disabled=frozenset(["row-fusion"]))).kernels > 1
    assert_right_on_any_threads(function, {"B": 5})


def test_what_only_a_parallel_loop_uses_takes_no_memory_of_the_arena():
    plan = plan_function(g.Function({"y": softmax(g.input("x", [4096, 200]))}))
    assert plan.schedule.arena.bytes == 0 < plan.schedule.thread_bytes < 64 << 10


def test_a_sum_over_all_rows_keeps_its_barrier():
    x = g.input("x", [512, 200])
    assert_right_on_any_threads(g.Function({"y": softmax(softmax(x), 0)}))


@pytest.mark.parametrize("heads", [2, 9])
def test_the_heads_of_long_attention_are_shared_out_or_else_taken_together(heads):
    with g.staging():
        operands = [g.input(name, [heads, 300, 16]) for name in "qkv"]
        function = with_gradients(attention(*operands, causal=True), operands)
    assert heads in {loop.count for loop in parallel_loops(plan_function(function).schedule.commands)}
    assert_right_on_any_threads(function, threads=(2, 4, 5))


def test_threads_claim_the_spare_parts_of_one_kernel_after_another():
    a, b = g.input("a", [700, 600]), g.input("b", [900, 600])
    function = g.Function({"product": g.contract("ik,jk->ij", a, b), "shares": softmax(g.input("x", [3000, 2000]))})
    assert all(command.spare_parts for command in plan_function(function, Options("avx2")).schedule.commands)
    assert_right_on_any_threads(function, threads=(2, 3))


def test_the_small_gpt_has_few_barriers():
    commands = planned("gpt").schedule.commands
    assert all(isinstance(command, ParallelLoop) for command in commands if hasattr(command, "commands"))
    assert sum(command.has_barrier for command in commands) <= 98


def test_a_small_step_takes_few_threads_and_a_large_one_more():
    def most_threads(side):
        x = g.input("x", [side, side])
        return plan_function(g.Function({"y": g.contract("ik,kj->ij", x, x)})).schedule.most_threads

    assert most_threads(32) == 1 < most_threads(256) < 16 < most_threads(2048)


def test_rows_that_meet_are_rejected():
    x = g.input("x", [512, 200])
    schedule = plan_function(g.Function({"y": g.exp(x), "sums": g.reduce(g.SUM, g.exp(x), [1])})).schedule
    [loop] = schedule.commands
    stage, _ = next(stages_of([loop]))
    stage.nest = stage.nest.mapped(lambda size: g.substitute(size, {loop.counter: 0}), stage.nest.axes, ())
    with pytest.raises(verify.InvalidSchedule, match="meet"):
        verify.rows(schedule)
