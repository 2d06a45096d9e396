"""The workloads in PyTorch, with its fused optimiser, its fused attention and channels-last images."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional
from workloads import SEPARABLE_WIDTHS


def mlp(inputs, hidden, depth, outputs):
    layers = [m for a, b in pairwise([inputs] + [hidden] * depth) for m in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(hidden, outputs))


def cnn(classes):
    stages = [m for a, b in pairwise([1, 32, 64]) for m in (nn.Conv2d(a, b, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2))]
    return nn.Sequential(*stages, nn.Flatten(), mlp(64 * 7 * 7, 128, 1, classes))


def separable(classes):
    layers = [nn.Conv2d(3, SEPARABLE_WIDTHS[0], 3, 2, 1), nn.ReLU()]
    for a, b in pairwise(SEPARABLE_WIDTHS):
        layers += [nn.Conv2d(a, a, 3, 1, 1, groups=a), nn.ReLU(), nn.Conv2d(a, b, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(SEPARABLE_WIDTHS[-1], classes))


class Gru(nn.Module):
    def __init__(self, inputs, hidden, outputs):
        super().__init__()
        self.gru, self.head = nn.GRU(inputs, hidden, batch_first=True), nn.Linear(hidden, outputs)

    def forward(self, series):
        return self.head(self.gru(series)[1][0])


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.project = heads, nn.Linear(width, width)
        self.gather = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        parts = self.gather(x).unflatten(2, (3 * self.heads, -1)).transpose(1, 2).chunk(3, 1)
        x = x + self.project(functional.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, vocab, context, width, heads, layers):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab, width), nn.Parameter(torch.randn(context, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocab))

    def forward(self, ids):
        return self.head(self.blocks(self.tokens(ids) + self.positions))


def model_and_batch(workload, device="cpu"):
    model = {"mlp": mlp, "cnn": cnn, "separable": separable, "gru": Gru, "gpt": Gpt}[workload.model](**workload.args)
    x, y = map(torch.from_numpy, workload.data(workload.batch))
    if x.ndim == 4:
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    return model.to(device), x.to(device), y.to(device)


def stepper(workload, rate, compiles, bf16):
    """A function that runs some steps."""
    model, x, y = model_and_batch(workload)
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)

    def loss():
        with torch.autocast("cpu", enabled=bf16):
            return functional.cross_entropy(model(x).flatten(0, -2), y.flatten())

    loss = torch.compile(loss) if compiles else loss

    def run(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

    return run
