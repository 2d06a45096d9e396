import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from tlflow.base.errors import TlflowError
from tlflow.data import DataConfig, ImageConfig, Inheritance, load_dataset, load_preprocessing

FIRST = "a,kind,b,label\n1,u,10,x\n3,v,30,y\n1,w,10,z\n3,u,30,x\n"


@pytest.fixture
def go_on(write):
    """The dataset of a second file, for a model that was trained on the first."""

    def go_on(first, second, task="classes", name="data.csv", kept=(), **settings):
        earlier = load_dataset(DataConfig(write(f"first/{name}", first), **settings), task).preprocessing
        config = DataConfig(write(f"second/{name}", second), **settings)
        return load_dataset(config, task, inheritance=Inheritance(earlier, **dict(kept)))

    return go_on


def test_columns_scaling_categories_and_classes_carry_over(go_on, batch):
    dataset = go_on(FIRST, "label,B,new,kind,a\nz,40,1,w,2\ny,50,2,v,4\n", target="label")
    assert batch(dataset.train)["x"].tolist() == [[0, 0, 0, 1, 0, 2], [2, 0, 1, 0, 0, 3]]
    assert batch(dataset.train)["y"].tolist() == [2, 1] and dataset.preprocessing.class_counts == [0, 1, 1]
    assert dataset.warnings == ["leaving out `new`, which `model.init_from` was not trained on"]


def test_targets_keep_their_order_and_units(go_on, write, batch):
    earlier = go_on(FIRST, FIRST, "numbers", target=("a", "b")).preprocessing
    config = DataConfig(write("later.csv", "kind,label,a,b\nu,x,4,0\nv,y,2,20\n"), target=("b", "a"))
    split = load_dataset(config, "numbers", inheritance=Inheritance(earlier)).train
    assert batch(split)["y"].tolist() == [[2, -2], [0, 0]]


def test_a_series_keeps_its_units(go_on, batch):
    dataset = go_on("t,v\n0,1\n1,3\n", "t,v\n0,5\n1,7\n", "numbers", target="v", time="t", context=1)
    assert (batch(dataset.train)["x"].item(), batch(dataset.train)["y"].item()) == (3, 5)


def test_what_cannot_carry_over_is_said(go_on):
    with pytest.raises(TlflowError, match=r"(?s)no column `b`.*data\.refit"):
        go_on(FIRST, "a,kind,label\n1,u,x\n2,v,y\n", target="label")
    other = FIRST.replace("x", "q")
    assert "stood for x, y, z, and now stand for q, y, z" in go_on(FIRST, other, target="label").warnings[0]
    assert not go_on(FIRST, other, kept={"targets": False}, target="label").warnings


def test_a_text_keeps_its_alphabet(go_on):
    assert go_on("abcd", "dbd", name="a.txt", context=2).train.arrays["tokens"].tolist() == [3, 1, 3]
    with pytest.raises(TlflowError, match=r"data\.refit"):
        go_on("abcd", "abce", name="a.txt", context=2)


def test_images_keep_their_size_channels_scaling_and_classes(tmp_path, batch):
    for name, mode in {"1/a": "RGB", "1/b": "RGB", "1/c": "RGB", "2/b": "L", "2/c": "L"}.items():
        (tmp_path / name).mkdir(parents=True)
        Image.new(mode, (4, 4), "white").save(tmp_path / name / "0.png")
    first = DataConfig(str(tmp_path / "1"), image=ImageConfig(size=2, mean=(0.5,), std=(0.25,)))
    inheritance = Inheritance(load_dataset(first, "classes").preprocessing)
    given = batch(load_dataset(DataConfig(str(tmp_path / "2")), "classes", inheritance=inheritance).train)
    assert np.array_equal(given["x"], np.full((2, 3, 2, 2), 2)) and given["y"].tolist() == [1, 2]


def test_a_run_or_its_export_predicts_as_before_on_reordered_and_shifted_data(project):
    project.cls()
    project.train("train.ema=0.5")
    project.ok("export", "runs/c", "-o", "start.safetensors")
    expected = project.ok("predict", "runs/c", "--data", "val.csv").out
    rows = [line.split(",")[::-1] for line in Path("train.csv").read_text().splitlines() if not line.endswith("a")]
    Path("other.csv").write_text("\n".join(map(",".join, rows)))
    for number, start in enumerate(["runs/c", "start.safetensors"]):
        project.train(f"model.init_from={start}", "data.train=other.csv", "train.steps=0", f"output={number}")
        assert project.ok("predict", number, "--data", "val.csv").out == expected

    again = ["check", "c.yaml", "model.init_from=runs/c", "data.train=other.csv", "data.val=null"]
    assert "does not fit the model" in project.refusal(*again, "data.refit=true")
    head = [name for name, x in project.weights("runs/c").items() if len(x) == 3]
    checked = project.ok(*again, f"model.init_skip={json.dumps(head)}")
    assert "2 classes: b" in checked.out + checked.err
    save_file(project.weights("runs/c"), "old.safetensors", {"tlflow_export": "1"})
    assert "does not record how its data" in project.ok("check", "c.yaml", "model.init_from=old.safetensors").err


def test_stored_preprocessing_has_a_checksum_unless_it_is_older(go_on, tmp_path):
    fitted = go_on(FIRST, FIRST, target="label").preprocessing
    path, text = tmp_path / "preprocessing.json", fitted.to_text()
    for whole in (text, "\ufeff" + text.replace("\n", "\r\n"), json.dumps(fitted.to_json() | {"format": 1})):
        path.write_bytes(whole.encode())
        assert load_preprocessing(tmp_path) == fitted
    for old, new in (('"mean": 2.0', '"mean": 6.0'), ('"checksum"', '"checksun"'), ('"format": 2', '"format": 1')):
        path.write_text(text.replace(old, new))
        with pytest.raises(TlflowError, match="checksum does not match"):
            load_preprocessing(tmp_path)
