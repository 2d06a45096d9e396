"""The algebra of sizes agrees with the integers."""

import gc
import itertools
import operator
import random
import weakref

import pytest

from tlflow import graph as g
from tlflow.backends.descriptor import evaluate
from tlflow.base.errors import TlflowError
from tlflow.graph.sizes import REMEMBERED_SIZES, variable

A, B, N = g.variable("A", 1, 9), g.variable("B", 0, 5), g.variable("N")
POINTS = [dict(zip("ABN", values)) for values in itertools.product([1, 2, 9], [0, 3, 5], [1, 4, 1001])]
OPERATIONS = [
    *[(f, f) for f in (operator.add, operator.sub, operator.mul)],
    (g.smallest, min),
    (g.largest, max),
]


def expression(rng, depth):
    """A size, and its value at each point by plain integer arithmetic."""
    if depth == 0:
        leaf = rng.choice([A, B, N, rng.randrange(-3, 9)])
        return leaf, [point.get(str(leaf), leaf) for point in POINTS]
    a, first = expression(rng, depth - 1)
    b, second = expression(rng, rng.randrange(depth))
    if rng.random() < 0.35 and g.bounds(b)[0] > 0:
        symbolic = plain = rng.choice([operator.floordiv, operator.mod])
    else:
        symbolic, plain = rng.choice(OPERATIONS)
    return symbolic(a, b), list(map(plain, first, second))


@pytest.mark.parametrize("seed", range(8))
def test_values_bounds_proofs_and_text_agree_with_integers(seed):
    rng = random.Random(seed)
    for _ in range(60):
        size, values = expression(rng, rng.randrange(1, 5))
        assert g.bounds(size)[0] <= min(values) <= max(values) <= g.bounds(size)[1], size
        assert min(values) >= 0 or not g.is_nonnegative(size), size
        for point, value in zip(POINTS, values):
            partly = g.substitute(size, g.bind([A], point))
            assert A not in g.variables(partly)
            assert g.substitute(partly, g.bind([B, N], point)) == evaluate(str(size), point) == value, size


@pytest.mark.parametrize("seed", range(8))
def test_facts_decide_only_what_is_true(seed):
    rng = random.Random(seed)
    for _ in range(60):
        (a, first), (b, second), (c, third) = (expression(rng, rng.randrange(3)) for _ in range(3))
        facts, is_equation = g.Facts(), rng.random() < 0.5
        facts.learn((g.same_size if is_equation else g.at_most)(a, b))
        possible = [z >= x for x, y, z in zip(first, second, third) if x == y or (x < y and not is_equation)]
        if (verdict := facts.decide(g.at_most(a, c))) is not None:
            assert set(possible) <= {verdict}, (a, b, c)


def test_equal_sizes_have_one_form():
    assert A * B == B * A
    assert N + N == 2 * N
    assert (N + 1) * (N - 1) == N * N - 1
    assert 6 * A * N // (2 * N) == 3 * A
    assert (4 * N + 3) // 4 == N
    assert N // 2 // 3 == N // 6
    assert g.smallest(N, N + 1) == 0 - -N == N
    assert g.largest(A, 9) == 9


def test_a_value_outside_the_bounds_is_an_error():
    with pytest.raises(TlflowError, match="the size A must be from 1 to 9, but is 10"):
        g.bind([A], {"A": 10})


def test_reshape_resolves_minus_one():
    assert g.reshape(g.input("x", [A, N, 12]), [A, -1, 3]).shape == (A, 4 * N, 3)


def test_slices_wrap_clamp_and_see_through_offsets():
    with g.staging():
        x = g.input("x", [N])
        assert (g.narrow(x, 0, 1, N - 1) - g.narrow(x, 0, 0, N - 1)).shape == (N - 1,)
        for start, end in itertools.product([-7, -2, 0, 3, 9], repeat=2):
            [length] = g.slice_axis(x, 0, start, end).shape
            assert [g.substitute(length, {N: n}) for n in (1, 4, 12)] == [len(range(n)[start:end]) for n in (1, 4, 12)]
        assert g.slice_axis(x, 0, 0, -1).shape == (N - 1,)


def test_proven_costs_nothing_unknown_is_checked_once_and_refuted_is_an_error():
    m = g.variable("M")
    with g.staging() as stage:
        a, b = g.input("a", [N]), g.input("b", [m])
        assert (a + a).shape == (N,) and not stage.requirements
        assert (a + b).shape == (b * a).shape
        assert len(stage.requirements) == 1
        with pytest.raises(TlflowError, match=r"\[N\] and \[M \+ 1\] do not broadcast"):
            a + g.input("c", [m + 1])


def test_a_join_keeps_what_both_branches_know():
    facts, (x, y, z) = g.Facts(), map(g.variable, "XYZ")
    with facts.assuming(g.same_size(x, y) & g.same_size(y, z)) as first:
        assert facts.decide(g.same_size(x, z))
    with facts.assuming(g.same_size(x, y)) as second:
        pass
    assert facts.decide(g.same_size(x, y)) is None
    facts.join(first, second)
    assert facts.decide(g.same_size(x, y))
    assert facts.decide(g.same_size(x, z)) is None


def test_sizes_that_nothing_holds_are_forgotten_and_the_others_stay_interned():
    held = (variable("Held") + 1) // 3
    passing = weakref.ref(variable("Passing") * 2)
    for offset in range(2 * REMEMBERED_SIZES):
        variable("Filler", offset) * 2
    gc.collect()
    assert passing() is None
    assert (variable("Held") + 1) // 3 is held
