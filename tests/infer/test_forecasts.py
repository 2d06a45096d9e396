"""Quantiles, columns that are known ahead, and the figures by horizon and by series."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import mean_pinball_loss

import tlflow
from tests import jobs
from tests.model.test_metrics import evaluate
from tlflow.data import DataConfig, load_dataset
from tlflow.infer.forecasts import History


def test_the_quantile_loss_is_scikit_learns_on_sorted_outputs(project):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((50, 6)), rng.standard_normal((50, 2)).astype(np.float32)
    result = evaluate(project, x, y, "loss={name: quantile, quantiles: [0.05, 0.4, 0.8]}", "metrics=[mae, coverage]")
    low, middle, high = ordered = np.sort(x.reshape(50, 2, 3)).transpose(2, 0, 1)
    losses = [mean_pinball_loss(y, each, alpha=level) for each, level in zip(ordered, (0.05, 0.4, 0.8))]
    assert result["loss"] == approx(np.mean(losses)) and result["mae"] == approx(np.abs(middle - y).mean())
    assert result["coverage"] == ((low <= y) & (y <= high)).mean()
    assert tlflow.load().predict(x)["q0.8_1"] == approx(high[:, 1])
    assert "`$outputs` in `model.args` is that width" in project.refusal(
        "train", "loss={name: quantile, quantiles: [0.5]}"
    )
    assert "in rising order" in project.refusal("train", "loss={name: quantile, quantiles: [0.9, 0.1]}")


def test_a_forecast_from_a_raw_file(project):
    frame = jobs.sales(project)
    project.train()
    model, result = tlflow.load(), project.json("eval")
    answers = pd.DataFrame(model.predict(frame))
    assert answers.columns[:5].tolist() == ["shop", "day", "q0.1_sales+1", "q0.5_sales+1", "q0.9_sales+1"]
    assert answers.index[answers["q0.5_sales+1"].notna()].tolist() == [*range(6, 117), *range(126, 237)]
    assert (np.diff(answers.iloc[:, 2:].dropna().to_numpy().reshape(-1, 3)) >= 0).all()

    origins = np.array([*range(87, 114), *range(207, 234)])  # whose next three days are all in the last quarter
    ahead = origins[:, None] + [1, 2, 3]
    true, naive = frame.sales.to_numpy()[ahead], frame.sales.to_numpy()[ahead - 7]
    low, middle, high = answers.iloc[origins, 2:].to_numpy().reshape(-1, 3, 3).transpose(2, 0, 1)
    terms = {"mae": abs(middle - true), "naive_mae": abs(naive - true), "coverage": (low <= true) & (true <= high)}
    forecast = result["forecast"]
    assert forecast["season"] == 7 and [each["name"] for each in forecast["by_series"]] == ["north", "south"]
    for name, values in terms.items():
        assert [each["figures"][name] for each in forecast["by_horizon"]] == approx(values.mean(0), rel=1e-5)
        assert [each["figures"][name] for each in forecast["by_series"]] == approx(
            values.reshape(2, -1).mean(1), rel=1e-5
        )
    assert result["mae"] < terms["naive_mae"].mean() / 3  # only by knowing the promotions
    assert "naive_mae" in project.ok("eval").out

    # Of the rows ahead, a forecast reads only what is known ahead.
    def made_at_row_50(**changes):
        changed = frame.copy()
        changed.loc[52, [*changes]] = [*changes.values()]
        return pd.DataFrame(model.predict(changed)).loc[50, "q0.5_sales+2"]

    assert made_at_row_50(sales=1e4) == answers.loc[50, "q0.5_sales+2"]
    assert made_at_row_50(promo=1) - made_at_row_50(promo=0) == approx(40, abs=8)
    with pytest.warns(UserWarning, match="add 3 rows after it, with `promo`"):
        model.predict(frame.dropna())
    assert "`sales`, which is a target" in project.refusal("train", "data.future=sales")

    project.ok("export", "-o", "m.onnx", "--named-columns")
    window = frame[110:120]
    feed = {"sales": window.sales, "promo": window.promo}
    feed = {name: x.to_numpy(np.float32)[None] for name, x in feed.items()} | {
        "shop": window.shop.to_numpy(object)[None]
    }
    feed["day"] = window.day.to_numpy("datetime64[s]").astype(np.float64)[None]
    [quantiles] = onnxruntime.InferenceSession("m.onnx").run(None, feed)
    assert quantiles.ravel() == approx(answers.iloc[116, 2:].to_numpy(float), rel=1e-4)


@pytest.mark.parametrize(
    ("step", "season"), [("h", 24), ("15min", 96), ("B", 5), ("W", 52), ("MS", 12), ("QS", 4), ("YS", 1)]
)
def test_the_season_follows_from_the_step(project, step, season):
    pd.DataFrame({"t": pd.date_range("2001-01-01", periods=30, freq=step), "y": range(30)}).to_csv("s.csv", index=False)
    split = load_dataset(DataConfig("s.csv", target="y", time="t", context=2, horizon=5), "numbers").train
    history = History(split.preprocessing, split)
    assert history.usual_season() == season
    assert history.naive(np.array([1, 9]), 3)[..., 0].tolist() == [[1, 0, 1, 1, 0], [7, 8, 9, 7, 8]]
