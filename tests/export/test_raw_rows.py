"""Exports that take a table's own cells agree with `predict`, threshold and all."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from safetensors import safe_open

import tlflow
from tests import jobs
from tests.export.library import host

pytestmark = pytest.mark.filterwarnings("ignore:.*(training never saw|had none in training)")


def with_odd_cells(frame):
    frame.loc[:3, "plan"] = ["Gold", "pro", "CAFE\u0301", ""]
    frame.loc[4:7, "signup"] = ["2000-02-29", "1969-12-31", "2100-03-01", ""]
    frame.loc[8, "monthly"] = -999
    return frame


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_onnx_with_named_columns(project, loss):
    jobs.churn(project)
    project.train(f"loss={loss}", "data.csv.missing=-999")
    model, frame = tlflow.load(), with_odd_cells(jobs.customers(300, seed=2))
    expected = model.predict(frame)
    project.ok("export", "-o", "m.onnx", "--named-columns")
    onnx.checker.check_model("m.onnx", full_check=True)
    session = onnxruntime.InferenceSession("m.onnx")
    seconds = (pd.to_datetime(frame.signup) - pd.Timestamp(0)).dt.total_seconds()
    feed = {"plan": frame.plan.to_numpy(object), "signup": seconds.to_numpy()}
    feed |= {name: frame[name].to_numpy(np.float32) for name in ("tenure", "monthly")}
    labels, probabilities = session.run(["label", "probabilities"], feed)
    assert (
        labels.tolist() == expected["prediction"].tolist() != np.array(model.classes)[probabilities.argmax(1)].tolist()
    )
    np.testing.assert_allclose(probabilities[:, 0], expected["p_churned"], atol=1e-6)

    project.ok("export", "-o", "plain.onnx")
    [numbers] = onnxruntime.InferenceSession("plain.onnx").run(["label"], model.encode(frame))
    assert np.array(model.classes)[numbers].tolist() == labels.tolist()
    project.ok("export", "-o", "m.safetensors")
    with safe_open("m.safetensors", "np") as file:
        assert json.loads(file.metadata()["decision"]) == {"positive": 0, "threshold": model.threshold}


def test_an_onnx_recurrence_takes_any_length(project):
    jobs.sales(project)
    project.train("train.steps=1", "data.future=[]")
    project.ok("export", "-o", "m.onnx")
    model, session = tlflow.load(), onnxruntime.InferenceSession("m.onnx")
    x = np.random.default_rng(0).integers(2, size=(2, 19, len(model.columns))).astype(np.float32)
    [short], [long] = (session.run(None, {"x": rows}) for rows in (x[:, -7:], x))
    np.testing.assert_allclose(short, model(x[:, -7:]), rtol=1e-5)
    assert long.shape == short.shape and 0 < np.abs(long - short).max() < 20


def encoded_in_c(project, rows):
    library = host.export("runs/c", Path("lib").absolute(), "--name", "m")
    program = host.build(Path(__file__).with_name("encode.c"), library, flags=["-fsanitize=address,undefined"])
    lines = "".join("\t".join(row) + "\n" for row in rows)
    done = subprocess.run([program], input=lines, capture_output=True, encoding="utf-8", check=True)
    assert not done.stderr
    return [line.split("\t") for line in done.stdout.splitlines()]


@host.needs_cc
def test_the_c_library_encodes_and_decides_as_predict_does(project):
    jobs.churn(project)
    project.train("data.csv.missing=-999")
    model, frame = tlflow.load(), with_odd_cells(jobs.customers(300, seed=2)).iloc[:, 1:5]
    found = encoded_in_c(project, frame.astype(object).fillna("").map(str).to_numpy())
    assert [row[0] for row in found] == model.predict(frame)["prediction"].tolist()
    np.testing.assert_array_equal(np.array([row[1:] for row in found], np.float32), model.encode(frame)["x"])
    shown = host.run_example(Path("lib/libm.so").absolute(), model.encode(frame)["x"]).stdout
    assert [line.split()[0] for line in shown.splitlines()] == [row[0] for row in found]


NUMBERS = [
    "1,5",
    "1.5",
    " -2,25e-1 ",
    "1.234.567,5",
    "1 234",
    "1,234",
    "12 kg",
    "€3",
    "(4,5)",
    "+,5",
    "NA",
    "",
    "-999,0",
    "?",
]
NOT_NUMBERS = ["1.234", "1,2,3", "1e", "--1", "abc", "1e99", "0x10", "1" * 500, ",", "12.34.567"]
DATES = [
    *("31/12/2021", "1/2/2020 9:05 pm", "29/02/2024, 12:30:15 AM", "2021-06-01", "2021-12-31T23:30:00Z", "n/a"),
    *("2021-01-01 00:15:00.5+09:00", "01/07/2021 10:00 +0200", "01/01/2021 at 0:10 GMT-5", "2021-03-01 01:00 UTC"),
]
NOT_DATES = ["29/02/2023", "2021-13-01", "31/12/2021 25:00", "12/31/2021", "soon", "1/1/21x", "2021-01-01T"]


@host.needs_cc
def test_c_reads_a_cell_as_python_does_or_refuses_it(project):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2020-01-13") + pd.to_timedelta(rng.integers(0, 10**6, 40), "min")
    lines = [f"{k},5;{time:%d/%m/%Y %H:%M} +0100;{'ab'[k % 2]}" for k, time in enumerate(times)]
    Path("t.csv").write_text("\n".join(["size;when;y", *lines]))
    data = {"train": "t.csv", "target": "y", "csv": {"units": ["kg", "€"], "missing": ["-999"]}}
    project.configure(None, model=jobs.churn_config()["model"], data=data, threshold=0.5, train={"steps": 1})
    model = tlflow.load(project.train()["run"])
    good = [*((number, DATES[0]) for number in NUMBERS), *(("1", date) for date in DATES)]
    bad = [*((number, DATES[0]) for number in NOT_NUMBERS), *(("1", date) for date in NOT_DATES)]
    found = encoded_in_c(project, good + bad)
    for (size, when), row in zip(good, found):
        settled = pd.DataFrame({"size": [size, "0,5" if size == "1,234" else "1"], "when": when})
        np.testing.assert_array_equal(np.array(row[1:], np.float32), model.encode(settled)["x"][0], f"{size} {when}")
    for (size, _), [message] in zip(bad, found[len(good) :], strict=True):
        assert message.endswith("`when` is not plainly a date" if size == "1" else "`size` is not plainly a number")
