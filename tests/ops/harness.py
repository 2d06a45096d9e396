"""Holds an operation to its NumPy twin, and its gradient to finite differences in float64."""

from dataclasses import dataclass, field

import numpy as np

from tlflow import graph as g
from tlflow.graph.oracle import interpret

STEP = 1e-6


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def complex_normal(*shape, seed=0):
    return normal(*shape, seed=seed) + 1j * normal(*shape, seed=seed + 100)


def positive(*shape):
    return np.abs(normal(*shape, seed=7)) + 0.5


def integers(high, *shape):
    return np.random.default_rng([high, *shape]).integers(high, size=shape)


def interpreted(function):
    return lambda arrays: interpret(function, arrays)


def compiled(function):
    from tlflow.compiler import Options, compile_function

    program = compile_function(function, Options())

    def run(arrays):
        call = program.bind({name: np.array(arrays[name], order="C") for name in program.inputs})
        call.run()
        return {name: np.array(value) for name, value in call.outputs.items()}

    return run


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def _named(prefix, values):
    return {f"{prefix}{k}": value for k, value in enumerate(values)}


def _inputs(arrays, symbolic=()):
    """Each size in `symbolic` becomes a variable, wherever it occurs."""

    def size(n):
        return g.variable(f"N{n}", 1, 1000) if n in symbolic else n

    return [g.input(f"x{k}", [*map(size, x.shape)], g.DType(x.dtype.name)) for k, x in enumerate(arrays)]


def evaluate(operation, *arrays, engine=interpreted, symbolic=()):
    arrays = [np.asarray(x) for x in arrays]
    with g.staging() as stage:
        result = operation(*_inputs(arrays, symbolic))
    outputs = _named("y", listed(result))
    values = engine(g.Function(outputs, {}, stage.checks, stage.requirements))(_named("x", arrays))
    return [values[name] for name in outputs] if isinstance(result, tuple | list) else values["y0"]


def gradient(operation, *arrays, engine=interpreted):
    """Of the result's sum, for the first array."""
    return evaluate(lambda *xs: g.gradients([operation(*xs)], [g.constant(1.0)], xs[:1])[0], *arrays, engine=engine)


@dataclass
class Case:
    operation: object
    reference: object
    arrays: list = field(default_factory=list)
    differentiable: bool = True
    symbolic: tuple = ()
    tolerance: float = 1e-10

    def check(self, engine):
        arrays = [np.asarray(x) for x in self.arrays]
        floats = [k for k, x in enumerate(arrays) if x.dtype.kind in "fc" and self.differentiable]
        expected = [np.asarray(y) for y in listed(self.reference(*arrays))]
        seeds = [_direction(y, 50 + k) for k, y in enumerate(expected)]
        with g.staging() as stage:
            inputs = _inputs(arrays, self.symbolic)
            results = listed(self.operation(*inputs))
            weights = [g.input(f"seed{k}", y.shape, y.dtype) for k, y in enumerate(results)]
            found = g.gradients(results, weights, [inputs[k] for k in floats])
        outputs = _named("y", results) | {f"grad{k}": x for k, x in zip(floats, found) if x is not None}
        outputs |= _named("x", inputs)  # so that an input that only lends its shape is still bound
        run = engine(g.Function(outputs, {}, stage.checks, stage.requirements))
        given = _named("x", arrays) | _named("seed", [w.dtype.convert(s) for w, s in zip(weights, seeds, strict=True)])
        values = run(given)
        for k, y in enumerate(expected):
            assert (values[f"y{k}"].shape, values[f"y{k}"].dtype.kind) == (y.shape, y.dtype.kind)
            np.testing.assert_allclose(values[f"y{k}"], y, rtol=self.tolerance, atol=self.tolerance)

        def objective(moved):
            ys = run(given | moved)
            return sum(np.vdot(seed, ys[f"y{k}"]).real for k, seed in enumerate(seeds))

        for k in floats:
            direction = _direction(arrays[k], 20 + k)
            ahead, behind = (objective({f"x{k}": arrays[k] + sign * STEP * direction}) for sign in (1, -1))
            slope = np.vdot(values[f"grad{k}"], direction).real if f"grad{k}" in values else 0
            np.testing.assert_allclose(slope, (ahead - behind) / (2 * STEP), rtol=1e-6, atol=1e-7, err_msg=f"input {k}")


def _direction(like, seed):
    return (complex_normal if like.dtype.kind == "c" else normal)(*like.shape, seed=seed)
