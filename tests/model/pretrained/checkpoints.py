"""A checkpoint that is small enough to write by hand: a Llama that recites the alphabet, and then ends."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

TOKENS = ["<s>", "</s>", *"abcdef"]
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.content }}{% endfor %}{% if add_generation_prompt %}b{% endif %}"
CONFIG = {
    "model_type": "llama",
    "vocab_size": 8,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 16,
    "eos_token_id": 1,
}


def alphabet_weights():
    """The layer adds nothing. After `f` comes the end token, or failing that `a`."""
    head = np.zeros((8, 8), np.float32)
    head[[2, 2, 3, 4, 5, 6, 7, 1], np.arange(8)] = 10
    head[2, 7] = 5
    weights = {"model.embed_tokens": np.eye(8), "lm_head": head, "model.norm": np.ones(8)}
    layer = {"input_layernorm": np.ones(8), "post_attention_layernorm": np.ones(8)}
    layer |= {f"self_attn.{name}_proj": np.zeros((rows, 8)) for name, rows in zip("qkvo", (8, 4, 4, 8))}
    layer |= {f"mlp.{name}_proj": np.zeros((8, 8)) for name in ("gate", "up", "down")}
    weights |= {f"model.layers.0.{name}": x for name, x in layer.items()}
    return {f"{name}.weight": x.astype(np.float32) for name, x in weights.items()}


def write_json(path, value):
    Path(path).write_text(json.dumps(value))


def write_checkpoint(folder="abc", shards=1, **settings):
    folder, weights = Path(folder), alphabet_weights()
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", CONFIG | settings)
    write_json(folder / "tokenizer.json", _tokenizer())
    write_json(folder / "tokenizer_config.json", {"bos_token": "<s>", "chat_template": TEMPLATE})
    if shards == 1:
        save_file(weights, folder / "model.safetensors")
        return folder
    files = {key: f"model-{number % shards}.safetensors" for number, key in enumerate(weights)}
    for name in set(files.values()):
        save_file({key: x for key, x in weights.items() if files[key] == name}, folder / name)
    write_json(folder / "model.safetensors.index.json", {"weight_map": files})
    return folder


def _tokenizer():
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    opened = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "version": "1.0",
        "added_tokens": [{"id": number, "content": TOKENS[number], **flags} for number in (0, 1)],
        "post_processor": {
            "type": "TemplateProcessing",
            "single": opened,
            "pair": [*opened, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": {token: number for number, token in enumerate(TOKENS)}, "merges": []},
    }
