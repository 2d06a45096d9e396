"""Layer, RMS, group and batch norms, whose gradients take two reductions and keep only the normalised tensor."""

from __future__ import annotations

from collections.abc import Sequence

from tlflow import graph as g
from tlflow.graph import Dim, Gradients, Node
from tlflow.ops.common import as_float, error, expect_rank, in_full_precision, require, shown
from tlflow.ops.reductions import mean, mean_and_centred


def _standardized(x: Node, centred: Node, spread: Node, axes: Sequence[int], eps: float) -> Node:
    """`centred` over the root of `spread`, which is its mean square. It is `x` less its mean, or `x` itself."""
    if x.dtype.is_complex:
        raise error(f"normalisation takes real numbers, not {x.dtype}", x)
    is_centred = centred is not x
    scale = 1 / g.sqrt(spread + eps)

    def rule(grad: Node, value: Node, x: Node, scale: Node) -> Gradients:
        along_value = value * mean(grad * value, axes, keep=True)
        return ((grad - mean(grad, axes, keep=True) if is_centred else grad) - along_value) * scale, None

    return g.composite("standardize", centred * scale, [x, scale], rule)


def _along(x: Node, axis: int, values: Node, what: str) -> Node:
    """A value for each index of an axis, spread over the tensor."""
    values = g.expect_shape(values, [x.shape[axis]], f"for a tensor of shape {shown(x)}, the {what}")
    return g.broadcast(values, x.shape, [axis])


@in_full_precision
def layer_norm(x: Node, gain: Node, bias: Node, eps: float = 1e-5) -> Node:
    expect_rank(x, 1, "the input of `layer_norm`")
    _, centred = mean_and_centred(x, -1)
    unit = _standardized(x, centred, mean(centred * centred, -1, keep=True), [-1], eps)
    value = unit * _along(x, -1, gain, "gain") + _along(x, -1, bias, "bias")
    return g.composite("layer_norm", value, [x, gain, bias], settings=[eps])


@in_full_precision
def rms_norm(x: Node, gain: Node, eps: float = 1e-5) -> Node:
    expect_rank(x, 1, "the input of `rms_norm`")
    value = _standardized(x, x, mean(x * x, -1, keep=True), [-1], eps) * _along(x, -1, gain, "gain")
    return g.composite("rms_norm", value, [x, gain], settings=[eps])


@in_full_precision
def group_norm(x: Node, groups: Dim, gain: Node | None = None, bias: Node | None = None, eps: float = 1e-5) -> Node:
    """For each row, over each group of the channels on axis 1 and all later axes."""
    expect_rank(x, 2, "the input of `group_norm`")
    rows, channels, *space = x.shape
    message = f"the {channels} channels of {shown(x)} do not divide into {groups} groups"
    require(g.at_most(1, groups), message, x)
    require(g.same_size(channels % groups, 0), message, x)
    grouped = g.reshape(x, (rows, groups, channels // groups, *space))
    axes = list(range(2, grouped.rank))
    _, centred = mean_and_centred(grouped, axes)
    value = g.reshape(_standardized(grouped, centred, mean(centred * centred, axes, keep=True), axes, eps), x.shape)
    value = value if gain is None else value * _along(x, 1, gain, "weight")
    return value if bias is None else value + _along(x, 1, bias, "bias")


def batch_norm(
    x: Node,
    gain: Node,
    bias: Node,
    running_mean: Node,
    running_variance: Node,
    training: bool,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[Node, Node, Node]:
    """Over all axes but the second. Returns the result and the running statistics as they are afterwards.

    A lone value less its own mean is 0, whatever it was. So a batch with one value for each channel is normalised by
    the running statistics, and leaves them as they are.
    """
    expect_rank(x, 2, "the input of `batch_norm`")
    wide = as_float(x)
    gains, biases = _along(x, 1, gain, "gain"), _along(x, 1, bias, "bias")
    count, statistics = values_in_a_channel(x.shape), [running_mean, running_variance]
    shifted, deviation = wide - _along(x, 1, running_mean, "mean"), g.sqrt(running_variance + eps)
    if not training or count == 1:
        value = shifted * _along(x, 1, gain / deviation, "variance") + biases
        value = g.composite("batch_norm", value, [wide, gain, bias, *statistics], settings=[eps])
    else:
        axes, n = [0, *range(2, x.rank)], g.size_value(count, wide.dtype)
        centre, centred = mean_and_centred(wide, axes)
        spread = mean(centred * centred, axes, keep=True)
        unit = _standardized(wide, centred, spread, axes, eps)
        current = g.reshape(centre, [-1]), g.reshape(spread, [-1]) * (n / (n - 1))
        blended = [_blended(old, new, momentum) for old, new in zip(statistics, current)]
        if g.bounds(count)[0] < 2:
            unit = g.choose(n > 1, unit, shifted / _along(x, 1, deviation, "variance"))
            blended = [g.select(n > 1, new, g.stop_gradient(old)) for old, new in zip(statistics, blended)]
        value, statistics = unit * gains + biases, blended
    return g.cast(value, x.dtype) if x.dtype.is_half else value, statistics[0], statistics[1]


def values_in_a_channel(shape: g.Shape) -> Dim:
    return g.product([*shape[:1], *shape[2:]])


def _blended(running: Node, current: Node, momentum: float) -> Node:
    return g.stop_gradient(g.cast(running + momentum * (current - running), running.dtype))
