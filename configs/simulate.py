"""Writes the simulated data of the templates `gp`, `crf` and `pinn`. The laws are known, so a fit can be judged."""

from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def waves(rng: np.random.Generator, rows: int = 250) -> None:
    """A fast wave in `a`, a slope in `b`, nothing in `c`, and noise with a deviation of 0.1."""
    x = rng.uniform(-2, 2, (rows, 3))
    y = np.sin(3 * x[:, 0]) + 0.5 * x[:, 1] + rng.normal(0, 0.1, rows)
    np.savetxt(HERE / "waves.csv", np.column_stack([x, y]), "%.3f", ",", header="a,b,c,y", comments="")


def casino(rng: np.random.Generator, games: int = 500, rolls: int = 60) -> None:
    """A fair die (tag 0) and one that shows its last face 7 times in 10 (tag 1), swapped before one roll in 20."""
    swaps = rng.random((games, rolls)) < [0.5, *[0.05] * (rolls - 1)]
    loaded = swaps.cumsum(1) % 2
    faces = np.where(loaded, rng.choice(6, loaded.shape, p=[0.06] * 5 + [0.7]), rng.integers(6, size=loaded.shape))
    np.savez_compressed(HERE / "casino.npz", x=faces.astype(np.int32), y=loaded.astype(np.int32))


def burgers(rng: np.random.Generator, points: int = 5120, viscosity: float = 0.02) -> None:
    """Burgers' equation from u = -sin(pi x), solved at random points (t, x) by the Cole-Hopf integral."""
    t, x = rng.uniform([0, -1], [1, 1], (points, 2)).T
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    origins = np.pi * (x[:, None] - np.sqrt(4 * viscosity * t)[:, None] * nodes)
    density = weights * np.exp(-np.cos(origins) / (2 * np.pi * viscosity))
    u = -(np.sin(origins) * density).sum(1) / density.sum(1)
    np.savez_compressed(HERE / "burgers.npz", x=np.column_stack([t, x]).astype(np.float32), y=u.astype(np.float32))


if __name__ == "__main__":
    waves(np.random.default_rng(0))
    casino(np.random.default_rng(0))
    burgers(np.random.default_rng(0))
