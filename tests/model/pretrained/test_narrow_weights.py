"""Every door takes narrow weights, and they stay close to the wide ones."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file, save_file

import tlflow
from tests.export.library.host import STRICT, needs_cc
from tests.model.pretrained.checkpoints import TOKENS, alphabet_weights, write_checkpoint

IDS = [[0, 2, 5, 3, 7, 4]]


@pytest.fixture
def checkpoint(project):
    """Wide enough for its layer's matrices to be narrowed. It has no end token."""
    folder, rng = write_checkpoint(hidden_size=128, intermediate_size=192, eos_token_id=None), np.random.default_rng(0)
    shapes = {"embed": (8, 128), "head": (8, 128), "norm": (128,), "q_": (128, 128), "o_": (128, 128)}
    shapes |= {"k_": (64, 128), "v_": (64, 128), "gate": (192, 128), "up": (192, 128), "down": (128, 192)}
    weights = {
        key: rng.normal(0, 0.15, next(shape for part, shape in shapes.items() if part in key.split(".")[-2]))
        for key in alphabet_weights()
    }
    save_file({key: (x + (x.ndim == 1)).astype(np.float32) for key, x in weights.items()}, folder / "model.safetensors")
    return folder


def test_fewer_bits_err_more_and_the_weights_are_still_the_files(checkpoint):
    wide = tlflow.load(checkpoint)(IDS)
    models = [tlflow.load(checkpoint, weights=format) for format in ("bf16", "int8", "int4")]
    errors = [np.linalg.norm(model(IDS) - wide) / np.linalg.norm(wide) for model in models]
    assert 0 < errors[0] < errors[1] < 0.03 and errors[1] < errors[2] < 0.3
    np.testing.assert_equal(models[2].weights(), load_file(checkpoint / "model.safetensors"))
    with pytest.raises(tlflow.TlflowError, match="one of f32, bf16, int8, int4"):
        tlflow.load(checkpoint, weights="int3")


def test_a_value_that_is_not_finite_is_named(project, checkpoint):
    weights = load_file(checkpoint / "model.safetensors")
    weights["model.layers.0.mlp.up_proj.weight"][3, 3] = np.inf
    save_file(weights, checkpoint / "model.safetensors")
    assert "up_proj.weight` holds a value that is not finite" in project.refusal(
        "generate", checkpoint, "--weights=int8"
    )


def test_lora_trains_over_int4_and_resumes_to_the_same_bits(project, checkpoint):
    Path("a.txt").write_text("abcdef" * 40)
    config = {
        "model": {"pretrained": str(checkpoint), "weights": "int4", "lora": {"rank": 4, "match": ["*.q_proj"]}},
        "data": {"train": "a.txt", "context": 8},
        "optimizer": {"lr": 0.02},
        "train": {"batch_size": 4},
    }
    Path("lora.yaml").write_text(yaml.safe_dump(config))
    project.ok("train", "lora.yaml", "train.steps=12", "output=whole")
    project.ok("train", "lora.yaml", "train.steps=5", "output=parts")
    project.ok("train", "lora.yaml", "train.steps=12", "output=parts", "--resume")
    np.testing.assert_equal(tlflow.load("parts").weights(), tlflow.load("whole").weights())
    before = project.json("eval", checkpoint, "--data", "a.txt", "--weights", "int4", "--set", "data.context=8")
    assert project.json("eval", "whole", "--data", "a.txt")["loss"] < 0.8 * before["loss"]
    sizes = [project.json("check", "lora.yaml", f"model.weights={x}")["memory"]["weights"] for x in ("int4", "f32")]
    assert sizes[0] < 0.4 * sizes[1]


@needs_cc
def test_a_c_library_generates_what_the_command_does(project, checkpoint):
    project.ok("export", checkpoint, "--format=lib", "--method=decode", "--weights=int8", "--cpu=native", "-o", "lib")
    [library] = Path("lib").glob("libllama.*")
    assert library.stat().st_size < (checkpoint / "model.safetensors").stat().st_size
    subprocess.run(
        ["cc", *STRICT, "example.c", library.name, "-Wl,-rpath,$ORIGIN", "-o", "example"], cwd="lib", check=True
    )
    printed = subprocess.run(["lib/example", "9"], input="0, 3 4\n", capture_output=True, text=True, check=True).stdout
    options = "--prompt=bc", "--max-tokens=9", "--temperature=0", "--weights=int8"
    assert len(printed.split()) == 9
    assert "".join(TOKENS[int(k)] for k in printed.split()) == project.json("generate", checkpoint, *options)["text"]
