"""The builtins that network layers are made of."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tlflow import graph as g
from tlflow.graph import Node
from tlflow.lang.builtins.table import BuiltinGroup, Draw
from tlflow.ops import (
    attention,
    convolution,
    creation,
    indexing,
    interpolation,
    losses,
    normalization,
    pooling,
    products,
)
from tlflow.ops.common import expect_rank
from tlflow.ops.convolution import Setting

network = BuiltinGroup("Network")

network("Tensor.matmul(other: Tensor) -> Tensor", "The matrix product. Batch axes broadcast.")(products.matmul)
network("Tensor.linear(weight: Tensor) -> Tensor", "The last axis times `[outputs, inputs]`.")(products.linear)
network("Tensor.embedding(table: Tensor) -> Tensor", "The table's row for each id.")(indexing.embedding)
network(
    "Tensor.attention(k: Tensor, v: Tensor, causal: bool = false, mask: Option<Tensor> = None) -> Tensor",
    "Scaled dot-product attention on `[B, H, T, D]`. If `causal`, the queries are the keys' last positions."
    " A `mask` broadcasts to the scores: `bool`s are true where a key counts, and floats are added.",
)(attention.attention)
network("Tensor.layer_norm(gain: Tensor, bias: Tensor, eps: f32 = 1e-5) -> Tensor", "Standardises the last axis.")(
    normalization.layer_norm
)
network("Tensor.rms_norm(gain: Tensor, eps: f32 = 1e-5) -> Tensor", "Divides the last axis by its root mean square.")(
    normalization.rms_norm
)
network(
    "Tensor.batch_norm(gain: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, training: bool,"
    " momentum: f32 = 0.1, eps: f32 = 1e-5) -> (Tensor, Tensor, Tensor)",
    "Standardises each channel on axis 1. Also returns the new running mean and variance.",
)(normalization.batch_norm)
network(
    "Tensor.group_norm(num_groups: i64, weight: Option<Tensor> = None, bias: Option<Tensor> = None, eps: f32 = 1e-5)"
    " -> Tensor",
    "Standardises each group of the channels on axis 1, in each row.",
)(normalization.group_norm)


@network(
    'Tensor.cross_entropy(labels: Tensor, smoothing: f32 = 0.0, reduction: String = "mean") -> Tensor',
    'The loss of logits with classes on the last axis. Negative labels are skipped. Reduced also by "sum" or "none".',
)
def _cross_entropy(logits: Node, labels: Node, smoothing: float, reduction: str) -> Node:
    return losses.cross_entropy(logits, labels, smoothing=smoothing).reduced(reduction)


@network(
    'Tensor::kl_div_loss(input: Tensor, target: Tensor, reduction: String = "mean", log_target: bool = false)'
    " -> Tensor",
    "As the method.",
)
@network(
    'Tensor.kl_div(target: Tensor, reduction: String = "mean", log_target: bool = false) -> Tensor',
    '`target * (log(target) - x)`, for log-probabilities `x`. With "batchmean", it is the KL divergence of a row.',
)
def _kl_divergence(x: Node, target: Node, reduction: str, log_target: bool) -> Node:
    return losses.kl_divergence(x, target, log_target).reduced(reduction)


_LOSSES: dict[str, tuple[Callable[[Node, Node], losses.Loss], str]] = {
    "mse": (losses.squared_error, "The squared error."),
    "l1": (losses.absolute_error, "The absolute error."),
    "bce": (losses.log_loss, "The binary cross-entropy of probabilities. Each logarithm is at least -100."),
    "nll": (losses.negative_log_likelihood, "Minus the labels' log-probabilities, with the classes on axis 1."),
}
for name, (loss, doc) in _LOSSES.items():
    network(f'Tensor::{name}_loss(input: Tensor, target: Tensor, reduction: String = "mean") -> Tensor', doc)(
        lambda x, target, reduction, loss=loss: loss(x, target).reduced(reduction)
    )


@network("Tensor.dropout(p: f32, training: bool = true) -> Tensor", "Zeroes elements at random, and scales the rest.")
def _dropout(x: Node, p: float, training: bool, *, draw: Draw) -> Node:
    return creation.dropout(x, p, draw.key, draw.rows) if training else x


def _plus_bias(x: Node, bias: Node | None) -> Node:
    return x if bias is None else x + g.broadcast(g.expect_shape(bias, x.shape[1:2], "the bias"), x.shape, [1])


def _declare_windowed(rank: int, space: str) -> None:
    def convolve(x: Node, weight: Node, *settings: Setting) -> Node:
        expect_rank(weight, rank + 2, f"the weight of `conv{rank}d`", exactly=True)
        return convolution.convolve(x, weight, *settings)  # type: ignore[arg-type]

    def convolve_transposed(x: Node, weight: Node, bias: Node | None, *settings: Any) -> Node:
        expect_rank(weight, rank + 2, f"the weight of `conv_transpose{rank}d`", exactly=True)
        return _plus_bias(convolution.convolve_transposed(x, weight, *settings), bias)

    pools = (
        ("max", pooling.max_pool, pooling.adaptive_max_pool, "largest"),
        ("avg", pooling.average_pool, pooling.adaptive_average_pool, "mean"),
    )
    network(
        f"Tensor.conv{rank}d(weight: Tensor, padding: i64 = 0, stride: i64 = 1, dilation: i64 = 1, groups: i64 = 1)"
        " -> Tensor",
        f"Convolves `[N, C, {space}]` with `[outputs, C / groups, {space}]`.",
    )(convolve)
    network(
        f"Tensor.conv_transpose{rank}d(weight: Tensor, bias: Option<Tensor> = None, stride: Ints = 1,"
        " padding: Ints = 0, output_padding: Ints = 0, groups: i64 = 1, dilation: Ints = 1) -> Tensor",
        f"The adjoint of `conv{rank}d`, with `[C, outputs / groups, {space}]`. A stride enlarges the tensor.",
    )(convolve_transposed)
    for name, pool, adaptive_pool, result in pools:
        network(
            f"Tensor.{name}_pool{rank}d(kernel: i64, stride: Option<i64> = None, padding: i64 = 0) -> Tensor",
            f"The {result} of each window. The stride is the kernel's size by default.",
        )(lambda x, *settings, pool=pool: pool(x, rank, *settings))
        network(
            f"Tensor.adaptive_{name}_pool{rank}d(output_size: Ints) -> Tensor",
            f"The {result} of each of so many windows, which cover the tensor evenly.",
        )(lambda x, size, pool=adaptive_pool: pool(x, rank, size))
    if rank > 1:
        network(
            f"Tensor.conv{rank}d(weight: Tensor, padding: Shape, stride: Shape, dilation: i64 = 1, groups: i64 = 1)"
            " -> Tensor",
            "The same, with a padding and a stride for each axis.",
        )(convolve)


_declare_windowed(1, "L")
_declare_windowed(2, "H, W")


@network(
    "Tensor.conv3d(weight: Tensor, bias: Option<Tensor> = None, stride: Ints = 1, padding: Ints = 0,"
    " dilation: Ints = 1, groups: i64 = 1) -> Tensor",
    "Convolves `[N, C, D, H, W]` with `[outputs, C / groups, D, H, W]`.",
)
def _convolve_volume(x: Node, weight: Node, bias: Node | None, stride: Setting, padding: Setting, *rest: Any) -> Node:
    expect_rank(weight, 5, "the weight of `conv3d`", exactly=True)
    return _plus_bias(convolution.convolve(x, weight, padding, stride, *rest), bias)


network(
    'Tensor.interpolate(size: Option<Ints> = None, scale_factor: Option<f32> = None, mode: String = "nearest",'
    " align_corners: bool = false) -> Tensor",
    'Resizes the axes after the second. Other modes are "linear", "bilinear", "trilinear" and "bicubic".',
)(interpolation.interpolate)
