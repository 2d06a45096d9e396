"""A classifier with a new head, in transformers and in PEFT."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.model.pretrained.test_encoder_peers import SMALL_IMAGE_MODELS, randomised, small_encoder
from tests.models.helpers import write_digit_folder

pytestmark = pytest.mark.peers

TEXTS = {"good film": "up", "very bad": "down", "the film": "flat"}


def tune(project, checkpoint, data, **model):
    """Returns the probabilities of the classes, for the training rows."""
    settings = {"model": {"pretrained": checkpoint, **model}, "data": data, "optimizer": {"lr": 0.02}}
    project.configure(None, **settings, train={"steps": 3, "batch_size": 3})
    project.train()
    project.ok("export", "--format", "hf", "-o", "hf")
    project.ok("predict", "--data", data["train"], "-o", "rows.jsonl")
    rows = [json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()]
    return {key[2:]: [row[key] for row in rows] for key in rows[0] if key.startswith("p_")}


def require_same(model, inputs, labels, expected):
    found = model.eval()(**inputs).logits.softmax(-1).detach().numpy()
    assert np.allclose(found.T, [expected[labels[number]] for number in range(len(expected))], atol=1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_an_encoder_that_had_no_head(project, family):
    from peft import PeftModel
    from transformers import AutoModelForSequenceClassification

    published, tokenizer = small_encoder(family)
    published.base_model.save_pretrained(family)
    Path("a.csv").write_text("\n".join(["text,mood", *map(",".join, TEXTS.items())]))
    expected = tune(project, family, {"train": "a.csv", "target": "mood"}, lora={"rank": 2})
    whole, report = AutoModelForSequenceClassification.from_pretrained("hf", output_loading_info=True)
    assert not any(report.values())
    project.ok("export", "--format", "peft", "-o", "adapter")
    adapted = PeftModel.from_pretrained(AutoModelForSequenceClassification.from_pretrained(family), "adapter")
    for model in (whole, adapted):
        require_same(model, tokenizer([*TEXTS], return_tensors="pt"), whole.config.id2label, expected)


@pytest.mark.parametrize("family", SMALL_IMAGE_MODELS)
def test_an_image_model(project, family):
    import transformers
    from PIL import Image

    name, size, settings = SMALL_IMAGE_MODELS[family]
    config = transformers.AutoConfig.for_model(family, **settings)
    randomised(transformers.AutoModel.from_config(config)).save_pretrained(family)
    getattr(transformers, name)(size=size).save_pretrained(family)
    write_digit_folder("digits", 6, labels=[0, 1, 2])
    lora = {"lora": {"rank": 2}} if family == "vit" else {}
    expected = tune(project, family, {"train": "digits"}, **lora)
    whole, report = transformers.AutoModelForImageClassification.from_pretrained("hf", output_loading_info=True)
    assert not any(report.values())
    images = [Image.open(path).convert("RGB") for path in sorted(Path("digits").glob("*/*"))]
    inputs = getattr(transformers, name).from_pretrained("hf")(images, return_tensors="pt")
    require_same(whole, inputs, whole.config.id2label, expected)
    if lora:
        assert "PEFT finds layers by name" in project.refusal("export", "--format", "peft")
