"""What embeddings, texts, images, weights and lists of labels become, and which argument each reaches."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tlflow.base.errors import TlflowError
from tlflow.data import AugmentConfig, DataConfig, ImageConfig, load_dataset, load_preprocessing, parse_preprocessing
from tlflow.data.cache import digest_of

REVIEWS = [f"the film number {k} was {'good' if k % 2 else 'bad'}" for k in range(40)]


@pytest.fixture
def load(write):
    def load(columns, takes=("x",), task="numbers", **settings):
        rows = len(next(iter(columns.values())))
        columns = {"y": [k % 3 for k in range(rows)]} | columns
        text = "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values())])
        settings["columns"] = settings.pop("kinds", {})
        return load_dataset(DataConfig(write("t.csv", text), target="y", **settings), task, arguments=lambda: takes)

    return load


def test_embedding_columns_share_one_table_and_each_has_a_slot_for_other_values(load, batch, write):
    data = load(
        {"user": ["b", "a", "b"], "film": [7, 7, 30]}, ("x", "ids"), kinds={"user": "embedding", "film": "embedding"}
    )
    assert data.preprocessing.variables() == {"features": 0, "ids": 6, "words": 0, "outputs": 1}
    assert batch(data.train)["x"].shape == (3, 0)
    assert batch(data.train)["ids"].tolist() == [[1, 4], [0, 4], [1, 3]]
    later = data.preprocessing.read(write("later.csv", "film,user\n30.0,A\n,a"), labelled=False)
    assert batch(later)["ids"].tolist() == [[2, 3], [0, 5]]
    assert later.warnings == ("later.csv: `user` has 1 value that training never saw; all such values share one slot",)


def test_an_embedding_keeps_more_ids_than_a_category_could_tally(load, batch):
    count = 140_000
    data = load({"user": [f"u{k:06}" for k in range(count)]}, ("ids",), kinds={"user": "embedding"})
    assert data.preprocessing.variables()["ids"] == count + 1
    assert np.array_equal(batch(data.train)["ids"][:, 0], np.arange(count))


def test_inputs_hand_each_column_to_its_argument(load, batch):
    columns = {"user": [5, 9] * 20, "price": [1.5, 2.5] * 20, "review": REVIEWS, "other": [1, 2, 3, 4] * 10}
    inputs = {"users": "user", "prices": "Price", "reviews": "review"}
    data = load(columns, tuple(inputs), inputs=inputs)
    found, sizes = batch(data.train), data.preprocessing.variables()
    assert found["users"].tolist() == [0, 1] * 20
    assert found["prices"].tolist() == [[-1], [1]] * 20
    assert (sizes["sizes.users"], sizes["sizes.prices"], sizes["sizes.reviews"]) == (3, 1, found["reviews"].max() + 1)
    assert len(data.preprocessing.tensor_variables()["idf.reviews"]) == sizes["sizes.reviews"]
    assert "x" not in found
    assert data.warnings == ["leaving out `other`, since the model takes no `x`"]


@pytest.mark.parametrize(
    ("cells", "argument", "warning"),
    [
        (REVIEWS, "words", "holds free text, but is left out"),
        (REVIEWS * 2 + REVIEWS[:1], "words", "holds free text, but is read as a category"),
        ([f"这部电影第{k}次看也很好" for k in range(40)], "words", "holds free text"),
        ([f"u{k % 30}" for k in range(90)], "ids", "has over 29 values, but is read as a category of at most 10"),
    ],
)
def test_a_column_is_more_than_a_category_only_to_a_model_that_takes_it(load, batch, cells, argument, warning):
    columns = {"a": [k % 7 for k in range(len(cells))], "b": cells}
    plain = load(columns, max_categories=10)
    assert batch(plain.train).keys() == {"x", "y", "y in units"}
    assert any(warning in each and f"takes no `{argument}`" in each for each in plain.warnings)
    rich = load(columns, ("x", "ids", "words"), max_categories=10)
    assert batch(rich.train).keys() == {"x", argument, "y", "y in units"}
    assert (rich.preprocessing.variables()["features"], rich.warnings) == (1, [])


def test_unique_codes_few_phrases_and_stated_categories_stay_what_they_were(load):
    columns = {"code": [f"c{k}" for k in range(40)], "plan": ["pay as you go", "a yearly plan"] * 20, "note": REVIEWS}
    table = load(columns, ("x", "ids", "words"), max_categories=5, kinds={"note": "category"}).preprocessing
    assert [(column.name, column.kind) for column in table.columns] == [("plan", "category"), ("note", "category")]
    assert table.ids == ["code"]


def test_words_come_from_the_training_rows_alone(load, batch):
    data = load({"review": [f"own{k} own{k} shared" for k in range(40)]}, ("words",), val=0.5)
    [bag] = data.preprocessing.feeds.bags.values()
    assert (bag.rows, max(bag.counts), min(bag.counts)) == (20, 20, 2)
    assert bag.idf()[1 + bag.counts.index(2)] == pytest.approx(np.log(21 / 3) + 1, abs=1e-4)
    assert batch(data.val)["words"].any(axis=1).all()


def test_texts_that_share_nothing_and_empty_ones_are_padding(load, batch):
    data = load({"review": ["a", "", "b"], "n": [1, 2, 4]}, ("x", "words"), kinds={"review": "text"})
    assert not batch(data.train)["words"].any()


def _photos(folder, count, side=4):
    (folder / "photos").mkdir(exist_ok=True)
    pixels = np.random.default_rng(side).integers(0, 256, (count, side, side, 3), np.uint8)
    for k, image in enumerate(pixels):
        Image.fromarray(image).save(folder / f"photos/{k}.png")
    return [f"photos/{k}.png" for k in range(count)], pixels.transpose(0, 3, 1, 2) / 255


def test_each_row_gets_its_own_image_in_either_split(load, batch, tmp_path):
    names, pixels = _photos(tmp_path, 8)
    data = load({"photo": names, "y": [0, 1, "", 3, 4, 5, 6, 7], "n": range(8)}, ("x", "image"), val=0.3)
    for found in map(batch, data.splits.values()):
        np.testing.assert_allclose(found["image"], pixels[found["y in units"][:, 0].round().astype(int)], rtol=1e-6)


def test_images_are_resized_augmented_and_left_alone_by_a_model_of_one_argument(load, batch, tmp_path):
    columns = {"photo": _photos(tmp_path, 16)[0], "n": [1, 2] * 8}
    data = load(columns, image=ImageConfig(size=2), augment=AugmentConfig(flip=True))
    still, moved = batch(data.train)["image"], batch(data.train, key=1)["image"]
    is_flipped = (moved != still).any(axis=(1, 2, 3))
    assert still.shape == (16, 3, 2, 2) and 0 < is_flipped.sum() < 16
    assert np.array_equal(moved[is_flipped], still[is_flipped, ..., ::-1])
    assert "x" not in batch(data.train) and "leaving out `n`" in data.warnings[0]


def test_an_edited_or_lost_image_is_noticed(load, tmp_path):
    columns = {"photo": _photos(tmp_path, 3)[0]}
    first = load(columns, ("image",))
    _photos(tmp_path, 3, side=5)
    second = load(columns, ("image",))
    assert first.fingerprints != second.fingerprints
    assert second.preprocessing.raw_inputs()["image"].shape == (3, 5, 5)
    with pytest.raises(TlflowError, match="is 5 by 5, but those of training were 4 by 4"):
        first.preprocessing.read(str(tmp_path / "t.csv"))
    (tmp_path / "photos/1.png").unlink()
    with pytest.raises(TlflowError, match=r"`photos/1\.png` in column `photo` is not a file") as refusal:
        load(columns, ("image",))
    assert refusal.value.place.line == 3


@pytest.mark.parametrize(
    "cells",
    [
        ["cat;dog", "dog", "", "owl; cat"],
        ["cat|dog", "dog", "", "owl|cat"],
        ["cat dog", "dog", "", "owl cat"],
        ["\"['cat', 'dog']\"", "['dog']", "[]", "\"['owl', 'cat']\""],
    ],
)
def test_a_list_of_labels_becomes_a_binary_target_for_each(load, batch, write, cells):
    data = load({"n": range(4), "y": cells}, task="binary")
    assert data.preprocessing.output_names() == ["cat", "dog", "owl"]
    assert batch(data.train)["y"].tolist() == [[1, 1, 0], [0, 1, 0], [0, 0, 0], [1, 0, 1]]
    with pytest.raises(TlflowError, match="`dgo` in column `y` is not a label of the training data"):
        data.preprocessing.read(write("later.csv", "n,y\n1,dgo"))


def test_weights_have_a_mean_of_one_in_each_split_and_later_files_may_lack_them(load, write):
    data = load({"n": [1, 2] * 5, "w": range(10)}, kinds={"w": "weight"}, val=0.3)
    assert [split.arrays["weight"].mean() for split in data.splits.values()] == pytest.approx([1, 1])
    assert data.preprocessing.variables()["features"] == 1
    assert data.preprocessing.read(write("new.csv", "n\n1"), labelled=False).warnings == ()
    assert "all rows weigh the same" in data.preprocessing.read(write("test.csv", "n,y\n1,1")).warnings[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kinds": {"negative": "weight"}}, "column `negative` holds -1, but a weight is 0 or more"),
        ({"kinds": {"gaps": "weight"}}, "column `gaps` is empty, but a weight is 0 or more"),
        ({"kinds": {"zeros": "weight"}}, "every weight in column `zeros` is 0"),
        ({"kinds": {"n": "weight", "zeros": "weight"}}, "`data.columns.zeros` is a second `weight`"),
        ({"kinds": {"y": "embedding"}}, "but the column is a target"),
        ({"kinds": {"n": "embedding"}}, "is `embedding`, but the model takes no `ids`"),
        ({"kinds": {"n": "text"}}, "takes no `words`.*or an encoder as `model.pretrained`"),
        ({"kinds": {"n": "image", "zeros": "image"}}, "must give each of `n`, `zeros` an argument"),
        ({"kinds": {"gaps": "image"}}, "`1` in column `gaps` is not a file"),
        ({"kinds": {"zeros": "embedding"}, "time": "n", "context": 1}, "which a series cannot have"),
        ({"inputs": {"user": "n"}}, "`data.inputs.user` is no argument of the model; did you mean `users`"),
        ({"inputs": {"users": "gap"}}, "names `gap`, which is not in t.csv; did you mean `gaps`"),
        ({"inputs": {"users": "y"}}, "which is a target"),
        ({"inputs": {"x": "n"}}, "must be the name of an argument, other than x"),
        ({"inputs": {"users": "n", "films": "n"}}, "which another argument gets"),
        ({"inputs": {"users": "n"}, "kinds": {"n": "ignore"}}, "whose kind is `ignore`"),
    ],
)
def test_refusals(load, settings, message):
    columns = {"n": [1, 2, 4], "negative": [1, -1, 1], "gaps": [1, "", 3], "zeros": [0, 0, 0]}
    with pytest.raises(TlflowError, match=message):
        load(columns, ("x", "users", "films"), **settings)


def test_all_of_it_is_stored_with_a_run(load, tmp_path):
    columns = {"photo": _photos(tmp_path, 40)[0], "review": REVIEWS, "user": [1, 2] * 20, "w": [1, 3] * 20}
    columns["y"] = ["a;b", "a", "b", ""] * 10
    takes = ("users", "words", "image")
    table = load(columns, takes, "binary", kinds={"w": "weight"}, inputs={"users": "user"}).preprocessing
    table.save(tmp_path)
    assert load_preprocessing(tmp_path) == table


def test_a_run_from_before_these_kinds_opens(load):
    table = load({"n": [1, 2, 4]}).preprocessing
    fields = {key: x for key, x in table.to_json().items() if key not in ("feeds", "weight", "label_list", "augment")}
    assert parse_preprocessing(json.dumps(fields | {"checksum": digest_of(fields)}), Path("old.json")) == table
