"""A row's random draws do not depend on how a step is divided, wherever the rows lie in the tensor."""

from pathlib import Path

import numpy as np
import pytest

from tlflow import graph as g
from tlflow.graph.oracle import interpret
from tlflow.lang.model import load_model
from tlflow.lang.source import CallContext

SOURCE = Path(__file__).parent / "models/draws.tl"
SAME_MASK = ["batch_first", "time_first", "batch_last", "merged", "merged_time_first", "recomputed"]
OTHERS = ["merged_in_the_middle", "two_views", "fresh", "alike", "row_by_row", "on_weights"]


@pytest.fixture(scope="module")
def model():
    with g.staging():
        return load_model(SOURCE, None, {})


def drawn(model, method, rows, first_row=0):
    with g.staging():
        x, tensors = g.constant(1.0, [g.variable("B"), 3, 4]), {"scale": g.constant(1.0, [4])}
        output = model.stage(method, {"x": x}, tensors, CallContext(training=True, first_row=first_row)).output
    return interpret(g.Function({"y": output}), {}, {"B": rows})["y"]


@pytest.mark.parametrize("method", SAME_MASK + OTHERS)
def test_batches_draw_what_the_whole_step_would(model, method):
    whole = drawn(model, method, 7)
    parts = [drawn(model, method, rows, first) for first, rows in [(0, 4), (4, 2), (6, 1)]]
    np.testing.assert_array_equal(np.concatenate(parts), whole)
    assert len(np.unique(whole, axis=0)) == (1 if method == "on_weights" else 7)


@pytest.mark.parametrize("method", SAME_MASK[1:])
def test_the_layout_does_not_change_the_mask(model, method):
    np.testing.assert_array_equal(drawn(model, method, 5), drawn(model, "batch_first", 5))


def test_batches_draw_apart_where_no_element_belongs_to_a_row(model):
    assert not np.intersect1d(drawn(model, "pairs", 4), drawn(model, "pairs", 4, first_row=4)).size


@pytest.mark.parametrize("division", ["batch_size: 4, accumulate: 2", "batch_size: 1, accumulate: 8"])
def test_accumulation_trains_alike_with_time_first(project, division):
    x, y = np.random.default_rng(0).standard_normal((2, 8, 3, 4), np.float32)
    np.savez("train.npz", x=x, y=y)
    project.configure(None, model={"source": str(SOURCE)}, loss="mse", optimizer={"name": "sgd", "lr": 0.1})
    project.train("train={steps: 2, batch_size: 8}", "output=whole")
    project.train(f"train={{steps: 2, {division}}}", "output=parts")
    np.testing.assert_allclose(project.weights("parts")["scale"], project.weights("whole")["scale"], rtol=1e-6)
