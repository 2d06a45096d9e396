"""Tables with ids, texts and images, from training to every way of calling the model."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import tlflow
from tests.data.test_hashing import TEXTS
from tests.data.test_tutorial import BLOCK
from tests.export.library import host
from tests.project import ROOT
from tlflow.base.errors import TlflowError

SOURCE = ROOT / "tests/data/models/columns.tl"

pytestmark = pytest.mark.filterwarnings("ignore:`user` has 1 value that training never saw")


def _train(folder, struct, args, frame, data, **sections):
    frame.to_csv(folder / "t.csv", index=False)
    model = {"source": SOURCE, "struct": struct, "args": args | {"outputs": "$outputs"}}
    return host.train(folder, model, {"train": "t.csv", "target": "y"} | data, **sections)


def _photos(folder, pixels):
    for k, image in enumerate(pixels):
        Image.fromarray(image).save(folder / f"{k}.png")
    return [str(folder / f"{k}.png") for k in range(len(pixels))]


def _onnx(run):
    host.tlflow("export", run, "--format", "onnx", "-o", run / "m.onnx")
    return onnxruntime.InferenceSession(run / "m.onnx")


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """A run, some of its rows and a new one, and what `predict` makes of those."""
    folder, rng, rows = tmp_path_factory.mktemp("everything"), np.random.default_rng(0), 2 * len(TEXTS)
    long_text = " ".join(f"word{k}" for k in range(300))
    frame = pd.DataFrame({"user": rng.integers(5, 9, rows), "age": rng.normal(size=rows), "title": TEXTS * 2})
    frame["body"] = [long_text, "a good film", long_text, "a bad film"] * (rows // 4)
    frame["photo"] = _photos(folder, rng.integers(0, 256, (rows, 4, 4, 3), np.uint8))
    frame["w"], frame["y"] = rng.uniform(1, 9, rows), rng.normal(50, 5, rows)
    kinds = {"user": "embedding", "title": "text", "body": "text", "w": "weight"}
    args = {"features": "$features", "ids": "$ids", "idf": "$idf"}
    run = _train(folder, "Everything", args, frame, {"columns": kinds}, loss="mse")
    frame.loc[0, "user"] = 1000
    frame.to_csv(folder / "later.csv", index=False)
    return run, frame, np.array(host.predict(run, folder / "later.csv"), float)


def test_python_takes_a_frame_or_its_raw_inputs(everything):
    run, frame, predicted = everything
    model = tlflow.load(run)
    raw = model.encode(frame)
    assert (model.columns, model.categories, raw["x"][0, 0]) == (["user", "age"], {"user": list("5678")}, 4)
    np.testing.assert_allclose(model(frame), predicted, rtol=1e-5)
    np.testing.assert_array_equal(model(**raw), model(frame))
    with pytest.raises(TlflowError, match="there is no column `body`"):
        model(frame.drop(columns="body"))


def test_onnx_takes_the_raw_inputs(everything):
    run, frame, predicted = everything
    session = _onnx(run)
    np.testing.assert_allclose(session.run(None, tlflow.load(run).encode(frame))[0], predicted, rtol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["words"])["words"]["columns"] == ["title", "body"]


def test_the_library_predicts_and_trains_with_weights(everything):
    run, frame, predicted = everything
    model, rows = tlflow.load(run), len(frame)
    library, raw = host.Library(host.export(run, run / "trains", "--train")), model.encode(frame).values()
    np.testing.assert_allclose(library.output("forward", [rows], raw, (rows, 1)), predicted, rtol=1e-5)
    loss, y, weight = np.zeros((), np.float32), frame[["y"]].to_numpy(np.float32), frame.w.to_numpy(np.float32)
    library("train", library.state(), rows, 0.1, *raw, y, weight, loss)
    assert loss == pytest.approx(np.average((predicted - y)[:, 0] ** 2, weights=weight) / y.var(), rel=1e-4)


@host.needs_cc
def test_the_header_makes_the_ids_that_training_made(everything):
    run, frame, _ = everything
    (run / "ids.c").write_text("""#include <stdio.h>
#include "everything.h"
int main(int count, char **texts) {
    int64_t ids[EVERYTHING_WORDS_LENGTH];
    for (int row = 1; row < count; row += 2) {
        everything_words_from((const char *const *)texts + row, ids);
        for (int k = 0; k < EVERYTHING_WORDS_LENGTH; k++) printf("%d ", (int)ids[k]);
    }
}
""")
    program = host.build(run / "ids.c", host.export(run, run / "lib"))
    printed = subprocess.check_output([program, *frame[["title", "body"]].to_numpy().ravel()])
    wanted = tlflow.load(run).encode(frame)["words"]
    assert wanted[0].all() and not wanted[1].all()  # one row is cut, and another is padded
    assert list(map(int, printed.split())) == wanted.ravel().tolist()


def test_the_manuals_recommender_finds_tastes_and_exports(project):
    for name, _, text in BLOCK.findall((ROOT / "docs/data.md").read_text(encoding="utf-8")):
        if name.startswith("recommender"):
            Path(name).write_text(text, encoding="utf-8")
    rng = np.random.default_rng(0)
    users, films = np.divmod(rng.permutation(60 * 50)[:2000], 50)
    ratings = 3 + (rng.normal(size=(60, 2))[users] * rng.normal(size=(50, 2))[films]).sum(1)
    frame = pd.DataFrame({"user": 1000 + 7 * users, "film": [f"f{k}" for k in films], "rating": ratings})
    frame.to_csv("ratings.csv", index=False)
    assert project.json("train", "recommender.yaml")["val_rmse"] < 0.3 * ratings.std()

    run, model = Path("runs/recommender"), tlflow.load()
    predicted = np.array(host.predict(run, "ratings.csv"), float)[:, 0]
    raw = model.encode(frame)
    library = host.Library(host.export(run, run / "lib"))
    for found in (model(frame), _onnx(run).run(None, raw)[0], library.output("forward", [2000], [raw["x"]], 2000)):
        np.testing.assert_allclose(found, predicted, rtol=1e-5, atol=1e-5)


def test_a_model_of_words_alone_learns_from_free_text(tmp_path):
    rng = np.random.default_rng(0)
    moods = rng.choice(["good", "bad"], 200)
    frame = pd.DataFrame({"review": [f"film {k} was {mood}" for k, mood in enumerate(moods)], "y": moods})
    sections = {"optimizer": {"lr": 0.1}, "train": {"epochs": 3, "batch_size": 16}}
    run = _train(tmp_path, "Bag", {"words": "$words"}, frame, {"val": 0.25}, **sections)
    model, new = tlflow.load(run), pd.DataFrame({"review": ["so GOOD!", "it was bad"]})
    assert model.evaluate().figures["accuracy"] == 1
    assert [model.classes[k] for k in model(new).argmax(1)] == ["good", "bad"]
    np.testing.assert_allclose(_onnx(run).run(None, model.encode(new))[0], model(new), rtol=1e-5)


def test_a_lone_argument_gets_the_features_whatever_it_is_called(tmp_path):
    frame = pd.DataFrame({"review": [f"film {k} was good" for k in range(30)], "n": range(30), "y": [0, 1] * 15})
    assert tlflow.load(_train(tmp_path, "Plain", {"features": "$features"}, frame, {})).columns == ["n"]


def test_an_image_model_learns_several_labels_a_row(tmp_path):
    has = np.random.default_rng(0).integers(0, 2, (40, 3), np.uint8)
    labels = [";".join(np.array(["red", "green", "blue"])[row > 0]) for row in has]
    frame = pd.DataFrame({"file": _photos(tmp_path, np.tile(255 * has[:, None, None], (1, 4, 4, 1))), "y": labels})
    sections = {"loss": "binary_cross_entropy", "optimizer": {"lr": 0.1}, "train": {"epochs": 10, "batch_size": 8}}
    run = _train(tmp_path, "Pixels", {}, frame, {"columns": {"file": "image"}}, **sections)
    host.predict(run, tmp_path / "t.csv")
    assert np.array_equal(pd.read_csv(run / "predicted.csv")[["p_red", "p_green", "p_blue"]] > 0.5, has)
    assert np.array_equal(tlflow.load(run)(frame) > 0, has[:, ::-1])
