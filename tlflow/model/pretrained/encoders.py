"""Text encoders: BERT, DistilBERT and RoBERTa. A key's default is the one that transformers has."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from tlflow.base.errors import Place, TlflowError
from tlflow.data import CsvConfig, DataConfig, Preprocessing, SettingError, fetch
from tlflow.data.tables.columns import Column
from tlflow.data.tables.sentences import Sentences
from tlflow.data.text import TOKENIZER_FILE
from tlflow.data.tokenizers import marks_of
from tlflow.model.pretrained import heads, word_pieces
from tlflow.model.pretrained.blueprint import Blueprint, NewHead
from tlflow.model.pretrained.repository import Repository
from tlflow.model.pretrained.settings import Settings, read_json

ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")

_BODY = ("embeddings.", "encoder.", "transformer.", "pooler.")  # a bare model's keys lack the family's prefix
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}
_POOLING_FLAGS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean", "pooling_mode_max_tokens": "max"}


def bert(repository: Repository, data: DataConfig | None) -> Blueprint:
    args = _bert_arguments(repository.config)
    return _encoder(repository, data, "Bert", args, args["positions"], ("bert.pooler", "classifier"))


def roberta(repository: Repository, data: DataConfig | None) -> Blueprint:
    config = repository.config
    args, pad = _bert_arguments(config), config.get("pad_token_id", int, 1)
    longest = args["positions"] - pad - 1
    blueprint = _encoder(repository, data, "Roberta", args, longest, ("classifier.dense", "classifier.out_proj"), pad)
    if blueprint.args["pad"] != pad:
        raise config.error("pad_token_id", f"is {pad}, but the tokenizer pads with {blueprint.args['pad']}")
    return blueprint


def distilbert(repository: Repository, data: DataConfig | None) -> Blueprint:
    config = repository.config
    config.require("activation", *ACTIVATIONS)
    args: dict[str, Any] = {
        "vocab": config.size("vocab_size"),
        "positions": config.size("max_position_embeddings", 512),
        "width": config.size("dim"),
        "heads": config.divisor("n_heads", "dim"),
        "layers": config.size("n_layers"),
        "hidden": config.size("hidden_dim"),
        "activation": config.get("activation", str, "gelu"),
        "dropout": config.get("dropout", float, 0.1),
        "head_dropout": config.get("seq_classif_dropout", float, 0.2),
    }
    return _encoder(repository, data, "DistilBert", args, args["positions"], ("pre_classifier", "classifier"))


def _bert_arguments(config: Settings) -> dict[str, Any]:
    config.require("hidden_act", *ACTIVATIONS)
    config.require("position_embedding_type", "absolute")
    config.require("is_decoder", False)
    config.require("add_cross_attention", False)
    dropout = config.get("hidden_dropout_prob", float, 0.1)
    return {
        "vocab": config.size("vocab_size"),
        "positions": config.size("max_position_embeddings", 512),
        "types": config.size("type_vocab_size", 2),
        "width": config.size("hidden_size"),
        "heads": config.divisor("num_attention_heads", "hidden_size"),
        "layers": config.size("num_hidden_layers"),
        "hidden": config.size("intermediate_size"),
        "activation": config.get("hidden_act", str, "gelu"),
        "eps": config.get("layer_norm_eps", float, 1e-12),
        "dropout": dropout,
        "head_dropout": config.get("classifier_dropout", float, dropout),
    }


def _encoder(
    repository: Repository,
    data: DataConfig | None,
    struct: str,
    args: dict[str, Any],
    longest: int,
    head: tuple[str, str],
    usual_pad: int = 0,
) -> Blueprint:
    """`head` has the paths of the head's hidden layer and of its last."""
    config, family = repository.config, struct.lower()
    config.require("auto_map")  # the checkpoint's own code
    config.require("pruned_heads", {})
    if data and not data.target:
        raise SettingError("data.target", "must name the column that this encoder is to predict from a table's text")
    if data and (data.context or 0) > longest:
        raise SettingError("data.context", f"is {data.context}, but this model has {longest} positions")
    labels = [] if data else heads.labels(config, "ForSequenceClassification")
    context, tokenizer = _context(repository, longest), _tokenizer(repository, data)
    pad = marks_of(tokenizer).padding if tokenizer else config.get("pad_token_id", int, usual_pad)

    def rename(key: str) -> str | None:
        owner, _, name = (f"{family}.{key}" if key.startswith(_BODY) else key).rpartition(".")
        return None if name == "position_ids" else f"{owner}.{_OLD_NAMES.get(name, name)}"

    def new_head() -> NewHead:
        hidden, last = head
        paths = {rename(key) for file in repository.weights for key in file.shapes}
        name = "XLMRoberta" if config.get("model_type", str) == "xlm-roberta" else struct
        return NewHead(last, f"{name}ForSequenceClassification", None if f"{hidden}.weight" in paths else hidden)

    def preprocessing() -> Preprocessing:
        published = replace(_published(config, labels), positions=longest)
        return published.with_tokenizer(tokenizer or repository.file(TOKENIZER_FILE), context)

    if data and not tokenizer:
        raise TlflowError(f"this checkpoint has no {TOKENIZER_FILE}; set `data.tokenizer`", Place(repository.name))
    return Blueprint(
        source=f"{family}.tl",
        struct=struct,
        args=args | _pooling(repository) | {"pad": pad, "outputs": "$outputs" if data else len(labels)},
        data={"context": context, "tokenizer": str(tokenizer)} if tokenizer else {},
        preprocessing=preprocessing,
        rename=rename,
        head=new_head() if data else None,
    )


def _published(config: Settings, labels: list[str]) -> Sentences:
    """What the outputs of the checkpoint's own head mean. A lone one is a score."""
    problem = config.get("problem_type", str, "regression" if len(labels) < 2 else "single_label_classification")
    if labels and problem == "multi_label_classification":
        return Sentences(task="binary", csv=CsvConfig(), targets=[Column(label, "number") for label in labels])
    if labels and problem == "single_label_classification":
        return Sentences(task="classes", csv=CsvConfig(), classes=labels, class_counts=[0] * len(labels))
    return Sentences(task="any", csv=CsvConfig())


def _tokenizer(repository: Repository, data: DataConfig | None) -> Path | None:
    if data and data.tokenizer in ("chars", "bytes"):
        raise SettingError("data.tokenizer", f"is `{data.tokenizer}`, but a pretrained encoder needs its own tokens")
    if data and data.tokenizer:
        return fetch(data.tokenizer, TOKENIZER_FILE)
    if repository.has(TOKENIZER_FILE):
        return repository.file(TOKENIZER_FILE)
    return word_pieces.tokenizer_file(repository) if repository.has(word_pieces.VOCABULARY) else None


def _context(repository: Repository, longest: int) -> int:
    """The most tokens of a text, as sentence-transformers or the tokenizer would cut it."""
    own, tokenizer = map(repository.settings, ("sentence_bert_config.json", "tokenizer_config.json"))
    if not tokenizer.get("do_lower_case", bool, False):
        own.require("do_lower_case", False)
    for key in ("padding_side", "truncation_side"):
        tokenizer.require(key, "right")
    if "max_seq_length" in own:
        return min(longest, own.size("max_seq_length"))
    return int(min(longest, tokenizer.get("model_max_length", float, float(longest))))


def _pooling(repository: Repository) -> dict[str, Any]:
    """As the modules of sentence-transformers say. Without them it is the mean, as it is there."""
    if not repository.has("modules.json"):
        return {}
    repository.settings("config_sentence_transformers.json").require("default_prompt_name")
    path, args = repository.file("modules.json"), dict[str, Any]()
    if not isinstance(modules := read_json(path), list):
        raise TlflowError("this file must hold a JSON list", Place(str(path)))
    for module in (Settings(fields, path, f"{number}.") for number, fields in enumerate(modules)):
        match module.get("type", str).rpartition(".")[2]:
            case "Transformer":
                module.require("path", "")
            case "Pooling":
                args["pooling"] = _pooling_mode(
                    repository.settings(f"{Path(module.get('path', str)).name}/config.json")
                )
            case "Normalize":
                args["normalize"] = True
            case other:
                raise module.unsupported("type", other, "Transformer", "Pooling", "Normalize")
    return args


def _pooling_mode(pooling: Settings) -> str:
    """Older files have a flag for each mode."""
    flags = [key for key in pooling.values if key.startswith("pooling_mode_") and pooling.get(key, bool)]
    modes = pooling.several("pooling_mode", str) or [_POOLING_FLAGS.get(flag, flag) for flag in flags]
    if not modes:
        raise pooling.error("pooling_mode", "is missing")
    if len(modes) > 1 or modes[0] not in _POOLING_FLAGS.values():
        raise pooling.unsupported("pooling_mode", " and ".join(modes), *_POOLING_FLAGS.values())
    return modes[0]
