"""Times the steps that differentiate a gradient, beside PyTorch: python benchmarks/training/own_steps.py

`torch.compile` cannot differentiate twice, so the peer is eager PyTorch with its fused Adam.
"""

import json
import math
import subprocess
import sys
import tempfile
import timeit
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import nn

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
ROUNDS, STEPS = 5, 300


class Mlp(nn.Module):
    """With the field names of the TL models, so that their weights load."""

    def __init__(self, widths, activation):
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths[:-1]))
        self.output, self.activation = nn.Linear(*widths[-2:]), activation

    def forward(self, h):
        for layer in self.hidden:
            h = self.activation(layer(h))
        return self.output(h)


def slope(y, x):
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


def descend(optimizer, losses):
    loss = losses.mean()
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()
    return loss.detach()


class Wgan(nn.Module):
    """As `configs/wgan.yaml` has it. `draw` gives the noise and the shares for a batch."""

    def __init__(self, draw=lambda x: (torch.randn(len(x), 16), torch.rand(len(x), 1))):
        super().__init__()
        self.generator, self.critic = Mlp([16, 128, 128, 64], torch.relu), Mlp([64, 128, 128, 1], torch.relu)
        self.optimizers = [torch.optim.Adam(x.parameters(), 1e-3, (0.5, 0.9), fused=True) for x in self.children()]
        self.draw = draw

    def step(self, real):
        for _ in range(5):
            noise, share = self.draw(real)
            with torch.no_grad():
                fake = self.generator(noise).sigmoid()
            between = (real + (fake - real) * share).requires_grad_()
            excess = slope(self.critic(between), between).norm(dim=1, keepdim=True) - 1
            critic_loss = descend(self.optimizers[1], 10 * excess**2 + self.critic(fake) - self.critic(real))
        return critic_loss + descend(self.optimizers[0], -self.critic(self.generator(self.draw(real)[0]).sigmoid()))


class Pinn(Mlp):
    """As `configs/pinn.yaml` has it."""

    def __init__(self):
        super().__init__([2, 32, 32, 32, 32, 1], torch.tanh)
        self.optimizer = torch.optim.Adam(self.parameters(), 1e-2, fused=True)

    def step(self, points):
        t, x = points.requires_grad_().unbind(1)
        u = t * (1 - x * x) * self(points).squeeze(1) - torch.sin(math.pi * x)
        u_t, u_x = slope(u, points).unbind(1)
        return descend(self.optimizer, (u_t + u * u_x - 0.02 * slope(u_x, points)[:, 1]) ** 2)


def tlflow_seconds(name, steps):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tlflow", "train", CONFIGS / f"{name}.yaml", f"train.steps={steps}", "--json"]
        return json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)["seconds"]


def compare(name, twin, batch):
    """tlflow's time is that of a whole run, with its batching, its log and its checkpoint."""
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(tlflow_seconds(name, 5 * STEPS) / (5 * STEPS))
        theirs.append(timeit.timeit(lambda: twin.step(batch), number=STEPS) / STEPS)
    ours, theirs = median(ours), median(theirs)
    print(f"| `{name}` | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / ours:.1f}x |")


if __name__ == "__main__":
    print("| Template | tlflow, ms | PyTorch, ms | Speed-up |\n|---|---|---|---|")
    compare("wgan", Wgan(), torch.tensor(np.load(CONFIGS / "digits.npz")["x"][:64]).flatten(1) / 255)
    compare("pinn", Pinn(), torch.tensor(np.load(CONFIGS / "burgers.npz")["x"][:256]))
