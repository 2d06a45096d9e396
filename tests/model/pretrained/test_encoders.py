"""Encoders and image models as a user meets them. `test_encoder_peers.py` holds their numbers to transformers."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest

from tests.model.pretrained.small_bert import pooling_files, write_bert, write_files
from tlflow.base.errors import TlflowError
from tlflow.data import DataConfig, bucketed_order, load_dataset, row_order
from tlflow.model.pretrained.families import blueprint_of
from tlflow.model.pretrained.repository import Repository

TIMM = {"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": {"input_size": [3, 8, 8], "mean": 0, "std": 1}}


@pytest.fixture
def reviews(project):
    """Texts of 2 to 7 words, whose first gives the class."""
    rows = [
        f"{n},{('good', 'bad')[n % 2]} {'very ' * (n * 7 % 11 // 2)}film,{('up', 'down')[n % 2]}" for n in range(42)
    ]
    Path("reviews.csv").write_text("\n".join(["id,review,mood", *rows]))
    data = {"train": "reviews.csv", "target": "mood", "val": 0.24}
    train = {"epochs": 20, "batch_size": 4}
    project.configure(None, model={"pretrained": write_bert()}, data=data, optimizer={"lr": 0.01}, train=train)


def read(text, name="a.csv", **settings):
    Path(name).write_text(text)
    blueprint = blueprint_of(Repository(write_bert()), DataConfig(name, target="y"))
    return load_dataset(DataConfig(name, target="y", **blueprint.data | settings), "classes")


def test_an_encoder_learns_from_a_table_and_predicts_in_the_files_order(project, reviews):
    assert project.train()["val_accuracy"] == 1
    Path("new.csv").write_text("id,review\na,bad very very film\nb,good film\nc,good very very very film\nd,bad film")
    rows = csv.DictReader(io.StringIO(project.ok("predict", "--data", "new.csv").out))
    assert {row["id"]: row["prediction"] for row in rows} == {"a": "down", "b": "up", "c": "up", "d": "down"}


@pytest.mark.slow
def test_a_run_on_texts_resumes_with_the_same_bits_and_can_be_checked(project, reviews):
    project.train("train.steps=19")
    unbroken = project.state()
    project.train("train.steps=5", "output=runs/broken")
    project.train("train.steps=19", "output=runs/broken", "--resume")
    assert project.state("runs/broken") == unbroken
    assert project.json("check", "c.yaml")["flops_per_step"] > 0


def test_an_embedding_does_not_depend_on_the_other_texts(project):
    write_files(write_bert(), pooling_files("mean_tokens", "Normalize"))
    texts = ["the film was very very good", "bad", "", "good films"]

    def embed(lines):
        Path("a.txt").write_text("".join(f"{line}\r\n" for line in lines))
        project.ok("predict", "bert", "--data", "a.txt", "--method", "embed", "-o", "a.npy")
        return np.load("a.npy")

    together = embed(texts)
    assert np.allclose(np.linalg.norm(together, axis=1), 1)
    assert np.allclose(together[[1, 3]], [embed(["bad"])[0], embed(["good films"])[0]], atol=1e-6)


@pytest.mark.slow
def test_an_exported_classifier_is_a_checkpoint_that_can_be_evaluated(project, reviews):
    project.train()
    project.ok("export", "--format", "hf", "-o", "tuned")
    assert "--set data.target" in project.refusal("eval", "tuned", "--data", "reviews.csv")
    published = project.json("eval", "tuned", "--data", "reviews.csv", "--set", "data.target=mood")
    assert published["accuracy"] == 1
    assert published["loss"] == pytest.approx(project.json("eval", "--data", "reviews.csv")["loss"], rel=1e-4)


def test_texts_are_marked_cut_and_counted(project):
    dataset = read("note,y,stars\nGood films,a,1\nthe film was very bad,b,2\n,a,3\nbad,,4\n", context=5)
    split = dataset.train
    runs = [split.arrays["tokens"][start:][:length].tolist() for start, length in zip(split.arrays["x"], split.lengths)]
    assert runs == [[2, 5, 8, 11, 3], [2, 7, 8, 9, 3], [2, 3]]
    assert dataset.warnings == [
        "the model reads only `note`, and not `stars`",
        "a.csv: cutting 1 text to the 5 tokens of `data.context`",
        "a.csv: the model gets 1 empty text",
        "a.csv: leaving out 1 row with no target",
    ]


def test_the_column_of_text_is_never_a_guess(project):
    table = "title,body,y\nthe film,very good,a\nthe films,very bad,b\n"
    with pytest.raises(TlflowError, match="`title`, `body` all hold text"):
        read(table)
    assert read(table, columns={"body": "text"}).preprocessing.text == "body"
    with pytest.raises(TlflowError, match="no column holds text"):
        read("x,y\n1,a\n2,b\n")
    assert read(table, columns={"body": "text"}, tokenizer=None).preprocessing.feeds.text_columns == ["body"]


def test_an_encoders_rows_may_have_weights(project):
    dataset = read("body,w,y\nvery good,1,a\nvery bad,3,b\n", columns={"w": "weight"})
    assert dataset.train.arrays["weight"].tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({}, {"position_embedding_type": "relative_key"}, '`position_embedding_type` is "relative_key"'),
        ({}, {"hidden_act": "mish"}, '`hidden_act` is "mish"'),
        ({}, {"is_decoder": True}, "`is_decoder` is true"),
        ({}, {"num_attention_heads": 3}, "must divide `hidden_size`"),
        ({}, {"architectures": ["BertForTokenClassification"]}, '`architectures` is "BertForTokenClassification"'),
        (pooling_files("lasttoken"), {}, "pooling_mode_lasttoken"),
        (pooling_files("cls_token", "Dense"), {}, '`2.type` is "Dense"'),
        ({"vocab.txt": "a\nb"}, {}, "has no [PAD]"),
        ({"config.json": TIMM | {"architecture": "resnet50d"}}, {}, '`architecture` is "resnet50d"'),
        ({"config.json": TIMM | {"model_args": {"output_stride": 8}}}, {}, "`model_args.output_stride` is 8"),
        ({"config.json": {"model_type": "resnet", "downsample_in_bottleneck": True}}, {}, "`downsample_in_bottleneck`"),
        ({"preprocessor_config.json": {"do_center_crop": True}}, {"model_type": "vit"}, "`do_center_crop` is true"),
        ({}, {"model_type": "vit"}, "has no preprocessor_config.json"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(project, files, settings, message):
    write_files(write_bert(**settings), files)
    Path("a.txt").write_text("good")
    assert message in project.refusal("predict", "bert", "--data", "a.txt")


def test_an_encoder_needs_a_target_and_has_only_so_many_positions(project, reviews):
    assert "`data.target` must name" in project.refusal("train", "c.yaml", "data.target=null")
    assert "this model has 12 positions" in project.refusal("train", "c.yaml", "data.context=13")
    assert "has 12 positions" in project.refusal("predict", "bert", "--data", "reviews.csv", "--set", "data.context=13")


def test_buckets_hold_every_row_once_an_epoch_and_little_padding():
    lengths = np.random.default_rng(0).integers(3, 128, 2005)
    order = bucketed_order(lengths, 8, 0, 0, 2 * 2005)
    assert np.array_equal(np.sort(order.reshape(2, -1)), [np.arange(2005)] * 2)
    assert np.array_equal(bucketed_order(lengths, 8, 0, 1000, 3000), order[1000:3000])
    assert not np.array_equal(order[:2005], order[2005:])
    bucketed, plain = (lengths[rows[:2000]].reshape(-1, 8) for rows in (order, row_order(2005, 0, 0, 2005)))
    assert bucketed.max(1).mean() < 1.03 * bucketed.mean() and plain.max(1).mean() > 1.5 * plain.mean()
    assert abs(np.corrcoef(bucketed[:-1, 0], bucketed[1:, 0])[0, 1]) < 0.2
