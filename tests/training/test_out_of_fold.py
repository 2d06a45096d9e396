import json
from pathlib import Path

import numpy as np
import pytest

import tlflow
from tlflow.config import load_config
from tlflow.data import dataset
from tlflow.training.trainer import read_dataset

MEMBERS = Path(__file__).parent / "models/members.tl"
Y = np.random.default_rng(0).normal(50, 10, 24).round(2)


@pytest.fixture
def members(project):
    rows = [f"{row},p{row // 3},{y}" for row, y in enumerate(Y)]
    Path("t.csv").write_text("\n".join(["a,patient,y", *rows]))
    project.configure(
        None,
        model={"source": str(MEMBERS), "args": {"folds": "$folds"}},
        data={"train": "t.csv", "target": "y", "out_of_fold": 3},
        loss="model",
        metrics=["mae"],
        optimizer={"name": "sgd", "lr": 0.5},
        train={"epochs": 20, "batch_size": 24},
    )
    return project


def read(*overrides):
    return read_dataset(load_config(Path("c.yaml"), overrides))


def test_each_training_row_is_answered_by_the_member_that_never_saw_it(members):
    folds = read().train.arrays["fold"]
    means = np.array([Y[folds != fold].mean() for fold in range(3)])
    assert members.train()["val_mae"] == pytest.approx(np.abs(means[folds] - Y).mean(), rel=1e-4)
    evaluated = members.ok("eval", "--checkpoint", "last")
    assert "24 rows" in evaluated.err and "out of fold" in evaluated.err

    whole = pytest.approx(np.abs(means.mean() - Y).mean(), rel=1e-4)
    assert members.json("eval", "--checkpoint", "last", "--split", "train")["mae"] == whole
    assert members.json("eval", "--checkpoint", "last", "--data", "t.csv")["mae"] == whole
    model = tlflow.load("runs/c", checkpoint="last")
    assert model(np.zeros((1, len(model.columns)), np.float32)).item() == pytest.approx(means.mean(), rel=1e-4)


def test_what_counts_evaluations_works_without_a_validation_split(members):
    trained = members.ok("train", "c.yaml", "train.patience=2", "schedule.name=plateau", "checkpoint.monitor=val_mae")
    assert "stopped" in trained.err and "(out of fold)" in trained.err
    members.ok("report", "-o", "report.html")
    assert "24 training rows, out of fold" in Path("report.html").read_text()


@pytest.mark.parametrize("val", ["0.25", "t.csv"])
def test_a_validation_split_has_no_folds(members, val):
    data = read(f"data.val={val}")
    assert len(data.train.arrays["fold"]) == data.train.rows and not data.val.has_folds


def test_a_group_has_one_fold(members):
    data = read("data.split_by=patient")
    assert np.ptp(data.train.arrays["fold"].reshape(8, 3), axis=1).max() == 0
    assert data.preprocessing.ids == ["patient"]


def test_many_rows_are_evaluated_by_a_sample(members, monkeypatch):
    monkeypatch.setattr(dataset, "_MOST_ROWS_OUT_OF_FOLD", 10)
    data = read()
    folds, sample = data.train.arrays["fold"], data.val.arrays["index"]
    errors = np.abs(np.array([Y[folds != fold].mean() for fold in range(3)])[folds] - Y)
    assert len(set(sample)) == 10
    assert members.train()["val_mae"] == pytest.approx(errors[sample].mean(), rel=1e-4)


def test_what_cannot_leave_a_fold_out_is_refused(members):
    assert "needs `loss: model`" in members.refusal("train", "c.yaml", "loss=mse")
    assert "only 24" in members.refusal("train", "c.yaml", "data.out_of_fold=25")
    Path("m.tl").write_text(
        MEMBERS.read_text().replace("_]>, fold: Option<Tensor> = None", "_]>, fold: Option<Tensor>")
    )
    assert "needs `forward` to take `fold: Option" in members.refusal("train", "c.yaml", "model.source=m.tl")
    np.savez("t.npz", x=Y, y=Y)
    assert "needs a table" in members.refusal("train", "c.yaml", "data.train=t.npz")


def test_importance_is_measured_out_of_fold_and_leaves_each_row_its_fold(members):
    members.train()
    result = members.ok("eval", "--importance", "--json")
    assert "out of fold" in result.err
    assert [(x["column"], x["importance"]) for x in json.loads(result.out)["importance"]] == [("a", 0), ("patient", 0)]
