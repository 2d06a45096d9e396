import itertools

import numpy as np
import pytest

from tests.ops.harness import Case, evaluate, integers, normal, variant
from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.ops import indexing, shapes

X = normal(3, 4, 5)


def scattered(x, index, values):
    out = x.copy()
    for i, j, k in np.ndindex(index.shape):
        out[i, index[i, j, k], k] += values[i, j, k]
    return out


def overwritten(x, start, values):
    return np.concatenate([x[:, :start], values, x[:, start + values.shape[1] :]], 1)


CASES = {
    "permute": (lambda x: shapes.permute(x, [-1, 0, 1]), lambda x: x.transpose(2, 0, 1), [X]),
    "swap_axes": (lambda x: shapes.swap_axes(x, 0, -1), lambda x: x.swapaxes(0, -1), [X]),
    "move_axis": (lambda x: shapes.move_axis(x, 0, -1), lambda x: np.moveaxis(x, 0, -1), [X]),
    "squeeze": (shapes.squeeze, np.squeeze, [normal(1, 3, 1)]),
    "squeeze a longer axis": (lambda x: shapes.squeeze(x, 1), lambda x: x, [X]),
    "unsqueeze": (lambda x: shapes.unsqueeze(x, -1), lambda x: x[..., None], [X]),
    "flatten": (lambda x: shapes.flatten(x, 1), lambda x: x.reshape(3, 20), [X]),
    "flatten a scalar": (shapes.flatten, np.ravel, [normal()]),
    "broadcast along": (
        lambda x: shapes.broadcast_to(x, [x.shape[0], 2], [0]),
        lambda x: np.stack([x, x], 1),
        [normal(3)],
    ),
    "narrow from the end": (lambda x: shapes.narrow(x, 2, -3, 2), lambda x: x[..., -3:-1], [X]),
    "narrow at run time": (lambda x, at: shapes.narrow(x, 2, at, 2), lambda x, at: x[..., at : at + 2], [X, -4]),
    "slice clamps": (lambda x: shapes.slice_length(x, 2, -2, 9), lambda x: x[..., -2:], [X]),
    "slice past the end": (lambda x: shapes.slice_length(x, 0, 7, 2), lambda x: x[7:], [X]),
    "slice with a step": (lambda x: shapes.slice_range(x, 2, 1, 99, 2), lambda x: x[..., 1::2], [X]),
    "truncate": (lambda x: shapes.truncate(x, 2, x.shape[0]), lambda x: x[..., :3], [X]),
    "pad": (lambda x, v: shapes.pad(x, 1, 2, v), lambda x, v: np.pad(x, (1, 2), constant_values=v), [normal(5), 2.0]),
    "pad_to_match": (lambda x, y: shapes.pad_to_match(x, 0, y), lambda x, y: np.pad(x, (0, 2)), [normal(3), normal(5)]),
    "pad_to_match a shorter": (lambda x, y: shapes.pad_to_match(x, 0, y), lambda x, y: x, [normal(5), normal(3)]),
    "concatenate": (
        lambda *xs: shapes.concatenate(xs, -1),
        lambda *xs: np.concatenate(xs, -1),
        [X, normal(3, 4, 0), X],
    ),
    "flip": (lambda x: shapes.flip(x, -1), lambda x: x[..., ::-1], [X]),
    "tril": (lambda x: shapes.tril(x, -1), lambda x: np.tril(x, -1), [X]),
    "triu": (shapes.triu, np.triu, [X, 2]),
    "diagonal": (lambda x: shapes.diagonal(x, 0, 2), lambda x: x.diagonal(0, 0, 2), [X]),
    "tall diagonal": (shapes.diagonal, np.diagonal, [normal(5, 3)]),
    "empty diagonal": (shapes.diagonal, np.diagonal, [normal(0, 3)]),
    "diag_embed": (shapes.diag_embed, lambda x: x[..., None] * np.eye(5), [X]),
    "select": (lambda x: indexing.select(x, 2, -1), lambda x: x[..., -1], [X]),
    "select at run time": (lambda x, at: indexing.select(x, 1, at), lambda x, at: x[:, at], [X, 2]),
    "with_slice": (
        lambda x, v: indexing.with_slice(x, 1, 1, v),
        lambda x, v: overwritten(x, 1, v),
        [X, normal(3, 2, 5)],
    ),
    "with_slice at run time": (lambda x, at, v: indexing.with_slice(x, 1, at, v), overwritten, [X, 2, normal(3, 2, 5)]),
    "embedding": (indexing.embedding, lambda ids, table: table[ids], [integers(4, 3, 5), normal(4, 2)]),
    "index_select": (lambda x, i: indexing.index_select(x, 1, i), lambda x, i: x[:, i], [X, integers(4, 7)]),
    "gather": (
        lambda x, i: indexing.gather(x, 1, i),
        lambda x, i: np.take_along_axis(x[..., :2], i, 1),
        [X, integers(4, 3, 7, 2)],
    ),
    "scatter_add": (
        lambda x, i, v: indexing.scatter_add(x, 1, i, v),
        scattered,
        [X, integers(4, 3, 7, 2), normal(3, 8, 2)],
    ),
}


@pytest.mark.parametrize("symbolic", [variant(()), (3, 5)], ids=["static", "symbolic"])
@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(name, symbolic, engine):
    Case(*CASES[name], symbolic=symbolic).check(engine)


def test_a_symbolic_slice_agrees_with_the_numbers():
    size = g.variable("N", 0, 9)
    for start, length, n in itertools.product(range(-7, 7), range(-1, 7), range(6)):
        first, count = (g.substitute(part, {size: n}) for part in shapes.slice_span(size, start, length))
        assert range(n)[start:][: max(length, 0)] == range(first, first + count)


@pytest.mark.parametrize(
    ("operation", "arrays", "message"),
    [
        (indexing.embedding, [[[0, 1], [8, 0]], normal(8, 2)], "id 8 in row 1 is outside 0..8"),
        (indexing.embedding, [[-1], normal(8, 2)], "id -1 in row 0 is outside 0..8"),
        (indexing.embedding, [[1.0, 1.5], normal(8, 2)], "id 1.5 in row 1 is not a whole number"),
        (lambda x, i: indexing.gather(x, 1, i), [normal(2, 3), [[0], [3]]], "index 3 in row 1 is outside 0..3"),
        (lambda x, i: indexing.gather(x, 1, i), [normal(2, 3), [0, 1]], "ranks must be equal"),
        (lambda x, i: indexing.gather(x, 1, i), [normal(1, 3), [[0], [1]]], r"\[2, 1\] does not fit"),
        (lambda x, at: shapes.narrow(x, 0, at, 2), [X, 2], "2 elements from 2 do not fit"),
        (lambda x, at: indexing.select(x, 0, at), [X, 3], "do not fit"),
        (lambda x, at: indexing.with_slice(x, 0, at, x), [X, 1], "do not fit"),
        (lambda x: shapes.narrow(x, 0, 0.5, 1), [X], "must be an integer"),
        (lambda x: shapes.diagonal(x, 1, -2), [X], "two different axes"),
        (shapes.tril, [normal(3)], "must have rank 2 or more"),
    ],
)
def test_mistakes(operation, arrays, message, engine):
    with pytest.raises(TlflowError, match=message):
        evaluate(operation, *arrays, engine=engine)
