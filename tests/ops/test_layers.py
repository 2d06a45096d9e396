"""Each layer of `nn`, compiled, against PyTorch's: names, initial values, outputs, gradients and buffers."""

import re
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
import pytest
from scipy import stats

from tests.ops.harness import compiled, integers, normal
from tests.ops.models import holding


@dataclass
class Layer:
    made: str  # in TL
    peer: object  # from `torch.nn`
    x: np.ndarray
    body: str = "self.layer.forward(x)"
    call: object = lambda layer, x: layer(x)
    symbolic: tuple = (0,)


def lora(nn):
    return nn.ModuleDict({"lora_A": nn.Linear(6, 2, bias=False), "lora_B": nn.Linear(2, 5, bias=False)})


def attention(nn):
    return nn.MultiheadAttention(6, 2, batch_first=True)


def causally(layer, x):
    return layer(x, x, x, attn_mask=x.new_ones(x.shape[1], x.shape[1]).triu(1).bool())[0]


def gru(nn):
    return nn.GRU(6, 5, batch_first=True)


def lstm(nn):
    return nn.LSTM(6, 5, batch_first=True)


def lstm_from_a_state(layer, x):
    states, (hidden, cell) = layer(x, (x[None, :, 0, :5].contiguous(), x[None, :, 1, :5].contiguous()))
    return states[:, 0] + 2 * hidden[0] + 3 * cell[0]


ROWS, SEQUENCES, IMAGES = normal(3, 6), normal(3, 4, 6), normal(3, 4, 9, 8)
VOLUMES = normal(3, 4, 5, 7, 6)
STATE = "x.select(1, {}).narrow(1, 0, 5)"

LAYERS = {
    "Linear": Layer("Linear::new(6, 5)", lambda nn: nn.Linear(6, 5), SEQUENCES),
    "Linear without a bias": Layer("Linear::new(6, 5, bias = false)", lambda nn: nn.Linear(6, 5, False), ROWS),
    "Conv1d": Layer("Conv1d::new(4, 5, 3)", lambda nn: nn.Conv1d(4, 5, 3), SEQUENCES),
    "Conv1d with settings": Layer(
        "Conv1d::new(4, 6, 3, 2, 3, 2, 2)", lambda nn: nn.Conv1d(4, 6, 3, 2, 3, 2, 2), SEQUENCES
    ),
    "Conv2d": Layer("Conv2d::new(4, 5, 3, 1, 1)", lambda nn: nn.Conv2d(4, 5, 3, 1, 1), IMAGES),
    "Conv2d with settings": Layer(
        "Conv2d::new(4, 6, 3, 2, 1, dilation = 2, groups = 2, bias = false)",
        lambda nn: nn.Conv2d(4, 6, 3, 2, 1, 2, 2, False),
        IMAGES,
    ),
    "Conv2d depthwise": Layer("Conv2d::new(4, 4, 3, groups = 4)", lambda nn: nn.Conv2d(4, 4, 3, groups=4), IMAGES),
    "Conv3d": Layer("Conv3d::new(4, 6, 3, 2, 1, groups = 2)", lambda nn: nn.Conv3d(4, 6, 3, 2, 1, 1, 2), VOLUMES),
    "Conv3d wide": Layer("Conv3d::new(32, 32, 3, 1, 1)", lambda nn: nn.Conv3d(32, 32, 3, 1, 1), normal(2, 32, 3, 8, 8)),
    "ConvTranspose1d": Layer(
        "ConvTranspose1d::new(4, 6, 3, 2, 1, 1, 2, false, 3)",
        lambda nn: nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, 2, False, 3),
        SEQUENCES,
    ),
    "ConvTranspose2d": Layer(
        "ConvTranspose2d::new(4, 5, 4, 2, 1)", lambda nn: nn.ConvTranspose2d(4, 5, 4, 2, 1), IMAGES
    ),
    "ConvTranspose2d wide": Layer(
        "ConvTranspose2d::new(32, 48, 3)", lambda nn: nn.ConvTranspose2d(32, 48, 3), normal(4, 32, 14, 14), symbolic=()
    ),
    "GroupNorm": Layer("GroupNorm::new(2, 4)", lambda nn: nn.GroupNorm(2, 4), IMAGES),
    "InstanceNorm1d": Layer("InstanceNorm1d::new(4)", lambda nn: nn.InstanceNorm1d(4), SEQUENCES),
    "InstanceNorm2d": Layer(
        "InstanceNorm2d::new(4, 0.1, affine = true)", lambda nn: nn.InstanceNorm2d(4, 0.1, affine=True), IMAGES
    ),
    "Embedding": Layer("Embedding::new(5, 6)", lambda nn: nn.Embedding(5, 6), integers(5, 3, 4)),
    "LayerNorm": Layer("LayerNorm::new(6)", lambda nn: nn.LayerNorm(6), SEQUENCES),
    "LayerNorm with settings": Layer(
        "LayerNorm::new(6, eps = 0.1, bias = false)", lambda nn: nn.LayerNorm(6, 0.1, bias=False), ROWS
    ),
    "RmsNorm": Layer("RmsNorm::new(6)", lambda nn: nn.RMSNorm(6), SEQUENCES * 1e-3),
    "BatchNorm1d": Layer("BatchNorm1d::new(6)", lambda nn: nn.BatchNorm1d(6), ROWS),
    "BatchNorm1d on sequences": Layer(
        "BatchNorm1d::new(4, 0.1, 0.3)", lambda nn: nn.BatchNorm1d(4, 0.1, 0.3), SEQUENCES
    ),
    "BatchNorm2d": Layer("BatchNorm2d::new(4)", lambda nn: nn.BatchNorm2d(4), IMAGES),
    "Gru": Layer("Gru::new(6, 5)", gru, SEQUENCES, call=lambda layer, x: layer(x)[0]),
    "Gru of any length": Layer("Gru::new(6, 5)", gru, SEQUENCES, call=lambda layer, x: layer(x)[0], symbolic=(0, 1)),
    "Gru from a state": Layer(
        "Gru::new(6, 5)",
        gru,
        SEQUENCES,
        f"self.layer.run(x, {STATE.format(0)}).1",
        lambda layer, x: layer(x, x[None, :, 0, :5].contiguous())[1][0],
    ),
    "Lstm": Layer("Lstm::new(6, 5)", lstm, SEQUENCES, call=lambda layer, x: layer(x)[0]),
    "Lstm of any length": Layer("Lstm::new(6, 5)", lstm, SEQUENCES, call=lambda layer, x: layer(x)[0], symbolic=(0, 1)),
    "Lstm from a state": Layer(
        "Lstm::new(6, 5)",
        lstm,
        SEQUENCES,
        f"let (s, h, c) = self.layer.run(x, {STATE.format(0)}, {STATE.format(1)}); s.select(1, 0) + 2.0 * h + 3.0 * c",
        lstm_from_a_state,
    ),
    "MultiheadAttention": Layer("MultiheadAttention::new(6, 2)", attention, SEQUENCES, call=lambda f, x: f(x, x, x)[0]),
    "MultiheadAttention causal and long": Layer(
        "MultiheadAttention::new(6, 2)", attention, normal(2, 300, 6), "self.layer.forward(x, causal = true)", causally
    ),
    "MultiheadAttention across": Layer(
        "MultiheadAttention::new(6, 2)",
        attention,
        SEQUENCES,
        "self.layer.cross(x, x.narrow(1, 0, 3).sin())",
        lambda layer, x: layer(x, x[:, :3].sin(), x[:, :3].sin())[0],
    ),
    "MultiheadAttention with masks": Layer(
        "MultiheadAttention::new(6, 2)",
        attention,
        SEQUENCES,
        "self.layer.forward(x, key_padding_mask = Some(x[..., 0] > 0.5), attn_mask = Some(Tensor::eye(4) > 0.0))",
        lambda f, x: f(x, x, x, x[..., 0] > 0.5, False, x.new_ones(4).diag() > 0)[0],
    ),
    "MultiheadAttention across, with padding": Layer(
        "MultiheadAttention::new(6, 2)",
        attention,
        SEQUENCES,
        "self.layer.cross(x[:, :2], x, Some(x[..., 0] > 0.5))",
        lambda f, x: f(x[:, :2], x, x, x[..., 0] > 0.5)[0],
    ),
    "MultiheadAttention across, with a bias for each head": Layer(
        "MultiheadAttention::new(6, 2)",
        attention,
        SEQUENCES,
        "self.layer.cross(x, x[:, :3], attn_mask = Some(x.reshape([-1, 4, 3])))",
        lambda f, x: f(x, x[:, :3], x[:, :3], attn_mask=x.reshape(-1, 4, 3))[0],
    ),
    "Lora": Layer("Lora::new(6, 5, 2, 3.0)", lora, ROWS, call=lambda f, x: f["lora_B"](f["lora_A"](x)) * 1.5),
}


def tensors_of(peer):
    return {f"layer.{name}": x for name, x in peer.state_dict(keep_vars=True).items() if "num_batches" not in name}


def test_no_layer_is_left_out():
    defined = set(re.findall(r"^struct (\w+)", files("tlflow.lang").joinpath("std/nn.tl").read_text(), re.MULTILINE))
    assert defined == {layer.made.partition("::")[0] for layer in LAYERS.values()} | {"Dropout", "KvCache"}


@pytest.mark.peers
@pytest.mark.parametrize(
    ("name", "training"), [(name, True) for name in LAYERS] + [(name, False) for name in LAYERS if "BatchNorm" in name]
)
def test_outputs_gradients_and_buffers(name, training, tmp_path):
    import torch

    layer = LAYERS[name]
    model, peer = holding(tmp_path, layer.made, layer.body), layer.peer(torch.nn).train(training)
    tensors = tensors_of(peer)
    assert {name: x.shape for name, x in model.tensors.items()} == {name: x.shape for name, x in tensors.items()}
    assert set(model.parameters) == {name for name, x in tensors.items() if x.requires_grad}
    for k, x in enumerate(tensors.values()):
        x.data = torch.tensor(0.5 * normal(*x.shape, seed=k) if x.requires_grad else 1 + normal(*x.shape) ** 2).float()
    arrays = {name: x.detach().numpy().copy() for name, x in tensors.items()}
    tensors["x"] = x = (
        torch.tensor(layer.x).float().requires_grad_() if layer.x.dtype.kind == "f" else torch.tensor(layer.x)
    )
    output = layer.call(peer, x)
    arrays |= {"x": x.detach().numpy(), "seed": normal(*output.shape, seed=9).astype(np.float32)}
    output.backward(torch.tensor(arrays["seed"]))
    expected = {"output": output} | {f"d {name}": x.grad for name, x in tensors.items() if x.requires_grad}
    expected |= {f"new {name}": x for name, x in tensors.items() if training and "running" in name}

    found = compiled(model.function({"x": arrays["x"]}, training=training, symbolic=layer.symbolic))(arrays)
    assert found.keys() == expected.keys()
    for name, x in expected.items():
        x = x.detach().numpy()
        np.testing.assert_allclose(found[name], x, rtol=1e-4, atol=1e-5 * abs(x).max(), err_msg=name)


@pytest.mark.peers
@pytest.mark.parametrize(
    ("made", "peer"),
    [
        ("Linear::new(30, 900)", lambda nn: nn.Linear(30, 900)),
        ("Conv1d::new(8, 900, 3, groups = 2)", lambda nn: nn.Conv1d(8, 900, 3, groups=2)),
        ("Conv2d::new(8, 900, 3, groups = 2)", lambda nn: nn.Conv2d(8, 900, 3, groups=2)),
        ("Conv3d::new(8, 900, 2, groups = 2)", lambda nn: nn.Conv3d(8, 900, 2, groups=2)),
        ("ConvTranspose1d::new(8, 900, 3, groups = 2)", lambda nn: nn.ConvTranspose1d(8, 900, 3, groups=2)),
        ("ConvTranspose2d::new(8, 900, 3, groups = 2)", lambda nn: nn.ConvTranspose2d(8, 900, 3, groups=2)),
        ("GroupNorm::new(3, 30)", lambda nn: nn.GroupNorm(3, 30)),
        ("InstanceNorm2d::new(30, affine = true)", lambda nn: nn.InstanceNorm2d(30, affine=True)),
        ("Embedding::new(30, 90)", lambda nn: nn.Embedding(30, 90)),
        ("LayerNorm::new(30)", lambda nn: nn.LayerNorm(30)),
        ("RmsNorm::new(30)", lambda nn: nn.RMSNorm(30)),
        ("BatchNorm1d::new(30)", lambda nn: nn.BatchNorm1d(30)),
        ("BatchNorm2d::new(30)", lambda nn: nn.BatchNorm2d(30)),
        ("Gru::new(8, 200)", lambda nn: nn.GRU(8, 200)),
        ("Lstm::new(8, 200)", lambda nn: nn.LSTM(8, 200)),
        ("MultiheadAttention::new(60, 2)", lambda nn: nn.MultiheadAttention(60, 2)),
    ],
)
def test_initial_distributions(made, peer, tmp_path):
    import torch

    torch.manual_seed(0)
    initial = holding(tmp_path, made).initial()
    for name, x in tensors_of(peer(torch.nn)).items():
        assert stats.ks_2samp(initial[name].ravel(), x.detach().numpy().ravel()).pvalue > 1e-3, name


@pytest.mark.peers
@pytest.mark.parametrize("training", [True, False])
def test_dropout(training, tmp_path):
    """The masks differ, so this compares the two factors that an element can get, and how often it gets each."""
    import torch

    torch.manual_seed(0)
    x = np.full((100, 200), 2, np.float32)
    model = holding(tmp_path, "Dropout::new(0.3)")
    found = compiled(model.function({"x": x}, training=training))({"x": x, "seed": x})
    expected = torch.nn.Dropout(0.3).train(training)(torch.tensor(x)).numpy()
    np.testing.assert_allclose(np.unique(found["output"]), np.unique(expected), rtol=1e-6)
    assert (found["output"] == 0).mean() == pytest.approx((expected == 0).mean(), abs=0.02)
    np.testing.assert_array_equal(found["d x"], found["output"])


def test_lora_starts_at_zero(tmp_path):
    initial = holding(tmp_path, "Lora::new(6, 5, 2)").initial()
    assert initial["layer.lora_A.weight"].all() and not initial["layer.lora_B.weight"].any()
