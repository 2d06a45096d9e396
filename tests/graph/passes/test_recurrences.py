"""A loop keeps only the products that must wait for its state."""

import pytest

from tests.compiler.engine import assert_matches_oracle, with_gradients
from tlflow import graph as g
from tlflow.compiler import plan_function
from tlflow.ops import linear
from tlflow.schedule.commands import Repeat, stages_of


def recurrence(steps, width=128, orders=1):
    with g.staging() as stage:
        x = g.input("x", [5, steps, width])
        weights = [g.input(name, [width, width]) for name in ("driving", "recurrent")]

        def step(t, state):
            row = g.reshape(g.narrow(x, 1, t, 1), [5, width])
            return [g.tanh((linear(row, weights[0]) + linear(state[0], weights[1])) * 0.1)]

        [y] = g.loop(steps, [g.input("start", [5, width])], step)
        for _ in range(orders - 1):
            [y] = g.gradients([y * y], [g.constant(1.0)], weights[1:])
    return with_gradients(y, [x, *weights], stage)


def stages_in_loops(function):
    loops = [command for command in plan_function(function).schedule.commands if type(command) is Repeat]
    return [stage for stage, _ in stages_of(loops)]


def test_only_products_of_the_state_remain_and_they_pack_nothing():
    products = [stage.nest for stage in stages_in_loops(recurrence(12)) if stage.flops]
    assert len(products) == 3  # the state forward and backward, and the gradient of `x`
    assert not any(nest.tile.packs for nest in products)


@pytest.mark.parametrize("orders", [1, 2])
def test_the_gradients_stay(orders):
    assert_matches_oracle(recurrence(6, orders=orders), threads=2)


@pytest.mark.parametrize("steps", [1, 7])
def test_a_run_time_count(steps):
    assert_matches_oracle(recurrence(g.variable("T")), sizes={"T": steps})


def test_a_sum_that_the_loop_reads_stays_inside():
    a, b = g.input("a", [4, 70]), g.input("b", [4, 70])

    def step(t, state):
        total, seen = state
        return [total + g.contract("ki,kj->ij", a * g.size_value(t, a.dtype), b), seen + total]

    with g.staging():
        total, seen = g.loop(5, [g.input("start", [70, 70])] * 2, step)
    assert_matches_oracle(g.Function({"total": total, "seen": seen}))
    assert_matches_oracle(g.Function({"total": total}))
