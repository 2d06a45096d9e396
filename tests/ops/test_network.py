import numpy as np
import pytest
from scipy import special

from tests.ops.harness import Case, differentiated, evaluate, gradient, normal, positive, variant
from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.compiler import Options, plan_function
from tlflow.ops import attention, normalization, products, reductions, relu
from tlflow.ops.convolution import convolve
from tlflow.ops.pooling import average_pool, max_pool


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 4), (4, 5)),
        ((4,), (4,)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((2, 1, 3, 4), (6, 4, 5)),
        ((1, 3, 4), (1, 4, 1)),
        ((3, 0), (0, 5)),
        ((0, 4), (4, 5)),
    ],
)
def test_matmul(left, right, engine):
    Case(products.matmul, np.matmul, [normal(*left), normal(*right, seed=1)], symbolic=(2, 3)).check(engine)


def test_linear(engine):
    Case(products.linear, lambda x, w: x @ w.T, [normal(2, 3, 4), normal(5, 4)], symbolic=(2, 3)).check(engine)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_layer_norm(engine):
    arrays = [normal(3, 4, 5), normal(5), positive(5)]
    Case(normalization.layer_norm, lambda x, a, b: standardized(x, -1) * a + b, arrays, symbolic=(3, 5)).check(engine)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_norms_of_equal_values_are_zero(dtype, engine):
    def norms(x, ones, zeros):
        rows = g.transpose(x, [1, 0])
        of_batch = normalization.batch_norm(rows, *(g.narrow(v, 0, 0, 4) for v in (ones, zeros, zeros, ones)), True)
        return normalization.layer_norm(x, ones, zeros), of_batch[0], reductions.deviation(x, 1)

    x = np.repeat([[1234.1], [-0.1], [7e20], [3e38]], 250, 1)
    for found in evaluate(norms, *(v.astype(dtype) for v in (x, np.ones(250), np.zeros(250))), engine=engine):
        assert not found.any()


def test_norms_keep_their_digits_far_from_zero(engine):
    def norms(x, gain, bias):
        return normalization.layer_norm(x, gain, bias), reductions.variance(x, 1)

    x = normal(3, 250) + np.array([[1e3], [1e7], [0]])
    x[2, 0] = 1e6
    arrays = [v.astype(np.float32) for v in (x, np.ones(250), np.zeros(250))]
    unit, variance = evaluate(norms, *arrays, engine=engine)
    np.testing.assert_allclose(unit, standardized(arrays[0].astype(float), -1), rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(variance, arrays[0].astype(float).var(1, ddof=1), rtol=1e-6)


def test_rms_norm(engine):
    def twin(x, gain):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain

    Case(normalization.rms_norm, twin, [normal(3, 5), normal(5)], symbolic=(3,)).check(engine)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(training, engine):
    mean, variance = normal(4, seed=3), positive(4)

    def ours(x, gain, bias):
        return normalization.batch_norm(x, gain, bias, g.literal(mean), g.literal(variance), training)

    def twin(x, gain, bias):
        if not training:
            return (x - mean[:, None]) * (gain / np.sqrt(variance + 1e-5))[:, None] + bias[:, None], mean, variance
        out = standardized(x, (0, 2)) * gain[:, None] + bias[:, None]
        return out, 0.9 * mean + 0.1 * x.mean((0, 2)), 0.9 * variance + 0.1 * x.var((0, 2), ddof=1)

    arrays = [normal(3, 4, 5), normal(4), normal(4, seed=1)]
    Case(ours, twin, arrays, differentiable=False, symbolic=(3,)).check(engine)
    Case(lambda *xs: ours(*xs)[0], lambda *xs: twin(*xs)[0], arrays, symbolic=(3,)).check(engine)


def test_batch_norm_of_one_row_keeps_the_running_variance():
    arrays = [normal(1, 4), *[positive(4)] * 4]
    assert (evaluate(lambda *xs: normalization.batch_norm(*xs, True), *arrays)[2] == positive(4)).all()


def windows(x, kernel, stride, padding, dilation=1, fill=0):
    """Each output position with its window, by plain slicing."""
    stride, padding = (np.broadcast_to(setting, len(kernel)) for setting in (stride, padding))
    x = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding)], constant_values=fill)
    spans = [dilation * (size - 1) + 1 for size in kernel]
    counts = [(size - span) // step + 1 for size, span, step in zip(x.shape[2:], spans, stride)]
    parts = [
        x[(..., *(slice(i * step, i * step + span, dilation) for i, step, span in zip(at, stride, spans)))]
        for at in np.ndindex(*counts)
    ]
    return np.stack(parts, 2).reshape(*x.shape[:2], *counts, -1)


@pytest.mark.parametrize(
    ("image", "weight", "padding", "stride", "dilation", "groups"),
    [
        ((5, 3, 7, 6), (4, 3, 3, 3), 1, 1, 1, 1),
        ((5, 3, 7, 8), (4, 3, 3, 2), (1, 0), (2, 3), 1, 1),
        ((5, 3, 7, 6), (4, 3, 1, 1), 0, 1, 1, 1),
        ((5, 3, 7, 6), (4, 3, 1, 1), 0, 2, 1, 1),
        ((5, 3, 7, 6), (4, 3, 2, 2), 3, 1, 1, 1),
        ((5, 3, 7, 6), (4, 3, 2, 2), 0, 2, 1, 1),
        ((5, 4, 7, 8), (6, 2, 3, 3), 2, 1, 2, 2),
        ((5, 4, 7, 8), (8, 1, 3, 3), 1, 2, 1, 4),
        ((5, 4, 7, 6), (4, 1, 3, 3), 1, 1, 1, 4),
        ((5, 1, 7, 6), (1, 1, 3, 3), 0, 1, 1, 1),
        ((5, 3, 7), (4, 3, 3), 2, 1, 2, 1),
        ((5, 4, 7), (4, 2, 4), 1, 3, 1, 2),
    ],
)
@pytest.mark.parametrize("symbolic", [(), variant((5, 7))], ids=["static", "symbolic"])
def test_convolution(image, weight, padding, stride, dilation, groups, symbolic, engine):
    def twin(x, w):
        patches = np.split(windows(x, w.shape[2:], stride, padding, dilation), groups, 1)
        filters = np.split(w.reshape(*w.shape[:2], -1), groups)
        return np.concatenate([np.einsum("nc...k,ock->no...", *pair) for pair in zip(patches, filters)], 1)

    arrays = [normal(*image), normal(*weight)]
    Case(lambda x, w: convolve(x, w, padding, stride, dilation, groups), twin, arrays, symbolic=symbolic).check(engine)


@pytest.mark.parametrize(("rank", "kernel", "stride", "padding"), [(2, 2, 2, 0), (2, 3, 2, 1), (1, 3, 1, 1)])
@pytest.mark.parametrize(
    ("pool", "twin"),
    [
        (max_pool, lambda x, *settings: windows(x, *settings, fill=-np.inf).max(-1)),
        (average_pool, lambda x, *settings: windows(x, *settings).mean(-1)),
        (lambda x, *rest: max_pool(relu(x), *rest), lambda x, *settings: windows(x.clip(0), *settings).max(-1)),
    ],
    ids=["max", "average", "max of relu"],
)
def test_pooling(pool, twin, rank, kernel, stride, padding, engine):
    Case(
        lambda x: pool(x, rank, kernel, stride, padding),
        lambda x: twin(x, [kernel] * rank, stride, padding),
        [normal(*(5, 3, 7, 6)[: 2 + rank]) - 0.5],
        symbolic=(5,),
    ).check(engine)


def test_the_first_largest_element_gets_the_gradient(engine):
    image = np.array([[0.0, 1, 2, 2], [1, 1, 2, 2]])
    assert gradient(lambda x: max_pool(x, 2, 2), image, engine=engine).tolist() == [[0, 1, 1, 0], [0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "symbolic"),
    [
        ((3, 3), (2, 2), 1, ()),
        ((3, 3), (2, 2), 0, (9, 8)),
        ((5, 2), (1, 3), 1, ()),
        ((4, 7), (3, 2), 2, ()),
        ((2, 1), (4, 3), 0, (9, 8)),
    ],
    ids=str,
)
def test_each_window_passes_its_gradient_to_its_first_largest_element(kernel, stride, padding, symbolic, engine):
    image = np.random.default_rng(0).integers(3, size=(9, 8, 19)).astype(np.float64)  # channels last, with many ties
    padded = np.pad(image, [(padding, padding)] * 2 + [(0, 0)], constant_values=-np.inf)
    every = np.lib.stride_tricks.sliding_window_view(padded, kernel, (0, 1))[:: stride[0], :: stride[1]]
    down, right = np.unravel_index(every.reshape(*every.shape[:3], -1).argmax(-1), kernel)
    row, column, channel = np.indices(down.shape)
    weights, wanted = normal(*down.shape), np.zeros_like(image)
    np.add.at(wanted, (row * stride[0] + down - padding, column * stride[1] + right - padding, channel), weights)

    def weighted(x, weights):
        return g.transpose(max_pool(g.transpose(x, [2, 0, 1]), 2, kernel, stride, padding), [1, 2, 0]) * weights

    got = evaluate(differentiated(weighted), image, weights, engine=engine, symbolic=symbolic)
    np.testing.assert_allclose(got, wanted, 0, 1e-12)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys", "symbolic"),
    [
        (7, 7, ()),
        (1, 7, (7,)),
        variant(7, 9, (7, 9)),
        variant(256, 256, ()),  # the most queries that are taken at once
        (257, 257, ()),
        variant(384, 384, ()),  # whole blocks
        variant(260, 290, (260, 290)),
        variant(530, 540, (540,)),
    ],
)
def test_attention(queries, keys, symbolic, causal, engine):
    def twin(q, k, v):
        seen = np.tri(queries, keys, keys - queries if causal else keys, bool)
        return special.softmax(np.where(seen, q @ k.mT / 2, -np.inf), -1) @ v

    arrays = [normal(1, 2, queries, 4), normal(1, 1, keys, 4, seed=1), normal(1, 2, keys, 3)]
    Case(lambda *xs: attention.attention(*xs, causal), twin, arrays, symbolic=symbolic).check(engine)


MASKS = {
    "padding": lambda t, s: np.arange(s) < np.reshape([s - 1, s // 2], (2, 1, 1)),
    "with a query that sees nothing": lambda t, s: (normal(t, s) > -1) & (np.arange(t) != 2)[:, None],
    "added": lambda t, s: normal(2, t, s),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("queries", "keys", "causal"), [(4, 6, True), (260, 270, False), variant(260, 270, True)])
def test_attention_with_a_mask(mask, queries, keys, causal, engine):
    def twin(q, k, v, mask):
        scores = q @ k.mT / 2 + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
        shares = np.where(np.tri(queries, keys, keys - queries if causal else keys, bool), np.exp(scores), 0)
        return shares / np.maximum(shares.sum(-1, keepdims=True), 1e-300) @ v

    arrays = [normal(2, queries, 4), normal(2, keys, 4, seed=1), normal(2, keys, 3), MASKS[mask](queries, keys)]
    Case(lambda q, k, v, mask: attention.attention(q, k, v, causal, mask), twin, arrays).check(engine)


def sliding_window(length):
    return g.absolute(g.iota([length, length], 0) - g.iota([length, length], 1)) < 100


def planned_attention(length, causal, mask=lambda length: None):
    with g.staging():
        operands = [g.input(name, [1, 2, length, 16]) for name in "qkv"]
        mixed = attention.attention(*operands, causal, mask(length))
        grads = g.gradients([mixed], [g.input("seed", operands[0].shape)], operands)
    return plan_function(g.Function(dict(zip("qkv", grads))), Options(), {})


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("mask", [lambda n: None, lambda n: g.input("keep", [n], g.DType.bool), sliding_window])
def test_the_memory_of_long_attention_grows_with_the_length_and_not_its_square(causal, mask):
    short, long = (planned_attention(length, causal, mask).arena_bytes() for length in (2048, 8192))
    all_scores = 2 * 8192 * 8192 * 4
    assert long < 4.2 * short and long < all_scores / 10


def test_long_causal_attention_skips_scores_that_are_masked():
    assert planned_attention(2048, True).flops < 0.55 * planned_attention(2048, False).flops


def test_long_causal_attention_copies_no_keys_or_values():
    causal, whole = (planned_attention(2048, causal).arena_bytes() for causal in (True, False))
    assert causal <= whole + 2 * (2 * 2048 * 16 * 4)  # the gradients of the keys and values, as they grow


def test_long_attention_over_no_keys_gives_zeros():
    assert not evaluate(attention.attention, normal(300, 4), normal(0, 4), normal(0, 3)).any()


@pytest.mark.parametrize(
    ("operation", "shapes", "message"),
    [
        (products.matmul, [(2, 3), (4, 5)], r"cannot multiply \[2, 3\] by \[4, 5\]"),
        (products.matmul, [(2, 3, 4), (5, 4, 3)], "do not broadcast"),
        (products.matmul, [(), (3,)], "rank 1 or more"),
        (products.linear, [(2, 3), (5, 4)], "takes 4 inputs, but gets 3"),
        (convolve, [(1, 3, 5, 5), (4, 2, 3, 3)], "takes 2 channels, but gets 3"),
        (convolve, [(3, 5, 5), (4, 3, 3, 3)], "must have rank 4"),
        (convolve, [(1, 3, 2, 2), (4, 3, 3, 3)], "a window of 3 does not fit"),
        (lambda x, w: convolve(x, w, stride=0), [(1, 3, 5, 5), (4, 3, 3, 3)], "stride must be at least 1"),
        (lambda x, w: convolve(x, w, groups=3), [(1, 3, 5, 5), (4, 1, 3, 3)], "do not divide into 3 groups"),
        (lambda x: max_pool(x, 2, 2, 2, 2), [(4, 4)], "at most half"),
        (normalization.layer_norm, [(2, 3), (4,), (3,)], r"the gain must have shape \[3\]"),
        (attention.attention, [(2, 4), (3, 5), (3, 4)], "equally wide"),
        (lambda *xs: attention.attention(*xs, True), [(3, 4), (2, 4), (2, 4)], "a key for each query"),
        (lambda x, m: attention.attention(x, x, x, mask=m), [(3, 4), (3, 2)], r"mask \[3, 2\] must broadcast"),
        (lambda x, m: attention.attention(x, x, x, mask=m), [(3, 4), (1, 3, 3)], "must broadcast to the scores"),
        (lambda x: attention.attention(x, x, x, mask=g.iota([3])), [(3, 4)], "must be `bool`.* not i64"),
    ],
)
def test_mistakes(operation, shapes, message):
    with pytest.raises(TlflowError, match=message):
        evaluate(operation, *(normal(*shape) for shape in shapes))
