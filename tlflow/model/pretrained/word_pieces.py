"""A `tokenizer.json` for the older BERT checkpoints, which have only a list of their word pieces."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from tlflow.base.errors import Place, TlflowError
from tlflow.compiler import cache_folder
from tlflow.data.cache import build_folder, digest_of, file_digest, reading
from tlflow.data.text import TOKENIZER_FILE
from tlflow.model.pretrained.repository import Repository

VOCABULARY = "vocab.txt"

_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def tokenizer_file(repository: Repository) -> Path:
    """It is written into the cache, once."""
    settings, vocabulary = repository.settings("tokenizer_config.json"), repository.file(VOCABULARY)
    classes = (f"{family}Tokenizer{speed}" for family in ("Bert", "DistilBert") for speed in ("", "Fast"))
    settings.require("tokenizer_class", *classes)
    settings.require("do_basic_tokenize", True)
    settings.require("never_split", [])
    if repository.settings("added_tokens.json").values:
        raise TlflowError(f"added tokens need a {TOKENIZER_FILE}, which transformers can save", Place(repository.name))
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": settings.get("tokenize_chinese_chars", bool, True),
        "strip_accents": settings.get("strip_accents", bool) if "strip_accents" in settings else None,
        "lowercase": settings.get("do_lower_case", bool, True),
    }
    file = cache_folder() / "downloads" / digest_of([file_digest(vocabulary), normalizer]) / TOKENIZER_FILE

    def fill(scratch: Path) -> None:
        (scratch / file.name).write_text(json.dumps(_tokenizer(vocabulary, normalizer)), encoding="utf-8")

    if not file.is_file():
        build_folder(file.parent, fill, is_whole=file.is_file)
    return file


def _tokenizer(vocabulary: Path, normalizer: dict[str, Any]) -> dict[str, Any]:
    with reading(vocabulary, ValueError), vocabulary.open(encoding="utf-8-sig") as lines:
        ids = {line.rstrip("\n"): number for number, line in enumerate(lines)}
    if missing := [token for token in _SPECIAL if token not in ids]:
        raise TlflowError(f"this vocabulary has no {missing[0]}", Place(str(vocabulary)))
    exact = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    pieces = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100, "vocab": ids}
    return {
        "version": "1.0",
        "added_tokens": [{"id": ids[token], "content": token, "special": True, **exact} for token in _SPECIAL],
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", **pieces},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", ids["[CLS]"]], "sep": ["[SEP]", ids["[SEP]"]]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }
