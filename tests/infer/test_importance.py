from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.project import ROOT

RNG = np.random.default_rng(0)


def train_linear(project, **data):
    args = {"inputs": "$features", "hidden": 1, "outputs": "$outputs", "depth": 0}
    project.configure(
        None,
        model={"source": str(ROOT / "models/mlp.tl"), "args": args},
        data=data,
        loss="mse",
        metrics=["r2"],
        optimizer={"name": "sgd", "lr": 0.05},
        train={"steps": 300, "batch_size": 500},
    )
    project.train()


def write(columns):
    Path("t.csv").write_text("\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values())]))


def importances(project, *arguments):
    return {x["column"]: x["importance"] for x in project.json("eval", "--importance", *arguments)["importance"]}


def test_a_column_that_explains_a_share_of_the_variance_raises_the_loss_by_twice_that(project):
    size, noise = RNG.standard_normal((2, 1000)).round(3)
    colour, month = RNG.integers(0, 3, 1000), RNG.integers(1, 13, 1000)
    terms = {"size": 3 * size, "colour": np.array([0, 5, 1])[colour], "day": month / 3}
    y = sum(terms.values())
    days = [f"2024-{number:02}-{RNG.integers(1, 28):02}" for number in month]
    write({"noise": noise, "day": days, "colour": np.array([*"rgb"])[colour], "size": size, "y": y})
    train_linear(project, train="t.csv", val=0.5, target="y")

    found = importances(project, "--data", "t.csv")
    assert list(found) == ["size", "colour", "day", "noise"]
    expected = {name: 2 * term.var() / y.var() for name, term in terms.items()} | {"noise": 0}
    assert found == pytest.approx(expected, rel=0.12, abs=1e-3)
    result = project.json("eval", "--importance")
    assert result["r2"] > 0.99 and result["importance"][0]["changes"]["r2"] < -1
    assert project.ok("eval", "--importance").out.splitlines()[-4].startswith("size ")


def test_the_folds_of_arrays_are_each_shuffled_for_their_own_model(project):
    x = RNG.standard_normal((1000, 3), np.float32)
    np.savez("a.npz", x=x, y=x @ np.float32([1, 0, 2]))
    train_linear(project, train="a.npz", folds=2)
    assert importances(project) == pytest.approx({"x[2]": 8, "x[0]": 2, "x[1]": 0}, rel=0.15, abs=1e-3)


def test_a_series_ranks_the_columns_beside_its_target(project):
    lead, noise = RNG.standard_normal((2, 1001)).round(3)
    write({"t": range(1000), "noise": noise[1:], "lead": lead[1:], "y": lead[:-1]})
    train_linear(project, train="t.csv", val=0.5, target="y", time="t", context=1)
    assert importances(project) == pytest.approx({"lead": 2, "noise": 0}, rel=0.2, abs=1e-3)


def test_ids_images_and_each_of_the_texts_in_one_bag_are_columns(project):
    user, shade, mood, other = RNG.integers(0, 2, (4, 400))
    for number in (0, 1):
        Image.new("RGB", (4, 4), (60 * number, 0, 0)).save(f"{number}.png")
    terms = {"photo": 4 * shade, "body": 3 * mood, "user": 2 * user, "title": 0 * other, "n": 0 * other}
    y = sum(terms.values())
    texts = {"title": np.array(["one", "two"])[other], "body": np.array(["sad", "fun"])[mood]}
    write({"n": RNG.random(400), "user": user, **texts, "photo": [f"{k}.png" for k in shade], "w": 1 + other, "y": y})
    kinds = {"user": "embedding", "title": "text", "body": "text", "photo": "image", "w": "weight"}
    args = {"features": "$features", "ids": "$ids", "idf": "$idf", "outputs": "$outputs"}
    project.configure(
        None,
        model={"source": str(ROOT / "tests/data/models/columns.tl"), "struct": "Everything", "args": args},
        data={"train": "t.csv", "val": 0.5, "target": "y", "columns": kinds},
        loss="mse",
        optimizer={"lr": 0.03},
        train={"steps": 600, "batch_size": 200, "eval_every": 600},
    )
    project.train()
    expected = {name: 2 * term.var() / y.var() for name, term in terms.items()}
    assert importances(project) == pytest.approx(expected, rel=0.2, abs=1e-3)
