"""Times MiniLM's embeddings of sentences of mixed length, beside ONNX Runtime: python benchmarks/embeddings.py

Each side starts from the texts with its model loaded, sorts them by length, and takes 32 at a time on every core that
the process may use. Each round shuffles the texts, so that tlflow cannot take their tokens from its cache.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from tlflow.data.tokenizers import FileTokenizer
from tlflow.infer.predict import Predictions
from tlflow.infer.published import Published
from tlflow.infer.trained import TrainedModel

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
AS_ONNX = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
WORDS = Path(__file__).parents[1] / "LICENSE"
BATCH = 32


def sentences(count, rng):
    """Random words, in lengths with a long tail: half have under 16, and a few over 100."""
    words = WORDS.read_text(encoding="utf-8").split()
    return [" ".join(rng.choice(words, length)) for length in rng.lognormal(2.75, 0.7, count).clip(2, 150).astype(int)]


def in_tlflow(folder):
    model = TrainedModel(Published(f"hf://{MODEL}"))

    def embed(texts):
        (file := folder / "texts.txt").write_text("\n".join(texts), encoding="utf-8")
        return Predictions(model, str(file), "embed").arrays()["output"]

    return embed


def in_onnx_runtime():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(hf_hub_download(*AS_ONNX), options)
    tokenizer = FileTokenizer(Path(hf_hub_download(MODEL, "tokenizer.json")))
    marks = tokenizer.marks()

    def embed(texts):
        rows = [[marks.first, *tokenizer.encode(text)[:254], marks.last] for text in texts]
        order = np.argsort([len(row) for row in rows], kind="stable")
        embeddings = np.empty((len(rows), 384), np.float32)
        for batch in np.split(order, range(BATCH, len(order), BATCH)):
            ids = np.zeros((len(batch), len(rows[batch[-1]])), np.int64)
            for padded, row in zip(ids, batch):
                padded[: len(rows[row])] = rows[row]
            keep = (ids != 0).astype(np.int64)
            [states] = session.run(None, {"input_ids": ids, "attention_mask": keep, "token_type_ids": 0 * ids})
            sums = (keep[:, None].astype(np.float32) @ states)[:, 0]
            embeddings[batch] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return embeddings

    return embed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rng = np.random.default_rng()
    texts = sentences(options.sentences, np.random.default_rng(0))
    with tempfile.TemporaryDirectory() as folder:
        sides = {"tlflow": in_tlflow(Path(folder)), "ONNX Runtime": in_onnx_runtime()}
        ours, theirs = (embed(texts[:BATCH]) for embed in sides.values())
        print(f"largest difference  {np.abs(ours - theirs).max():.1e}")
        seconds = {name: [] for name in sides}
        for _ in range(options.rounds):
            rng.shuffle(texts)
            for name, embed in sides.items():
                start = time.perf_counter()
                embed(texts)
                seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{name:<18}  {median:.2f} s, {len(texts) / median:,.0f} sentences a second")
    print(f"speed-up            {medians['ONNX Runtime'] / medians['tlflow']:.2f}")


if __name__ == "__main__":
    main()
