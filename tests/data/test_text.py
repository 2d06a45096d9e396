import json
import os

import numpy as np
import pytest

from tlflow.base.errors import TlflowError
from tlflow.data import DataConfig, load_dataset, load_preprocessing

TEXT = "the café is open\nthe door is shut\n" * 3


def test_windows_predict_the_next_character_and_validation_is_the_tail(write, batch):
    dataset = load_dataset(DataConfig(write("a.txt", "abcdefghijklmnopqrst"), val=0.25, context=4), "classes")
    decode = dataset.preprocessing.tokenizer.decode
    train, val = batch(dataset.train), batch(dataset.val)
    assert list(map(decode, train["x"])) == ["abcd", "efgh", "ijkl"] and (train["y"] == train["x"] + 1).all()
    assert (decode(val["x"][0]), decode(val["y"][0])) == ("pqrs", "qrst")
    assert dataset.preprocessing.variables()["vocab"] == 20


def test_training_windows_start_anywhere_but_never_reach_the_tail(write, batch):
    split = load_dataset(DataConfig(write("a.txt", "abcdefghijklmnopqrst"), val=0.25, context=4), "classes").train
    targets = np.concatenate([batch(split, key=key)["y"] for key in range(30)])
    assert set(targets[:, 0] - 1) == set(range(11)) and (np.diff(targets) == 1).all()


def test_windows_line_ends_and_block_sizes_do_not_change_the_tokens(write, monkeypatch):
    clean = load_dataset(DataConfig(write("a.txt", TEXT), context=4), "classes")
    monkeypatch.setattr("tlflow.data.text._BLOCK", 5)
    saved = load_dataset(DataConfig(write("b.txt", "\ufeff" + TEXT.replace("\n", "\r\n")), context=4), "classes")
    assert saved.preprocessing == clean.preprocessing
    assert saved.preprocessing.tokenizer.decode(saved.train.arrays["tokens"]) == TEXT


def test_bytes_take_any_file_exactly(write):
    content = bytes(range(256)) + b"\r\n" + TEXT.encode()
    dataset = load_dataset(DataConfig(write("a.bin", content), context=4, tokenizer="bytes"), "classes")
    assert dataset.train.arrays["tokens"].tobytes() == content
    assert dataset.preprocessing.tokenizer.decode(dataset.preprocessing.tokenizer.encode(TEXT)) == TEXT


def test_a_tokenizer_file_is_stored_with_the_run(write, tmp_path, monkeypatch):
    monkeypatch.setattr("tlflow.data.text._BLOCK", 7)
    words = ["?", "the", "café", "is", "open", "door", "shut"]
    definition = {
        "version": "1.0",
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {word: 50 * n for n, word in enumerate(words)}, "unk_token": "?"},
    }
    file = write("words.json", json.dumps(definition))
    dataset = load_dataset(DataConfig(write("a.txt", TEXT), context=4, tokenizer=file), "classes")
    assert dataset.train.arrays["tokens"].tolist() == [50 * words.index(word) for word in TEXT.split()]
    dataset.preprocessing.save(tmp_path)
    os.remove(file)
    stored = load_preprocessing(tmp_path)
    assert stored == dataset.preprocessing and stored.variables()["vocab"] == 301
    assert stored.tokenizer.decode(stored.tokenizer.encode("the door is open")) == "the door is open"


@pytest.mark.downloads
def test_the_tokenizer_of_gpt2_comes_from_the_hub(write):
    config = DataConfig(write("a.txt", "Hello world"), context=1, tokenizer="hf://distilbert/distilgpt2")
    dataset = load_dataset(config, "classes")
    assert dataset.train.arrays["tokens"].tolist() == [15496, 995] and dataset.preprocessing.vocab == 50257


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (TEXT, {"context": None}, "`data.context` must give"),
        ("", {}, "the text is empty"),
        (TEXT, {"val": 0.01}, "the part that `data.val` holds has 1 tokens"),
        (TEXT.encode("cp1252"), {}, "not UTF-8 text"),
    ],
)
def test_an_unusable_text_is_refused(write, content, settings, message):
    with pytest.raises(TlflowError, match=message):
        load_dataset(DataConfig(write("a.txt", content), **{"context": 4, **settings}), "classes")


def test_other_files_name_their_faults(write):
    with pytest.raises(TlflowError, match=r"b.txt:2: the character '😀' is not in the training text"):
        load_dataset(DataConfig(write("a.txt", TEXT), val=write("b.txt", "the\nis 😀"), context=4), "classes")
    with pytest.raises(TlflowError, match=r"t.json: cannot read this tokenizer"):
        load_dataset(DataConfig(write("a.txt", TEXT), tokenizer=write("t.json", "{}"), context=4), "classes")
