"""The manual's examples, and the programs in examples/."""

import gzip
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.lang.cases import ROOT, assert_behaves_as_marked, tlflow
from tlflow.lang import reference

PAGES = {name: (ROOT / f"docs/{name}.md").read_text(encoding="utf-8") for name in ("language", "sizes", "builtins")}
BLOCKS = {
    f"{name}-{number}": block
    for name, page in PAGES.items()
    for number, block in enumerate(re.findall(r"```rust\n(.*?)```", page, re.DOTALL), 1)
}
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # where Debian's package puts it


@pytest.mark.parametrize("name", BLOCKS)
def test_example_in_the_manual(name):
    Path("example.tl").write_text(BLOCKS[name], encoding="utf-8")
    assert_behaves_as_marked(Path("example.tl"))


def test_the_reference_is_current_and_each_group_has_an_example():
    page = PAGES["builtins"]
    assert reference.updated(page) == page, "run `python -m tlflow.lang.reference docs/builtins.md`"
    assert all("```rust" in section for section in page.split("\n## ")[1:])


def example(name, *arguments):
    code, out, err = tlflow("run", ROOT / f"examples/{name}.tl", "--", *arguments)
    assert (code, err) == (0, "")
    return out.splitlines()


def test_linear_regression():
    assert example("linear_regression")[-1] == "weight [2.0, -3.0], bias [0.5]"


def test_queens():
    queens = [(row, line.index("Q")) for row, line in enumerate(example("queens", 6)[:6])]
    for line in (lambda r, c: c, lambda r, c: r + c, lambda r, c: r - c):
        assert len({line(*queen) for queen in queens}) == 6


def test_the_idx_trainer_on_files_of_its_own():
    rng = np.random.default_rng(0)
    for prefix, rows in (("train", 640), ("t10k", 300)):
        labels = rng.integers(0, 10, rows, np.uint8)
        images = rng.integers(0, 50, (rows, 2, 5), np.uint8) + 200 * np.eye(10, dtype=np.uint8)[labels].reshape(
            -1, 2, 5
        )
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            Path(f"{prefix}-{name}-ubyte").write_bytes(header + array.tobytes())
    assert example("fashion_mnist", ".", 5, "weights.safetensors")[-1] == "epoch 5: test accuracy 1"
    assert load_file("weights.safetensors")["hidden.weight"].shape == (256, 10)


@pytest.mark.slow
@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs dataset-fashion-mnist")
def test_fashion_mnist():
    for packed in FASHION_MNIST.glob("*.gz"):
        Path(packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    assert float(example("fashion_mnist", ".")[-1].split()[-1]) > 0.87


@pytest.mark.slow
def test_addition():
    assert int(example("addition")[0].split()[0]) >= 990


def test_the_addition_example_passes_check():
    assert "-> f32[B, 3, 10]" in tlflow("check", ROOT / "examples/addition.tl").out
