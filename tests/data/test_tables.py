import csv
import gzip
import io
import json
import os
import signal
import threading
from pathlib import Path

import duckdb
import numpy as np
import pytest

from tlflow.base.errors import TlflowError
from tlflow.data import CsvConfig, DataConfig, load_dataset, load_preprocessing, load_split
from tlflow.data.tables import spelling
from tlflow.data.tables.file_cells import Request, open_cells

ROWS = [
    ["size", "city", "signed up", "label"],
    ["1.5", "Zürich", "2024-01-15", "yes"],
    ["1200.25", "Oslo, Norway", "2023-02-03", "no"],
    ["", "Zürich", "2024-11-30", "no"],
    ["-4", "", "2024-03-04", "yes"],
]


def table(rows=ROWS, replacing=(), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(
        [dict(replacing).get(cell, cell) for cell in row] for row in rows
    )
    return text.getvalue()


def dates(*spelt):
    return zip((row[2] for row in ROWS[1:]), spelt)


@pytest.fixture
def load(write):
    def load(content, task="classes", name="data.csv", **settings):
        return load_dataset(DataConfig(write(name, content), **{"target": "label", **settings}), task)

    return load


def test_each_kind_of_column_is_encoded(load, batch):
    dataset = load(table())
    given = batch(dataset.train)
    sizes = np.array([1.5, 1200.25, -4])
    assert np.allclose(given["x"][:, 0], (np.array([1.5, 1200.25, 1.5, -4]) - sizes.mean()) / sizes.std())
    assert given["x"][:, 1].tolist() == [0, 0, 1, 0]
    assert given["x"][:, 2:6].tolist() == [[0, 1, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    parts = np.array([[2024, 1, 15, 0], [2023, 2, 3, 4], [2024, 11, 30, 5], [2024, 3, 4, 0]])
    assert np.allclose(given["x"][:, 6:], (parts - parts.mean(axis=0)) / parts.std(axis=0))
    assert given["y"].tolist() == [1, 0, 0, 1] and dataset.preprocessing.classes == ["no", "yes"]
    assert dataset.preprocessing.variables() == {"features": 10, "ids": 0, "words": 0, "classes": 2, "outputs": 2}
    assert dataset.warnings == []


SAVED = {
    "semicolons and decimal commas": table(replacing={"1.5": "1,5", "1200.25": "1.200,25"}, delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "byte-order mark and CRLF": "\ufeff" + table(lineterminator="\r\n"),
    "CR": table(lineterminator="\r"),
    "mixed line ends": table().replace("\n", "\r\n", 2),
    "no last newline": table().rstrip(),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "title": "Customers,,,\n\nExported today,,,\n" + table(),
    "bare title that is the target's name": "Label\n" + table(),
    "sep line": "sep=;\n" + table(delimiter=";"),
    "empty rows": table([*ROWS[:2], [], ["", "", "", ""], *ROWS[2:], ["", "", "", ""]]),
    "empty columns": table([["", *row, ""] for row in ROWS]),
    "trailing delimiters": table([ROWS[0], *([*row, ""] for row in ROWS[1:])]),
    "spaces": table(quoting=csv.QUOTE_ALL, replacing={"no": " no "}).replace('","', '", "'),
    "header spelling": table([[" Size", "CITY ", "Signed_Up", "Label"], *ROWS[1:]]),
    "thousands": table(replacing={"1200.25": "1,200.25", "-4": "(4)"}),
    "typography": table(replacing={"1200.25": "1\u202f200.25", "-4": "−4", "Zürich": "Zu\u0308rich"}),
    "NA": table([*ROWS[:3], ["NA", *ROWS[3][1:]], ROWS[4]]),
    "day first": table(replacing=dates("15/01/2024", "03/02/2023", "30/11/2024", "04/03/2024")),
    "month first": table(replacing=dates("1/15/24", "2/3/23", "11/30/24", "3/4/24")),
    "month names": table(replacing=dates("Jan 15, 2024", "Feb 3, 2023", "Nov 30, 2024", "Mar 4, 2024")),
    "compact dates": table(replacing=dates("20240115", "20230203", "20241130", "20240304")),
    "spaced dates": table(replacing=dates("15. 1. 2024", "3. 2. 2023", "30. 11. 2024", "4. 3. 2024")),
    "Japanese dates": table(replacing=dates("2024年1月15日", "2023年2月3日", "2024年11月30日", "2024年3月4日")),
    "SAS dates": table(replacing=dates("15JAN2024", "03FEB2023", "30NOV2024", "04MAR2024")),
    "short years": table(replacing=dates("15.01.24", "03.02.23", "30.11.24", "04.03.24")),
    "midnights": table(replacing=dates(*(row[2] + "T00:00:00+02:00" for row in ROWS[1:]))),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(load, write, batch, content):
    clean = load(table())
    for split in (load(content, name="saved.csv").train, clean.preprocessing.read(write("later.csv", content))):
        assert {name: array.tolist() for name, array in batch(split).items()} == {
            name: array.tolist() for name, array in batch(clean.train).items()
        }


SETTLED = {
    "cp1252": (table().encode("cp1252"), "not utf-8 text.*data.csv.encoding", {"encoding": "cp1252"}),
    "utf-16": (table().encode("utf-16"), "not utf-8 text.*data.csv.encoding", {"encoding": "utf-16"}),
    "currency": (table(replacing={"1.5": "$1.5", "-4": "-$4"}), r":2: `\$1.5`.*data.csv.units", {"units": ("$",)}),
    "a word for missing": (
        table([*ROWS[:3], ["unknown", *ROWS[3][1:]], ROWS[4]]),
        ":4: `unknown` in column `size` is not a number.*data.csv.missing",
        {"missing": ("unknown",)},
    ),
    "another delimiter": (table(delimiter="^"), "data.csv.delimiter", {"delimiter": "^"}),
}


@pytest.mark.parametrize(("content", "message", "setting"), SETTLED.values(), ids=SETTLED)
def test_a_message_names_the_setting_that_gives_the_clean_result(load, batch, content, message, setting):
    with pytest.raises(TlflowError, match=f"(?s){message}"):
        load(content)
    assert (batch(load(content, csv=CsvConfig(**setting)).train)["x"] == batch(load(table()).train)["x"]).all()


@pytest.mark.parametrize(
    ("content", "setting", "raw"),
    [
        ("a;label\n1.234;x\n7;y\n", {"decimal": ","}, [[1234], [7]]),
        ('a,label\n"1,250",x\n7,y\n', {"decimal": ","}, [[1.25], [7]]),
        ("a\tlabel\n1.200\tx\n950\ty\n", {"decimal": ","}, [[1200], [950]]),
        ("a,label\n24/01/13,x\n24/01/29,y\n", {"date_format": "%y/%m/%d"}, [[13, 5], [29, 0]]),
        ("a,label\n01/02/2024,x\n01/03/2024,y\n", {"date_format": "%d/%m/%Y"}, [[2, 3], [3, 4]]),
    ],
)
def test_ambiguous_values_are_never_guessed(load, content, setting, raw):
    with pytest.raises(TlflowError, match=f"(?s)data.csv:2: .*data.csv.{next(iter(setting))}"):
        load(content)
    assert load(content, csv=CsvConfig(**setting)).train.arrays["x"].tolist() == raw


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        ("a,label\n", "a header, but no rows"),
        ("a,lable\n1,x\n", "no column `label`.*did you mean `lable`"),
        ("a,a,label\n1,2,x\n3,4,y\n", "2 columns are called `a`"),
        ('a,b,label\n1,"two\nlines",x\n\n2,3,4,y\n', ":5: this row has 4 cells, but the header on line 1 has 3"),
        ("a,b,label\n1,2,x\n2,y\n", ":3: this row has 2 cells"),
        ('a,label\n1,x\n2,"y\n3,x\n', ":3: the quotes in this row are broken"),
        ('a\tlabel\nu\tx\n"v\ty\nw\tx\n5"\ty\n', ":3: a quote in this row opens a cell that takes in the next rows"),
        ("a,label\n1,x\ninf,y\n", ":3: `inf` in column `a` is not a number"),
        ("a,label\n1,x\n2,y\nTotal,\n", "(?s):4: `Total` in column `a` is not a number.*looks like a total"),
        ("a,label\n2024-01-01,x\n2024-02-30,y\n", ":3: `2024-02-30` in column `a` is not a date"),
        ("a,label\n1,x\n2,x\n", "two classes or more"),
        ("label\nx\ny\n", "no column is left"),
        ("a,label\n" + "".join(f"1,{n}.5\n" for n in range(30)), "for regression, set `loss: mse`"),
    ],
)
def test_a_faulty_table_is_refused_at_its_line(load, content, message):
    with pytest.raises(TlflowError, match=message):
        load(content)


SALES = "shop,price,staff,label\n" + "".join(f"s{n % 5},{n}.5,{n % 4},{3 * n}\n" for n in range(60))


@pytest.mark.parametrize(
    "foot",
    [
        "Average,30,1.5,88.5",
        "Mittelwert:,3.2,,7",
        "Total (60),1800,90,5310",
        "Yhteensä,1800,90,5310",
        ",1800,,5310",
        ",30.0,1.5,88.5",
        "Total,1800,90,5310\nCount,60,60,60\n\nSource: the tills,,,",
    ],
)
def test_a_closing_summary_is_warned_of(load, write, foot):
    assert "data.csv: line 62 looks like a total or an average" in load(SALES + foot, "numbers").warnings[0]
    later = load(SALES, "numbers").preprocessing.read(write("later.csv", SALES + foot), labelled=False)
    assert "later.csv: line 62 looks like a total or an average" in later.warnings[0]


def test_a_total_is_found_from_the_sample_of_a_long_table(load, monkeypatch):
    monkeypatch.setattr("tlflow.data.tables.file_cells._CHUNK_CELLS", 1)
    content = "a;label\n" + "".join(f"{n},5;{n % 4}\n" for n in range(5000)) + "12.500.000,0;7500"
    assert "line 5002 looks like a total" in load(content, "numbers").warnings[0]


@pytest.mark.parametrize("row", ["Max,30,1.5,88.5", "s1,1800,2,7", ",30,1,88", "s9,9999,99,9999", "s1,,,"])
def test_an_unusual_last_row_is_an_example(load, write, row):
    later = load(SALES, "numbers").preprocessing.read(write("later.csv", SALES + row), labelled=False)
    assert later.rows == 61 and not any("total" in warning for warning in later.warnings)


def test_a_category_may_be_called_average(load, write):
    fitted = load("rating,label\nAverage,x\nGood,y\nGood,x\nAverage,y\n").preprocessing
    assert fitted.read(write("later.csv", "rating,label\nGood,x\nAverage,y\n")).arrays["x"].tolist() == [[1], [0]]


def test_every_format_gives_the_clean_result(load, batch, tmp_path):
    expected = batch(load(table()).train)["x"]
    duckdb.execute(
        f"COPY (FROM read_csv('{tmp_path}/data.csv', types = {{label: 'VARCHAR'}})) TO '{tmp_path}/typed.parquet'"
    )
    objects = [{name: float(v) if name == "size" else v for name, v in zip(ROWS[0], row) if v} for row in ROWS[1:]]
    contents = {
        "it's [1]*.parquet": (tmp_path / "typed.parquet").read_bytes(),
        "data.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, objects)),
        "data.tsv.gz": gzip.compress(table(delimiter="\t").encode()),
        "DATA.TXT": table(),
    }
    for name, content in contents.items():
        assert (batch(load(content, name=name).train)["x"] == expected).all(), name


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"a": 1, "label": "x"}\n\n{"a": 2,\n', "a.jsonl:3: each line"),
        ("a.jsonl", '{"a": 1, "label": "x"}\n{"a": 1, "label": "x"}\n\n{"a": "q", "label": "y"}\n', "a.jsonl:4: `q`"),
        ("a.parquet", "not parquet", "a.parquet: cannot read this table"),
        ("a.csv.gz", "not gzip", "a.csv.gz: cannot read"),
        ("a.csv.zip", "PK\3\4", "a.csv.zip: .*unpack it"),
        ("a.xlsx", "PK\3\4", "a.xlsx: cannot read this workbook"),
    ],
)
def test_other_formats_name_their_faults(load, name, content, message):
    with pytest.raises(TlflowError, match=message):
        load(content, name=name)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("1/15/2024, 3:04:05\u202fPM", "2024-01-15T15:04:05"),
        ("15.01.2024, 03:04", "2024-01-15T03:04:00"),
        ("2024-01-15 3:04", "2024-01-15T03:04:00"),
        ("2024/01/15 12:04:05 AM GMT+1", "2024-01-15T00:04:05+01:00"),
        ("15/Jan/24 12:04pm", "2024-01-15T12:04:00"),
        ("Mon, 15 Jan 2024 03:04:05 -0530", "2024-01-15T03:04:05-05:30"),
        ("Monday, January 15, 2024 at 9:30 PM", "2024-01-15T21:30:00"),
        ("2024. 1. 15.", "2024-01-15T00:00:00"),
        ("March 2024", "2024-03-01T00:00:00"),
        ("03/2024", "2024-03-01T00:00:00"),
    ],
)
def test_dates_as_programs_write_them(text, meant):
    [form] = spelling.date_formats([text])
    assert spelling.looks_like_date(text) and spelling.parse_date(text, form).isoformat() == meant


def test_a_date_format_leaves_other_columns_alone(load):
    content = "a,b,label\n01/02/2024,15.01.2024,x\n01/03/2024,16.01.2024,y\n"
    assert load(content, csv=CsvConfig(date_format="%d/%m/%Y")).train.arrays["x"].tolist() == [
        [2, 3, 15, 0],
        [3, 4, 16, 1],
    ]
    content = "a,b,label\n15012024,112345,x\n16012024,211999,y\n"
    assert load(content, csv=CsvConfig(date_format="%d%m%Y")).train.arrays["x"].tolist() == [
        [15, 0, 112345],
        [16, 1, 211999],
    ]


def test_births_in_the_future_are_warned_of(load):
    assert "years of two digits" in load("born,label\n1/15/55,x\n2/3/88,y\n").warnings[0]
    assert not load("born,label\n1/15/04,x\n2/3/88,y\n").warnings


def test_an_accountants_negative_may_have_its_unit_outside(load):
    content = 'a,label\n" $ (1,200.50)",x\n($3),y\n(4) €,x\n $ 5 ,y\n'
    assert load(content, csv=CsvConfig(units=("$", "€"))).train.arrays["x"].tolist() == [[-1200.5], [-3], [-4], [5]]


def test_a_decimal_comma_does_not_apply_to_typed_numbers(load, write, tmp_path):
    fitted = load("a;b;label\n1,5;1,5;x\n2;2;y\n", csv=CsvConfig(decimal=",")).preprocessing
    duckdb.execute(f"COPY (SELECT 1.125::DOUBLE AS a, '2,5' AS b) TO '{tmp_path}/later.parquet'")
    for later in (str(tmp_path / "later.parquet"), write("later.jsonl", '{"a": 1.125, "b": "2,5"}')):
        assert fitted.read(later, labelled=False).arrays["x"].tolist() == [[1.125, 2.5]]


def test_nested_values_are_left_out_with_a_warning(load):
    rows = [{"user": {"age": n}, "vector": [n, 0.5], "a": n, "label": n} for n in range(2)]
    dataset = load("\n".join(map(json.dumps, rows)), name="data.jsonl")
    assert dataset.train.arrays["x"].tolist() == [[0], [1]]
    assert ["holds lists or objects" in warning for warning in dataset.warnings] == [True, True]


def test_a_folder_of_parts_is_no_table(write):
    folder = Path(write("sales/part-0.parquet", "")).parent
    with pytest.raises(TlflowError, match="a table must be one file"):
        load_dataset(DataConfig(str(folder), target="label"), "classes")


def test_values_and_classes_stay_as_spelt(load, batch):
    dataset = load("code,label\nNA,no\nNone,yes\n007,on\n7,01\n,1\n")
    assert dataset.preprocessing.columns[0].values == ["007", "7", "NA", "None"]
    assert batch(dataset.train)["x"].argmax(axis=1).tolist() == [2, 3, 0, 1, 5]
    assert dataset.preprocessing.classes == ["01", "1", "no", "on", "yes"]
    assert load("a,label\n1,10\n2,9\n3,-1\n").preprocessing.classes == ["-1", "9", "10"]


def test_later_files_are_matched_by_name_and_unseen_categories_are_counted(load, write, batch):
    fitted = load("a,kind,label\n1,u,x\n3,v,y\n").preprocessing
    later = fitted.read(write("new.csv", "extra,Kind,a\n0,w,3\n0,v,\n0,w,1\n"), labelled=False)
    assert batch(later)["x"].tolist() == [[1, 0, 0, 1], [0, 0, 1, 0], [-1, 0, 0, 1]]
    assert "`kind` has 2 values that training never saw" in later.warnings[1]
    assert "`a` has 1 gap, but had none in training" in later.warnings[0]
    unlabelled = fitted.read(write("note.csv", "a,kind,label\n1,u,x\n,A note,\n"))
    assert unlabelled.warnings == ("note.csv: leaving out 1 row with no target",)
    with pytest.raises(TlflowError, match=r"short.csv:1: there is no column `a`"):
        fitted.read(write("short.csv", "kind,label\nu,x\n"))
    with pytest.raises(TlflowError, match=r"other.csv:3: `z` in column `label` is not a class"):
        fitted.read(write("other.csv", "a,kind,label\n1,u,x\n1,u,z\n"))


def test_lookalikes_are_warned_of_in_training_and_matched_afterwards(load, write):
    dataset = load("on,plan,label\ntrue,pro,1\nfalse,Pro,0\n")
    assert dataset.warnings == ["`Pro` and `pro` are separate values of `plan`; spell them alike if they are one"]
    later = dataset.preprocessing.read(write("new.csv", "on,plan,label\nTRUE,pro,1.0\nFalse,PRO,0\n"))
    assert later.arrays["x"].tolist() == [[1, 1], [0, 2]] and later.arrays["y"].tolist() == [1, 0]


def test_numbers_never_become_categories_in_silence(load):
    mostly_gaps = load("a,label\n" + "".join(f"{n}.5,x\nunknown,y\nunknown,y\n" for n in range(30)))
    assert "read as categories: `unknown` is no number" in mostly_gaps.warnings[0]
    assert load("a,label\n05,x\n1.5,y\n").train.arrays["x"].tolist() == [[5], [1.5]]
    assert "has leading zeros" in load("a,label\n05,x\n15,y\n").warnings[0]
    weights = "a,label\n" + "".join(f"{n}kg,x\n{n}kg,y\n" for n in range(12))
    assert "read as categories: `0kg` is no number" in load(weights).warnings[0]
    assert not load(weights, columns={"a": "category"}).warnings
    assert load(weights, csv=CsvConfig(units=("kg",))).train.arrays["x"].max() == 11


def test_differences_that_an_f32_would_lose_are_warned_of(load):
    assert "differ too little" in load("at,label\n1700000000000,x\n1700000009000,y\n").warnings[0]
    assert not load("at,label\n1700000000000,x\n1701000000000,y\n").warnings


def test_prices_are_not_taken_for_classes(load):
    prices = "a,label\n" + "".join(f"{n % 3},{n}000\n" for n in range(1, 30))
    with pytest.raises(TlflowError, match="for regression, set `loss: mse`"):
        load(prices)
    assert len(load(prices, columns={"label": "category"}).preprocessing.classes) == 29


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_the_header_of_a_joined_file_is_no_example(load, mark):
    with pytest.raises(TlflowError, match=r"data\.csv:4: this row repeats the header"):
        load(f"{mark}city,label\nOslo,x\nRome,y\n" * 2)


def test_ctrl_c_in_a_query_stays_a_keyboard_interrupt(write):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with (
            pytest.raises(KeyboardInterrupt),
            open_cells(Request(Path(write("data.csv", table())), CsvConfig())) as cells,
        ):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            next(cells.chunks(["(SELECT sum(range) FROM range(100000000000))"]))
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_lone_later_row_is_read_in_the_training_notation(load, write):
    fitted = load("a;day;label\n1,5;13/01/2024;x\n2;05/03/2024;y\n").preprocessing
    later = fitted.read(write("new.csv", "a;day\n1,250;01/02/2024\n"), labelled=False)
    assert later.arrays["x"].tolist() == [[1.25, 2, 1, 3]]


def test_fitting_sees_the_training_rows_alone_however_they_are_chunked(write, batch, monkeypatch, tmp_path):
    monkeypatch.setattr("tlflow.data.tables.file_cells._CHUNK_CELLS", 1)
    numbers = np.random.default_rng(0).lognormal(size=5000).astype(np.float32)
    content = table([["a", "kind", "label"], *([float(a), f"k{n // 2}", n % 10 == 0] for n, a in enumerate(numbers))])
    config = DataConfig(
        write("data.csv", content), val=0.3, target="label", max_categories=5000, columns={"kind": "category"}
    )
    dataset = load_dataset(config, "classes", seed=1)
    (number, kind), train, val = dataset.preprocessing.columns, dataset.train.arrays["x"], dataset.val.arrays["x"]
    scale, seen = number.scales[""], train[:, 0].astype(float)
    assert np.allclose([scale.mean, scale.std, scale.median], [seen.mean(), seen.std(), np.median(seen)], rtol=1e-12)
    assert len(kind.values) == len(set(train[:, 1])) < 2500
    assert sorted([*train[:, 0], *val[:, 0]]) == sorted(numbers)
    assert dataset.preprocessing.class_counts == [3150, 350] and dataset.val.arrays["y"].sum() == 150
    dataset.preprocessing.save(tmp_path)
    assert load_preprocessing(tmp_path) == dataset.preprocessing
    assert (load_split(config, "val", 1, load_preprocessing(tmp_path)).arrays["x"] == val).all()


def test_only_the_commonest_categories_get_a_slot(load, batch):
    dataset = load("kind,label\nc,x\nb,y\nc,x\na,y\nb,x\nd,y\n", max_categories=2)
    assert batch(dataset.train)["x"].argmax(axis=1).tolist() == [1, 0, 1, 2, 0, 2] and not dataset.warnings


def test_targets_suit_the_loss(load, batch):
    content = "a,label,other\n1,10,1\n2,30,0\n3,,1\n"
    dataset = load(content, "numbers", target=("label", "other"))
    assert batch(dataset.train)["y"].tolist() == [[-1, 1], [1, -1]]
    assert batch(dataset.train)["y in units"].tolist() == [[10, 1], [30, 0]]
    assert "1 row with no target" in dataset.warnings[0]
    with pytest.raises(TlflowError, match="the target column `label` is empty"):
        load("a,label\n1,\n2,\n", "numbers")
    binary = load(content, "binary")
    assert batch(binary.train)["y"].tolist() == [[0.0], [1.0]] and binary.preprocessing.variables()["outputs"] == 1
    assert list(batch(load(content, "any", target=None).train)) == ["x"]


def test_ids_are_noticed_and_kinds_can_be_declared(load):
    content = table(
        [["customer_id", "email", "n", "zip", "label"], *([n * 7 % 31, f"u{n}@x", n, n % 3, n % 2] for n in range(30))]
    )
    guessed = load(content)
    assert guessed.preprocessing.ids == ["customer_id", "email"] and len(guessed.warnings) == 3
    assert "`n` looks like an id, but the model sees it" in guessed.warnings[2]
    declared = load(content, columns={"Customer ID": "id", "email": "ignore", "n": "number", "zip": "category"})
    assert [column.kind for column in declared.preprocessing.columns] == [
        "number",
        "category",
    ] and not declared.warnings
    with pytest.raises(TlflowError, match=r"`data.columns.zipp` is not in data.csv; did you mean `zip`"):
        load(content, columns={"zipp": "category"})


def test_names_and_cells_are_never_run_as_sql(load):
    name = "x'); DROP TABLE cells; --\"/~"
    for file, content in {
        "a.csv": table([[name, "label"], [name, "x"], ["b", "y"]]),
        "a.jsonl": json.dumps({name: name, "label": "x"}) + "\n" + json.dumps({name: "b", "label": "y"}),
    }.items():
        column = load(content, name=file, csv=CsvConfig(missing=("')",))).preprocessing.columns[0]
        assert (column.name, column.values) == (name, ["b", name])


def test_any_edit_of_a_table_gives_rows_or_an_error(load):
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(40):
        text = list(table())
        for place in random.integers(len(text), size=3):
            text[place] = random.choice([*',;"\n\r\0 .-9é', ""])
        try:
            outcomes.add(load("".join(text)).train.rows > 0)
        except TlflowError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_the_shipped_digits_load_as_plain_numbers():
    path = Path(__file__).parents[2] / "configs/digits.csv"
    dataset = load_dataset(DataConfig(str(path), target="label"), "classes")
    assert (
        np.c_[dataset.train.arrays["x"], dataset.train.arrays["y"]] == np.loadtxt(path, delimiter=",", skiprows=1)
    ).all()
    assert dataset.preprocessing.variables()["features"] == 64 and not dataset.warnings


def column(values, rows=200):
    return table([["a", "label"], *([values[n % len(values)], "xy"[n % 2]] for n in range(rows))])


@pytest.mark.parametrize(
    "values",
    [
        [*(str(3100 + 7 * n) for n in range(30)), *(f"PC {n}" for n in range(10))],
        [*(str(3100 + 7 * n) for n in range(36)), *(f"8512{n}A" for n in range(4))],
        [*map(str, range(35)), *["Ground"] * 15],
        ["1. Yes", "2. No"],
        ["0", "1", "2", "3+"],
        [*map(str, range(1, 23)), "X", "Y"],
        ["9:15", "10:30", "23:59"],
        ["9 am", "9.30 pm", "11 am"],
        ["2 BHK", "3 BHK"],
        ["10-20", "20-30", "<10"],
        ["1.2", "1.2.1", "2.0.3"],
        ["20-45-77", "40-47-84", "60-16-13"],
        ["2010-11", "2012-13", "2013-14"],
    ],
    ids=lambda values: values[-1],
)
def test_what_is_not_clearly_numbers_or_dates_is_a_category_and_says_so(load, values):
    dataset = load(column(values))
    assert dataset.preprocessing.columns[0].values == sorted(set(values))
    assert "column `a` is read as categories" in dataset.warnings[0]


@pytest.mark.parametrize("strays", [["12O"], ["#DIV/0!", "oops", "1..5", "see note"]])
def test_a_few_strays_among_numbers_are_an_error_at_their_line(load, strays):
    with pytest.raises(TlflowError, match=rf":{202 - len(strays)}: `{strays[0]}` in column `a` is not a number"):
        load(column([*(str(n % 7) for n in range(200 - len(strays))), *strays]))


def test_a_word_for_gaps_among_many_numbers_is_an_error_too(load):
    with pytest.raises(TlflowError, match=r"(?s):42: `unknown` in column `a` is not a number.*data\.csv\.missing"):
        load(column([*map(str, range(40)), *["unknown"] * 4]))


@pytest.mark.parametrize(
    ("content", "target"),
    [
        ("0.5,0.25,1\n1.5,3,0\n2,7,1\n", "1"),
        ("5.1;3.5;setosa\n4.9;3;setosa\n7;3.2;other\n", "setosa"),
        ("a,u,p\nb,u,e\na,v,p\n", "p"),
    ],
)
def test_a_missing_header_is_noticed_and_can_be_stated(load, content, target):
    for named in (target, "label"):
        with pytest.raises(TlflowError, match=r"(?s)data\.csv:1: .*no header.*header: false"):
            load(content, target=named)
    assert load(content, target=target, csv=CsvConfig(header=True)).train.rows == 2
    dataset = load(content, target="3", csv=CsvConfig(header=False))
    assert dataset.train.rows == 3 and [column.name for column in dataset.preprocessing.columns] == ["1", "2"]
    assert load(f"A title\n{content}", target="3", csv=CsvConfig(header=False, header_line=2)).train.rows == 3


@pytest.mark.parametrize("header", ["0,1,2", "2019,2020,2021", "400.5,417.2,label"])
def test_names_may_be_numbers(load, header):
    assert load(f"{header}\n1,5,0\n2,7,1\n", target=header.split(",")[-1]).train.rows == 2


def test_a_missing_number_matches_in_any_spelling(load):
    rows = ["1,5;u;0", "-9.999,0;-9999.0;1", "-9999,00;u;0", "−9999;v;1", "-9,999e3;v;1", "2;v;-9999,0"]
    dataset = load("\n".join(["a;kind;label", *rows]), csv=CsvConfig(missing=("-9999",)))
    nan = np.nan
    np.testing.assert_equal(dataset.train.arrays["x"], [[1.5, 0], [nan, nan], [nan, 0], [nan, 1], [nan, 1]])
    assert dataset.preprocessing.classes == ["0", "1"]
    zeros = load("a,label\n0,x\n2,y\n", csv=CsvConfig(missing=("0.0",)))
    np.testing.assert_equal(zeros.train.arrays["x"], [[nan], [2]])


@pytest.mark.parametrize("twin", [0.1 + 0.2, float(np.float32(0.3))])
def test_a_column_that_is_constant_up_to_rounding_is_constant(load, write, batch, twin):
    fitted = load(column([0.3, twin])).preprocessing
    assert batch(fitted.read(write("later.csv", "a,label\n0.31,x\n")))["x"].item() == pytest.approx(0.01, abs=1e-6)
    assert batch(load(column([1e-20, 3e-20], 2)).train)["x"].ravel().tolist() == pytest.approx([-1, 1])
