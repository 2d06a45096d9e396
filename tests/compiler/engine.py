"""Runs a function both ways: compiled, and through the NumPy oracle."""

import numpy as np

from tlflow import graph as g
from tlflow.compiler import Options, compile_function
from tlflow.graph.oracle import interpret


def random_arrays(function, sizes=None, seed=0):
    rng, bound = np.random.default_rng(seed), g.bind(function.variables, sizes or {})
    arrays = {}
    for name, op in function.inputs.items():
        shape = [g.substitute(size, bound) for size in op.shape]
        arrays[name] = op.dtype.convert(
            rng.standard_normal(shape)
            if op.dtype.is_float
            else rng.integers(0, 2 if op.dtype is g.DType.bool else 5, shape)
        )
    return arrays


def run_compiled(function, arrays, options=None, threads=1, sizes=None, fixed=None):
    program = compile_function(function, options or Options(), fixed)
    stored = {name: np.array(op.dtype.encode(arrays[name]), order="C") for name, op in function.inputs.items()}
    call = program.bind(stored, threads, sizes=sizes)
    if call.arena is not None:
        call.arena[...] = 0xFF  # NaN, so that a read of what was never written shows
    call.run()
    results = {**{name: stored[name] for name in function.updates}, **call.outputs}
    return {name: {**function.updates, **function.outputs}[name].dtype.decode(x) for name, x in results.items()}


def assert_close(got, wanted, tolerance=2e-5):
    assert got.keys() == wanted.keys()
    for name, x in wanted.items():
        assert (got[name].shape, got[name].dtype) == (x.shape, x.dtype), name
        if x.dtype.kind == "f":
            relative = 1e-11 if x.dtype == np.float64 else tolerance
            scale = float(np.abs(x[np.isfinite(x)]).max(initial=1e-30))
            np.testing.assert_allclose(got[name], x, relative, relative * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], x, err_msg=name)


def assert_matches_oracle(function, arrays=None, options=None, threads=1, sizes=None, fixed=None):
    every = {**(sizes or {}), **(fixed or {})}
    arrays = {**random_arrays(function, every), **(arrays or {})}
    got = run_compiled(function, arrays, options, threads, sizes, fixed)
    assert_close(got, interpret(function, arrays, every))
    return got


def with_gradients(value, inputs, stage=None):
    """The value, and the inputs' gradients for a random seed."""
    found = g.gradients([value], [g.input("seed", value.shape, value.dtype)], inputs) if value.dtype.is_float else []
    outputs = {"value": value} | {f"grad{k}": x for k, x in enumerate(found) if x is not None}
    return g.Function(outputs, {}, stage.checks if stage else (), stage.requirements if stage else ())
