"""Encoders and image models beside transformers and timm, from the raw texts and files to the outputs.

`pytest -m downloads -s` on this file prints the largest differences.
"""

import csv
from pathlib import Path

import numpy as np
import pytest

from tests.model.pretrained.small_bert import PIECES, pooling_files, write_bert, write_files
from tests.models.helpers import CONFIGS, write_digit_folder

TEXTS = ["The film was very, very good.", "bad", "Good films", "the naïve film " * 100 + "ends", "very [MASK] 映画"]
SIZES = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 24}
TEXT_SIZES = {"vocab_size": len(PIECES), "max_position_embeddings": 16, "pad_token_id": 0, "num_labels": 3}
SMALL_ENCODERS = {
    "bert": SIZES | TEXT_SIZES,
    "roberta": SIZES | TEXT_SIZES | {"hidden_act": "gelu_new", "type_vocab_size": 1},
    "distilbert": {"dim": 16, "n_heads": 2, "n_layers": 2, "hidden_dim": 24, "activation": "relu"} | TEXT_SIZES,
}
SMALL_IMAGE_MODELS = {
    "vit": ("ViTImageProcessorPil", {"height": 16, "width": 16}, SIZES | {"image_size": 16, "patch_size": 8}),
    "resnet": (
        "ConvNextImageProcessorPil",
        {"shortest_edge": 32},
        {"depths": [2, 1, 1, 1], "hidden_sizes": [16, 16, 16, 32], "embedding_size": 8},
    ),
}


def randomised(model):
    """Norms and biases too, so that none can be left out unnoticed."""
    import torch

    torch.manual_seed(0)
    for name, x in model.state_dict().items():
        if x.is_floating_point():
            is_scale = x.ndim == 1 and not name.endswith(("bias", "mean"))
            x.copy_(0.5 + torch.rand_like(x) if is_scale else torch.randn_like(x) / max(x[0].numel(), 9) ** 0.5)
    return model.eval().requires_grad_(False)


def small_encoder(family):
    import transformers

    config = transformers.AutoConfig.for_model(family, **SMALL_ENCODERS[family])
    model = randomised(transformers.AutoModelForSequenceClassification.from_config(config))
    model.save_pretrained(family)
    write_files(family, {"vocab.txt": "\n".join(PIECES), "tokenizer_config.json": {"model_max_length": 15}})
    return model, transformers.BertTokenizer.from_pretrained(family)


def small_image_model(family):
    import transformers

    name, size, sizes = SMALL_IMAGE_MODELS[family]
    config = transformers.AutoConfig.for_model(family, num_labels=3, **sizes)
    model = randomised(transformers.AutoModelForImageClassification.from_config(config))
    processor = getattr(transformers, name)(size=size, image_mean=[0.4, 0.5, 0.6])
    model.save_pretrained(family)
    processor.save_pretrained(family)
    return model, processor


def predicted(project, checkpoint, data, method="forward"):
    project.ok("predict", checkpoint, "--data", data, "--method", method, "-o", "out.npy")
    return np.load("out.npy")


def embedded(model, batch, mode="mean_tokens"):
    states, keep = model.base_model(**batch).last_hidden_state, batch["attention_mask"][..., None]
    if mode == "mean_tokens":
        return (states * keep).sum(1) / keep.sum(1)
    return states[:, 0] if mode == "cls_token" else states.masked_fill(keep == 0, -1e9).amax(1)


@pytest.fixture
def texts(project):
    Path("texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    return lambda tokenizer, **more: tokenizer(TEXTS, padding=True, truncation=True, return_tensors="pt", **more)


@pytest.fixture
def photos(project):
    """One is wide and one is tall. Their margins are odd at one size or another."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    temple, flower = load_sample_images().images
    images = [Image.fromarray(temple), Image.fromarray(flower[:, 170:471])]
    Path("photos").mkdir()
    for number, image in enumerate(images):
        image.save(f"photos/{number}.bmp")
    return images


@pytest.fixture
def difference(capsys, request):
    def difference(found, expected):
        largest = np.abs(found - expected.detach().numpy()).max()
        if request.config.getoption("capture") == "no":
            with capsys.disabled():
                print(f"\n{request.node.name}: {largest:.2g}", end="")
        return largest

    return difference


def timm_outputs(model, photos):
    import timm
    import torch

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model.eval()(torch.stack([*map(transform, photos)]))


@pytest.mark.peers
@pytest.mark.parametrize(
    ("family", "mode"), [("bert", "mean_tokens"), ("roberta", "cls_token"), ("distilbert", "max_tokens")]
)
def test_a_small_encoder(project, texts, difference, family, mode):
    model, tokenizer = small_encoder(family)
    write_files(family, pooling_files(mode))
    batch = texts(tokenizer, return_token_type_ids=False)
    assert difference(predicted(project, family, "texts.txt"), model(**batch).logits.softmax(1)) < 1e-5
    assert difference(predicted(project, family, "texts.txt", "embed"), embedded(model, batch, mode)) < 1e-5


@pytest.mark.peers
def test_a_small_encoder_learns_numbers_as_in_transformers(project):
    import torch
    import transformers

    _, tokenizer = small_encoder("bert")
    numbers = np.float32([1, 5, 2, 4, 3])
    with open("a.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "stars"), *zip(TEXTS, numbers)])
    model = {"pretrained": "bert", "args": {"dropout": 0, "head_dropout": 0}}
    sections = {"optimizer": {"name": "sgd", "lr": 0.1}, "train": {"batch_size": 2, "shuffle": False}}
    project.configure(None, model=model, data={"train": "a.csv", "target": "stars"}, loss="mse", **sections)
    start, end = (project.weights(project.train(f"train.steps={steps}")["run"]) for steps in (0, 3))

    peer = transformers.BertForSequenceClassification(
        transformers.BertConfig(**SMALL_ENCODERS["bert"] | {"num_labels": 1})
    )
    peer.eval().load_state_dict({name: torch.tensor(x) for name, x in start.items()})
    optimizer, targets = torch.optim.SGD(peer.parameters(), 0.1), torch.tensor((numbers - 3) / numbers.std())
    for rows in (slice(0, 2), slice(2, 4), slice(4, 5)):
        optimizer.zero_grad()
        logits = peer(**tokenizer(TEXTS[rows], padding=True, truncation=True, return_tensors="pt")).logits
        torch.nn.functional.mse_loss(logits[:, 0], targets[rows]).backward()
        optimizer.step()
    assert all(np.allclose(end[name], x, atol=1e-5) for name, x in peer.state_dict().items())


@pytest.mark.peers
@pytest.mark.parametrize("family", SMALL_IMAGE_MODELS)
def test_a_small_image_model(project, photos, difference, family):
    model, processor = small_image_model(family)
    expected = model(**processor(photos, return_tensors="pt")).logits.softmax(1)
    assert difference(predicted(project, family, "photos"), expected) < 1e-5


@pytest.mark.peers
def test_a_random_resnet_of_timm_before_and_after_tuning(project, photos, difference):
    timm = pytest.importorskip("timm")
    model = randomised(timm.create_model("resnet18", num_classes=3, pretrained_cfg_overlay={"input_size": (3, 32, 32)}))
    timm.models._hub.save_for_hf(model, "resnet", safe_serialization=True)
    assert difference(predicted(project, "resnet", "photos"), timm_outputs(model, photos).softmax(1)) < 1e-5

    write_digit_folder("digits", 4, labels=[3, 7])
    model = {"pretrained": "resnet", "trainable": ["fc.*"]}
    project.configure(None, model=model, data={"train": "digits"}, optimizer={"lr": 0.01}, train={"steps": 2})
    found = predicted(project, project.train()["run"], "photos")
    project.ok("export", "--format", "hf", "-o", "hf")
    tuned = timm.create_model("local-dir:hf", pretrained=True)
    assert difference(found, timm_outputs(tuned, photos).softmax(1)) < 1e-5


@pytest.mark.peers
def test_a_tuned_encoder_gives_the_datas_units_in_transformers_and_peft(project, texts, difference):
    import peft
    import transformers

    Path("a.csv").write_text("text,stars\ngood,50\nvery bad,10\n")
    model = {"pretrained": write_bert(), "lora": {"rank": 2, "match": ["*.query"]}}
    sections = {"loss": "mse", "optimizer": {"lr": 0.1}, "train": {"steps": 3}}
    project.configure(None, model=model, data={"train": "a.csv", "target": "stars"}, **sections)
    found = predicted(project, project.train()["run"], "texts.txt")
    for format in ("hf", "peft"):
        project.ok("export", "--format", format, "-o", format)
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    batch = texts(transformers.AutoTokenizer.from_pretrained("hf"), max_length=12)
    assert difference(found, load("hf")(**batch).logits) < 1e-3
    assert difference(found, peft.PeftModel.from_pretrained(load("bert", num_labels=1), "peft")(**batch).logits) < 1e-3


@pytest.mark.downloads
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base"])
def test_published_embeddings(project, texts, difference, name):
    import torch
    import transformers

    is_trained_for_it = name.startswith("sentence-transformers/")
    batch = texts(transformers.AutoTokenizer.from_pretrained(name), max_length=256 if is_trained_for_it else 512)
    expected = embedded(transformers.AutoModel.from_pretrained(name).requires_grad_(False), batch)
    if is_trained_for_it:
        expected = torch.nn.functional.normalize(expected)
    assert difference(predicted(project, f"hf://{name}", "texts.txt", "embed"), expected) < 1e-4


@pytest.mark.downloads
def test_a_published_text_classifier(project, texts, difference):
    import transformers

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).requires_grad_(False)
    expected = model(**texts(transformers.AutoTokenizer.from_pretrained(name), return_token_type_ids=False)).logits
    assert difference(predicted(project, f"hf://{name}", "texts.txt"), expected.softmax(1)) < 1e-4


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("name", "family"), [("google/vit-base-patch16-224", "vit"), ("microsoft/resnet-50", "resnet")]
)
def test_a_published_image_model(project, photos, difference, name, family):
    import transformers

    processor = getattr(transformers, SMALL_IMAGE_MODELS[family][0]).from_pretrained(name)
    model = transformers.AutoModelForImageClassification.from_pretrained(name).requires_grad_(False)
    expected = model(**processor(photos, return_tensors="pt")).logits.softmax(1)
    assert difference(predicted(project, f"hf://{name}", "photos"), expected) < 1e-4


@pytest.mark.downloads
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_a_published_resnet_of_timm(project, photos, difference, name):
    model = pytest.importorskip("timm").create_model(f"hf-hub:{name}", pretrained=True)
    assert difference(predicted(project, f"hf://{name}", "photos"), timm_outputs(model, photos).softmax(1)) < 1e-4


@pytest.mark.downloads
def test_the_text_template_learns(project):
    assert project.json("train", CONFIGS / "text.yaml")["val_accuracy"] > 0.85


@pytest.mark.downloads
def test_the_images_template_learns(project):
    write_digit_folder("digits", 80, labels=[0, 1])
    result = project.json("train", CONFIGS / "images.yaml", "data.train=digits", "data.image.size=64")
    assert result["val_accuracy"] > 0.9
