import csv
import io
import json
from pathlib import Path

import duckdb
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

SOURCE = Path(__file__).with_name("linear.tl")


def train(project, data, loss="cross_entropy"):
    args = {"inputs": "$features", "outputs": "$outputs"}
    project.configure(
        None,
        model={"source": str(SOURCE), "args": args},
        data=data,
        loss=loss,
        optimizer={"name": "sgd", "lr": 0.2},
        train={"steps": 200, "batch_size": 2},
    )
    project.train()


def predict(project, data, *options):
    return list(csv.reader(io.StringIO(project.ok("predict", "--data", data, *options).out)))


def test_classes_come_as_spelt_in_order_and_never_as_formulas(project):
    Path("a.csv").write_text("@id,a,label\n1,-1,=low\n2,1,high\n")
    train(project, {"train": "a.csv", "target": "label", "columns": {"@id": "id"}})
    Path("new.csv").write_text('A,other,@id\n3,x,=1+1\n-2,x,-7\n0.5,x,"two\nlines"\n-1,x,\n1,x,-2+3\n')
    header, *rows = predict(project, "new.csv")
    assert header == ["'@id", "prediction", "p_=low", "p_high"]
    assert [row[0] for row in rows] == ["'=1+1", "-7", "two\nlines", "", "'-2+3"]
    assert [row[1] for row in rows] == ["high", "'=low", "high", "'=low", "high"]
    weights = project.weights()
    odds = np.exp(np.c_[[3, -2, 0.5, -1, 1]] @ weights["layer.weight"].T + weights["layer.bias"])
    assert np.allclose(np.array([row[2:] for row in rows], float), odds / odds.sum(axis=1, keepdims=True), rtol=1e-4)

    project.ok("predict", "--data", "new.csv", "-o", "out.csv")
    written = Path("out.csv").read_bytes()
    assert list(csv.reader(io.StringIO(written.decode()))) == [header, *rows]
    Path("comma.csv").write_text('a\n"1,000"\n')
    assert "data.csv.decimal" in project.refusal("predict", "--data", "comma.csv", "-o", "out.csv")
    assert Path("out.csv").read_bytes() == written
    assert predict(project, "comma.csv", "--set", "data.csv.decimal=','")[1] == rows[-1][1:]
    assert project("predict", "--data", "new.csv", "-o", "new.csv").code == 2
    assert project("predict", "--data", "new.csv", "--set", "data.target=a").code == 2


def test_values_come_in_the_datas_units(project):
    Path("a.csv").write_text("a,price,weight\n0,1000,5\n2,3000,1\n")
    train(project, {"train": "a.csv", "target": ["price", "weight"]}, "mse")
    Path("new.jsonl").write_text('{"a": 4}\n{"a": null}\n')
    header, *rows = predict(project, "new.jsonl")
    assert header == ["prediction_price", "prediction_weight"]
    assert np.allclose(np.array(rows, float), [[5000, -3], [2000, 3]], rtol=1e-4)


@pytest.mark.parametrize(
    ("target", "header", "labels"),
    [
        ("u", ["prediction", "p_0", "p_1"], ["1"]),
        (["u", "v"], ["prediction_u", "prediction_v", "p_u", "p_v"], ["1", "0"]),
    ],
)
def test_binary_targets_come_with_their_probabilities(project, target, header, labels):
    Path("a.csv").write_text("a,u,v\n-1,0,1\n1,1,0\n")
    train(
        project,
        {"train": "a.csv", "target": target, "columns": {"v": "ignore"} if target == "u" else {}},
        "binary_cross_entropy",
    )
    found, _, row = predict(project, "a.csv")
    assert found == header and row[: len(labels)] == labels
    assert [round(float(p)) for p in row[-2:]] == ([0, 1] if target == "u" else [1, 0])


def test_images_are_named_by_their_files(project):
    for name, grey in {"train/dark/1.png": 0, "train/light/1.png": 255, "new/b.png": 20, "new/a.png": 240}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), grey).save(name)
    train(project, {"train": "train", "augment": {"flip": True}})
    assert [row[:2] for row in predict(project, "new")] == [
        ["file", "prediction"],
        ["a.png", "light"],
        ["b.png", "dark"],
    ]
    assert predict(project, "new/b.png")[1][:2] == ["b.png", "dark"]


def test_arrays_need_no_targets(project):
    np.savez("a.npz", x=np.eye(3), y=[2, 0, 1])
    train(project, {"train": "a.npz"})
    np.save("new.npy", np.eye(3)[::-1])
    assert [row[0] for row in predict(project, "new.npy")] == ["prediction", "1", "0", "2"]


def test_forecasts_stay_at_their_rows_in_every_format(project):
    Path("a.csv").write_text("day,prediction,v\n2,a,5\n1,a,4\n3,a,7\n4,a,6\n")
    model = {"source": str(SOURCE), "args": {"inputs": 2, "outputs": 1}}
    data = {"train": "a.csv", "time": "day", "target": "v", "context": 2, "columns": {"prediction": "id"}}
    project.configure(None, model=model, data=data, loss="mse", train={"steps": 1})
    project.train()
    cells = [row[-1] for row in predict(project, "a.csv")[1:]]
    assert [bool(cell) for cell in cells] == [True, False, True, True]
    project.ok("predict", "--data", "a.csv", "-o", "out.npy")
    np.testing.assert_equal(np.load("out.npy")[:, 0], np.float32([cell or "nan" for cell in cells]))
    assert "two columns would be called `prediction`" in project.refusal("predict", "--data=a.csv", "-o", "out.jsonl")
    Path("new.csv").write_text("day,v\n2,5\n1,4\n")
    project.ok("predict", "--data", "new.csv", "-o", "out.jsonl")
    lines = [*map(json.loads, Path("out.jsonl").read_text().splitlines())]
    assert lines == [{"day": "2", "prediction": pytest.approx(float(cells[0]))}, {"day": "1", "prediction": None}]


def test_any_text_stays_in_its_cell(project):
    texts = ["x\r=1+1", "a;=1", "a\tb", 'say "hi", twice', "a\r\nb", "a\u2028b", "a\\", "#x", "NULL"]
    Path("a.csv").write_text("@id,a,label\n1,-1,=low\n2,1,high\n")
    train(project, {"train": "a.csv", "target": "label", "columns": {"@id": "id"}})
    Path("new.jsonl").write_text("\n".join(json.dumps({"@id": text, "a": 1}) for text in texts))
    for name in ("out.csv", "out.parquet"):
        project.ok("predict", "--data", "new.jsonl", "-o", name)
    for delimiter in ",;\t":
        with open("out.csv", newline="", encoding="utf-8") as file:
            firsts = [row[0] for row in csv.reader(file, delimiter=delimiter)][1:]
        assert all(cell.startswith(text) for cell, text in zip(firsts, texts, strict=True))
    assert [row[0] for row in duckdb.sql("FROM 'out.parquet'").fetchall()] == texts


def test_a_spare_logit_is_never_predicted(project):
    Path("a.csv").write_text("a,label\n-1,low\n1,high\n")
    save_file({"layer.weight": np.float32([[1], [-1], [0]]), "layer.bias": np.float32([0, 0, 9])}, "w.safetensors")
    model = {"source": str(SOURCE), "args": {"inputs": 1, "outputs": 3}, "init_from": "w.safetensors"}
    project.configure(None, model=model, data={"train": "a.csv", "target": "label"}, train={"steps": 0})
    project.train()
    header, *rows = predict(project, "a.csv")
    assert header == ["prediction", "p_high", "p_low"] and [row[0] for row in rows] == ["low", "high"]
    assert float(rows[1][1]) == pytest.approx(1 / (1 + np.exp(-2)))
    assert project.json("eval", "--split", "train")["accuracy"] == 1
