"""A workload's step in PyTorch, with its fused optimiser and channels-last images."""

import torch
from torch.nn import functional
from twins import TWINS


def model_and_batch(workload, device="cpu"):
    model = TWINS[workload.model](**workload.args)
    x, y = map(torch.from_numpy, workload.data(workload.batch))
    if x.ndim == 4:
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    return model.to(device), x.to(device), y.to(device)


def cross_entropy(logits, labels):
    """The classes are along the last axis, as in tlflow."""
    return functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


def stepper(workload, rate, compiles, bf16):
    """A function that runs some steps."""
    model, x, y = model_and_batch(workload)
    if workload.optimizer == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), rate)  # the fused one refuses sparse gradients
    else:
        optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)

    def loss():
        with torch.autocast("cpu", enabled=bf16):
            return cross_entropy(model(x), y)

    loss = torch.compile(loss) if compiles else loss

    def run(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

    return run
