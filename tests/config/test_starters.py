"""A data file in place of a config."""

import csv
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tlflow.config import load_config
from tlflow.data.tables.leaks import leak_warnings

QUICK = ("train.steps=150", "model.args.width=16", "model.args.depth=2")


def write(name, **columns):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values())])


def crossed(name, rows, seed):
    """The class is whether two signs agree, which no linear model can tell."""
    a, b = np.random.default_rng(seed).normal(size=(2, rows)).round(3)
    write(name, a=a, b=b, agree=np.where(a * b > 0, "yes", "no"))
    return np.stack([a, b], 1).astype(np.float32)


def test_one_command_gives_an_honest_score_and_an_ordinary_run(project):
    crossed("signs.csv", 403, 0)
    result = project.json("train", "signs.csv", "--target", "agree", *QUICK)
    assert result["best_val_loss"] < 0.4 and result["best_val_linear_loss"] > 0.65
    assert result["best_val_constant_loss"] == pytest.approx(np.log(2), abs=0.01)

    x = crossed("new.csv", 200, 1)
    scored = list(csv.DictReader(project.ok("predict", "--data", "new.csv").out.splitlines()))
    chances = np.array([float(row["p_yes"]) for row in scored])
    assert np.mean((chances > 0.5) == (x.prod(1) > 0)) > 0.9

    project.ok("export", "--format", "onnx", "-o", "signs.onnx")
    logits = np.exp(onnxruntime.InferenceSession("signs.onnx").run(None, {"x": x})[0])
    np.testing.assert_allclose(logits[:, 1] / logits.sum(1), chances, atol=1e-4)

    project.ok("init", "signs.csv", "--target", "agree", "own", *QUICK)
    assert "for a linear model" in project.ok("train", "own/signs.yaml", "output=again").err
    assert project.state("again") == project.state("runs/signs")


def test_noise_is_not_learnt(project):
    """Members that saw their own fold would score far below the constant here."""
    a, b = np.random.default_rng(0).normal(size=(2, 403)).round(3)
    write("noise.csv", a=a, b=b, agree=np.random.default_rng(1).choice(["yes", "no"], 403))
    result = project.json("train", "noise.csv", "--target", "agree", *QUICK)
    assert result["best_val_loss"] > result["best_val_constant_loss"] - 0.02


def test_a_small_table_is_not_given_up_early(project):
    crossed("signs.csv", 200, 0)
    train = load_config(Path("signs.csv"), ["data.target=agree"]).train
    assert train.patience * train.eval_every >= train.steps


def test_ids_and_words_are_learnt_without_any_number(project):
    rng = np.random.default_rng(0)
    users, praise, moods = rng.integers(0, 300, 3000), rng.integers(0, 2, 3000), rng.normal(size=300)
    texts = [f"a {['poor', 'fine'][x]} thing {' '.join(map(str, rng.integers(0, 99, 2)))}" for x in praise]
    write("reviews.csv", user=[f"u{x}" for x in users], review=texts, stars=moods[users] + 2 * praise)
    assert project.json("train", "reviews.csv", "--target", "stars", *QUICK)["best_val_r2"] > 0.8


@pytest.mark.parametrize(
    ("name", "values", "classifies"),
    [
        ("left", [0, 1], True),
        ("left", ["0", "1.0", "1"], True),
        ("digit", range(10), True),
        ("rooms", range(10), False),
        ("kind", ["a", "b", "c"], True),
        ("price", [1.5, 2.5, 4], False),
    ],
)
def test_the_target_decides_the_task(project, name, values, classifies):
    write("t.csv", x=np.sin(range(60)), **{name: [*values] * 30})
    assert load_config(Path("t.csv"), [f"data.target={name}"]).model.args["classifies"] is classifies


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the column to predict"),
        (["--target", "prise"], "did you mean `price`"),
        (["--target", "year"], "has one value, `2020`"),
        (["--target", "code"], "are all different"),
    ],
)
def test_a_target_that_cannot_be_learnt_says_why(project, arguments, message):
    write("t.csv", price=np.sin(range(60)), year=[2020] * 60, code=[f"c{x}" for x in range(60)])
    refusal = project.refusal("train", "t.csv", *arguments)
    assert message in refusal and "t.csv:1" in refusal


def test_a_text_and_a_folder_of_images_pick_their_templates(project):
    Path("book.txt").write_text("to be or not " * 100)
    Path("photos/cat").mkdir(parents=True)
    Image.new("RGB", (4, 4)).save("photos/cat/1.png")
    assert load_config(Path("book.txt")).model.source.endswith("gpt.tl")
    write("t.csv", review=["good", "bad"], stars=[1, 0])
    assert load_config(Path("t.csv"), ["data.target=stars", "model.pretrained=hf://a/b"]).model.source is None
    assert "resnet" in load_config(Path("photos")).model.pretrained


@pytest.mark.parametrize("has_classes", [True, False])
def test_only_a_column_that_gives_the_target_away_is_warned_of(has_classes):
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(0, 2, 500) if has_classes else rng.normal(size=500))
    columns = {"refund": np.exp(-y), "useful": y + rng.normal(size=500) * 0.5, "constant": np.ones(500)}
    [warning] = leak_warnings([*columns], np.stack([*columns.values()], 1), y, has_classes)
    assert warning.startswith("`refund` alone")
