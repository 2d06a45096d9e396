"""The positive class, the threshold, the metrics that go with them, and the focal loss, held to scikit-learn."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit, softmax
from sklearn import metrics as reference

import tlflow
from tests import jobs
from tests.model.test_metrics import evaluate

RNG = np.random.default_rng(0)
METRICS = "metrics=[accuracy, precision, recall, f1, iou, auc, average_precision]"


def binary_figures(is_true, is_predicted, scores, **options):
    names = {"precision": "precision", "recall": "recall", "f1": "f1", "iou": "jaccard"}
    found = {own: getattr(reference, f"{name}_score")(is_true, is_predicted, **options) for own, name in names.items()}
    found["auc"] = reference.roc_auc_score(is_true, scores)
    return found | {"average_precision": reference.average_precision_score(is_true, scores)}


@pytest.mark.parametrize(("width", "positive", "threshold"), [(1, 0, 0.3), (1, 1, 0.7), (2, 0, None), (3, 2, 0.2)])
def test_the_positive_class_and_its_threshold(project, width, positive, threshold):
    rng = np.random.default_rng(width)
    y = rng.integers(max(width, 2), size=90)
    logits = (rng.standard_normal((90, width)) + np.eye(max(width, 2))[y][:, -width:]).round(1 if width == 1 else 5)
    p = softmax(logits if width > 1 else np.column_stack([0 * logits, logits]), 1)
    predicted = p.argmax(1)
    if threshold:
        predicted = np.where(p[:, positive] >= threshold, positive, (p * (np.arange(p.shape[1]) != positive)).argmax(1))
    settings = [f"data.positive={positive}", f"threshold={threshold or 'null'}", METRICS]
    result = evaluate(project, logits, y, *settings, *["loss=binary_cross_entropy"][width > 1 :])
    expected = binary_figures(y == positive, predicted == positive, p[:, positive]) | {
        "accuracy": (predicted == y).mean()
    }
    assert {name: result[name] for name in expected} == approx(expected)
    assert result["confusion"] == reference.confusion_matrix(y, predicted).tolist()
    assert tlflow.load().predict(logits)["prediction"].tolist() == predicted.tolist()


def test_means_over_classes(project):
    y = RNG.integers(3, size=60)
    logits = RNG.standard_normal((60, 3)) + np.eye(3)[y]
    result = evaluate(project, logits, y, METRICS)
    assert result["iou"] == approx(reference.jaccard_score(y, logits.argmax(1), average="macro"))
    assert result["average_precision"] == approx(reference.average_precision_score(y, softmax(logits, 1)))


def test_one_threshold_for_several_labels(project):
    y = RNG.random((80, 3)) < 0.25
    logits = RNG.standard_normal((80, 3)) + 2 * y - 3
    settings = "loss=binary_cross_entropy", "threshold=f1", "data.val=train.npz", METRICS
    result, p = evaluate(project, logits, y.astype(np.float32), *settings), expit(logits)
    expected = binary_figures(y, p >= result["threshold"], p, average="macro")
    assert {name: result[name] for name in expected} == approx(expected)
    assert result["f1"] == approx(
        max(reference.f1_score(y, p >= cut, average="macro") for cut in np.sort(p.ravel())[::2]), abs=0.02
    )
    assert "several labels" in project.refusal("train", *settings, "data.positive=0")


@pytest.mark.parametrize(("metric", "score"), [("f1", reference.f1_score), ("accuracy", reference.accuracy_score)])
def test_the_chosen_threshold_is_the_best_and_stays_with_the_run(project, metric, score):
    jobs.churn(project)
    best = project.train("data.val=new.csv", f"threshold={metric}")
    answers = pd.read_csv(io.StringIO(project.ok("predict", "--data", "new.csv").out))
    is_true, p = pd.read_csv("new.csv").status == "churned", answers.p_churned
    assert ((answers.prediction == "churned") == (p >= best["best_val_threshold"])).all()
    assert best[f"best_val_{metric}"] == approx(max(score(is_true, p >= cut) for cut in [*p, 2]))
    assert best[f"best_val_{metric}"] == approx(score(is_true, answers.prediction == "churned"))
    assert project.json("eval", "--set", "threshold=0.9")["threshold"] == 0.9
    Path("new.csv").unlink()
    assert project.json("eval", "--data", "churn.csv")["threshold"] == best["best_val_threshold"]
    assert tlflow.load().threshold == best["best_val_threshold"]


def test_a_threshold_can_be_chosen_after_training_or_by_folds(project):
    jobs.churn(project)
    chosen = project.train()["best_val_threshold"]
    project.train("threshold=null")
    assert project.json("eval", "--set", "threshold=f1")["threshold"] == chosen
    run = project.train("data.val=null", "data.folds=3")
    assert tlflow.load(run["run"]).threshold == np.median([fold["best_val_threshold"] for fold in run["folds"]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["data.positive=churnd"], "is `churnd`, which is not a class; did you mean `churned`?"),
        (["data.val=null"], "`threshold` is `f1`, so it needs `data.val`"),
        (["threshold=1.5"], "`threshold` must be at most 1"),
        (["data.target=plan", "data.positive=null"], "needs `data.positive` to name one of the 3 classes"),
        (["data.target=tenure", "loss=mse", "threshold=0.5"], "is for a classifier"),
    ],
)
def test_refusals(project, settings, message):
    jobs.churn(project)
    assert message in project.refusal("train", *settings)


def test_focal_loss(project):
    y, logits = RNG.integers(3, size=30), 3 * RNG.standard_normal((30, 3))
    p = softmax(logits, 1)[np.arange(30), y]
    result = evaluate(project, logits, y, "loss={name: focal, gamma: 0.5, class_weights: [1, 2, 3]}")
    assert result["loss"] == approx(np.mean(-(y + 1) * (1 - p) ** 0.5 * np.log(p)), rel=1e-5)
    truth = np.eye(3, dtype=np.float32)[y]
    p = expit(logits * (2 * truth - 1))
    assert evaluate(project, logits, truth, "loss=binary_focal")["loss"] == approx(np.mean(-((1 - p) ** 2) * np.log(p)))


def test_focal_loss_has_a_gradient_where_the_model_is_sure(project):
    evaluate(
        project, np.array([[200.0, 0], [0, 1]]), np.array([0, 1]), "loss={name: focal, gamma: 0.5}", "train.steps=2"
    )
    assert project.weights()["bias"][1] > 0
