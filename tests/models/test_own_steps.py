"""The GAN, the diffusion model and the physics-informed network: ten steps beside PyTorch, and their results."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.models.helpers import CONFIGS
from tests.project import ROOT

DIGITS = np.loadtxt(CONFIGS / "digits.csv", delimiter=",", skiprows=1)
PIXELS, LABELS = np.float32(DIGITS[:, :64] / 16), DIGITS[:, 64].astype(int)

# PyTorch cannot repeat our random draws, so both sides take them from the batch.
DRAWN_FROM_DATA = {
    "Tensor::randn([x.dim(0), self.latent])": "(x[:, 16:32] * 9.0 + x[:, 32:48] * 5.0).sin()",
    "Tensor::rand([x.dim(0), 1])": "x[:, 27:28]",
}


def assert_ten_steps_agree(project, config, twin, batches, *overrides):
    import torch

    np.savez("train.npz", x=np.concatenate(batches))
    train = ["train", CONFIGS / config, "data.train=train.npz", "train.shuffle=false", "train.log_every=1"]
    train += ["schedule.name=constant", *overrides]
    project.ok(*train, "train.steps=0", "output=first")
    project.ok(*train, "train.steps=10", "output=last")
    first, last = project.weights("first"), project.weights("last")
    twin.load_state_dict({name: torch.tensor(x) for name, x in first.items()})
    losses = [twin.step(torch.tensor(batch)).item() for batch in batches]
    assert [line["train_loss"] for line in project.log("last")] == pytest.approx(losses, rel=1e-4, abs=1e-5)
    for name, theirs in twin.state_dict().items():
        np.testing.assert_allclose(last[name], theirs, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.peers
def test_the_gan_trains_as_in_pytorch(project, module):
    source = (ROOT / "models/wgan.tl").read_text()
    for drawn, taken in DRAWN_FROM_DATA.items():
        source = source.replace(drawn, taken)
    Path("wgan.tl").write_text(source)
    shutil.copy(ROOT / "models/mlp.tl", ".")
    twin = module("own_steps").Wgan(lambda x: ((x[:, 16:32] * 9 + x[:, 32:48] * 5).sin(), x[:, 27:28]))
    # The critic's biases have gradients that cancel, and Adam would magnify their rounding.
    for optimizer in twin.optimizers:
        optimizer.param_groups[0]["eps"] = 1e-3
    batches = np.split(PIXELS[:640], 10)
    assert_ten_steps_agree(project, "wgan.yaml", twin, batches, "model.source=wgan.tl", "optimizer.eps=1e-3")


@pytest.mark.peers
def test_the_physics_informed_network_trains_as_in_pytorch(project, module):
    batches = np.split(np.load(CONFIGS / "burgers.npz")["x"][:2560], 10)
    assert_ten_steps_agree(project, "pinn.yaml", module("own_steps").Pinn(), batches, "data.val=null", "metrics=[]")


def test_the_equation_alone_leads_to_its_solution(project):
    assert project.json("train", CONFIGS / "pinn.yaml", "train.steps=2000")["val_rmse"] < 0.02


def test_the_diffusion_model_learns_and_samples(project):
    np.save("noise.npy", np.random.default_rng(0).standard_normal((200, 64), np.float32))
    project.ok("train", CONFIGS / "diffusion.yaml", "train.steps=200", "model.args.depth=1")
    project.ok("predict", "--method", "sample", "--data", "noise.npy", "-o", "samples.npy")
    assert abs(np.load("samples.npy").mean(0) - PIXELS.mean(0)).mean() < 0.05


def judged(images, are_real=False):
    """The mean distance to the nearest real digit, and the share of the class that is nearest least often."""
    distances = np.sqrt(np.maximum((images**2).sum(1)[:, None] + (PIXELS**2).sum(1) - 2 * images @ PIXELS.T, 0))
    if are_real:
        np.fill_diagonal(distances, np.inf)
    return distances.min(1).mean(), np.bincount(LABELS[distances.argmin(1)], minlength=10).min() / len(images)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "width"), [("wgan", 16), ("diffusion", 64)])
def test_samples_are_nearer_to_digits_than_a_gaussians(project, name, width):
    rng = np.random.default_rng(0)
    np.save("noise.npy", rng.standard_normal((1000, width), np.float32))
    project.ok("train", CONFIGS / f"{name}.yaml")
    project.ok("predict", "--method", "sample", "--data", "noise.npy", "-o", "samples.npy")
    ours = judged(np.load("samples.npy"))
    gaussian = judged(rng.multivariate_normal(PIXELS.mean(0), np.cov(PIXELS.T), 1000).clip(0, 1))
    print(f"{name}: {np.round(ours, 3)}, Gaussian: {np.round(gaussian, 3)}, real: {np.round(judged(PIXELS, True), 3)}")
    assert ours[0] < 0.85 * gaussian[0] and ours[1] > 0.05
