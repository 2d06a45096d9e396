"""Tensor operations, each a composition of the graph's primitives.

Some are marked with `g.composite`, so that an exporter can emit them whole. Operands that are not listed here follow
the listed ones, and are only kept for the gradient.

| Name | Operands | Settings |
|---|---|---|
| `relu`, `sigmoid`, `softplus`, `silu`, `gelu` (the tanh form), `gelu_erf`, `mish` | x | |
| `softmax`, `log_softmax` | x | axis |
| `log_sum_exp` (keeps its axes) | x | axes |
| `layer_norm` | x, gain, bias | eps |
| `rms_norm` | x, gain | eps |
| `batch_norm` (in evaluation) | x, gain, bias, mean, variance | eps |
| `convolution` | x, weight | kernel, stride, padding, dilation, groups |
| `transposed_convolution` | x, weight | those of `convolution`, output padding |
| `max_pool`, `average_pool` | x | kernel, stride, padding, dilation |
| `attention` | queries, keys, values, maybe a mask | causal |
| `attention_gradient` | the result's gradient, the result, then those of `attention` | causal, the operand's number |
| `order` (the first indices that sort the last axis) | x | descending |
| `determinant` | x | |
| `checked_index` (indices that a check holds inside an axis) | | the axis's size |
"""

from tlflow.ops.activations import relu, sigmoid
from tlflow.ops.creation import normal, uniform
from tlflow.ops.losses import Loss, absolute_error, binary_cross_entropy, cross_entropy, huber, squared_error
from tlflow.ops.products import linear, matmul
from tlflow.ops.reductions import argmax, log_softmax, log_sum_exp, mean, softmax, total

__all__ = [
    "Loss",
    "absolute_error",
    "argmax",
    "binary_cross_entropy",
    "cross_entropy",
    "huber",
    "linear",
    "log_softmax",
    "log_sum_exp",
    "matmul",
    "mean",
    "normal",
    "relu",
    "sigmoid",
    "softmax",
    "squared_error",
    "total",
    "uniform",
]
