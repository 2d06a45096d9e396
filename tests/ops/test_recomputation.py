"""`Param::checkpoint` on the shipped GPT."""

import numpy as np
import pytest

from tests.ops.harness import compiled, integers, interpreted, normal
from tests.ops.models import MODELS, Model, holding
from tlflow.compiler import Options, plan_function


def test_it_at_least_halves_the_planned_memory_of_twelve_layers():
    def planned_bytes(recompute):
        gpt = Model(MODELS / "gpt.tl", vocab=65, context=64, width=128, heads=4, layers=12, recompute=recompute)
        return plan_function(gpt.function({"ids": integers(65, 12, 64)}), Options(), {}).arena_bytes()

    assert planned_bytes(True) <= planned_bytes(False) / 2


@pytest.mark.parametrize("layers", [2, pytest.param(12, marks=pytest.mark.slow)])
def test_the_gradients_stay_the_same_under_dropout(layers):
    settings = {"vocab": 7, "context": 5, "width": 8, "heads": 2, "layers": layers, "dropout": 0.2}
    plain, recomputing = (Model(MODELS / "gpt.tl", **settings, recompute=choice) for choice in (False, True))
    ids = {"ids": integers(7, 3, 5)}
    arrays = plain.initial() | ids | {"seed": normal(3, 5, 7).astype(np.float32)}
    expected, found = (compiled(model.function(ids))(arrays) for model in (plain, recomputing))
    assert len(found) == len(expected) == 1 + len(plain.parameters)
    for name, x in expected.items():
        np.testing.assert_allclose(found[name], x, rtol=1e-4, atol=1e-5 * abs(x).max(), err_msg=name)


@pytest.mark.parametrize(
    ("made", "shape"),
    [("Gru::new(4, 4)", (3, 20, 4)), ("BatchNorm1d::new(4)", (3, 4)), ("MultiheadAttention::new(4, 2)", (1, 260, 4))],
)
def test_loops_and_buffers_inside_it(made, shape, tmp_path):
    calls = "self.layer.forward(x)", "Param::checkpoint(self.layer.forward, x)"
    plain, recomputing = (holding(tmp_path, made, call) for call in calls)
    x = {"x": normal(*shape).astype(np.float32)}
    arrays = plain.initial() | x | {"seed": normal(*shape, seed=1)}
    expected, found = (interpreted(model.function(x))(arrays) for model in (plain, recomputing))
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-5, atol=1e-6, err_msg=name)
