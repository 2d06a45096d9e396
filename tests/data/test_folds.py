import numpy as np
import pytest

from tests.chat_model import TEMPLATE, write_lines, write_tokenizer
from tlflow.base.errors import TlflowError
from tlflow.data import DataConfig, load_dataset, load_split


def folds(path, task, count=3, **settings):
    return [load_dataset(DataConfig(path, folds=count, fold=k + 1, **settings), task) for k in range(count)]


@pytest.fixture
def visits(write):
    rows = [f"{row},p{row // 2},{'ab'[row % 8 < 2]}" for row in range(24)]
    return write("t.csv", "\n".join(["n,patient,label", *rows]))


def test_each_fold_of_a_table_is_fitted_on_its_own_training_rows(visits):
    datasets = folds(visits, "classes", target="label")
    assert sorted(np.concatenate([data.val.arrays["x"][:, 0] for data in datasets])) == list(range(24))
    for data in datasets:
        assert np.bincount(data.val.arrays["y"]).tolist() == [6, 2]
        assert data.preprocessing.columns[0].scales[""].mean == pytest.approx(data.train.arrays["x"][:, 0].mean())


def test_the_folds_are_those_of_out_of_fold_which_also_works_inside_them(visits):
    settings = {"target": "label", "split_by": "patient"}
    numbers = load_dataset(DataConfig(visits, out_of_fold=3, **settings), "any").train.arrays["fold"]
    for fold, data in enumerate(folds(visits, "any", out_of_fold=2, **settings)):
        assert data.val.arrays["x"][:, 0].tolist() == np.flatnonzero(numbers == fold).tolist()
        assert not data.val.has_folds
        assert data.train.arrays["fold"].reshape(8, 2).sum(0).tolist() == [4, 4]


def test_a_later_file_needs_no_column_of_groups(visits, write):
    config = DataConfig(visits, val=0.25, test=write("new.csv", "n,label\n1,a"), target="label", split_by="patient")
    data = load_dataset(config, "classes")
    assert not set(data.val.arrays["x"][:, 0] // 2) & set(data.train.arrays["x"][:, 0] // 2)
    assert load_split(config, "test", 0, data.preprocessing).rows == 1


def test_an_array_of_groups_is_no_input(tmp_path):
    np.savez(path := str(tmp_path / "a.npz"), x=np.arange(12.0), y=np.arange(12.0), site=np.arange(12) % 3 * 7)
    for data in folds(path, "numbers", split_by="site"):
        assert len(set(data.val.arrays["index"] % 3)) == 1 and data.val.rows == 4
        assert list(data.preprocessing.raw_inputs()) == ["x"]
    with pytest.raises(TlflowError, match="one integer for each row"):
        folds(path, "numbers", split_by="x")


def test_no_training_window_of_a_text_reaches_into_its_fold(write, batch):
    text = write("t.txt", "a" * 30 + "b" * 30 + "c" * 30)
    for fold, data in enumerate(folds(text, "classes", context=4)):
        seen = {token for key in range(8) for name in "xy" for token in batch(data.train, key=key)[name].ravel()}
        held = set(batch(data.val)["x"].ravel())
        assert held == {data.preprocessing.alphabet.index("abc"[fold])} and len(seen) == 2 and not seen & held


@pytest.fixture
def series(write):
    rows = [f"{day},{shop},{100 * number + day}" for number, shop in enumerate("abc") for day in range(16)]
    settings = {"target": "sales", "time": "day", "group": "shop", "context": 2, "horizon": 2}
    return write("s.csv", "\n".join(["day,shop,sales", *rows])), settings


def test_a_fold_of_a_series_trains_only_on_its_past(series, batch):
    for fold, data in enumerate(folds(series[0], "numbers", **series[1]), 1):
        trained, held = (set(batch(x)["y in units"].round().ravel() % 100) for x in (data.train, data.val))
        assert (trained, held) == (set(range(2, 4 * fold)), set(range(4 * fold, 4 * fold + 4)))


def test_whole_series_can_be_kept_apart(series, batch):
    for data in folds(series[0], "numbers", split_by="shop", **series[1]):
        trained, held = (set(batch(x)["y in units"].round().ravel() // 100) for x in (data.train, data.val))
        assert len(held) == 1 and trained == {0, 1, 2} - held


def test_examples_of_a_chat_file_stay_together_by_a_key(tmp_path):
    lines = [{"text": "hi " * (1 + number % 3), "user": number % 3} for number in range(12)]
    settings = {"tokenizer": write_tokenizer(tmp_path / "model", TEMPLATE, False), "context": 32, "pack": False}
    for data in folds(write_lines(tmp_path / "c.jsonl", lines), "classes", split_by="user", **settings):
        assert data.val.rows == 4 and len(np.unique(data.val.arrays["tokens"], axis=0)) == 1
    with pytest.raises(TlflowError, match=r"d\.jsonl:13: this line has no `user`"):
        folds(write_lines(tmp_path / "d.jsonl", [*lines, {"text": "hi hi"}]), "classes", split_by="user", **settings)
