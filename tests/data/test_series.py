from datetime import datetime, timedelta

import numpy as np
import pytest

from tlflow.base.errors import TlflowError
from tlflow.data import DataConfig, load_dataset, load_preprocessing


@pytest.fixture
def load(write):
    def load(lines, header="t,value", **settings):
        settings = {"target": "value", "time": "t", "context": 3, **settings}
        return load_dataset(DataConfig(write("data.csv", "\n".join([header, *lines])), **settings), "numbers")

    return load


def windows(split, batch):
    """Each window's past and future values, in the data's units."""
    given, scale = batch(split), split.preprocessing.targets[0].scales[""]
    return np.c_[given["x"][..., 0] * scale.std + scale.mean, given["y in units"]].round().tolist()


def test_windows_follow_time_and_validation_is_the_tail(load, batch, tmp_path):
    dataset = load([f"{t},{t}" for t in np.random.default_rng(0).permutation(10)], horizon=2, val=0.3)
    assert windows(dataset.train, batch) == [[0, 1, 2, 3, 4], [1, 2, 3, 4, 5], [2, 3, 4, 5, 6]]
    assert windows(dataset.val, batch) == [[4, 5, 6, 7, 8], [5, 6, 7, 8, 9]]
    assert dataset.preprocessing.targets[0].scales[""].mean == 3
    assert dataset.preprocessing.variables() == {"features": 1, "context": 3, "outputs": 2}
    dataset.preprocessing.save(tmp_path)
    assert load_preprocessing(tmp_path) == dataset.preprocessing


def test_no_window_crosses_groups(load, batch):
    lines = [f"{t},{shop},{100 * shop + t}" for t in range(5) for shop in (1, 2, 3) if t < 2 or shop < 3]
    dataset = load(lines, "t,shop,value", group="shop", val=0.2)
    assert windows(dataset.train, batch) == [[100, 101, 102, 103], [200, 201, 202, 203]]
    assert windows(dataset.val, batch) == [[101, 102, 103, 104], [201, 202, 203, 204]]
    assert batch(dataset.val)["x"][:, 0, 1:].tolist() == [[1, 0, 0, 0], [0, 1, 0, 0]]
    assert dataset.warnings == ["data.csv: leaving out 1 group of `shop` with too few rows for one window"]
    with pytest.raises(TlflowError, match=r"(?s)data.csv:3: an earlier row has the same `t`.*data.group"):
        load(lines, "t,shop,value")


def test_a_missing_value_is_marked_in_the_past_and_never_a_target(load, batch):
    dataset = load(["0,1", "1,1", "2,3", "3,", "4,5", "9,7"])
    assert windows(dataset.train, batch) == [[1, 3, 3, 5], [3, 3, 5, 7]]
    assert batch(dataset.train)["x"][..., 1].tolist() == [[0, 0, 1], [0, 1, 0]]
    assert "`t` has 1 uneven step" in dataset.warnings[0]


def test_only_calendar_parts_that_repeat_in_training_are_inputs(load):
    dataset = load([f"{datetime(2024, 1, 25) + timedelta(hours=6 * n)},{n}" for n in range(80)])
    assert dataset.preprocessing.raw_inputs()["x"].columns == ("value", "t weekday", "t hour")


def test_time_zones_decide_the_order(load, batch):
    lines = ["2024-10-27T02:00+01:00,2", "2024-10-27T02:00+02:00,1", "2024-10-27T01:00+02:00,0", "2024-10-27T02:00Z,3"]
    assert windows(load(lines).train, batch) == [[0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        (["0,1", "1,2", "2,3"], {}, "too short for one window of 3 rows"),
        (["0,1", ",2", "2,3", "3,4"], {}, ":3: this row has no `t`"),
        (["mon,1", "tue,2"], {}, "`data.time` must name a column of dates or numbers"),
        (["0,1"], {"context": None}, "`data.context` must give"),
    ],
)
def test_an_unusable_series_is_refused(load, lines, settings, message):
    with pytest.raises(TlflowError, match=message):
        load(lines, **settings)


def test_future_rows_are_neither_fitted_on_nor_forecast_from(load, write, batch):
    known = [f"{t},{shop},{10 * shop + t}" for shop in (1, 2) for t in range(5)]
    future = ["5,1,", "6,1,", "5,2,", "0,3,"]
    clean, dataset = (load(lines, "t,shop,value", group="shop", val=0.2) for lines in (known, future + known))
    assert dataset.preprocessing == clean.preprocessing
    assert windows(dataset.val, batch) == windows(clean.val, batch)
    later = clean.preprocessing.read(write("new.csv", "\n".join(["t,shop,value", *known, *future])), labelled=False)
    assert clean.preprocessing.origins(later).tolist() == [2, 3, 4, 7, 8, 9]
    assert later.warnings == ("new.csv: leaving out 4 rows after the last known target, whose row holds the forecast",)
