"""`model.lora`, and what a checkpoint holds of a pretrained model."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tlflow
from tests.chat_model import ANSWERS, configure_chat, conversation, write_llama
from tests.project import ROOT

SOURCE = Path(__file__).parent / "models/adapted.tl"
X = np.random.default_rng(0).standard_normal((16, 4), np.float32)


@pytest.fixture
def base(project):
    """The weights that `Net` starts from. Its head is new."""
    rng = np.random.default_rng(1)
    shapes = {"first.weight": (6, 4), "first.bias": (6,), "second.weight": (6, 6)}
    weights = {name: 0.3 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(weights, "base.safetensors")
    np.savez("train.npz", x=X, y=np.arange(16) % 3)
    model = {"source": str(SOURCE), "init_from": "base.safetensors", "init_skip": ["head.*"]}
    lora = {"rank": 2, "alpha": 3}
    project.configure(None, model=model | {"lora": lora}, optimizer={"lr": 0.05}, train={"steps": 5, "batch_size": 16})
    return weights


def test_an_adapted_model_is_the_one_with_summed_weights(project, base):
    run = project.train()["run"]
    w = project.weights()
    assert all(np.array_equal(w[name], tensor) for name, tensor in base.items())
    first, second = (1.5 * w[f"{name}.lora_B.weight"] @ w[f"{name}.lora_A.weight"] for name in ("first", "second"))
    assert min(np.abs(first).max(), np.abs(second).max()) > 0.01
    first, second = w["first.weight"] + first, w["second.weight"] + second.T
    expected = np.tanh((X @ first.T + w["first.bias"] + first.sum(1)) @ second) @ w["head.weight"].T + w["head.bias"]
    assert np.allclose(tlflow.load(run)(X), expected, atol=1e-5)

    changing = {name.partition("/")[2] for name in project.state()}
    adapters = {f"{layer}.lora_{side}.weight" for layer in ("first", "second") for side in "AB"}
    assert changing == {*adapters, "head.weight", "head.bias"}


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("model.lora.match=[frist]", "those are first, second"),
        ("model.lora.match=[head]", "`head`, which matches no Linear layer that is neither new nor tied"),
        ("model.lora.match=[]", "needs a pattern"),
        ("model.lora.rank=0", "must be at least 1"),
        ("model.init_skip=['*']", "needs a Linear layer that is neither new nor tied"),
    ],
)
def test_adapters_that_cannot_be_placed_are_refused(project, base, setting, complaint):
    assert complaint in project.refusal("train", "c.yaml", setting)


def test_a_checkpoint_leaves_frozen_weights_to_the_pinned_model(project):
    published = write_llama()
    configure_chat(steps=4)
    project.train("output=whole")
    assert all(".lora_" in name for name in project.state("whole"))
    assert [*Path("whole/checkpoints").glob("frozen*")] == []
    weights = project.weights("whole")
    assert all(np.array_equal(weights[name], tensor) for name, tensor in published.items())

    project.train("train.steps=2")
    project.train("--resume")
    assert project.state() == project.state("whole")

    save_file({name: -tensor for name, tensor in published.items()}, "base/model.safetensors")
    assert "the checksum does not match" in project.refusal("export", "whole")
    assert "need a new run" in project.refusal("train", "c.yaml", "--resume", "--accept-changes")


@pytest.mark.slow
def test_a_weight_that_is_frozen_after_it_was_trained_is_still_saved(project):
    published = write_llama()
    configure_chat(steps=2)
    project.train("model.trainable=[model.norm.weight]")
    trained = project.weights()["model.norm.weight"]
    project.train("train.steps=4", "--resume", "--accept-changes")
    assert not np.array_equal(trained, published["model.norm.weight"])
    assert np.array_equal(project.weights()["model.norm.weight"], trained)
    [frozen] = Path("runs/c/checkpoints").glob("frozen*")
    assert load_file(frozen).keys() == {"weight/model.norm.weight", "checksum"}


def test_a_short_pattern_and_a_model_without_positions_get_advice(project):
    write_llama()
    configure_chat()
    assert "write `*.q_proj`" in project.refusal("check", "c.yaml", "model.lora.match=q_proj")
    assert "those are *.q_proj, *.k_proj" in project.refusal("check", "c.yaml", "model.lora.match=['*.query']")
    plain = {
        "source": str(ROOT / "models/gpt.tl"),
        "args": {"vocab": 256, "context": 8, "width": 8, "heads": 1, "layers": 1},
    }
    Path("text.jsonl").write_text('{"text": "abc"}')
    project.configure(None, model=plain, data={"train": "text.jsonl", "tokenizer": "bytes", "context": 8})
    assert "set `data.pack: false`" in project.refusal("check", "c.yaml")


@pytest.mark.peers
def test_packed_chat_steps_are_those_of_peft_on_each_example_alone(project):
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    write_llama()
    configure_chat(steps=10)
    first = project.weights(project.train("train.steps=0", "output=first")["run"])
    last = project.weights(project.train()["run"])

    tokenizer = AutoTokenizer.from_pretrained("base")
    model = AutoModelForCausalLM.from_pretrained("base", dtype=torch.float32)
    model = get_peft_model(model, LoraConfig(r=4, lora_alpha=6, target_modules="all-linear"))
    adapters = {
        name.removeprefix("base_model.model.").replace(".default", ""): x
        for name, x in model.named_parameters()
        if x.requires_grad
    }
    assert adapters.keys() == {name for name in first if ".lora_" in name}
    for name, x in adapters.items():
        assert np.abs(first[name]).max() == pytest.approx(x.abs().max().item(), rel=0.1)  # drawn alike
        x.data = torch.tensor(first[name])

    def surprises(question, answer):
        ids = tokenizer.apply_chat_template(conversation(question, answer), return_tensors="pt")["input_ids"][:, :-1]
        start = len(tokenizer.apply_chat_template(conversation(question), add_generation_prompt=True)["input_ids"])
        return torch.nn.functional.cross_entropy(model(ids).logits[0, start - 1 : -1], ids[0, start:], reduction="none")

    optimizer, losses = torch.optim.AdamW(adapters.values(), lr=0.02, weight_decay=0.01), []
    for _ in range(10):
        optimizer.zero_grad()
        (loss := torch.cat([surprises(*pair) for pair in ANSWERS.items()]).mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    assert [line["train_loss"] for line in project.log()] == pytest.approx(losses, rel=1e-4)
    assert max(np.abs(last[name] - x.detach().numpy()).max() for name, x in adapters.items()) < 1e-3
