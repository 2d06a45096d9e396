"""Each family of language models beside transformers."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import tlflow
from tests.model.pretrained.checkpoints import write_checkpoint, write_json
from tlflow import graph as g
from tlflow.infer.generate import Decoder
from tlflow.model.spec import ModelSpec

SIZES = {"vocab_size": 40, "max_position_embeddings": 32, "hidden_size": 16, "num_attention_heads": 4}
LLAMA = {**SIZES, "intermediate_size": 24, "num_hidden_layers": 1, "num_key_value_heads": 2}
SCALED = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 16}
WINDOWED = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1, "num_hidden_layers": 2}
TINY = {
    "llama": LLAMA
    | {"head_dim": 8, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}
    | {"rope_parameters": {"rope_type": "llama3", "rope_theta": 50.0, **SCALED}},
    "mistral": LLAMA | {"sliding_window": 3, "num_key_value_heads": 1},
    "qwen2": LLAMA | WINDOWED,
    "qwen3": LLAMA | {"head_dim": 6, "num_key_value_heads": 4},
    "gpt2": SIZES | {"num_hidden_layers": 1},
}


@dataclass(frozen=True)
class PackedSpec:
    model: ModelSpec
    length: int

    def build(self):
        model = self.model.configured
        with g.staging() as stage:
            inputs = {name: g.input(name, (1, self.length), g.DType.i64) for name in ("ids", "positions")}
            logits = model.forward(inputs, model.evaluation_context()).output
        return model.build(g.Function({"logits": logits}, {}, stage.checks, stage.requirements))


def logits_of(peer, ids):
    import torch

    with torch.no_grad():
        return peer(torch.tensor([ids])).logits[0].numpy()


def through_the_cache(model, ids, context):
    """The logits after the first five tokens, and after each further one."""
    decoder = Decoder(model._trained, context)
    return np.array([decoder.logits(ids[:5]), *(decoder.logits(ids[: n + 1], n) for n in range(5, len(ids)))])


def write_random(family, folder):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    config = AutoConfig.for_model(family, bos_token_id=0, eos_token_id=1, **TINY[family])
    peer = AutoModelForCausalLM.from_config(config).eval()
    for weight in peer.parameters():  # or biases would be zero, gains one, and attention nearly even
        weight.data += 0.3 * torch.randn_like(weight)
    peer.save_pretrained(folder, max_shard_size="4KB")
    (write_checkpoint("abc") / "tokenizer.json").rename(f"{folder}/tokenizer.json")
    return peer


@pytest.mark.peers
@pytest.mark.parametrize("family", TINY)
def test_a_random_checkpoint_gives_the_logits_of_transformers(project, family):
    peer, ids = write_random(family, "tiny"), np.random.default_rng(0).integers(40, size=12).tolist()
    model, expected = tlflow.load("tiny"), logits_of(peer, ids)
    np.testing.assert_allclose(model([ids])[0], expected, atol=2e-5)
    np.testing.assert_allclose(through_the_cache(model, ids, 32), expected[4:], atol=2e-5)

    factory, packed = model._trained.factory, {"ids": np.array([ids]), "positions": np.r_[:7, :5][None]}
    logits = factory.compile(PackedSpec(factory.model, 12))(model._trained.arrays | packed)["logits"][0]
    np.testing.assert_allclose(logits, np.r_[expected[:7], logits_of(peer, ids[7:])], atol=2e-5)


@pytest.mark.peers
@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_the_keys_of_transformers_4_give_the_same_model(project, family):
    write_random(family, "tiny")
    before, config = tlflow.load("tiny")._trained.factory.model, json.loads(Path("tiny/config.json").read_text())
    rope = config.pop("rope_parameters")
    config.pop("layer_types", None)
    write_json("tiny/config.json", config | {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope})
    assert tlflow.load("tiny")._trained.factory.model == before


@pytest.mark.downloads
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_a_published_checkpoint_gives_the_logits_and_the_text_of_transformers(project, name):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    peer, tokenizer = AutoModelForCausalLM.from_pretrained(name, dtype="float32"), AutoTokenizer.from_pretrained(name)
    prompt, options = "Name the days of the week, beginning with Monday and Tuesday.", []
    ids = tokenizer.encode(prompt)
    if tokenizer.chat_template:
        messages, options = [{"role": "user", "content": prompt}], ["--chat"]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    model, expected = tlflow.load(f"hf://{name}"), logits_of(peer, ids)
    np.testing.assert_allclose(model([ids])[0], expected, atol=1e-3)
    context = peer.config.max_position_embeddings
    np.testing.assert_allclose(through_the_cache(model, ids, context), expected[4:], atol=1e-3)

    answer = peer.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=24)[0, len(ids) :]
    result = project.json(
        "generate", f"hf://{name}", "--prompt", prompt, "--temperature", 0, "--max-tokens", 24, *options
    )
    assert result["text"] == tokenizer.decode(answer, skip_special_tokens=True)
