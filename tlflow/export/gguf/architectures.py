"""Each family of language models as llama.cpp knows it: its settings, and the names and layouts of its tensors."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gguf
import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.infer.trained import TrainedModel
from tlflow.model.pretrained.repository import Repository


class Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]
    values: Callable[[], Array]


class Architecture(ABC):
    def __init__(self, kind: gguf.MODEL_ARCH, args: Mapping[str, Any]) -> None:
        """`args` are those of the TL model's `new`."""
        self.name, self._args = gguf.MODEL_ARCH_NAMES[kind], args
        self._names = gguf.get_tensor_name_map(kind, args["layers"])

    def describe(self, writer: gguf.GGUFWriter) -> None:
        args = self._args
        # llama.cpp slides no window for these families, so it computes the same model only within one.
        writer.add_context_length(min([args["context"], *filter(None, args.get("windows", ()))]))
        writer.add_embedding_length(args["width"])
        writer.add_block_count(args["layers"])
        writer.add_head_count(args["heads"])

    def entries(self, model: TrainedModel) -> list[Entry]:
        """A tied head is left out, and llama.cpp then uses the token table."""
        entries = []
        for path, tensor in model.manifest.tensors.items():
            if (name := self._names.get_name(path, try_suffixes=(".weight", ".bias"))) is None:
                raise TlflowError(f"llama.cpp's `{self.name}` has no tensor like `{path}`")
            entries.append(self._laid_out(Entry(name, tuple(tensor.shape), functools.partial(model.tensor, path))))
        return entries

    @abstractmethod
    def _laid_out(self, entry: Entry) -> Entry: ...


class _Gpt2(Architecture):
    def describe(self, writer: gguf.GGUFWriter) -> None:
        super().describe(writer)
        writer.add_feed_forward_length(4 * self._args["width"])
        writer.add_layer_norm_eps(1e-5)

    def _laid_out(self, entry: Entry) -> Entry:
        """GPT-2 keeps the matrices of its blocks as `[inputs, outputs]`."""
        if not entry.name.startswith("blk."):
            return entry
        return Entry(entry.name, entry.shape[::-1], lambda: entry.values().T)


class _Qwen(Architecture):
    def describe(self, writer: gguf.GGUFWriter) -> None:
        super().describe(writer)
        args = self._args
        writer.add_feed_forward_length(args["hidden"])
        writer.add_head_count_kv(args["kv_heads"])
        writer.add_key_length(args["head_width"])
        writer.add_value_length(args["head_width"])
        writer.add_layer_norm_rms_eps(args["eps"])
        writer.add_rope_dimension_count(args["head_width"])
        writer.add_rope_freq_base(args["rope_theta"])
        if "rope_scaling" in args and self.name != "llama":
            raise TlflowError(f"llama.cpp's `{self.name}` has no form for this model's scaled RoPE")

    def _laid_out(self, entry: Entry) -> Entry:
        return entry


class _Llama(_Qwen):
    def entries(self, model: TrainedModel) -> list[Entry]:
        entries = super().entries(model)
        if "rope_scaling" in self._args:
            entries.append(Entry("rope_freqs.weight", (self._args["head_width"] // 2,), self._frequency_divisors))
        return entries

    def _frequency_divisors(self) -> Array:
        """Llama 3's scaling, as `Rope` in `llama.tl` has it."""
        factor, low, high, context = self._args["rope_scaling"]
        width = self._args["head_width"]
        turns = self._args["rope_theta"] ** -(np.arange(0, width, 2) / width) * context / (2 * np.pi)
        kept = np.clip((turns - low) / (high - low), 0, 1)
        return np.asarray(1 / (kept + (1 - kept) / factor))

    def _laid_out(self, entry: Entry) -> Entry:
        """Here llama.cpp rotates neighbours, where transformers pairs a head's first half with its second."""
        if entry.name.split(".")[-2] not in ("attn_q", "attn_k"):
            return entry
        rows = np.arange(entry.shape[0]).reshape(-1, 2, self._args["head_width"] // 2).swapaxes(1, 2).ravel()
        return entry._replace(values=lambda: entry.values()[rows])


# By the `model_type` of config.json.
_FAMILIES: dict[str, tuple[type[Architecture], gguf.MODEL_ARCH]] = {
    "gpt2": (_Gpt2, gguf.MODEL_ARCH.GPT2),
    "llama": (_Llama, gguf.MODEL_ARCH.LLAMA),
    "mistral": (_Llama, gguf.MODEL_ARCH.LLAMA),
    "qwen2": (_Qwen, gguf.MODEL_ARCH.QWEN2),
    "qwen3": (_Qwen, gguf.MODEL_ARCH.QWEN3),
}


def architecture_of(repository: Repository, args: Mapping[str, Any]) -> Architecture:
    if (family := repository.config.get("model_type", str, "")) not in _FAMILIES:
        message = f"`--format gguf` writes only language models: {', '.join(_FAMILIES)}"
        raise TlflowError(message, Place(repository.name))
    layout, kind = _FAMILIES[family]
    return layout(kind, args)
