"""The builtins that network layers are made of."""

from __future__ import annotations

from tlflow.graph import Node
from tlflow.lang.builtins.table import BuiltinGroup, Draw
from tlflow.ops import attention, convolution, creation, indexing, losses, normalization, pooling, products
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


@network(
    "Tensor.cross_entropy(labels: Tensor, smoothing: f32 = 0.0) -> Tensor",
    "The mean loss of logits with classes on the last axis. Negative labels are skipped.",
)
def _cross_entropy(logits: Node, labels: Node, smoothing: float) -> Node:
    return losses.cross_entropy(logits, labels, smoothing=smoothing).mean


@network("Tensor.dropout(p: f32, training: bool = true) -> Tensor", "Zeroes elements at random, and scales the rest.")
def _dropout(x: Node, p: float, training: bool, *, draw: Draw) -> Node:
    return creation.dropout(x, p, draw.key, draw.rows) if training else x


def _declare_windowed(rank: int, space: str) -> None:
    def convolve(x: Node, weight: Node, *settings: Setting) -> Node:
        expect_rank(weight, rank + 2, f"the weight of `conv{rank}d`", exactly=True)
        return convolution.convolve(x, weight, *settings)  # type: ignore[arg-type]

    pools = (("max", pooling.max_pool, "largest"), ("avg", pooling.average_pool, "mean"))
    network(
        f"Tensor.conv{rank}d(weight: Tensor, padding: i64 = 0, stride: i64 = 1, dilation: i64 = 1, groups: i64 = 1)"
        " -> Tensor",
        f"Convolves `[N, C, {space}]` with `[outputs, C / groups, {space}]`.",
    )(convolve)
    for name, pool, result in pools:
        network(
            f"Tensor.{name}_pool{rank}d(kernel: i64, stride: Option<i64> = None, padding: i64 = 0) -> Tensor",
            f"The {result} of each window. The stride is the kernel's size by default.",
        )(lambda x, *settings, pool=pool: pool(x, rank, *settings))
    if rank > 1:
        network(
            f"Tensor.conv{rank}d(weight: Tensor, padding: Shape, stride: Shape, dilation: i64 = 1, groups: i64 = 1)"
            " -> Tensor",
            "The same, with a padding and a stride for each axis.",
        )(convolve)


_declare_windowed(1, "L")
_declare_windowed(2, "H, W")
