"""A tiny chat model with random weights, in the files that the Hugging Face Hub would have for it."""

import json
from pathlib import Path

import numpy as np
import yaml
from safetensors.numpy import save_file

TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MERGES = [["Ġ", "t"], ["h", "e"], ["Ġt", "he"], ["e", "s"]]
VOCAB = len(SPECIAL) + 256 + len(MERGES)
SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
ANSWERS = {"red?": "the rose", "blue?": "the sea", "green?": "leaves", "white?": "snow"}


def conversation(*texts):
    return [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]


def write_lines(path, lines):
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return str(path)


def write_tokenizer(folder, template=TEMPLATE, opens=False):
    """GPT-2's kind, with a token for each byte. If it `opens`, it puts a special token before a text."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [*map(chr, printable), *(chr(256 + number) for number in range(256 - len(printable)))]
    tokens = [*SPECIAL, *alphabet, *map("".join, MERGES)]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    pieces = [{"SpecialToken": {"id": SPECIAL[0], "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    marks = {SPECIAL[0]: {"id": SPECIAL[0], "ids": [0], "tokens": SPECIAL[:1]}}
    pair = [*pieces, {"Sequence": {"id": "B", "type_id": 0}}]
    opening = {"type": "TemplateProcessing", "single": pieces, "pair": pair, "special_tokens": marks}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": number, "content": text, **flags} for number, text in enumerate(SPECIAL)],
        "pre_tokenizer": byte_level,
        "post_processor": opening if opens else None,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {text: number for number, text in enumerate(tokens)}, "merges": MERGES},
    }
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": template}
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "tokenizer.json").write_text(json.dumps(tokenizer))
    Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))
    return str(Path(folder, "tokenizer.json"))


def write_llama(folder="base"):
    write_tokenizer(folder)
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "tie_word_embeddings": True, **SIZES}
    Path(folder, "config.json").write_text(json.dumps(config | {"dtype": "bfloat16"}))
    layer = {
        "input_layernorm": [32],
        "post_attention_layernorm": [32],
        **{f"self_attn.{name}_proj": [rows, 32] for name, rows in {"q": 32, "k": 16, "v": 16, "o": 32}.items()},
        **{"mlp.gate_proj": [64, 32], "mlp.up_proj": [64, 32], "mlp.down_proj": [32, 64]},
    }
    shapes = {"embed_tokens": [VOCAB, 32], "norm": [32], **{f"layers.0.{name}": x for name, x in layer.items()}}
    rng = np.random.default_rng(0)
    weights = {
        f"model.{name}.weight": rng.normal(len(shape) == 1, 0.3, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    save_file(weights, Path(folder, "model.safetensors"), {"format": "pt"})
    return weights


def configure_chat(steps=3):
    """Tunes the model in `base` on `ANSWERS`, which pack into two rows."""
    write_lines("chat.jsonl", [{"messages": conversation(*pair)} for pair in ANSWERS.items()])
    config = {
        "model": {"pretrained": "base", "lora": {"rank": 4, "alpha": 6}},
        "data": {"train": "chat.jsonl", "context": 72},
        "optimizer": {"name": "adamw", "lr": 0.02, "weight_decay": 0.01},
        "train": {"steps": steps, "batch_size": 2, "log_every": 1},
    }
    Path("c.yaml").write_text(yaml.safe_dump(config))
