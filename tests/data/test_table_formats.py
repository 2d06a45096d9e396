from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import tlflow
from tlflow.base.errors import TlflowError
from tlflow.data import CsvConfig, DataConfig, load_dataset

FRAME = pd.DataFrame(
    {
        "size": [1.125, 1200.25, None, -4],
        "city": ["Zürich", "Oslo,\nNorway", "Zürich", None],
        "day": [date(2024, 1, 2), date(2023, 2, 3), date(2024, 11, 5), date(2024, 3, 4)],
        "at": [datetime(2024, 1, 2, hour, 30) for hour in (0, 5, 13, 23)],
        "member": [True, False, False, True],
        "label": [7, 10, 10, 7],
    }
)


def load(path, **settings):
    return load_dataset(DataConfig(str(path), target="label", **settings), "classes")


@pytest.fixture
def clean(tmp_path):
    FRAME.to_csv(tmp_path / "clean.csv", index=False)
    return load(tmp_path / "clean.csv")


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods"])
def test_a_workbook_gives_the_clean_result(clean, tmp_path, name):
    frame = FRAME.replace({"\n": " "}, regex=True) if name == "a.ods" else FRAME
    with pd.ExcelWriter(str(tmp_path / name)) as book:
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        frame.to_excel(book, sheet_name="Sales", index=False, startrow=2, startcol=1)
    dataset = load(tmp_path / name, csv=CsvConfig(decimal=","))
    np.testing.assert_equal(dataset.train.arrays, clean.train.arrays)
    assert dataset.preprocessing.classes == ["7", "10"] and not dataset.warnings


def test_a_sheet_is_chosen_by_name_and_faults_name_its_row(clean, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        FRAME.assign(size=[1, 2, 3, "oops"]).to_excel(book, sheet_name="Draft", index=False, startrow=2)
        FRAME.to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(TlflowError, match=r"(?s)several sheets.*`data\.sheet` to one of Draft, 2024"):
        load(path)
    with pytest.raises(TlflowError, match="no sheet `draft`; did you mean `Draft`"):
        load(path, sheet="draft")
    with pytest.raises(TlflowError, match=r"a\.xlsx:7: `oops` in column `size`"):
        load(path, sheet="Draft")
    FRAME.to_excel(tmp_path / "val.xlsx", index=False)
    np.testing.assert_equal(load(path, sheet="2024", val=str(tmp_path / "val.xlsx")).val.arrays, clean.train.arrays)


def test_a_merged_cell_belongs_to_each_of_its_rows_whatever_the_file_is_called(tmp_path):
    book = openpyxl.Workbook()
    for row in (["city", "label"], ["Oslo", 0], [None, 1], [None, 0], ["Rome", 1]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "a.xls")
    np.testing.assert_equal(load(tmp_path / "a.xls").train.arrays["x"].ravel(), [0, 0, np.nan, 1])


def test_a_formulas_error_is_no_silent_gap(tmp_path):
    FRAME.assign(size=[1, 2, 3, "#DIV/0!"]).to_excel(path := tmp_path / "a.xlsx", index=False)
    with pytest.raises(TlflowError, match=r"a\.xlsx:5: `#DIV/0!` in column `size`"):
        load(path)


def zoned(folder, zone):
    """Times over a year as CSV, as Parquet, and as Parquet that does not know the zone."""
    times = pd.date_range("2023-01-01", periods=40, freq="211h", tz=zone)
    frame = pd.DataFrame({"nested": [[1]] * 40, "when": times, "label": np.arange(40) % 2})
    frame.to_csv(folder / "a.csv", index=False)
    frame.to_parquet(folder / "a.parquet")
    duckdb.execute(f"COPY (FROM '{folder}/a.parquet') TO '{folder}/utc.parquet'")
    return times


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/Berlin", "-03:30"])
def test_a_time_with_a_zone_is_its_local_time_in_any_format(tmp_path, zone):
    times = zoned(tmp_path, zone)
    for trained in (load(tmp_path / name) for name in ("a.csv", "a.parquet")):
        for split in (trained.train, *(trained.preprocessing.read(str(tmp_path / x)) for x in ("a.csv", "a.parquet"))):
            assert split.arrays["x"].tolist() == np.c_[times.month, times.day, times.day_of_week, times.hour].tolist()
    bare = trained.preprocessing.read(str(tmp_path / "utc.parquet"))
    if zone == "Europe/Berlin":
        assert "may be an hour off" in bare.warnings[0]
    else:
        assert (bare.arrays["x"] == trained.train.arrays["x"]).all() and not bare.warnings


def test_a_run_from_before_zones_were_read_still_gets_utc(tmp_path):
    times = zoned(tmp_path, "Asia/Tokyo")
    fitted = load(tmp_path / "a.parquet").preprocessing
    stored = {name: value for name, value in fitted.to_json()["columns"][0].items() if name != "offsets"}
    old = replace(fitted, columns=[fitted.columns[0].from_json(stored)])
    assert old.read(str(tmp_path / "a.parquet")).arrays["x"][:, -1].tolist() == times.tz_convert("UTC").hour.tolist()


def test_unused_columns_of_parquet_are_not_read(clean, tmp_path):
    path = tmp_path / "a.parquet"
    FRAME.assign(notes="unread").to_parquet(path)
    start = pa.parquet.read_metadata(path).row_group(0).column(len(FRAME.columns)).data_page_offset
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 16)
    with pytest.raises(TlflowError, match="cannot read this table"):
        load(path)
    for split in (load(path, columns={"notes": "ignore"}).train, clean.preprocessing.read(str(path))):
        np.testing.assert_equal(split.arrays, clean.train.arrays)


def test_a_group_is_read_from_parquet_even_if_it_is_no_input(tmp_path):
    frame = pd.DataFrame({"shop": ["a"] * 4 + ["b"] * 4, "day": range(8), "label": range(8)})
    frame.to_parquet(path := tmp_path / "a.parquet")
    config = DataConfig(str(path), target="label", time="day", group="shop", context=2, columns={"shop": "ignore"})
    assert load_dataset(config, "numbers").train.arrays["index"].tolist() == [0, 1, 4, 5]
    config = DataConfig(str(path), target="label", val=0.5, split_by="shop", columns={"shop": "id"})
    assert load_dataset(config, "numbers").val.arrays["x"].ravel().tolist() in ([0, 1, 2, 3], [4, 5, 6, 7])


def test_a_page_of_parquet_may_be_larger_than_the_usual_buffer(tmp_path, monkeypatch):
    monkeypatch.setattr("tlflow.data.tables.database._MEMORY_BYTES", 10**6)
    monkeypatch.setattr("tlflow.data.tables.file_cells._CHUNK_BYTES", 1)
    query = "SELECT i % 7 AS a, repeat(md5(i::TEXT), 500) AS notes, i % 2 AS label FROM range(600) t(i)"
    duckdb.execute(f"COPY ({query}) TO '{tmp_path}/a.parquet'")
    dataset = load(tmp_path / "a.parquet")
    assert dataset.train.arrays["x"].ravel().tolist() == [n % 7 for n in range(600)]
    assert dataset.preprocessing.ids == ["notes"]


def test_a_wide_table_keeps_its_columns_apart(tmp_path):
    numbers = np.arange(4 * 300).reshape(4, 300)
    pd.DataFrame(numbers).add_prefix("c").assign(label=[0, 1, 0, 1]).to_csv(tmp_path / "a.csv", index=False)
    assert (load(tmp_path / "a.csv").train.arrays["x"] == numbers).all()


def test_json_keys_may_come_in_any_order(write):
    rows = ['{"a": 1, "b": null, "label": 0}', '{"b": 4.5, "a": 3, "label": 1}', '{"label": 1, "b": 6}']
    np.testing.assert_equal(
        load(write("a.jsonl", "\n".join(rows))).train.arrays["x"], [[1, np.nan], [3, 4.5], [np.nan, 6]]
    )


def test_a_frame_is_matched_by_name(clean, project):
    model = {
        "source": str(Path(__file__).parents[1] / "infer/linear.tl"),
        "args": {"inputs": "$features", "outputs": 2},
    }
    project.configure(None, model=model, data={"train": "clean.csv", "target": "label"}, train={"steps": 1})
    model = tlflow.load(project.train()["run"])
    raw = clean.train.arrays["x"]
    shuffled = FRAME.iloc[:, ::-1].rename(columns=str.upper)
    for rows in (shuffled, shuffled.convert_dtypes(), pa.table(shuffled), pd.DataFrame(raw)):
        assert (model(rows) == model(raw)).all()
    assert (model(pd.DataFrame(raw, columns=model.columns).iloc[:, ::-1]) == model(raw)).all()
    with pytest.raises(TlflowError, match="there is no column `size`"):
        model(FRAME.rename(columns={"size": "weight"}))
    with pytest.raises(TlflowError, match="row 1: `big` in column `size` is not a number"):
        model(FRAME.assign(size=[1, "big", 2, 3]))
    with pytest.warns(UserWarning, match="`city` has 4 values that training never saw"):
        model(FRAME.assign(city="Rome"))
