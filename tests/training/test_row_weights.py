"""A row of weight `n` must count as `n` copies of it do."""

import numpy as np
import pandas as pd
import pytest

from tests.project import ROOT

MODEL = {"source": str(ROOT / "tests/data/models/columns.tl"), "struct": "Plain"}
CLASS_METRICS = ["accuracy", "precision", "recall", "f1", "auc"]


def _configure(project, targets, **sections):
    """The features are categories, and each number is as often -1 as 1, so that copies leave the scaling as it is."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": list("pqrs") * 6, "w": np.repeat(rng.integers(0, 4, 12), 2), "y": [-1, 1] * 12})
    frame["class"], frame["on"], frame["off"] = rng.choice(list("uvw"), 24), *rng.integers(0, 2, (2, 24))
    frame = frame[["a", "w", *targets]]
    frame.assign(w=frame.w / 1000).to_csv("weighted.csv", index=False)
    frame.loc[frame.index.repeat(frame.w)].drop(columns="w").to_csv("copied.csv", index=False)
    model = MODEL | {"args": {"features": "$features", "outputs": "$outputs"}}
    train, optimizer = {"epochs": 3, "batch_size": 100}, {"name": "sgd", "lr": 0.5}
    project.configure(None, model=model, data={"target": targets}, train=train, optimizer=optimizer, **sections)


WEIGHTED = ("data.train=weighted.csv", "data.val=weighted.csv", "data.columns.w=weight")


@pytest.mark.parametrize(
    ("targets", "sections"),
    [
        (["y"], {"loss": "huber", "metrics": ["mae", "rmse", "r2"]}),
        (["class"], {"loss": "cross_entropy", "metrics": [*CLASS_METRICS, "top2", "perplexity"]}),
        (["on", "off"], {"loss": "binary_cross_entropy", "metrics": CLASS_METRICS}),
        (["y"], {"phases": [{"loss": "by_rows"}]}),
        (["y"], {"phases": [{"loss": "by_itself"}]}),
    ],
)
def test_weights_equal_copies(project, targets, sections):
    _configure(project, targets, **sections)
    weighted, weights = project.train(*WEIGHTED), project.weights()
    if sections.get("phases") == [{"loss": "by_itself"}]:
        _configure(project, targets, phases=[{"loss": "whole"}])
    copied = project.train("data.train=copied.csv", "data.val=copied.csv")
    for figure in ("loss", *sections.get("metrics", ())):
        assert weighted[f"val_{figure}"] == pytest.approx(copied[f"val_{figure}"], rel=1e-5, abs=1e-6), figure
    for name, wanted in project.weights().items():
        np.testing.assert_allclose(weights[name], wanted, rtol=1e-5, atol=1e-6)


def test_a_loss_that_has_lost_its_rows_is_refused(project):
    _configure(project, ["y"], phases=[{"loss": "whole"}])
    assert "the rows have weights, but the loss has the shape" in project.refusal("train", "c.yaml", *WEIGHTED)
