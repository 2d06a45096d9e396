"""Each config that downloads its data, on a small stand-in for that data."""

from pathlib import Path

import numpy as np
import pytest

from tests.models.helpers import CONFIGS, digits, forward, trained, write_digit_folder, write_idx


@pytest.fixture
def fashion(project):
    """Trains a config on the digits, drawn 28 pixels a side under the file names of Fashion-MNIST."""
    images, labels = digits()
    images = np.pad(images.repeat(3, 1).repeat(3, 2), [(0, 0), (2, 2), (2, 2)])
    for split, rows in {"train": slice(1280), "t10k": slice(1280, 1536)}.items():
        write_idx(f"{split}-images-idx3-ubyte.gz", images[rows])
        write_idx(f"{split}-labels-idx1-ubyte.gz", labels[rows])
    return lambda name, epochs: project.json("train", CONFIGS / name, "data.root=.", f"train.epochs={epochs}")


@pytest.mark.parametrize("config", ["fashion-mlp.yaml", "fashion-cnn.yaml"])
def test_the_classifiers_learn(project, fashion, config):
    fashion(config, epochs=4)
    result = project.json("eval")
    assert result["count"] == 256 and result["accuracy"] > 0.85


def test_the_autoencoder_learns_without_labels_and_logs_its_divergence(project, fashion):
    fashion("vae.yaml", epochs=20)
    images = np.pad(digits()[0][1280:1536].repeat(3, 1).repeat(3, 2), [(0, 0), (2, 2), (2, 2)]).reshape(256, -1) / 255
    mean = images.mean(0).clip(1e-6, 1 - 1e-6)
    mean_image_loss = -(images * np.log(mean) + (1 - images) * np.log(1 - mean)).sum(1).mean()
    result = project.json("eval")
    assert result["loss"] < mean_image_loss and result["divergence"] > 1


@pytest.mark.slow
def test_resnet18_trains_from_scratch(project):
    write_digit_folder("digits", 160, labels=[0, 1])
    scratch = ["model.init_from=null", "model.init_skip=[]", "model.trainable=null", "optimizer.lr=1e-3"]
    small = ["data.train=digits", "data.image.size=40", "train.epochs=8"]
    assert project.json("train", CONFIGS / "resnet18.yaml", *scratch, *small)["val_accuracy"] == 1


@pytest.mark.peers
def test_gpt2_with_lora_gives_pytorchs_logits(project):
    from tests.models.references import gpt2

    Path("a.txt").write_text("the quick brown fox jumps over the lazy dog\n" * 50)
    scratch = ["model.init_from=null", "model.init_skip=[]", "model.trainable=null"]
    small = "model.args={vocab: $vocab, context: 16, width: 32, heads: 4, layers: 2, lora_rank: 2}"
    data = ["data.train=a.txt", "data.tokenizer=chars", "data.context=16", "data.val=0.1"]
    run = project.json("train", CONFIGS / "gpt2-lora.yaml", *scratch, small, *data)["run"]
    ids = np.random.default_rng(0).integers(28, size=(3, 11))
    expected = gpt2(project.weights(), ids, heads=4, lora_scale=8 / 2)
    assert np.allclose(forward(trained(run), ids), expected, atol=1e-5)
