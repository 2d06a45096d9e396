"""Every metric comes from the whole split, and equals scikit-learn's."""

import math

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics as reference

from tlflow.model.metrics import ClassTally, ValueTally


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
