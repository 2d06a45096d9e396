"""Every metric comes from the whole split, and equals scikit-learn's."""

import math
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics as reference

from tlflow.model.tallies import ClassTally, LabelTally, ValueTally


def evaluate(project, x, y, *overrides):
    np.savez("train.npz", x=x.astype(np.float32), y=y)
    project.configure("Echo", {"width": x.shape[-1]}, train={"steps": 0, "batch_size": 7})
    project.train(*overrides)
    return project.json("eval", "--split", "train")


@pytest.mark.parametrize("batch", [1, 2, 64])
def test_the_loss_is_not_a_mean_of_batches(project, batch):
    project.lin([1, 1], val=[1, 1, 4])
    assert project.train("train.steps=0", f"train.batch_size={batch}")["val_loss"] == 6
    assert project.json("eval")["count"] == 3


def test_several_classes(project):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=(40, 3))
    logits = (rng.standard_normal((40, 3, 4)) + np.eye(4)[y]).astype(np.float32)
    y[rng.random(y.shape) < 0.2] = -1
    wanted = "metrics=[accuracy, top2, precision, recall, f1, auc, perplexity]"
    result = evaluate(project, logits, y, wanted, "loss.label_smoothing=0.1")
    logits, y = logits[y >= 0].astype(np.float64), y[y >= 0]
    p, predicted = np.exp(logits) / np.exp(logits).sum(1, keepdims=True), logits.argmax(1)
    precision, recall, f1, _ = reference.precision_recall_fscore_support(y, predicted)
    expected = {
        "count": len(y),
        "accuracy": reference.accuracy_score(y, predicted),
        "top2": reference.top_k_accuracy_score(y, p, k=2),
        "precision": precision.mean(),
        "recall": recall.mean(),
        "f1": reference.f1_score(y, predicted, average="macro"),
        "auc": reference.roc_auc_score(y, p, multi_class="ovr"),
        "perplexity": math.exp(reference.log_loss(y, p)),
    }
    assert {name: result[name] for name in expected} == approx(expected)
    assert result["confusion"] == reference.confusion_matrix(y, predicted).tolist()
    assert [each["f1"] for each in result["classes"]] == approx(f1)


def test_one_logit(project):
    rng = np.random.default_rng(1)
    y = rng.integers(2, size=50)
    logits = 30 * np.round(rng.standard_normal(50) + y)  # with ties, and far past where a sigmoid rounds to 1
    result = evaluate(project, logits[:, None], y, "loss=binary_cross_entropy", "metrics=[accuracy, f1, auc]")
    assert result["accuracy"] == approx(reference.accuracy_score(y, logits > 0))
    assert result["f1"] == approx(reference.f1_score(y, logits > 0))
    assert result["auc"] == approx(reference.roc_auc_score(y, logits))


BINARY = ("loss=binary_cross_entropy", "metrics=[accuracy, precision, recall, f1, auc]")


def rare_and_common(shape, axis):
    """Labels, and logits that know little more than how common each label is."""
    rng, rates = np.random.default_rng(4), np.array([0.15, 0.5, 0.85])
    y = rng.random((*shape, 3)) < rates
    logits = rng.standard_normal(y.shape) + 3 * (rates - 0.5) + 0.3 * y
    return (np.moveaxis(x, -1, axis).astype(np.float32) for x in (logits, y))


def by_label(logits, y):
    precision, recall, f1, _ = reference.precision_recall_fscore_support(y, logits > 0, average="macro")
    auc = reference.roc_auc_score(y, logits)
    return {"accuracy": np.mean((logits > 0) == y), "precision": precision, "recall": recall, "f1": f1, "auc": auc}


@pytest.mark.parametrize(
    ("shape", "axis"), [((60,), -1), ((12, 5), -1), ((4, 5, 6), 1)], ids=["rows", "steps", "masks"]
)
def test_several_labels_are_judged_one_by_one(project, shape, axis):
    logits, y = rare_and_common(shape, axis)
    result = evaluate(project, logits, y, *BINARY)
    logits, y = (np.moveaxis(x, axis, -1).reshape(-1, 3) for x in (logits, y))
    expected = by_label(logits, y)
    assert {name: result[name] for name in expected} == approx(expected)
    assert [each["count"] for each in result["classes"]] == y.sum(0).tolist()
    assert [each["f1"] for each in result["classes"]] == approx(reference.f1_score(y, logits > 0, average=None))


def test_the_pixels_of_one_mask_are_one_label(project):
    logits, y = (x[:, None] for x in rare_and_common((8, 5), -1))
    assert evaluate(project, logits, y, *BINARY)["auc"] == approx(reference.roc_auc_score(y.ravel(), logits.ravel()))


def test_a_tables_labels_are_shown_by_name(project):
    Path("t.csv").write_text("u,v,spam,urgent\n-1,1,0,1\n1,-1,1,1\n-1,-1,0,0\n1,1,1,1\n")
    project.configure("Echo", {"width": 2}, data={"train": "t.csv", "target": ["spam", "urgent"]}, train={"steps": 0})
    project.train(*BINARY)
    shown = [line.split() for line in project.ok("eval", "--split", "train").out.splitlines()]
    assert [row[:2] for row in shown[-2:]] == [["spam", "2"], ["urgent", "3"]]
    project.ok("report", "-o", "report.html")
    assert "urgent" in Path("report.html").read_text()


def test_labels_that_are_skipped_or_never_vary_and_tallies_that_merge():
    first, second = LabelTally(3, keeps_scores=True), LabelTally(3, keeps_scores=True)
    first.add({"labels": np.array([[1, 0, -1], [0, 0, -1]]), "logits": np.array([[2.0, -1, 5], [1, -1, 5]])})
    second.add({"labels": np.array([[-1, 0, -1]]), "logits": np.array([[3.0, -1, 5]])})
    first.merge(second)
    assert [first.figure(name) for name in ("auc", "precision", "recall", "accuracy")] == [1, 0.5, 1, 0.75]


def test_spare_logits_are_no_classes(project):
    y = np.array([0, 1, 1, 0, 1])
    logits = np.array([[1, 0, 9], [0, 1, 9], [2, 0, 0], [1, 0, 0], [0, 3, 9]])
    result = evaluate(project, logits, y, "metrics=[f1, auc, perplexity]")
    assert result["confusion"] == [[2, 0], [1, 2]] and len(result["classes"]) == 2
    assert (result["f1"], result["auc"]) == approx((0.8, 2 / 3))
    assert result["perplexity"] == approx(math.exp(result["loss"]))


def test_regression(project):
    rng = np.random.default_rng(2)
    y = (rng.standard_normal((30, 2)) * [1, 5] + 1000).astype(np.float32)
    x = (y + rng.standard_normal((30, 2))).astype(np.float32)
    result = evaluate(project, x, y, "loss=mse", "metrics=[mae, rmse, r2]")
    x, y = x.astype(np.float64), y.astype(np.float64)
    assert result["mae"] == approx(reference.mean_absolute_error(y, x))
    assert result["rmse"] == approx(math.sqrt(reference.mean_squared_error(y, x)))
    assert result["r2"] == approx(reference.r2_score(y, x))


def test_figures_that_a_split_leaves_undefined():
    classes, values = ClassTally(2), ValueTally(1)
    classes.add({"label": np.array([0, 0]), "predicted": np.array([0, 0]), "scores": np.zeros((2, 2))})
    values.add({"prediction": np.ones((2, 1)), "target": np.ones((2, 1)), "counted": np.ones((2, 1), bool)})
    assert math.isnan(classes.figure("auc")) and math.isnan(values.figure("r2"))
    assert (classes.figure("accuracy"), classes.figure("f1"), values.figure("rmse")) == (1, 0, 0)


def test_the_tallies_of_two_ranks_merge_to_that_of_one():
    rng = np.random.default_rng(3)
    target = rng.standard_normal((9, 2)) + 100
    outputs = {"prediction": target + rng.standard_normal((9, 2)), "target": target, "counted": target > 99}
    whole, first, second = (ValueTally(2) for _ in range(3))
    for tally, rows in ((whole, slice(9)), (first, slice(3)), (second, slice(3, 9))):
        tally.add({name: array[rows] for name, array in outputs.items()})
    first.merge(second)
    assert all(first.figure(name) == approx(whole.figure(name)) for name in ("mae", "rmse", "r2"))


def test_each_metric_knows_whether_higher_is_better(project):
    project.lin([1, 1], val=[0.4, 0.6])
    for metric in ("mae", "r2"):
        result = project.train("metrics=[mae, r2]", f"checkpoint.monitor=val_{metric}", "train.epochs=2")
        assert (result["best_step"], result["best_val_mae"]) == approx((2, 0.14))
