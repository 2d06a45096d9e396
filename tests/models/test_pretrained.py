"""The published weights. `pytest -m downloads tests/models -s` prints the manual's figures."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.models.helpers import CONFIGS, forward, trained, write_digit_folder
from tests.project import ROOT
from tlflow.data import fetch, row_order
from tlflow.infer.generate import Decoder

pytestmark = pytest.mark.downloads


@pytest.fixture
def report(capsys):
    def report(what, value):
        with capsys.disabled():
            print(f"\n{what}: {value:.3g}", end="")
        return value

    return report


@pytest.fixture
def lora(project):
    """Runs the LoRA config on the project's own manual."""
    Path("manual.txt").write_bytes(b"".join(page.read_bytes() for page in sorted(ROOT.glob("docs/*.md"))))
    settings = ["data.train=manual.txt", "data.val=0.05", "data.context=64"]
    return lambda steps: project.json("train", CONFIGS / "gpt2-lora.yaml", *settings, f"train.steps={steps}")["run"]


def test_distilgpt2_gives_pytorchs_logits_with_and_without_its_cache(lora, report):
    from tests.models.references import gpt2

    model = trained(lora(steps=0))
    prompt = "The museum is open on five days of the week: Monday, Tuesday, Wednesday, Thursday and"
    ids = model.run.preprocessing.tokenizer.encode(prompt).tolist()
    expected = gpt2(load_file(fetch("hf://distilbert/distilgpt2")), np.array([ids]), heads=12)
    assert model.run.preprocessing.tokenizer.decode([expected[0, -1].argmax()]) == " Friday"
    assert report("DistilGPT2, largest difference", np.abs(forward(model, np.array([ids])) - expected).max()) < 1e-3

    decoder = Decoder(model, context=64)
    cached = [decoder.logits(ids[:5])] + [decoder.logits(ids[: known + 1], known) for known in range(5, len(ids))]
    assert report("through the cache", np.abs(np.array(cached) - expected[0, 4:]).max()) < 1e-3


def test_lora_lowers_the_validation_loss_and_moves_nothing_else(project, lora):
    from tests.models.references import gpt2

    before, after = lora(steps=0), lora(steps=20)
    assert project.json("eval", after)["loss"] < project.json("eval", before)["loss"] - 0.05
    weights, published = project.weights(after), load_file(fetch("hf://distilbert/distilgpt2"))
    assert all(".lora." in name or np.array_equal(tensor, published[name]) for name, tensor in weights.items())
    ids = np.arange(300, 316)[None]
    assert np.abs(forward(trained(after), ids) - gpt2(weights, ids, heads=12)).max() < 1e-3


def test_resnet18_gives_pytorchs_logits(project, report):
    from sklearn.datasets import load_sample_images

    from tests.models.references import resnet18

    write_digit_folder("digits", 20)
    whole = ["model.args.classes=1000", "model.init_skip=[]", "train.steps=0", "data.val=null"]
    run = project.json("train", CONFIGS / "resnet18.yaml", "data.train=digits", *whole)["run"]
    photos = np.array([photo[:420:2, 110:530:2] for photo in load_sample_images().images]) / 255
    images = np.ascontiguousarray(((photos - 0.45) / 0.225).transpose(0, 3, 1, 2), np.float32)
    expected = resnet18(load_file(fetch("hf://timm/resnet18.a1_in1k")), images)
    assert report("ResNet-18, largest difference", np.abs(forward(trained(run), images) - expected).max()) < 1e-3


def test_a_new_head_on_resnet18_learns_as_in_pytorch(project, report):
    import torch

    from tests.models.references import resnet18_features

    write_digit_folder("digits", 300)
    command = ["train", CONFIGS / "resnet18.yaml", "data.train=digits", "data.image.size=64", "data.augment.flip=false"]
    start, end = (project.json(*command, *more)["run"] for more in (["train.steps=0"], []))
    before, after = project.json("eval", start), project.json("eval", end, "--checkpoint", "last")
    assert report("loss before", before["loss"]) > 2 * report("loss after", after["loss"])
    report("accuracy after", after["accuracy"])

    weights, model = project.weights(start), trained(start)
    train, val = (model.split(name).arrays for name in ("train", "val"))
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    features = resnet18_features(weights, (train["x.x"] / np.float32(255) - mean) / std)
    head = [torch.tensor(weights[name], requires_grad=True) for name in ("fc.weight", "fc.bias")]

    def loss(rows):
        logits = torch.nn.functional.linear(features[rows], *head)
        return torch.nn.functional.cross_entropy(logits, torch.tensor(train["y"][rows]).long())

    optimizer = torch.optim.AdamW(head, 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 45)
    for rows in train["index"][row_order(240, 0, 0, 3 * 240)].reshape(45, 16):
        optimizer.zero_grad()
        loss(rows).backward()
        optimizer.step()
        schedule.step()
    assert np.isclose(after["loss"], report("in PyTorch", loss(val["index"]).item()), rtol=1e-3)
