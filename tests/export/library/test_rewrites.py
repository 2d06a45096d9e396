"""What is done to a graph whose weights are constants keeps its meaning, and spares work."""

import subprocess

import numpy as np
import pytest

from tests.compiler.engine import assert_close, random_arrays, run_compiled
from tests.export.library.host import needs_cc
from tlflow import graph as g
from tlflow.backends.cpu.targets import find_cpu
from tlflow.compiler import Options, plan_function
from tlflow.export.library import c_text
from tlflow.export.library.layouts import relaid
from tlflow.export.library.winograd import with_fast_convolutions
from tlflow.graph.oracle import interpret
from tlflow.ops.convolution import convolve
from tlflow.ops.products import linear


def rewritten(function, sizes=None):
    arrays = random_arrays(function, sizes)
    weights = {name: array for name, array in arrays.items() if name != "x"}
    [new], stored = relaid([with_fast_convolutions(function, weights)], weights, find_cpu("native").target)
    assert_close(run_compiled(new, stored | {"x": arrays["x"]}), interpret(function, arrays, sizes or {}))
    return new


@pytest.mark.parametrize(
    ("batch", "image", "settings", "saving"),
    [
        (1, (24, 24), {"padding": 1}, 2.5),
        (g.variable("B"), (31, 27), {"padding": (0, 2)}, 2),
        (1, (24, 24), {"padding": 1, "stride": 2}, 1),
        (1, (12, 12), {"padding": 2, "dilation": 2}, 1),
    ],
    ids=["even", "odd", "strided", "dilated"],
)
def test_convolutions(batch, image, settings, saving):
    function = g.Function({"y": convolve(g.input("x", [batch, 32, *image]), g.input("w", [64, 32, 3, 3]), **settings)})
    plain = Options(disabled=frozenset(["winograd"]))
    before, after = (plan_function(f, plain, {"B": 2}).flops for f in (function, rewritten(function, {"B": 2})))
    assert before == after if saving == 1 else before > saving * after


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_no_call_transposes_a_weight(in_a_loop):
    x, weight = g.input("x", [24, 128]), g.input("w", [128, 128])
    with g.staging():
        [y] = g.loop(3, [x], lambda _, h: [linear(h[0], weight)]) if in_a_loop else [linear(x, weight)]
    function = g.Function({"y": y})
    for each, packs in ((function, True), (rewritten(function), False)):
        schedule = plan_function(each, Options("native")).schedule
        assert ("packs=True" in str(schedule) or "pack:" in str(schedule)) == packs


@needs_cc
def test_sizes_mean_the_same_in_c(tmp_path):
    n, m = g.variable("n", 0), g.variable("m")
    sizes = [0, 7, n * m - 3, (n - 5) // 3, (n - m) // m, g.smallest(n, 4, m) * g.largest(n - 2, 0), n * n * 2**31]
    points = [(0, 1), (3, 2), (4, 7), (40, 3)]
    calls = [
        f'printf("%lld ", (long long)({c_text.expression(size, {n: f"{a}LL", m: f"{b}LL"})}));'
        for size in sizes
        for a, b in points
    ]
    (tmp_path / "s.c").write_text(f"#include <stdio.h>\nint main(void) {{ {' '.join(calls)} }}")
    subprocess.run(["cc", "s.c"], cwd=tmp_path, check=True)
    got = np.array(subprocess.check_output([tmp_path / "a.out"]).split(), np.int64)
    assert got.tolist() == [g.substitute(size, {n: a, m: b}) for size in sizes for a, b in points]
