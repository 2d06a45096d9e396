"""The training benchmark times the same network in tlflow and in PyTorch."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from tlflow.config import load_config
from tlflow.training.inspection import Inspection

pytestmark = pytest.mark.peers

ONE_FOR_EACH_MODEL = "resnet32 vit llama lstm bag mobilenet unet ragged odd cnn separable gru"
ROWS = 4  # a batch norm over fewer values magnifies their rounding


def by_shape(tensors):
    """A twin names its parameters in its own way, but has those of any one shape in the model's order."""
    groups = defaultdict(list)
    for tensor in tensors:
        groups[tuple(tensor.shape)].append(tensor)
    return groups


@pytest.mark.parametrize("name", ONE_FOR_EACH_MODEL.split())
def test_a_twin_with_the_models_weights_has_its_first_loss(project, module, name):
    import torch

    workload = module("workloads").WORKLOADS[name]
    x, y = workload.data(ROWS)
    np.savez("train.npz", x=x, y=y)
    project.configure(
        None,
        model={"source": str(workload.source), "args": workload.args},
        optimizer={"name": "sgd", "lr": 1e-30},  # so that the checkpoint holds the first weights
        train={"steps": 1, "batch_size": ROWS},
    )
    project.train()
    weights, manifest = project.weights(), Inspection.of(load_config(Path("c.yaml"), [])).programs.manifest
    twin = module("twins").TWINS[workload.model](**workload.args)

    ours, theirs = by_shape(weights[path] for path in manifest.trained), by_shape(twin.parameters())
    assert ours.keys() == theirs.keys()
    with torch.no_grad():
        for shape, parameters in theirs.items():
            for parameter, weight in zip(parameters, ours[shape], strict=True):
                parameter.copy_(torch.from_numpy(weight))
        loss = module("in_torch").cross_entropy(twin(torch.from_numpy(x)), torch.from_numpy(y))
    assert project.log()[0]["train_loss"] == pytest.approx(loss.item(), rel=1e-5)
