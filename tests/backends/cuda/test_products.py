"""Contractions through cuBLAS."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.backends.cuda.helpers import CUDA, assert_matches_oracle, launches, outputs
from tests.compiler.engine import random_arrays, run_compiled, with_gradients
from tests.compiler.test_primitives import convolution
from tlflow import graph as g

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("seed", range(16))
def test_any_order_of_axes(seed, miniature):
    rng = random.Random(seed)
    letters = ["ab"[: seed % 3], "ij"[: rng.randint(1, 2)], "mn"[: rng.randint(1, 2)], "kl"[: rng.randint(1, 2)]]
    batch, rows, columns, summed = letters
    extents = {letter: rng.choice([2, 3, 4, 8]) for letter in "".join(letters)}
    sizes = {letter: g.variable(letter.upper(), 1, 9) if rng.random() < 0.2 else n for letter, n in extents.items()}
    left, right, out = (
        "".join(rng.sample(own, len(own)))
        for own in (batch + rows + summed, batch + summed + columns, batch + rows + columns)
    )
    a, b = (
        g.input(name, [sizes[letter] for letter in name], g.DType.f64 if seed % 2 else g.DType.f32)
        for name in (left, right)
    )
    function = with_gradients(g.contract(f"{left},{right}->{out}", a, b), [a, b])
    assert launches(function).count("library") == 3
    assert_matches_oracle(function, sizes={letter.upper(): n for letter, n in extents.items()})


@pytest.mark.parametrize(
    "spec", ["ik,kj->ij", "ki,kj->ij", "ik,jk->ij", "ki,jk->ji", "bik,kj->bij", "bik,bjk->bji", "ibk,kbj->bij"]
)
def test_transposes_and_batches_need_no_copy(spec):
    extents = {"b": 3, "i": 130, "j": 140, "k": 150}
    a, b = (g.input(name, [extents[letter] for letter in name]) for name in spec[: spec.index("-")].split(","))
    function = outputs(g.contract(spec, a, b))
    assert launches(function) == ["library"]
    assert_matches_oracle(function)


@pytest.mark.parametrize(("width", "copies"), [(32, 0), (33, 2)])
def test_heads_are_multiplied_where_they_lie_if_they_are_aligned(width, copies):
    both = g.input("both", [3, 80, 2 * 4 * width])
    q, k = (g.reshape(g.narrow(both, 2, part * 4 * width, 4 * width), [3, 80, 4, width]) for part in (0, 1))
    function = outputs(g.contract("bthd,bshd->bhts", q, k))
    assert launches(function) == ["operand"] * copies + ["library"]
    assert_matches_oracle(function)


def test_a_convolution_is_a_matrix_product_with_its_windows():
    x, w, bias = g.input("x", [4, 16, 12, 11]), g.input("w", [32, 16, 3, 3]), g.input("bias", [32, 1, 1])
    function = outputs(g.maximum(convolution(x, w) + bias, 0))
    assert launches(function)[-3:] == ["operand", "library", "epilogue"]
    assert_matches_oracle(function)


def test_a_small_product_keeps_its_epilogue_in_one_kernel():
    x, w = g.input("x", [64, 100]), g.input("w", [10, 100])
    assert launches(outputs(g.tanh(g.contract("bi,oi->bo", x, w)))) == ["contract"]


def test_sizes_of_zero(miniature):
    m, k = g.variable("M", 0, 9), g.variable("K", 0, 9)
    function = outputs(g.contract("ik,kj->ij", g.input("a", [m, k]), g.input("b", [k, 5])) + 1)
    for sizes in ({"M": 0, "K": 3}, {"M": 3, "K": 0}):
        assert_matches_oracle(function, sizes=sizes)


@pytest.mark.parametrize(("precision", "least", "most"), [("f32", 0, 1e-6), ("tf32", 1e-5, 1e-3), ("bf16", 1e-3, 1e-2)])
def test_precision(precision, least, most, request):
    function = outputs(g.contract("ik,kj->ij", g.input("a", [128, 128]), g.input("b", [128, 128])))
    arrays = random_arrays(function)
    exact = arrays["a"].astype(np.float64) @ arrays["b"]
    error = np.linalg.norm(run_compiled(function, arrays, replace(CUDA, precision=precision))["y0"] - exact)
    is_emulated = "driver" in request.fixturenames  # the real cuBLAS is free to be more exact than it is asked to be
    assert least * is_emulated < error / np.linalg.norm(exact) < most
