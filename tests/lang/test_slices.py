"""Slices in a model, against NumPy's, with constant and with symbolic sizes."""

import itertools

import numpy as np
import pytest

from tests.ops.harness import check_gradients, evaluate, interpreted, normal
from tests.ops.models import holding
from tlflow.ops import shapes

X = normal(5, 7)
SUBSCRIPTS = [":, 1:-1:2", "::-1", "1, ::-2", "..., -3:", "-2::-2, 3", ":-9, :", "4:1:-1, ..., 9::-3", "..."]


def forward(folder, body):
    model = holding(folder, "Dropout::new()", body)
    return lambda x: model.staged("forward", {"x": x}).output


@pytest.mark.parametrize("symbolic", [(), (5, 7)], ids=["static", "symbolic"])
@pytest.mark.parametrize("subscripts", SUBSCRIPTS)
def test_reading_and_assigning(subscripts, symbolic, tmp_path):
    at, expected = eval(f"np.s_[{subscripts}]"), X.copy()
    (read,) = check_gradients(forward(tmp_path, f"x[{subscripts}]"), [X], symbolic=symbolic)
    np.testing.assert_array_equal(read, X[at], strict=True)
    body = f"let mut y = x.clone(); y[{subscripts}] *= x[{subscripts}]; y"
    (written,) = check_gradients(forward(tmp_path, body), [X], symbolic=symbolic)
    expected[at] *= X[at]
    np.testing.assert_array_equal(written, expected)


@pytest.mark.parametrize("symbolic", [(), (30,)], ids=["static", "symbolic"])
def test_slices_at_the_counter_of_a_loop(symbolic, tmp_path):
    body = "let mut y = x.clone(); for t in 1..x.dim(1) { y[:, t] = y[:, t - 1:t + 1].sum(1); } y"
    (found,) = check_gradients(forward(tmp_path, body), [normal(2, 30)], interpreted, 1, symbolic)
    np.testing.assert_allclose(found, normal(2, 30).cumsum(1))


@pytest.mark.parametrize("symbolic", [(), (4,)], ids=["static", "symbolic"])
def test_every_bound_with_a_negative_step(symbolic):
    spans = [*itertools.product(range(-6, 6), range(-6, 6), (-1, -3))]
    found = evaluate(lambda x: [shapes.slice_range(x, 0, *span) for span in spans], np.arange(4), symbolic=symbolic)
    assert [part.tolist() for part in found] == [[*range(4)[slice(*span)]] for span in spans]
