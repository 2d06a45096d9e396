"""Holds an operation to its NumPy twin, and its gradients to finite differences in float64."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pytest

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


def variant(*values):
    return pytest.param(*values, marks=pytest.mark.variant)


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
    return evaluate(differentiated(operation), *arrays, engine=engine)


def differentiated(operation, by=0):
    """The operation that gives the gradient of this one's sum, for one operand."""
    return lambda *xs: _gradients([operation(*xs)], [g.constant(1.0)], [xs[by]])[0]


@dataclass
class Case:
    operation: object
    reference: object
    arrays: list = field(default_factory=list)
    differentiable: bool = True
    symbolic: tuple = ()
    tolerance: float = 1e-10

    def check(self, engine, orders=None):
        """Higher orders are made of the same primitives as the first, so by default only the oracle takes them."""
        arrays = [np.asarray(x) for x in self.arrays]
        expected = [np.asarray(y) for y in listed(self.reference(*arrays))]
        orders = orders or (2 if engine is interpreted else 1)
        values = check_gradients(self.operation, arrays, engine, orders if self.differentiable else 0, self.symbolic)
        for value, y in zip(values, expected, strict=True):
            assert (value.shape, value.dtype.kind) == (y.shape, y.dtype.kind)
            np.testing.assert_allclose(value, y, rtol=self.tolerance, atol=self.tolerance)


def check_gradients(operation, arrays, engine=interpreted, orders=2, symbolic=()):
    """Holds each order's gradients to finite differences of the order before, and returns the operation's results.

    A gradient is a function of the operands and of its seeds, and the next order differentiates it by both.
    """
    given = _named("x", arrays)
    with g.staging() as stage:
        inputs = _inputs(arrays, symbolic)
        results = _named("y", listed(operation(*inputs)))
        sizes = {size: n for x, array in zip(inputs, arrays) for size, n in zip(x.shape, array.shape)}
        sizes = {size: n for size, n in sizes.items() if isinstance(size, g.Size)}
        leaves, levels = _floats(_named("x", inputs)), [_floats(results)]
        for order in range(1, orders + 1):
            seeds = {f"seed of {name}": g.input(f"seed of {name}", y.shape, y.dtype) for name, y in levels[-1].items()}
            for name, seed in seeds.items():
                like = np.zeros([g.substitute(size, sizes) for size in seed.shape], seed.dtype.storage)
                given[name] = _direction(like, 50 + len(given)).astype(like.dtype)
            found = _gradients(levels[-1].values(), seeds.values(), leaves.values())
            levels.append({f"gradient {order} of {name}": grad for name, grad in zip(leaves, found)})
            leaves = leaves | seeds
    outputs = results | {name: y for level in levels for name, y in level.items()}
    outputs |= _named("x", inputs)  # so that an input that only lends its shape is still bound
    values = engine(g.Function(outputs, {}, stage.checks, stage.requirements))(given)
    lower = g.Function({name: y for name, y in outputs.items() if name not in levels[-1]})
    directions = {name: _direction(given[name], 20 + k) for k, name in enumerate(leaves)}
    ahead, behind = (
        interpret(lower, given | {name: given[name] + step * way for name, way in directions.items()})
        for step in (STEP, -STEP)
    )
    for order, (level, grads) in enumerate(pairwise(levels), 1):
        change = sum(np.vdot(given[f"seed of {name}"], ahead[name] - behind[name]).real for name in level)
        slope = sum(np.vdot(values[name], way).real for name, way in zip(grads, directions.values()))
        np.testing.assert_allclose(slope, change / (2 * STEP), 1e-6, 1e-7, equal_nan=False, err_msg=f"order {order}")
    return [values[name] for name in results]


def _floats(nodes):
    return {name: x for name, x in nodes.items() if x.dtype.is_float}


def _gradients(outputs, seeds, leaves):
    found = g.gradients(list(outputs), list(seeds), list(leaves))
    return [g.zeros_like(x) if grad is None else grad for x, grad in zip(leaves, found)]


def _direction(like, seed):
    return (complex_normal if like.dtype.kind == "c" else normal)(*like.shape, seed=seed)
