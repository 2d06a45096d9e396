"""`--format hf`, `peft` and `gguf`, and `--merge`. llama.cpp is used if its programs are on PATH."""

import json
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file

import tlflow
from tests.chat_model import SIZES, SPECIAL, VOCAB, configure_chat, write_llama, write_tokenizer
from tlflow.export.gguf.vocabulary import _SPLITTERS

IDS = np.random.default_rng(0).integers(3, VOCAB, (1, 12))
SCALED = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
FAMILIES = {
    "llama": {
        "head_dim": 16,
        "attention_bias": True,
        "rope_parameters": {"rope_type": "llama3", "rope_theta": 50.0, **SCALED},
    },
    "mistral": {"sliding_window": 100, "tie_word_embeddings": True},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 16},
    "gpt2": {},
}


@pytest.fixture
def run(project):
    write_llama()
    configure_chat()
    return project.train()["run"]


def test_merged_weights_give_the_tuned_logits(project, run):
    tuned = tlflow.load(run)(IDS)
    assert np.abs(tuned - tlflow.load("base")(IDS)).max() > 0.1
    assert project.json("export", "--format", "hf")["output"] == "runs/c/hf"
    assert np.allclose(tlflow.load("runs/c/hf")(IDS), tuned, atol=1e-4)
    assert json.loads(Path("runs/c/hf/config.json").read_text())["dtype"] == "float32"
    assert Path("runs/c/hf/tokenizer_config.json").read_bytes() == Path("base/tokenizer_config.json").read_bytes()

    merged, published = project.weights("--merge"), load_file("runs/c/hf/model.safetensors")
    assert merged.keys() == {*published, "lm_head.weight"}
    assert all(np.array_equal(merged[name], tensor) for name, tensor in published.items())

    project.ok("export", "--format", "peft")
    adapters = {f"base_model.model.{name}": x for name, x in project.weights().items() if ".lora_" in name}
    np.testing.assert_equal(load_file("runs/c/peft/adapter_model.safetensors"), adapters)


@pytest.mark.parametrize(
    ("dtype", "table", "error"), [("f16", "F16", 1e-3), ("Q8_0", "Q8_0", 0.01), ("q4_0", "Q8_0", 0.2)]
)
def test_a_gguf_file_holds_the_merged_weights(project, run, dtype, table, error):
    project.ok("export", "-o", "m.gguf", "--dtype", dtype)
    file = gguf.GGUFReader("m.gguf")
    tensors = {tensor.name: tensor for tensor in file.tensors}
    kinds = [tensors[f"{name}.weight"].tensor_type.name for name in ("blk.0.ffn_up", "token_embd", "output_norm")]
    assert kinds == [dtype.upper(), table, "F32"] and "output.weight" not in tensors
    up, expected = tensors["blk.0.ffn_up.weight"], project.weights("--merge")["model.layers.0.mlp.up_proj.weight"]
    assert np.abs(gguf.dequantize(up.data, up.tensor_type) - expected).max() < error
    assert [file.fields[f"tokenizer.ggml.{key}"].contents() for key in ("pre", "eos_token_id")] == ["gpt-2", 2]


def test_what_a_format_cannot_hold_is_refused(project, run):
    assert "holds the weights that this model started from" in project.refusal("export", "--format", "hf", "-o", "base")
    assert "holds another model's config.json" in project.refusal("export", "--format", "peft", "-o", "base")
    assert "needs a run with `model.lora`" in project.refusal("export", "base", "--format", "peft", "-o", "out")
    for flags in (["--format", "peft", "--merge"], ["--format", "hf", "--dtype", "q4_0"], ["base", "--merge"]):
        assert project("export", *flags).code == 2
    tokenizer = json.loads(Path("base/tokenizer.json").read_text())
    Path("base/tokenizer.json").write_text(json.dumps(tokenizer | {"pre_tokenizer": {"type": "Whitespace"}}))
    assert "this kind of tokenizer" in project.refusal("export", "base", "-o", "m.gguf")
    assert "`data.tokenizer` departs from the published model" in project.refusal("export", "--format", "gguf")
    assert not Path("m.gguf").exists()
    project.lin([1, 2])
    assert "started from `model.pretrained`" in project.refusal("export", project.train()["run"], "--format", "hf")


@pytest.mark.slow
def test_an_onnx_file_computes_the_same_merged_or_not(project, run):
    import onnxruntime

    for flags in ([], ["--merge"]):
        project.ok("export", "-o", "m.onnx", *flags)
        session = onnxruntime.InferenceSession("m.onnx")
        assert np.allclose(session.run(None, {session.get_inputs()[0].name: IDS})[0], tlflow.load(run)(IDS), atol=1e-4)
        assert (b"lora_A" in Path("m.onnx").read_bytes()) == (not flags)


def tuned(project, family, *settings):
    """A random model of the family in `base`, and a run that has tuned it."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES, **FAMILIES[family]))
    for tensor in model.parameters():
        tensor.data += 0.2 * torch.randn_like(tensor)
    model.to(torch.bfloat16).save_pretrained("base")
    write_tokenizer("base")
    configure_chat()
    return tlflow.load(project.train(*settings)["run"])


@pytest.mark.peers
@pytest.mark.parametrize(("family", "norm"), [("qwen3", "model.norm.*"), ("gpt2", "*.ln_f.*")])
def test_transformers_and_peft_give_the_tuned_logits(project, family, norm):
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    expected = tuned(project, family, f"model.trainable=['{norm}']")(IDS)
    project.ok("export", "--format", "hf", "-o", "hf")
    project.ok("export", "--format", "peft", "-o", "adapter")
    whole, report = AutoModelForCausalLM.from_pretrained("hf", output_loading_info=True)
    assert not any(report.values()) and AutoTokenizer.from_pretrained("hf").chat_template
    base = AutoModelForCausalLM.from_pretrained("base", dtype=torch.float32)
    for model in (whole, PeftModel.from_pretrained(base, "adapter")):
        assert np.allclose(model(torch.tensor(IDS)).logits.detach(), expected, atol=1e-4)


@pytest.mark.peers
@pytest.mark.skipif(not shutil.which("llama-debug"), reason="needs llama.cpp")
@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_gives_the_tuned_logits(project, family):
    model, prompt = tuned(project, family), "<|im_start|>the 12 roses, thé"
    project.ok("export", "-o", "m.gguf")
    command = ["llama-debug", "-m", "m.gguf", "-p", prompt, "--save-logits", "--logits-output-dir", ".", "-t", "1"]
    subprocess.run(command, check=True, capture_output=True)
    ids = np.fromfile("llamacpp-m-tokens.bin", np.int32)
    assert np.abs(np.fromfile("llamacpp-m.bin", np.float32) - model(ids[None].astype(np.int64))[0, -1]).max() < 0.02


@pytest.mark.peers
@pytest.mark.skipif(not shutil.which("llama-tokenize"), reason="needs llama.cpp")
@pytest.mark.parametrize("kind", [*_SPLITTERS.values(), "sentencepiece"])
def test_llama_cpp_finds_the_same_tokens(project, kind):
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

    text = "It's 12345 roses, HTTPServer they'RE  café:\n\n  a/b (2.50)!"
    steps = {"ByteLevel": pre_tokenizers.ByteLevel(False), "each digit": pre_tokenizers.Digits(True)}
    tokenizer = Tokenizer(models.BPE(byte_fallback=kind == "sentencepiece"))
    if kind == "sentencepiece":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        [names] = [names for names, name in _SPLITTERS.items() if name == kind]
        split = [pre_tokenizers.Split(Regex(names[0]), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([steps[x] for x in names] if names[0] in steps else split)
    # Merges that were learnt with no splitting at all cross every border that a wrong splitter would miss.
    splitter = tokenizer.pre_tokenizer
    if kind != "sentencepiece":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(False, use_regex=False)
    pairs = [text[start : start + 3] for start in range(len(text))]
    trainer = trainers.BpeTrainer(vocab_size=90, special_tokens=[*SPECIAL, "<0x0A>"], show_progress=False)
    tokenizer.train_from_iterator(pairs, trainer)
    tokenizer.pre_tokenizer = splitter
    write_llama()
    tokenizer.save("base/tokenizer.json")
    project.ok("export", "base", "-o", "m.gguf")
    found = subprocess.run(["llama-tokenize", "-m", "m.gguf", "-p", text, "--ids"], check=True, capture_output=True)
    assert json.loads(found.stdout) == tokenizer.encode(text).ids
