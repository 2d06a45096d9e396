"""Language models: Llama, Mistral, Qwen2, Qwen3 and GPT-2. A key's default is the one that transformers has."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from tlflow.data import DataConfig, Preprocessing
from tlflow.data.cache import file_digest
from tlflow.data.text import TOKENIZER_FILE, Text
from tlflow.model.pretrained.blueprint import Blueprint
from tlflow.model.pretrained.repository import Repository
from tlflow.model.pretrained.settings import Settings

_TRAINING_CONTEXT = 512
_LAYER_TYPES = ("full_attention", "sliding_attention")
_LLAMA3_SCALING = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
_GPT2_MASK = re.compile(r".*\.attn\.(masked_)?bias")


def llama(repository: Repository, _: DataConfig | None) -> Blueprint:
    config = repository.config
    bias = config.get("attention_bias", bool, False)
    return _llama(repository, "Llama", qkv_bias=bias, output_bias=bias, mlp_bias=config.get("mlp_bias", bool, False))


def mistral(repository: Repository, _: DataConfig | None) -> Blueprint:
    config = repository.config
    config.require("layer_types")
    return _llama(repository, "Mistral", [_window(config)] * config.size("num_hidden_layers"))


def qwen2(repository: Repository, _: DataConfig | None) -> Blueprint:
    return _llama(repository, "Qwen2", _qwen_windows(repository.config), qkv_bias=True)


def qwen3(repository: Repository, _: DataConfig | None) -> Blueprint:
    config = repository.config
    bias, head_width = config.get("attention_bias", bool, False), config.size("head_dim", 128)
    windows = _qwen_windows(config)
    return _llama(repository, "Qwen3", windows, head_width=head_width, qkv_bias=bias, output_bias=bias, qk_norm=True)


def _llama(repository: Repository, name: str, windows: Sequence[int] = (), **own: Any) -> Blueprint:
    config = repository.config
    config.require("architectures", [f"{name}ForCausalLM"])
    config.require("hidden_act", "silu", "swish")
    config.require("rope_interleaved", False)
    config.require("is_causal", True)
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    if heads % (kv_heads := config.size("num_key_value_heads", heads)):
        raise config.error("num_key_value_heads", f"must divide the {heads} heads")
    args = {
        "vocab": config.size("vocab_size"),
        "context": config.size("max_position_embeddings"),
        "width": width,
        "hidden": config.size("intermediate_size"),
        "layers": config.size("num_hidden_layers"),
        "heads": heads,
        "kv_heads": kv_heads,
        "head_width": config.size("head_dim", width // heads),
        "eps": config.get("rms_norm_eps", float, 1e-6),
        "tied": config.get("tie_word_embeddings", bool, False),
        **_rotation(config),
        **({"windows": tuple(windows)} if any(windows) else {}),
        **own,
    }
    return _language_model(repository, "llama.tl", "Llama", args, lambda key: None if "rotary_emb" in key else key)


def _rotation(config: Settings) -> dict[str, Any]:
    """transformers 5 has moved `rope_theta` and `rope_scaling` into `rope_parameters`."""
    rope = config.section("rope_scaling" if "rope_scaling" in config else "rope_parameters")
    for settings in (config, rope):
        settings.require("partial_rotary_factor", 1)
    for key in ("rope_type", "type"):
        rope.require(key, "default", "llama3")
    for key in _LAYER_TYPES:
        rope.require(key)
    args: dict[str, Any] = {"rope_theta": rope.get("rope_theta", float, config.get("rope_theta", float, 10000.0))}
    if rope.get("rope_type", str, rope.get("type", str, "default")) == "llama3":
        args["rope_scaling"] = tuple(rope.get(key, float) for key in _LLAMA3_SCALING)
    return args


def _window(config: Settings) -> int:
    """Null means no window, which is 0 here, but a key that is left out has a default."""
    return 0 if "sliding_window" in config.nulls else config.size("sliding_window", 4096)


def _qwen_windows(config: Settings) -> list[int]:
    """The sliding window of each layer, or 0."""
    if not config.get("use_sliding_window", bool, False):
        return []
    window, layers = _window(config), config.size("num_hidden_layers")
    if not (types := config.several("layer_types", str)):
        return [window if layer >= config.get("max_window_layers", int, 28) else 0 for layer in range(layers)]
    if unknown := [name for name in types if name not in _LAYER_TYPES]:
        raise config.unsupported("layer_types", unknown[0], *_LAYER_TYPES)
    if len(types) != layers:
        raise config.error("layer_types", f"must name each of the {layers} layers")
    return [window if name == "sliding_attention" else 0 for name in types]


def gpt2(repository: Repository, _: DataConfig | None) -> Blueprint:
    config = repository.config
    width = config.size("n_embd")
    config.require("architectures", ["GPT2LMHeadModel"], ["GPT2Model"])
    config.require("activation_function", "gelu_new", "gelu_pytorch_tanh", "gelu_fast")
    config.require("n_inner", 4 * width)
    config.require("layer_norm_epsilon", 1e-5)
    config.require("scale_attn_weights", True)
    config.require("scale_attn_by_inverse_layer_idx", False)
    config.require("add_cross_attention", False)
    config.require("tie_word_embeddings", True)
    args = {
        "vocab": config.size("vocab_size"),
        "context": config.size("n_positions"),
        "width": width,
        "heads": config.size("n_head"),
        "layers": config.size("n_layer"),
    }
    return _language_model(repository, "gpt2.tl", "Gpt2", args, _gpt2_path)


def _gpt2_path(key: str) -> str | None:
    """The oldest files lack the prefix, and store each layer's causal mask."""
    if key == "lm_head.weight" or _GPT2_MASK.fullmatch(key):
        return None
    return "transformer." + key.removeprefix("transformer.")


def _language_model(
    repository: Repository, source: str, struct: str, args: dict[str, Any], rename: Callable[[str], str | None]
) -> Blueprint:
    def preprocessing() -> Preprocessing:
        file = repository.file(TOKENIZER_FILE)
        sizes = {name: args[name] for name in ("context", "vocab")}
        return Text(task="classes", tokens="file", file=file, file_digest=file_digest(file), **sizes)

    data: dict[str, Any] = {"context": min(_TRAINING_CONTEXT, args["context"])}
    if repository.has(TOKENIZER_FILE):
        data["tokenizer"] = str(repository.file(TOKENIZER_FILE))
    return Blueprint(
        source=source, struct=struct, args=args, data=data, preprocessing=preprocessing, batch_size=2, rename=rename
    )
