import numpy as np
import pytest
from scipy import stats

from tests.ops.harness import evaluate
from tlflow import graph as g
from tlflow.ops import sampling

WEIGHTS = np.array([0, 1, 5, 0, 2, 2, 0], np.float32)


def assert_distributed(samples, shares):
    counts, shares = np.bincount(samples.ravel(), minlength=len(shares)), np.asarray(shares, float)
    assert not counts[shares == 0].any()
    assert stats.chisquare(counts[shares > 0], shares[shares > 0] / shares.sum() * counts.sum()).pvalue > 1e-3


def test_integers_are_uniform(engine):
    def draws(key):
        return sampling.integers(key, -3, 4, [20_000]), sampling.integers(key, 0, 2**50, [20_000])

    few, many = evaluate(draws, 12345, engine=engine)
    assert_distributed(few + 3, [1] * 7)
    assert_distributed(many >> 46, [1] * 16)
    assert_distributed(many & 15, [1] * 16)


def test_samples_follow_their_weights(engine):
    def draws(key, weights):
        return [sampling.multinomial(key, weights, 2, replacement) for replacement in (True, False)]

    independent, distinct = evaluate(draws, 12345, np.tile(WEIGHTS, (10_000, 1)), engine=engine)
    assert_distributed(independent @ [7, 1], np.outer(WEIGHTS, WEIGHTS).ravel())
    pairs = np.outer(WEIGHTS / (WEIGHTS.sum() - WEIGHTS), WEIGHTS) * (1 - np.eye(7))
    assert_distributed(distinct @ [7, 1], pairs.ravel())


@pytest.mark.parametrize("replacement", [True, False])
def test_a_row_draws_the_same_in_any_batch(replacement):
    def draws(first):
        def operation(key, weights):
            return sampling.multinomial(key, weights, 3, replacement, g.BatchRows(weights.shape[0], first, weights))

        return evaluate(operation, 5, np.tile(WEIGHTS, (12 - first, 1)), symbolic=(12 - first,))

    np.testing.assert_array_equal(draws(0)[4:], draws(4))
