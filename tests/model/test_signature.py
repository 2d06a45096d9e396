"""`predict`, `tlflow.load`, ONNX, the C library and `eval` agree on what a model takes and gives."""

import csv
import io
import json
from pathlib import Path

import duckdb
import numpy as np
import pytest
from pytest import approx

import tlflow
from tests.export.library.host import Library, export
from tests.export.test_onnx_operations import session

SOURCE = Path(__file__).with_name("outputs.tl")
TABLE = "a,b,price,weight,kind\n" + "8,1,1000,5,=low\n12,5,3000,1,high\n" * 2
X = np.array([[8, 1], [12, 5]] * 2, np.float32)
MEANS, DEVIATIONS = np.array([2000, 3]), np.array([1000, 2])  # of price and weight


def train(project, struct, target, **sections):
    """Returns what the model's one layer gives for the table's rows."""
    Path("t.csv").write_text(TABLE)
    columns = {"a": "number", "b": "number", "price": "number", "weight": "number"}
    columns |= {name: "ignore" for name in ("price", "weight", "kind") if name not in target}
    args = {"inputs": "$features", **sections.pop("args", {})}
    model = {"source": str(SOURCE), "struct": struct, "args": args}
    data = {"train": "t.csv", "target": target, "columns": columns}
    project.configure(None, model=model, data=data, loss="model", train={"steps": 1, "batch_size": 3}, **sections)
    project.train()
    weights = project.weights()
    return (X - [10, 3]) / 2 @ weights["layer.weight"].T + weights["layer.bias"]


def predicted(project, *options, data="t.csv"):
    header, *rows = csv.reader(io.StringIO(project.ok("predict", "--data", data, *options).out))
    return header, np.array(rows)


def saved(project, *options, data="t.csv"):
    project.ok("predict", "--data", data, "-o", "out.npy", *options)
    return np.load("out.npy")


def in_onnx(project, inputs, *options):
    runtime = session(project.json("export", "--format=onnx", *options)["output"])
    return dict(zip([output.name for output in runtime.get_outputs()], runtime.run(None, inputs)))


def library(*options):
    return Library(export("runs/c", Path("lib").absolute(), *options))


def close(values):
    return approx(values, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("targets", [["price"], ["price", "weight"]])
def test_three_values_for_each_target_come_in_its_units(project, targets):
    count = len(targets)
    layer = train(project, "Quantiles", targets, args={"targets": count}).reshape(4, count, 3)
    wanted = (layer * DEVIATIONS[:count, None] + MEANS[:count, None]).squeeze()
    header, rows = predicted(project)
    assert header == [f"prediction_{k}" for k in range(3 * count)]
    assert rows.astype(float) == close(wanted.reshape(4, -1))
    assert saved(project) == close(wanted)
    assert tlflow.load()(X) == close(wanted)
    assert in_onnx(project, {"x": X})["output"] == close(wanted)
    assert library().output("forward", [4], [X], wanted.shape) == close(wanted)


def test_a_structs_fields_name_the_outputs(project):
    layer = train(project, "Heads", ["price", "weight"], metrics=["mae"])
    values = layer[:, 2:] * DEVIATIONS + MEANS
    wanted = {"spread": layer[:, :2], "price": values[:, :1], "weight": values[:, 1]}
    header, rows = predicted(project)
    assert header == ["spread_0", "spread_1", "price", "weight"]
    assert rows.astype(float) == close(np.c_[layer[:, :2], values])
    in_c, compiled = {name: np.zeros(x.shape, np.float32) for name, x in wanted.items()}, library()
    compiled("forward", 4, X, *in_c.values())
    assert "float *out_spread, float *out_price" in compiled.header
    for outputs in (tlflow.load()(X), in_onnx(project, {"x": X}), saved(project), in_c):
        for name, array in wanted.items():
            assert outputs[name] == close(array)
    errors = abs(values - [[1000, 5], [3000, 1]] * 2)
    assert project.json("eval", "--data", "t.csv")["mae"] == close(errors.mean())

    header, rows = predicted(project, "--method", "hidden")
    assert header == [f"output_{k}" for k in range(4)] and rows.astype(float) == close(layer)
    assert in_onnx(project, {"x": X}, "--method", "hidden")["output"] == close(layer)
    assert "did you mean `hidden`" in project.refusal("predict", "--data", "t.csv", "--method", "hiden")
    assert project("export", "--format=onnx", "--method=hidden", "--method=forward").code == 2


def test_a_tuples_class_scores_are_found_and_every_format_holds_the_same_rows(project):
    logits = train(project, "Pair", ["kind"], metrics=["accuracy"])
    labels = np.array(["=low", "high"])[logits.argmax(1)]
    header, rows = predicted(project)
    assert header == ["prediction", "p_=low", "p_high", "output0", "output1_0", "output1_1"]
    numbers = np.c_[np.exp(logits) / np.exp(logits).sum(1, keepdims=True), [0, 1, 0, 1], logits]
    assert rows[:, 1:].astype(float) == close(numbers)
    for name in ("out.jsonl", "out.parquet"):
        project.ok("predict", "--data", "t.csv", "-o", name)
    parquet = duckdb.read_parquet("out.parquet")
    assert parquet.columns == header and parquet.types == ["VARCHAR", "FLOAT", "FLOAT", "BIGINT", "FLOAT", "FLOAT"]
    lines = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    for table in (parquet.fetchall(), [[line[name] for name in header] for line in lines]):
        assert [row[0] for row in table] == labels.tolist()
        assert np.array([row[1:] for row in table]) == close(numbers)
    for flags, scores in (tlflow.load()(X), in_onnx(project, {"x": X}).values()):
        assert flags.tolist() == [False, True] * 2 and scores == close(logits)
    assert project.json("eval", "--data", "t.csv")["accuracy"] == np.mean(labels == ["=low", "high"] * 2)


def test_a_tuples_units_are_not_guessed(project):
    layer = train(project, "Pair", ["price"], metrics=["mae"])
    assert saved(project)["output1"] == close(layer)
    assert "no output is turned back into the data's units" in project.ok("predict", "--data", "t.csv").err
    assert "call that field `prediction`" in project.refusal("eval", "--data", "t.csv")


def test_arguments_have_the_types_that_they_declare(project):
    pixels = np.arange(16, dtype=np.uint8).reshape(4, 1, 2, 2)
    np.savez("train.npz", x=pixels)
    project.configure(None, model={"source": str(SOURCE), "struct": "Generator"}, loss="model", train={"steps": 0})
    project.train()
    np.save("noise.npy", noise := np.random.default_rng(0).standard_normal((3, 2, 1, 5), np.float32))
    compiled = library("--method=sample", "--method=score")
    assert compiled.output("sample", [3, 2, 1, 5], [noise], noise.shape) == close(noise)
    assert in_onnx(project, {"noise": noise}, "--method=sample")["output"] == close(noise)
    assert saved(project, "--method=sample", data="noise.npy") == close(noise)
    scores = pixels.sum((1, 2, 3)) / 255
    assert compiled.output("score", [4], [pixels], 4) == close(scores)
    assert saved(project, "--method=score", data="train.npz") == close(scores)
    np.save("flat.npy", noise[0])
    assert "`noise` must have the shape" in project.refusal("predict", "--data=flat.npy", "--method=sample")
