"""The cases of `everyday.py`: their gradients, their twins in PyTorch, and what wrong arguments are told."""

import itertools

import numpy as np
import pytest

from tests.ops.everyday import CASES, SYMBOLIC, staged
from tests.ops.harness import check_gradients, compiled, differentiated, evaluate, gradient, interpreted, normal
from tests.ops.models import holding
from tlflow.base.errors import TlflowError
from tlflow.ops import convolution, interpolation, losses, pooling, reductions


@pytest.fixture(scope="module")
def operations(tmp_path_factory):
    return staged(tmp_path_factory.mktemp("everyday"))


@pytest.mark.parametrize("symbolic", [pytest.param((), marks=pytest.mark.slow), SYMBOLIC], ids=["static", "symbolic"])
@pytest.mark.parametrize("name", CASES)
def test_gradients_to_the_second_order(name, symbolic, operations):
    check_gradients(operations[name], CASES[name].arrays, symbolic=symbolic)


@pytest.mark.peers
@pytest.mark.parametrize("symbolic", [(), pytest.param(SYMBOLIC, marks=pytest.mark.slow)], ids=["static", "symbolic"])
@pytest.mark.parametrize("name", CASES)
def test_compiled_against_pytorch(name, symbolic, operations):
    import torch

    (found,) = check_gradients(operations[name], CASES[name].arrays, compiled, 1, symbolic)
    expected = CASES[name].in_pytorch(*map(torch.tensor, CASES[name].arrays)).resolve_conj().numpy()
    np.testing.assert_allclose(found, expected, 1e-10, 1e-10, strict=True)


@pytest.mark.peers
def test_every_small_transposed_convolution():
    import torch

    for kernel, stride, padding, extra, dilation in itertools.product(*map(range, (1, 1, 0, 0, 1), (5, 4, 5, 3, 3))):
        if extra < max(stride, dilation):
            arrays, settings = (normal(2, 2, 9), normal(2, 3, kernel)), (stride, padding, extra, 1, dilation)
            (found,) = check_gradients(lambda x, w, s=settings: convolution.convolve_transposed(x, w, *s), arrays)
            expected = torch.conv_transpose1d(*map(torch.tensor, arrays), None, *settings)
            np.testing.assert_allclose(found, expected, 1e-10, 1e-10, err_msg=str((kernel, *settings)))


@pytest.mark.peers
def test_every_small_resizing():
    import torch

    functional = torch.nn.functional
    pairs = [
        (interpolation.interpolate, functional.interpolate),
        (lambda x, n: pooling.adaptive_average_pool(x, 1, n), functional.adaptive_avg_pool1d),
        (lambda x, n: pooling.adaptive_max_pool(x, 1, n), functional.adaptive_max_pool1d),
    ]
    for have, (ours, theirs) in itertools.product(range(1, 30), pairs):
        x = normal(1, 1, have).astype(np.float32)
        for size, found in enumerate(evaluate(lambda x, ours=ours: [ours(x, n) for n in range(1, 50)], x), 1):
            np.testing.assert_allclose(found, theirs(torch.tensor(x), size), 1e-5, 1e-6, err_msg=f"{have} to {size}")


@pytest.mark.parametrize("order", [0.5, 1, 2, 3])
def test_the_norm_of_zeros_has_the_gradient_zero(order):
    np.testing.assert_array_equal(gradient(lambda x: reductions.norm(x, order), np.zeros(3)), np.zeros(3))


def test_the_first_of_equals_gets_an_adaptive_maximums_gradient():
    found = gradient(lambda x: pooling.adaptive_max_pool(x, 2, 1), [[0.0, 1.0, 1.0], [1.0, 1.0, 0.0]])
    np.testing.assert_array_equal(found, [[0, 1, 0], [0, 0, 0]])


def test_an_impossible_class_adds_nothing_to_a_divergence():
    def divergence(x, targets):
        return losses.kl_divergence(x, targets).total

    arrays = [-np.inf, -1.0], [0.0, 1.0]
    value, slope = evaluate(lambda *xs: [divergence(*xs), differentiated(divergence)(*xs)], *arrays)
    assert (value, slope.tolist()) == (1, [0, -1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x.split([1, 2], 1)[0]", r"the sizes \[1, 2\] must add up to axis 1 of \[2, 4, 5\]"),
        ("x.split(0)[0]", "the size of a part must be at least 1"),
        ("x.chunk(0)[0]", "the number of chunks must be at least 1"),
        ("Tensor::zeros([99999]).split(1)[0]", "at most 10,000 parts"),
        ("x.expand([-1, 2, 4, 5])", "cannot broadcast"),
        ("x.expand([4, 5])", "cannot broadcast"),
        ("x.roll([1, 2], 0)", "one axis for each shift"),
        ("x.roll(0.5)", "expected Ints for `shifts`, found f32"),
        ("x.one_hot(-1)", "needs the number of classes"),
        ("[0, 3].one_hot(3)", "class 3 in row 1 is outside 0..3"),
        ("x.dot(x)", "an operand of `dot` must have rank 1"),
        ("x.topk(6).0", "cannot take 6 from axis 2"),
        ("(x as c32).sort().0", "complex numbers have no order"),
        ("Tensor::randint(3, 3, [2])", "there is no integer from 3 up to 3"),
        ("[1.0, -1.0].multinomial(1)", "a weight must be finite and not negative, but one in row 1 is -1"),
        ("[1.0, 0.0].multinomial(2)", "cannot draw 2 samples from 1 weights above 0"),
        ("[1.0, 1.0].multinomial(3)", "cannot draw 3 samples from 2 weights"),
        ("[0.0, 0.0].multinomial(1, true)", "the weights of a row are all 0"),
        ("x.fft(0)", "a length of 1 or more"),
        ("x[..., :1].irfft()", "a length of 1 or more"),
        ('x.fft(norm = "unit")', "`norm` must be"),
        ("x.fft().rfft()", "`rfft` takes real numbers"),
        ("x.conv_transpose1d(x)", "takes 2 channels, but gets 4"),
        ("x.conv_transpose2d(x)", "the weight of `conv_transpose2d` must have rank 4"),
        ("x.conv_transpose1d(x.transpose(0, 1), output_padding = 1)", "the output padding must be from 0 up to"),
        ("x.conv_transpose1d(x.transpose(0, 1), padding = 5)", "a padding of 5 leaves nothing"),
        ("x.conv_transpose1d(x.transpose(0, 1), x[0, 0, :])", r"the bias must have shape \[2\]"),
        ("x.conv_transpose1d(x.transpose(0, 1), stride = [1, 2])", "one number for each of 1 axes"),
        ("x.interpolate()", "either a `size` or a `scale_factor`"),
        ("x.interpolate(4, 2.0)", "either a `size` or a `scale_factor`"),
        ("x.interpolate(scale_factor = 0.1)", "cannot resize axis 2"),
        ('x.interpolate(4, mode = "bilinear")', "for bilinear interpolation, the input must have rank 4"),
        ('x.interpolate(4, mode = "liner")', "did you mean `linear`"),
        ("x.adaptive_avg_pool2d(0)", "cannot pool"),
        ("x.group_norm(3)", "the 4 channels of .* do not divide into 3 groups"),
        ('x.kl_div(x, "all")', "the reduction must be"),
    ],
)
def test_a_mistake_is_told_with_its_place(text, message, tmp_path):
    arrays = {"x": normal(2, 4, 5).astype(np.float32)}
    with pytest.raises(TlflowError, match=message) as caught:
        interpreted(holding(tmp_path, "Dropout::new()", text).function(arrays, differentiated=False))(arrays)
    assert "held.tl:6:" in str(caught.value)
