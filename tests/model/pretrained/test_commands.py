"""A checkpoint in place of a run, and as the start of one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file, save_file

import tlflow
from tests.model.pretrained.checkpoints import alphabet_weights, write_checkpoint
from tests.models.helpers import trained


@pytest.mark.parametrize(
    ("options", "text", "reason"),
    [
        (["--prompt", "b"], "cdef", "end_token"),
        (["--prompt", "b", "--max-tokens", 2], "cd", "max_tokens"),
        (["--prompt", "d", "--min-tokens", 3], "efabcdef", "end_token"),
        (["--prompt", "a", "--stop", "ce", "--stop", "de"], "bc", "stop"),
        (["--prompt", "d", "--stop", "fa"], "ef", "end_token"),
        (["--prompt", "e", "--chat"], "cdef", "end_token"),
        (["--prompt", "a", "--temperature", 1000, "--top-k", 1], "bcdef", "end_token"),
    ],
)
def test_generation_ends_where_it_is_told_to(project, options, text, reason):
    result = project.json("generate", write_checkpoint(), *options)
    assert (result["text"], result["stop_reason"]) == (text, reason)


def test_a_chat_prints_only_its_answer_and_a_text_gets_its_opening_token(project):
    write_checkpoint(shards=2)
    assert project.ok("generate", "abc", "--prompt", "d").out == "def\n"
    assert project.ok("generate", "abc", "--prompt", "d", "--chat").out == "cdef\n"
    assert project.json("generate", "abc", "--prompt", "d")["prompt_tokens"] == 2
    assert project.json("generate", "abc", "--prompt", "d", "--system", "aa")["prompt_tokens"] == 5
    assert "not valid UTF-8" in project.refusal("generate", "abc", "--prompt", "\udcff")
    assert project("generate", "abc", "--chat").code == project("generate", "abc", "--stop", "").code == 2
    Path("abc/tokenizer_config.json").unlink()
    assert "has no chat template" in project.refusal("generate", "abc", "--prompt", "d", "--chat")
    assert not Path("runs").exists()


def test_a_checkpoint_is_called_evaluated_and_exported_without_a_run(project):
    model = tlflow.load(write_checkpoint())
    assert model([[2, 3, 7]]).argmax(-1).tolist() == [[3, 4, 1]]
    assert not model._trained.tensor("lm_head.weight").flags.writeable  # it is a map of the file
    Path("a.txt").write_text("abcde")
    assert project.json("eval", "abc", "--data", "a.txt", "--set", "data.context=4")["accuracy"] == 1
    exported = project.weights("abc")
    assert all(np.array_equal(exported[key], x) for key, x in alphabet_weights().items())
    assert "is not a run" in project.refusal("eval", "abc")
    assert "is not a run" in project.refusal("generate", "abc", "--checkpoint", "best")
    assert "--set data.context=N" in project.refusal("eval", "abc", "--data", "a.txt")
    assert project("export", "abc").code == 2


@pytest.mark.parametrize("location", ["owner/name", "https://hub.invalid/owner/name"])
def test_another_spelling_of_an_address_gets_the_right_one(project, location):
    assert "hf://owner/name" in project.refusal("generate", location)
    project.configure(None, model={"pretrained": location}, data={"train": "a.txt"})
    assert "hf://owner/name" in project.refusal("check")


def test_a_run_pins_its_checkpoint_and_saves_only_what_it_trains(project):
    write_checkpoint()
    Path("a.txt").write_text("ace" * 40)
    model = {"pretrained": "abc", "trainable": ["lm_head.*"]}
    project.configure(None, model=model, data={"train": "a.txt"}, optimizer={"lr": 1}, train={"steps": 10})
    project.train()
    assert "/abc#sha256=" in yaml.safe_load(Path("runs/c/config.yaml").read_text())["model"]["pretrained"]
    [checkpoint] = Path("runs/c/checkpoints").iterdir()
    assert all("lm_head" in name or name == "checksum" for name in load_file(checkpoint))

    shutil.copytree("abc", "moved")
    assert project.train("model.pretrained=moved", "train.steps=20", "--resume")["steps"] == 20
    assert project.ok("generate", "--prompt", "a", "--max-tokens", 5, "--temperature", 0).out == "aceace\n"
    assert np.array_equal(trained("runs/c").tensor("model.embed_tokens.weight"), np.eye(8))

    save_file({key: 2 * x for key, x in alphabet_weights().items()}, "moved/model.safetensors")
    assert "the checksum does not match" in project.refusal("generate")
    assert "model.pretrained" in project.refusal("train", "model.pretrained=moved", "train.steps=30", "--resume")
