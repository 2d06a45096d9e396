"""Convolutions with fewer multiplications stay within the error that the manual states."""

import numpy as np
import pytest

from tests.compiler.engine import assert_close, random_arrays, run_compiled, with_gradients
from tlflow import graph as g
from tlflow.compiler import Options, plan_function
from tlflow.graph.oracle import interpret
from tlflow.ops.convolution import convolve

STATED_ERROR = 1e-5  # of the largest result
PLAIN = Options(disabled=frozenset(["winograd"]))


def convolution(batch, inputs, outputs, image, dtype=g.DType.f32, **settings):
    with g.staging():
        x, weight = g.input("x", [batch, inputs, *image], dtype), g.input("w", [outputs, inputs, 3, 3], dtype)
        return with_gradients(convolve(x, weight, **settings), [x, weight])


@pytest.mark.parametrize(
    ("shape", "padding", "most_flops"),
    [
        pytest.param((2, 64, 64, (48, 32)), 1, 0.4, id="bands within an image"),
        pytest.param((48, 70, 65, (11, 14)), (0, 2), 0.6, id="ragged squares and odd channels"),
        pytest.param((128, 256, 256, (2, 2)), 1, 0.55, id="small squares"),
    ],
)
def test_a_convolution_and_its_gradients(shape, padding, most_flops):
    function = convolution(*shape, padding=padding)
    assert plan_function(function).flops < most_flops * plan_function(function, PLAIN).flops
    arrays = random_arrays(function)
    exact = interpret(
        convolution(*shape, g.DType.f64, padding=padding), {k: x.astype(float) for k, x in arrays.items()}
    )
    got = run_compiled(function, arrays, threads=3)
    assert_close(got, {name: x.astype(np.float32) for name, x in exact.items()}, STATED_ERROR)
    np.testing.assert_equal(run_compiled(function, arrays), got)


@pytest.mark.parametrize("settings", [{"stride": 2}, {"dilation": 2}, {"dtype": g.DType.f64}], ids=str)
def test_other_convolutions_stay_plain(settings):
    function = convolution(8, 64, 64, (32, 32), **settings)
    assert plan_function(function).flops == plan_function(function, PLAIN).flops


@pytest.mark.parametrize(("image", "stride", "taps"), [((1, 1), 1, 1), ((2, 2), 2, 4), ((1, 5), 1, 3), ((2, 2), 1, 9)])
def test_taps_that_see_only_padding_cost_nothing(image, stride, taps):
    x, weight = g.input("x", [4, 3, *image]), g.input("w", [5, 3, 3, 3])
    y = convolve(x, weight, 1, stride)
    assert plan_function(g.Function({"y": y})).flops == 2 * y.count * 3 * taps
    padded = convolve(g.pad(g.pad(x, 2, 1, 1), 3, 1, 1), weight, 0, stride)
    function, plain = with_gradients(y, [x, weight]), with_gradients(padded, [x, weight])
    arrays = random_arrays(function)
    assert_close(run_compiled(function, arrays), interpret(plain, arrays))
