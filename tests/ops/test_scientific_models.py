"""The shipped MPS, Gaussian process and CRF: their mathematics against plain NumPy, and their configs."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

from tests.ops.harness import integers, interpreted, normal
from tests.ops.models import MODELS, Model
from tlflow.ops import lapack

CONFIGS = MODELS.with_name("configs")


def call(model, method, weights, **arrays):
    return interpreted(model.function(arrays, method, symbolic=(0,), differentiated=False))(weights | arrays)


def random_weights(model):
    return {name: 0.5 * normal(*x.shape, seed=k) for k, (name, x) in enumerate(model.tensors.items())}


def test_the_crf_agrees_with_a_list_of_all_paths():
    crf = Model(MODELS / "crf.tl", symbols=4, tags=3)
    weights, x, y = random_weights(crf), integers(4, 2, 5), integers(3, 2, 5)

    def score(symbols, tags):
        return weights["emissions.weight"][symbols, tags].sum() + weights["transitions"][tags[:-1], tags[1:]].sum()

    paths = np.array(list(itertools.product(range(3), repeat=5)))
    scores = np.array([[score(symbols, path) for path in paths] for symbols in x])
    losses = (special.logsumexp(scores, 1) - [score(*pair) for pair in zip(x, y)]) / 5
    np.testing.assert_allclose(call(crf, "loss", weights, x=x, y=y)["output"], losses, rtol=1e-5)
    np.testing.assert_array_equal(call(crf, "forward", weights, x=x)["output"].argmax(2), paths[scores.argmax(1)])


def test_the_gaussian_process_agrees_with_the_textbook():
    gp = Model(MODELS / "gp.tl", inputs=2, capacity=9)
    weights = random_weights(gp)
    x, y, new = (array.astype(np.float32) for array in (normal(7, 2), normal(7), normal(3, 2)))

    def covariance(a, b):
        gaps = (a[:, None] - b) / np.exp(weights["log_lengths"])
        return np.exp(2 * weights["log_signal"] - (gaps**2).sum(2) / 2)

    noisy = covariance(x, x) + np.exp(2 * weights["log_noise"]) * np.eye(7)
    fitted = call(gp, "loss", weights, x=x, y=y)
    assert fitted["output"].sum() == pytest.approx(-stats.multivariate_normal(cov=noisy).logpdf(y), rel=1e-5)
    weights |= {name: fitted[f"new {name}"] for name in ("points", "weights")}
    mean = covariance(new, x) @ np.linalg.solve(noisy, y)
    np.testing.assert_allclose(call(gp, "forward", weights, x=new)["output"], mean, rtol=1e-4)


def test_the_mps_is_a_linear_model_on_products_of_features():
    mps = Model(MODELS / "mps.tl", inputs=3, bond=4, outputs=5)
    weights, x = random_weights(mps), normal(6, 3).astype(np.float32)
    cores = weights["cores"] + np.array([np.eye(4), np.zeros((4, 4))])
    whole = np.einsum("a,pab,qbc,rcd,do->pqro", weights["start"], *cores, weights["classes"])
    sites = np.stack([np.ones_like(x), np.tanh(x)], 2).swapaxes(0, 1)
    expected = np.einsum("pqro,bp,bq,br->bo", whole, *sites)
    np.testing.assert_allclose(call(mps, "forward", weights, x=x)["output"], expected, atol=1e-5)


@pytest.mark.parametrize(("epochs", "least"), [(2, 0.6), pytest.param(30, 0.95, marks=pytest.mark.slow)])
def test_the_mps_learns_the_digits(epochs, least, project):
    assert project.json("train", CONFIGS / "mps.yaml", f"train.epochs={epochs}")["val_accuracy"] > least


def test_the_gaussian_process_finds_the_law_under_the_noise(project):
    project.ok("train", CONFIGS / "gp.yaml")
    x = np.random.default_rng(1).uniform(-1.8, 1.8, (100, 3))
    law = np.sin(3 * x[:, 0]) + 0.5 * x[:, 1]
    np.savetxt("law.csv", np.column_stack([x, law]), "%.4f", ",", header="a,b,c,y", comments="")
    assert project.json("eval", "--data", "law.csv")["rmse"] < 0.05  # half of the noise in the training rows


def test_the_crf_tags_as_well_as_the_true_law_does(project):
    project.ok("train", CONFIGS / "crf.yaml")
    games = np.load(CONFIGS / "casino.npz")
    faces = np.column_stack([[1 / 6] * 6, [0.06] * 5 + [0.7]])
    law = {"emissions.weight": np.log(faces), "transitions": np.log([[0.95, 0.05], [0.05, 0.95]])}
    crf = Model(MODELS / "crf.tl", symbols=6, tags=2)
    best = (call(crf, "forward", law, x=games["x"].astype(np.int64))["output"].argmax(2) == games["y"]).mean()
    assert project.json("eval", "--data", CONFIGS / "casino.npz")["accuracy"] > best - 0.01


def train_a_changed_process(project, old, new):
    source = (MODELS / "gp.tl").read_text()
    Path("gp.tl").write_text(source.replace(old, new))
    line = next(number for number, text in enumerate(source.splitlines(), 1) if ".cholesky()" in text)
    return project.refusal("train", CONFIGS / "gp.yaml", "model.source=gp.tl"), f"gp.tl:{line}:"


def test_a_matrix_that_is_not_positive_definite_is_an_error_at_its_line(project):
    message, place = train_a_changed_process(project, "(self.covariance(x, x) +", "(self.covariance(x, x) -")
    assert place in message and "not positive definite" in message


def test_without_lapack_the_message_says_what_to_install_and_where_it_is_needed(project, monkeypatch):
    monkeypatch.setattr(lapack, "find_spec", lambda name: None)
    lapack.library.cache_clear()
    message, place = train_a_changed_process(project, "-1.0", "-2.0")
    assert place in message and "pip install '.[linalg]'" in message
