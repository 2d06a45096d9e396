import os
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.models.helpers import CONFIGS, forward, trained
from tlflow.base.errors import TlflowError
from tlflow.infer.generate import Decoder, Sampling

BIGRAM = Path(__file__).with_name("bigram.tl")
LINE = "one two three four five six seven\n"


def compiled_libraries():
    return {path for path in Path(os.environ["TLFLOW_CACHE"]).rglob("*") if path.suffix in (".so", ".dylib", ".o")}


def bigram(project, text, *settings, source=BIGRAM):
    Path("a.txt").write_text(text, encoding="utf-8")
    model = {"source": str(source), "args": {"vocab": "$vocab"}}
    data = {"train": "a.txt", "context": 4}
    project.configure(None, model=model, data=data, optimizer={"lr": 0.3}, train={"steps": 100, "batch_size": 8})
    project.train(*settings)


def test_a_gpt_recites_past_its_context_through_a_cache_that_equals_forward(project, monkeypatch, tmp_path):
    monkeypatch.setenv("TLFLOW_CACHE", str(tmp_path / "cache"))  # other tests fill the shared one meanwhile
    Path("a.txt").write_text(LINE * 60)
    small = ["model.args={width: 32, heads: 2, layers: 2}", "data.context=16", "optimizer.lr=1e-2", "train.steps=200"]
    model = trained(project.json("train", CONFIGS / "gpt.yaml", "data.train=a.txt", *small)["run"])

    def recite(prompt, count):
        return project.ok("generate", "--prompt", prompt, "--max-tokens", count, "--temperature", 0).out

    assert recite("one", 3 * len(LINE) - 3) == 3 * LINE + "\n"
    libraries = compiled_libraries()
    assert recite(LINE + "one two", 11) == LINE + "one two three four\n"
    assert recite("x", 6) == "x seven\n"
    assert libraries and compiled_libraries() == libraries

    ids = np.random.default_rng(0).integers(model.run.preprocessing.vocab, size=16).tolist()
    expected, decoder = forward(model, np.array([ids]))[0], Decoder(model, context=16)
    assert decoder.has_cache
    for known, length in [(0, 5), (5, 6), (6, 7), (7, 15), (15, 16), (0, 1), (1, 3)]:
        assert np.allclose(decoder.logits(ids[:length], known), expected[length - 1], atol=1e-4)


def test_a_model_without_a_cache_spells_characters_of_several_bytes(project, monkeypatch):
    bigram(project, "aé€\x1b😀\n" * 40, "data.tokenizer=bytes")
    command = ["generate", "--prompt", "a", "--temperature", 0, "--max-tokens"]
    assert project.ok(*command, 14).out == "aé€\x1b😀\naé\n"
    assert project.ok(*command, 3).out == "aé\ufffd\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert project.ok(*command, 11).out == "aé€\\x1b😀\n\n"


def test_a_seed_fixes_the_text_and_mistakes_are_named(project):
    bigram(project, LINE * 20)
    first, again, other = (project.ok("generate", "--seed", seed).out for seed in (1, 1, 2))
    assert first == again != other and len(first) == 202
    assert "'?' is not in the training text" in project.refusal("generate", "--prompt", "one?")
    assert "the prompt must hold a token" in project.refusal("generate", "--prompt", "")
    assert "tlflow generate" in project.refusal("predict", "--data", "a.txt")
    for option, value in [("--temperature", "nan"), ("--temperature", -1), ("--top-p", 1.5), ("--max-tokens", -1)]:
        assert project("generate", option, value).code == 2
    project.lin([1])
    assert "not a language model" in project.refusal("generate", project.train()["run"])


@pytest.mark.parametrize(
    ("decode", "message"),
    [
        ("(self, ids: Tensor) -> Tensor { ids }", "`decode` must take (self, ids, start, cache)"),
        ("(self, ids: Tensor, at: i64, seen: Vec<Tensor>) -> Tensor { self.forward(ids) }", "return [B, vocabulary]"),
        (
            "(self, ids: Tensor, at: i64, seen: Vec<Tensor>) -> Tensor { seen.push(ids); self.forward(ids).sum(1) }",
            "must leave the cache's tensors in the shapes",
        ),
    ],
)
def test_a_faulty_decode_is_named_at_its_line(project, decode, message):
    methods = f"fn new_cache(self, batch: i64) -> Vec<Tensor> {{ Vec::new() }}\nfn decode{decode}"
    Path("faulty.tl").write_text(f"{BIGRAM.read_text()}impl Bigram {{ {methods} }}")
    bigram(project, LINE, "train.steps=0", source="faulty.tl")
    refusal = project.refusal("generate")
    assert "faulty.tl:16" in refusal and message in refusal


@pytest.mark.parametrize(
    ("sampling", "shares"),
    [
        (Sampling(), [0.1, 0.6, 0, 0.3]),
        (Sampling(temperature=0.5), [1 / 46, 36 / 46, 0, 9 / 46]),
        (Sampling(temperature=1e-320), [0, 1, 0, 0]),
        (Sampling(top_p=0.7), [0, 2 / 3, 0, 1 / 3]),
        (Sampling(top_k=2), [0, 2 / 3, 0, 1 / 3]),
        (Sampling(top_p=0), [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_in_proportion(sampling, shares):
    logits, random = np.float32([np.log(0.1), np.log(0.6), -np.inf, np.log(0.3)]) + 500, np.random.default_rng(0)
    drawn = Counter(sampling.choose(logits, random) for _ in range(3000))
    assert set(drawn) == set(np.flatnonzero(shares))
    assert np.allclose([drawn[token] / 3000 for token in range(4)], shares, atol=0.025)


def test_a_nan_logit_is_never_drawn_from():
    with pytest.raises(TlflowError, match="largest logit is nan"):
        Sampling().choose(np.float32([1, np.nan]), np.random.default_rng(0))
