"""Networks of linear layers."""

from itertools import pairwise

from torch import nn


def mlp(inputs, hidden, depth, outputs):
    layers = [m for a, b in pairwise([inputs] + [hidden] * depth) for m in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(hidden, outputs))


def bag(vocab, width, classes):
    """With a sparse gradient, PyTorch updates only the rows that the batch uses."""
    return nn.Sequential(nn.EmbeddingBag(vocab, width, mode="mean", sparse=True), nn.Linear(width, classes))
