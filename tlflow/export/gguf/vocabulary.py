"""A `tokenizer.json` as GGUF has it. That holds tokens and merges, and only names the way to split words."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import gguf

from tlflow.base.errors import Place, TlflowError
from tlflow.data.cache import reading
from tlflow.data.text import TOKENIZER_FILE
from tlflow.data.tokenizers import FileTokenizer
from tlflow.model.pretrained.repository import Repository
from tlflow.model.pretrained.settings import read_json

_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_SIGNS_AND_SPACES = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = f"{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*|"

# llama.cpp's name for each sequence of steps that splits a text into words.
_SPLITTERS = {
    ("ByteLevel",): "gpt-2",
    ("each digit", "ByteLevel"): "smollm",
    (_CONTRACTIONS + r"\p{N}{1,3}" + _SIGNS_AND_SPACES,): "llama-bpe",
    (_CONTRACTIONS + r"\p{N}" + _SIGNS_AND_SPACES,): "qwen2",
    (_CASED_WORDS + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",): "tekken",
}


def add_vocabulary(writer: gguf.GGUFWriter, repository: Repository, size: int) -> None:
    """`size` is the length of the token table, which may have rows to spare."""
    path = repository.file(TOKENIZER_FILE)
    opening, tokenizer = FileTokenizer(path).opening, read_json(path)  # the first has the library check the file
    model = tokenizer["model"]
    is_sentencepiece = bool(model.get("byte_fallback"))
    splitter = "default" if is_sentencepiece else _SPLITTERS.get(_splitting_steps(tokenizer.get("pre_tokenizer")))
    if model.get("type", "BPE") != "BPE" or "merges" not in model or splitter is None:
        notes = ["write `--format hf`, and try llama.cpp's own convert_hf_to_gguf.py on that"]
        raise TlflowError("tlflow does not know llama.cpp's name for this kind of tokenizer", Place(str(path)), notes)
    tokens, kinds = _tokens(tokenizer, size, is_sentencepiece)
    writer.add_tokenizer_model("llama" if is_sentencepiece else "gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    if is_sentencepiece:
        writer.add_token_scores(_scores(tokens, model["merges"]))
        writer.add_add_space_prefix(_opens_with_a_space(tokenizer))
    with reading(repository.folder, ValueError, TypeError, AttributeError, what="the tokenizer's settings"):
        special = gguf.SpecialVocab(repository.folder, load_merges=not is_sentencepiece, n_vocab=size)
    special.add_special_token["bos"] = bool(opening)
    if opening:
        special.special_token_ids["bos"] = opening[0]
    special.add_to_gguf(writer, quiet=True)


def _splitting_steps(step: Mapping[str, Any] | None) -> tuple[str, ...]:
    match step:
        case {"type": "Sequence", "pretokenizers": steps}:
            return tuple(name for inner in steps for name in _splitting_steps(inner))
        case {"type": "ByteLevel", "add_prefix_space": False, **others}:
            return ("ByteLevel",) if others.get("use_regex", True) else ()
        case {"type": "Digits", "individual_digits": True}:
            return ("each digit",)
        case {"type": "Split", "pattern": {"Regex": str(pattern)}}:
            return (pattern,)
    return ("unknown",)


def _tokens(tokenizer: Mapping[str, Any], size: int, has_bytes: bool) -> tuple[list[str], list[int]]:
    kind, model = gguf.TokenType, tokenizer["model"]
    known = {
        number: (text, kind.BYTE if has_bytes and _BYTE.fullmatch(text) else kind.NORMAL)
        for text, number in model["vocab"].items()
    }
    for added in tokenizer.get("added_tokens", ()):
        known[added["id"]] = added["content"], kind.CONTROL if added["special"] else kind.USER_DEFINED
    pairs = [known.get(number, (f"[PAD{number}]", kind.UNUSED)) for number in range(size)]
    return [text for text, _ in pairs], [int(found) for _, found in pairs]


def _scores(tokens: Sequence[str], merges: Sequence[str | Sequence[str]]) -> list[float]:
    """SentencePiece makes the token with the highest score first, so the scores follow from the order of the merges."""
    ranks: dict[str, int] = {}
    for rank, merge in enumerate(merges):
        ranks.setdefault(merge.replace(" ", "", 1) if isinstance(merge, str) else "".join(merge), rank)
    return [-float(ranks.get(token, len(merges))) for token in tokens]


def _opens_with_a_space(tokenizer: Mapping[str, Any]) -> bool:
    """Older files say so in their normaliser, and newer ones in their splitter."""
    splitter, normaliser = tokenizer.get("pre_tokenizer") or {}, tokenizer.get("normalizer") or {}
    if splitter.get("type") == "Metaspace":
        return splitter.get("prepend_scheme") != "never" and splitter.get("add_prefix_space") is not False
    return any(step.get("type") == "Prepend" for step in normaliser.get("normalizers", [normaliser]))
