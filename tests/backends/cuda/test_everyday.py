"""The everyday operations and their gradients on a GPU, against the NumPy oracle."""

import numpy as np
import pytest

from tests.backends.cuda.helpers import CUDA, assert_matches_oracle, outputs
from tests.compiler.engine import run_compiled, with_gradients
from tests.ops import everyday
from tests.ops.test_sorting import WAYS, assert_sorts, awkward
from tlflow import graph as g
from tlflow.ops import sampling

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.slow]


@pytest.fixture(scope="module")
def operations(tmp_path_factory):
    return everyday.staged(tmp_path_factory.mktemp("everyday"))


@pytest.mark.parametrize("name", everyday.CASES)
def test_operation(name, operations):
    operation, arrays = everyday.on_real_numbers(operations[name], everyday.CASES[name].arrays)
    arrays = {f"x{k}": x.astype(np.float32) if x.dtype.kind == "f" else x for k, x in enumerate(arrays)}
    with g.staging() as stage:
        inputs = [g.input(name, x.shape, g.DType(x.dtype.name)) for name, x in arrays.items()]
        function = with_gradients(operation(*inputs), inputs, stage)
    assert_matches_oracle(function, arrays)


@pytest.mark.parametrize(("length", "count"), WAYS)
def test_sorting(length, count):
    assert_sorts(awkward(3, length), count, lambda function: lambda arrays: run_compiled(function, arrays, CUDA))


def test_sampling():
    key, x = g.input("key", (), g.DType.i64), g.input("x", [3, 70])
    samples = [sampling.multinomial(key, x * x, 4, replacement) for replacement in (True, False)]
    assert_matches_oracle(outputs(sampling.integers(key, -3, 2**40, [9]), *samples))
