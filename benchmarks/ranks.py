"""How much faster a small GPT trains on several one-thread MPI ranks than in one one-thread process.

python benchmarks/ranks.py [--ranks 2] [--steps 60] [--rounds 3]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np

VOCAB, CONTEXT, BATCH = 65, 64, 12
CONFIG = {
    "model": {
        "source": str(Path(__file__).resolve().parents[1] / "models/gpt.tl"),
        "args": {"vocab": VOCAB, "context": CONTEXT, "width": 128, "heads": 4, "layers": 4},
    },
    "data": {"train": "tokens.npz"},
    "train": {"batch_size": BATCH},
    "device": "cpu",
    "threads": 1,
}


def step_milliseconds(folder: Path, ranks: int, steps: int) -> float:
    """By the loop's own clock, which leaves out the start and the last checkpoint."""
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    launcher = [mpiexec, "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, sys.executable, "-m", "tlflow", "train", "gpt.yaml", f"train.steps={steps}", "--json"]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return 1000 * json.loads(done.stdout)["seconds"] / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"ranks": 2, "steps": 60, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        x, y = np.random.default_rng(0).integers(VOCAB, size=(2, 16 * BATCH, CONTEXT))
        np.savez(folder / "tokens.npz", x=x, y=y)
        (folder / "gpt.yaml").write_text(json.dumps(CONFIG))
        rounds = [
            [step_milliseconds(folder, ranks, options.steps) for ranks in (1, options.ranks)]
            for _ in range(options.rounds)
        ]
    alone, together = map(median, zip(*rounds))
    print(f"1 process: {alone:.1f} ms a step; {options.ranks} ranks: {together:.1f} ms; {alone / together:.2f}x")


if __name__ == "__main__":
    main()
