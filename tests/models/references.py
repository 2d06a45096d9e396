"""GPT-2 and ResNet-18 in PyTorch, as functions of their published state dicts."""

import torch
from torch.nn import functional as F


def gpt2(weights, ids, heads, lora_scale=1.0):
    w = {name.removeprefix("transformer."): torch.as_tensor(tensor) for name, tensor in weights.items()}

    def norm(x, name):
        return F.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

    def project(x, name):
        matrix = w[f"{name}.weight"]
        if f"{name}.lora.lora_A.weight" in w:
            matrix = matrix + lora_scale * (w[f"{name}.lora.lora_B.weight"] @ w[f"{name}.lora.lora_A.weight"]).T
        return x @ matrix + w[f"{name}.bias"]

    x = w["wte.weight"][torch.as_tensor(ids)] + w["wpe.weight"][: ids.shape[1]]
    for layer in range(sum(name.endswith("ln_1.weight") for name in w)):
        qkv = project(norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn")
        q, k, v = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + project(mixed, f"h.{layer}.attn.c_proj")
        features = F.gelu(project(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc"), approximate="tanh")
        x = x + project(features, f"h.{layer}.mlp.c_proj")
    return (norm(x, "ln_f") @ w["wte.weight"].T).numpy()


def resnet18(weights, images):
    return resnet18_features(weights, images).numpy() @ weights["fc.weight"].T + weights["fc.bias"]


def resnet18_features(weights, images):
    w = {name: torch.as_tensor(tensor) for name, tensor in weights.items()}

    def normed_conv(x, conv, norm, stride=1):
        x = F.conv2d(x, w[f"{conv}.weight"], stride=stride, padding=w[f"{conv}.weight"].shape[-1] // 2)
        return F.batch_norm(x, *(w[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")))

    x = F.max_pool2d(normed_conv(torch.as_tensor(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in w else 1
        h = normed_conv(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        if stride == 2:
            x = normed_conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + normed_conv(h, f"{block}.conv2", f"{block}.bn2")).relu()
    return x.mean((2, 3))
