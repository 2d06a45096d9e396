"""NVIDIA's own assembler accepts the PTX of every shipped model. None of this needs a GPU or its driver."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.project import ROOT

TEXT = ["data.train=a.txt", "data.tokenizer=chars", "data.val=0.1"]
IMAGES = ["data.root=.", "data.train=images.npz", "data.test=null"]
FROM_SCRATCH = ["model.init_from=null", "model.init_skip=[]", "model.trainable=null"]
ENCODER = "vocab: 200, positions: 64, width: 32, heads: 2, layers: 1, hidden: 48, outputs: 10"


def family(name, arguments, *data):
    return ["mlp", f"model.source={ROOT}/models/{name}.tl", "model.args=null", f"model.args={{{arguments}}}", *data]


def arrays(name):
    return [f"data.train={name}.npz", "data.target=null", "data.val=null"]


# A config for each model, with stand-ins for what it would download.
MODELS = {
    "cnn": ["fashion-cnn", *IMAGES],
    "crf": ["crf"],
    "gp": ["gp"],
    "gpt": ["gpt", *TEXT],
    "gpt2": ["gpt2", *TEXT, *FROM_SCRATCH, "model.args.layers=1"],
    "gru": ["forecast"],
    "mlp": ["mlp", "train.accumulate=2"],
    "mps": ["mps"],
    "resnet18": ["resnet18", *FROM_SCRATCH, "data.train=photos"],
    "tabular": ["table"],
    "unet": ["unet", "data.train=scenes", "data.image.size=16", "model.args.depth=1"],
    "vae": ["vae", *IMAGES],
    "wgan": ["wgan"],
    "diffusion": ["diffusion"],
    "pinn": ["pinn"],
    "bert": family("bert", ENCODER, *arrays("ids")),
    "distilbert": family("distilbert", ENCODER, *arrays("ids")),
    "roberta": family("roberta", ENCODER, *arrays("ids")),
    "llama": family(
        "llama",
        "vocab: 200, context: 16, width: 32, hidden: 48, layers: 1, heads: 4, kv_heads: 2, head_width: 8",
        *arrays("tokens"),
    ),
    "resnet": family(
        "resnet",
        "depths: [1, 1, 1, 1], widths: [8, 8, 16, 16], bottleneck: true, outputs: 10, stem: 8, channels: 1",
        *arrays("images"),
    ),
    "vit": family(
        "vit",
        "size: 28, patch: 7, width: 32, heads: 2, layers: 1, hidden: 48, outputs: 10, channels: 1",
        *arrays("images"),
    ),
}


@pytest.fixture
def ptxas():
    path = pytest.importorskip("cuda.pathfinder", reason="needs the `cuda-test` extra").find_nvidia_binary_utility(
        "ptxas"
    )
    return path or pytest.skip("needs the `cuda-test` extra")


def emitted(project, model, stage):
    from PIL import Image

    Path("a.txt").write_text("the quick brown fox jumps over the lazy dog\n" * 99)
    np.savez("images.npz", x=np.zeros((128, 1, 28, 28), np.uint8), y=np.arange(128) % 10)
    ids = np.arange(128 * 16).reshape(128, 16) % 200
    np.savez("ids.npz", x=ids, y=np.arange(128) % 10)
    np.savez("tokens.npz", x=ids, y=ids)
    for k in range(10):
        Path(f"photos/{k % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), k).save(f"photos/{k % 2}/{k}.png")
        for folder in ("images", "masks"):
            Path(f"scenes/{folder}").mkdir(parents=True, exist_ok=True)
            Image.new("L", (8, 8), k % 2).save(f"scenes/{folder}/{k}.png")
    config, *overrides = MODELS[model]
    return project.ok("check", ROOT / f"configs/{config}.yaml", *overrides, "device=cuda", "--emit", stage).out


def test_every_model_is_listed():
    assert MODELS.keys() == {path.stem for path in ROOT.glob("models/*.tl")}


@pytest.mark.parametrize(
    "architecture", ["sm_90", *(pytest.param(x, marks=pytest.mark.slow) for x in ("sm_75", "sm_120"))]
)
@pytest.mark.parametrize("model", MODELS)
def test_ptx_assembles(project, ptxas, model, architecture):
    Path("model.ptx").write_text(ptx := emitted(project, model, "asm"))
    assert ptx.count(".target") == 1 and ".extern" not in ptx and ".version 8.1\n" in ptx
    command = [ptxas, f"-arch={architecture}", "--warning-as-error", "model.ptx"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_a_small_step_is_a_handful_of_launches(project):
    kernels = project.ok("check", ROOT / "configs/mlp.yaml", "device=cuda", "--emit", "kernels").out
    assert 0 < len(re.findall("^(kernel|matrix)", kernels, re.M)) <= 6


def test_check_names_what_has_no_form_for_the_gpu(project):
    warnings = project.ok("check", ROOT / "configs/gp.yaml", "device=cuda").err
    assert re.search(r"gp\.tl:\d+:\d+: LAPACK's `dpotrf` has no form for the GPU", warnings)
