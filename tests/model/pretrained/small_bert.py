"""A BERT with random weights, under the oldest names, and with only a list of its word pieces."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WORDS = ["good", "bad", "the", "film", "was", "very"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "##s"]
CONFIG = {
    "model_type": "bert",
    "vocab_size": len(PIECES),
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 12,
    "hidden_dropout_prob": 0,
}


def write_files(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(content if isinstance(content, str) else json.dumps(content))


def pooling_files(mode, *further):
    """As sentence-transformers writes them."""
    kinds = {"Transformer": "", "Pooling": "1_Pooling"} | {kind: f"2_{kind}" for kind in further}
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in kinds.items()]
    return {"modules.json": modules, "1_Pooling/config.json": {f"pooling_mode_{mode}": True}}


def write_bert(folder="bert", **settings):
    write_files(folder, {"config.json": CONFIG | settings, "vocab.txt": "\n".join(PIECES)})
    rows = {"word": len(PIECES), "position": 12, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (count, 8) for name, count in rows.items()}
    projections = [f"attention.self.{name}" for name in ("query", "key", "value")]
    for name in (*projections, "attention.output.dense", "intermediate.dense", "output.dense"):
        shapes |= {f"encoder.layer.0.{name}.weight": (8, 8), f"encoder.layer.0.{name}.bias": (8,)}
    rng = np.random.default_rng(0)
    weights = {key: rng.standard_normal(shape, np.float32) / 3 for key, shape in shapes.items()}
    for part in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        weights[f"{part}.LayerNorm.gamma"] = np.ones(8, np.float32)
        weights[f"{part}.LayerNorm.beta"] = np.zeros(8, np.float32)
    save_file(weights, Path(folder, "model.safetensors"))
    return folder
