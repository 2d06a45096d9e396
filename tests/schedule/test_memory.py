"""The arena: no overlap, little waste, and a formula that is right."""

import itertools
import random

import pytest

from tests.compiler.random_graphs import random_function
from tests.compiler.steps import REFERENCE_STEPS, mlp, planned
from tlflow import graph as g
from tlflow.compiler import Options
from tlflow.compiler.cache import plan_function
from tlflow.schedule import verify
from tlflow.schedule.memory import ALIGNMENT, Block, pack


@pytest.mark.parametrize("seed", range(20))
def test_blocks_that_live_at_once_never_overlap(seed):
    rng = random.Random(seed)
    births = [rng.randrange(60) for _ in range(80)]
    blocks = [Block(rng.randrange(1, 50), first, first + int(rng.expovariate(0.15))) for first in births]
    size = pack(blocks)
    assert size == max(block.start + block.size for block in blocks)
    for a, b in itertools.combinations(blocks, 2):
        assert a.last < b.first or b.last < a.first or a.start + a.size <= b.start or b.start + b.size <= a.start


@pytest.mark.parametrize("seed", range(60))
def test_a_random_graphs_plan_is_aligned_and_valid(seed):
    schedule = plan_function(random_function(seed), sizes={"B": 7} if seed % 2 else {}).schedule
    assert all(slot.start % ALIGNMENT == 0 for slot in schedule.arena.slots.values())
    verify.memory(schedule)


@pytest.mark.parametrize("name", REFERENCE_STEPS)
def test_the_arena_is_within_a_tenth_of_the_live_bytes(name):
    arena = planned(name).schedule.arena
    assert arena.live_bytes <= arena.bytes <= 1.1 * arena.live_bytes


def test_a_chain_of_elementwise_work_reuses_one_buffer():
    x = g.input("x", [100, 100])
    for _ in range(5):
        x = g.exp(x - g.reduce(g.MAX, x, [1], keep=True))
    function = g.Function({"y": g.reduce(g.SUM, x, [1])})
    reusing, copying = (
        plan_function(function, Options(disabled=frozenset(["row-fusion", *off]))).arena_bytes()
        for off in ([], ["last-use"])
    )
    assert 40_000 <= reusing < 42_000 < 80_000 <= copying


def test_a_run_time_batch_gives_a_formula():
    plan = mlp(300, 20, 30).plan(any_batch=True)
    assert g.variables(plan.arena_formula(1)) == {g.variable("B", 1, 300)}
    one, two, three = (plan.arena_bytes({"B": batch}) for batch in (100, 200, 300))
    assert three - two == two - one >= 100 * 30 * 4
