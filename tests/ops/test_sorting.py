"""Each way of sorting against NumPy's stable sort, on ties, infinities and NaN."""

import numpy as np
import pytest

from tests.ops.harness import compiled, evaluate, integers, normal, variant
from tlflow.ops import sorting

AWKWARD = np.array([-np.inf, -1, -0.0, 0, 1, 2, np.inf, np.nan], np.float32)


# A length and a count for each way of finding the order: counting, selection and the network.
WAYS = [(20, None), (200, 12), (130, None)]


def awkward(rows, length):
    """The first row is nearly all NaN, so that even a few of its smallest elements include some."""
    values = AWKWARD[integers(len(AWKWARD), rows, length)]
    values[0, 4:] = np.nan
    return values


def stable_order(x, descending):
    if not descending:
        return np.argsort(x, kind="stable")
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


def assert_sorts(x, count, engine, symbolic=()):
    def both_ways(x):
        return [part for way in (False, True) for part in sorting.top(x, count or x.shape[-1], -1, way)]

    found = evaluate(both_ways, x, engine=engine, symbolic=symbolic)
    for descending, values, indices in zip((False, True), found[::2], found[1::2], strict=True):
        order = stable_order(x, descending)[..., :count]
        np.testing.assert_array_equal(indices, order, strict=True)
        np.testing.assert_array_equal(values, np.take_along_axis(x, order, -1), strict=True)


@pytest.mark.parametrize(
    ("length", "count", "symbolic"),
    [
        (20, None, ()),
        (200, 12, ()),
        (257, None, (257,)),
        *(variant(length, None, ()) for length in (0, 1, 128, 129, 256)),
        *(variant(length, None, (length,)) for length in (1, 2, 16, 17)),
        variant(300, 200, ()),
        variant(70, 5, (70, 3)),
    ],
)
def test_awkward_values(length, count, symbolic, engine):
    assert_sorts(awkward(3, length), count, engine, symbolic)


@pytest.mark.parametrize("dtype", [variant(kind) for kind in (bool, np.uint8, np.int64, np.float16, np.float64)])
@pytest.mark.parametrize(("length", "count"), WAYS)
def test_element_types(dtype, length, count, engine):
    values = (integers(4, 2, length) - 1).astype(dtype)
    assert_sorts(values + 2**60 if dtype is np.int64 else values, count, engine)


@pytest.mark.slow
@pytest.mark.parametrize("count", [None, 40])
def test_a_long_row(count):
    assert_sorts(normal(100_003).astype(np.float32).round(2), count, compiled)
