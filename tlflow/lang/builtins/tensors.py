"""The builtins that create tensors, work on their elements, reduce them and rearrange them."""

from __future__ import annotations

from collections.abc import Callable

from tlflow import graph as g
from tlflow.graph import Dim, Node, Shape
from tlflow.lang.builtins import algebra, network  # noqa: F401  (they declare the other groups)
from tlflow.lang.builtins.table import BuiltinGroup, Draw
from tlflow.lang.semantics.tensors import stack
from tlflow.ops import activations, arithmetic, creation, indexing, reductions, sampling, shapes, sorting

create = BuiltinGroup("Create")


def _declare_filled(name: str, value: int) -> None:
    create(f"Tensor::{name}(shape: Shape, tracked: bool = false) -> Tensor", f"An `f32` tensor of {name}.")(
        lambda shape: creation.full(shape, value)
    )
    create(f"Tensor::{name}_like(t: Tensor, tracked: bool = false) -> Tensor", f"A tensor of {name} like `t`.")(
        lambda t: creation.full(t.shape, value, t.dtype)
    )


def _declare_random(name: str, sample: Callable[..., Node], doc: str) -> None:
    @create(f"Tensor::{name}(shape: Shape, tracked: bool = false) -> Tensor", f"{doc}, as `f32`.")
    def _fresh(shape: Shape, *, draw: Draw) -> Node:
        return sample(draw.key, shape, draw.rows)

    @create(f"Tensor::{name}_like(t: Tensor, tracked: bool = false) -> Tensor", f"{doc}, in the shape of `t`.")
    def _like(t: Node, *, draw: Draw) -> Node:
        values = sample(draw.key, t.shape, draw.rows)
        return g.cast(values, t.dtype) if t.dtype.is_float else values


_declare_filled("zeros", 0)
_declare_filled("ones", 1)
_declare_random("rand", creation.uniform, "Uniform values from 0 up to 1")
_declare_random("randn", creation.normal, "Standard normal values")


@create("Tensor::randint(low: i64, high: i64, size: Shape) -> Tensor", "Uniform integers from `low` up to `high`.")
def _random_integers(low: Dim, high: Dim, shape: Shape, *, draw: Draw) -> Node:
    return sampling.integers(draw.key, low, high, shape, draw.rows)


create("Tensor::randint(high: i64, size: Shape) -> Tensor", "The same from 0.")(
    lambda high, shape, *, draw: _random_integers(0, high, shape, draw=draw)
)


@create(
    "Tensor.multinomial(num_samples: i64, replacement: bool = false) -> Tensor",
    "Random indices into the last axis, each as likely as its share of these weights.",
)
def _multinomial(weights: Node, count: Dim, replacement: bool, *, draw: Draw) -> Node:
    return sampling.multinomial(draw.key, weights, count, replacement, draw.rows)


create("Tensor.one_hot(num_classes: i64) -> Tensor", "A new last axis of `i64`, with a 1 at each element's class.")(
    indexing.one_hot
)
create("Tensor::full(shape: Shape, v: Number, tracked: bool = false) -> Tensor", "An `f32` tensor of one value.")(
    creation.full
)
create("Tensor::full_like(t: Tensor, v: Number, tracked: bool = false) -> Tensor", "A tensor like `t` of one value.")(
    lambda t, value: creation.full(t.shape, value, t.dtype)
)
create("Tensor::eye(n: i64, tracked: bool = false) -> Tensor", "The identity matrix.")(creation.eye)
create("Tensor::arange(end: i64) -> Tensor", "The integers from 0 up to `end`.")(lambda end: creation.arange(0, end))
create("Tensor::arange(start: i64, end: i64, step: i64 = 1) -> Tensor", "Integers up to `end`.")(creation.arange)
create("Tensor::arange(start: f32, end: f32, step: f32 = 1.0) -> Tensor", "Floats up to `end`.")(creation.float_range)
create("Tensor::linspace(start: Number, end: Number, count: i64) -> Tensor", "Evenly spaced floats, with both ends.")(
    creation.linspace
)
create("Tensor::complex(re: Operand, im: Operand) -> Tensor", "A `c32` tensor, or `c64` from `f64` parts.")(
    g.from_parts
)

elementwise = BuiltinGroup("Elementwise")

_UNARY: dict[str, tuple[Callable[[Node], Node], str]] = {
    "neg": (g.negate, "The negative."),
    "abs": (arithmetic.absolute, "The magnitude, which is real."),
    "conj": (g.conjugate, "The complex conjugate."),
    "real": (g.real, "The real part."),
    "imag": (g.imaginary, "The imaginary part."),
    "angle": (arithmetic.angle, "The angle in the complex plane, from -π to π."),
    "sign": (arithmetic.sign, "-1, 0 or 1; for a complex number, its direction."),
    "floor": (arithmetic.floor, "Rounds down."),
    "ceil": (arithmetic.ceil, "Rounds up."),
    "trunc": (arithmetic.trunc, "Rounds toward zero."),
    "round": (arithmetic.round_half_away, "The nearest whole number; halves go away from zero."),
    "exp": (g.exp, "The exponential."),
    "expm1": (g.expm1, "`exp(x) - 1`, accurate near 0."),
    "log": (g.log, "The natural logarithm."),
    "log1p": (g.log1p, "`log(1 + x)`, accurate near 0."),
    "sqrt": (g.sqrt, "The square root."),
    "rsqrt": (arithmetic.rsqrt, "One over the square root."),
    "sin": (g.sin, "The sine."),
    "cos": (g.cos, "The cosine."),
    "tan": (arithmetic.tan, "The tangent."),
    "tanh": (g.tanh, "The hyperbolic tangent."),
    "erf": (g.erf, "The error function."),
    "sigmoid": (activations.sigmoid, "`1 / (1 + exp(-x))`."),
    "relu": (activations.relu, "The larger of `x` and 0."),
    "softplus": (activations.softplus, "`log(1 + exp(x))`, without overflow."),
    "silu": (activations.silu, "`x * sigmoid(x)`."),
    "gelu": (activations.gelu, "GELU in its tanh form."),
    "gelu_erf": (activations.gelu_erf, "The exact GELU."),
    "mish": (activations.mish, "`x * tanh(softplus(x))`."),
    "hardsigmoid": (activations.hardsigmoid, "`x / 6 + 0.5`, held between 0 and 1."),
    "hardswish": (activations.hardswish, "`x * hardsigmoid(x)`."),
    "isnan": (arithmetic.is_nan, "True where an element is NaN."),
    "logical_not": (arithmetic.logical_not, "`!x`: true where an element is 0."),
}
_BINARY: dict[str, tuple[arithmetic.Binary, str]] = {
    "add": (arithmetic.add, "`x + other`."),
    "sub": (arithmetic.subtract, "`x - other`."),
    "mul": (arithmetic.multiply, "`x * other`."),
    "div": (arithmetic.divide, "`x / other`. Integers truncate, and their division by zero is an error."),
    "rem": (arithmetic.remainder, "`x % other`, with the sign of `x`."),
    "maximum": (arithmetic.maximum, "The larger. A tie shares the gradient."),
    "minimum": (arithmetic.minimum, "The smaller. A tie shares the gradient."),
    "atan2": (arithmetic.atan2, "The angle of the point (`other`, `x`)."),
    "eq": (arithmetic.equal, "`x == other`, as `bool`."),
    "ne": (arithmetic.not_equal, "`x != other`, as `bool`."),
    "lt": (arithmetic.less, "`x < other`, as `bool`."),
    "le": (arithmetic.less_equal, "`x <= other`, as `bool`."),
    "gt": (arithmetic.greater, "`x > other`, as `bool`."),
    "ge": (arithmetic.greater_equal, "`x >= other`, as `bool`."),
    "logical_and": (arithmetic.logical_and, "True where neither is 0."),
    "logical_or": (arithmetic.logical_or, "True where either is not 0."),
    "logical_xor": (arithmetic.logical_xor, "True where just one is not 0."),
}
for name, (unary, doc) in _UNARY.items():
    elementwise(f"Tensor.{name}() -> Tensor", doc)(unary)
for name, (binary, doc) in _BINARY.items():
    elementwise(f"Tensor.{name}(other: Operand) -> Tensor", doc)(binary)

elementwise("Tensor.leaky_relu(s: Number = 0.01) -> Tensor", "`s * x` below 0.")(activations.leaky_relu)
elementwise("Tensor.elu(a: Number = 1.0) -> Tensor", "`a * expm1(x)` below 0.")(activations.elu)
elementwise("Tensor.pow(x: Operand) -> Tensor", "Each element to a power.")(arithmetic.power)
elementwise("Tensor.clamp(lo: Operand, hi: Operand) -> Tensor", "Held between two bounds.")(arithmetic.clamp)
elementwise("Tensor.scale(s: Number) -> Tensor", "Times a number.")(arithmetic.multiply)
elementwise("Tensor.masked_fill(mask: Tensor, v: Number) -> Tensor", "`v` where the mask is not 0.")(
    arithmetic.masked_fill
)
elementwise("Tensor::where_cond(c: Tensor, a: Operand, b: Operand) -> Tensor", "`a` where `c` is not 0, else `b`.")(
    arithmetic.where
)

reduce = BuiltinGroup("Reduce")

_REDUCTIONS: dict[str, tuple[Callable[..., Node], str]] = {
    "sum": (reductions.total, "The sum"),
    "mean": (reductions.mean, "The mean"),
    "prod": (reductions.product, "The product"),
    "max": (reductions.largest, "The largest"),
    "min": (reductions.smallest, "The smallest"),
    "logsumexp": (reductions.log_sum_exp, "The logarithm of the summed exponentials"),
    "var": (reductions.variance, "The sample variance"),
    "std": (reductions.deviation, "The sample standard deviation"),
}
for name, (reduction, doc) in _REDUCTIONS.items():
    rest = "keepdim: bool = false" + (", correction: i64 = 1" if name in ("var", "std") else "")
    reduce(f"Tensor.{name}() -> Tensor", f"{doc} of all elements.")(reduction)
    reduce(f"Tensor.{name}(dim: i64, {rest}) -> Tensor", f"{doc} along an axis.")(reduction)
    reduce(f"Tensor.{name}(dims: Shape, {rest}) -> Tensor", f"{doc} over several axes.")(reduction)
for name, search, extreme in (("argmax", reductions.argmax, "largest"), ("argmin", reductions.argmin, "smallest")):
    reduce(f"Tensor.{name}() -> Tensor", f"The flat index of the first {extreme} element.")(search)
    reduce(f"Tensor.{name}(dim: i64, keepdim: bool = false) -> Tensor", f"The index of the first {extreme}.")(search)

reduce("Tensor.sumall() -> Tensor", "The sum of all elements.")(reductions.total)
reduce("sum(t: Tensor) -> Tensor", "The sum of all elements.")(reductions.total)
reduce("sum(t: Tensor, dim: i64, keepdim: bool = false) -> Tensor", "The sum along an axis.")(reductions.total)
reduce("Tensor.cumsum(dim: i64) -> Tensor", "Running sums along an axis.")(reductions.cumulative_sum)
reduce("Tensor.softmax(dim: i64 = -1) -> Tensor", "Exponentials that sum to 1 along an axis.")(reductions.softmax)
reduce("Tensor.log_softmax(dim: i64 = -1) -> Tensor", "The logarithm of `softmax`.")(reductions.log_softmax)
reduce(
    "Tensor.norm(p: f32 = 2.0, dim: Option<Ints> = None, keepdim: bool = false) -> Tensor",
    "The `p`-norm of all elements, or along some axes. `p` may be 0 or infinite.",
)(reductions.norm)
reduce(
    "Tensor.sort(dim: i64 = -1, descending: bool = false) -> (Tensor, Tensor)",
    "The values in order, and their indices. Equal ones keep their order, and NaN is the largest.",
)(sorting.sort)
reduce("Tensor.argsort(dim: i64 = -1, descending: bool = false) -> Tensor", "The indices of `sort`.")(sorting.argsort)
reduce(
    "Tensor.topk(k: i64, dim: i64 = -1, largest: bool = true) -> (Tensor, Tensor)",
    "The `k` largest or smallest values, the most extreme first, and their indices.",
)(sorting.top)

shape = BuiltinGroup("Shape")

shape("Tensor.reshape(shape: Shape) -> Tensor", "The same elements in another shape; one size may be -1.")(g.reshape)
shape("Tensor.view(shape: Shape) -> Tensor", "As `reshape`.")(g.reshape)
shape("Tensor.transpose(a: i64 = -2, b: i64 = -1) -> Tensor", "Swaps two axes.")(shapes.swap_axes)
shape("Tensor.permute(order: Shape) -> Tensor", "Puts the axes in this order.")(shapes.permute)
shape("Tensor.permute(a: i64, b: i64) -> Tensor", "Swaps two axes.")(shapes.swap_axes)
shape("Tensor.squeeze(d: Option<i64> = None) -> Tensor", "Drops the axis, or every axis, of size 1.")(shapes.squeeze)
shape("Tensor.unsqueeze(d: i64) -> Tensor", "Adds an axis of size 1.")(shapes.unsqueeze)
shape("Tensor.flatten(from: i64 = 0) -> Tensor", "Joins the axes from this one on.")(shapes.flatten)
shape("Tensor.broadcast_to(shape: Shape) -> Tensor", "Repeats the tensor to fill a shape.")(shapes.broadcast_to)
shape("Tensor.broadcast_to(shape: Shape, dims: Shape) -> Tensor", "The same, with the tensor's axes on `dims`.")(
    shapes.broadcast_to
)
shape("Tensor.expand(sizes: Shape) -> Tensor", "As `broadcast_to`, where -1 keeps a size.")(shapes.expand)
shape("Tensor.narrow(dim: i64, start: Number, len: i64) -> Tensor", "A part that must lie inside the axis.")(
    shapes.narrow
)
shape("Tensor.select(dim: i64, index: Number) -> Tensor", "The part at one index, without that axis.")(indexing.select)


@shape("slice(t: Tensor, start: i64, len: i64) -> Tensor", "As the method.")
@shape("Tensor.slice(start: i64, len: i64) -> Tensor", "Rows. The start wraps if negative, and both ends clamp.")
def _slice_rows(x: Node, start: Dim, length: Dim) -> Node:
    return shapes.slice_length(x, 0, start, length)


shape("Tensor.slice(dim: i64, start: i64, len: i64) -> Tensor", "The same along an axis.")(shapes.slice_length)
shape("Tensor.slice(dim: i64, start: i64, end: i64, step: i64) -> Tensor", "As Python's slices.")(shapes.slice_range)
shape("Tensor.with_slice(dim: i64, start: Number, values: Tensor) -> Tensor", "With `values` from `start` on.")(
    indexing.with_slice
)
shape("Tensor.cat(other: Tensor, dim: i64 = 0) -> Tensor", "Joins two tensors along an axis.")(
    lambda x, other, axis: shapes.concatenate([x, other], axis)
)
shape("Tensor::cat(tensors: Vec<Tensor>, dim: i64 = 0) -> Tensor", "Joins tensors along an axis.")(shapes.concatenate)
shape("Tensor::stack(tensors: Stacked, dim: i64 = 0) -> Tensor", "Joins tensors of one shape along a new axis.")(
    lambda stacked, axis: shapes.move_axis(stacked, 0, axis)
)
shape("Tensor::stack(a: Tensor, b: Tensor, dim: i64 = 0) -> Tensor", "The same for two tensors.")(
    lambda a, b, axis: shapes.move_axis(stack([a, b]), 0, axis)
)
shape(
    "Tensor.split(split_size: Ints, dim: i64 = 0) -> Vec<Tensor>",
    "Parts of these sizes, or of this one size with the last maybe smaller.",
)(shapes.split)
shape("Tensor.chunk(chunks: i64, dim: i64 = 0) -> Vec<Tensor>", "At most so many parts; the last may be smaller.")(
    shapes.chunk
)
shape("Tensor.pad(before: i64, after: i64, value: Number = 0, dim: i64 = -1) -> Tensor", "Extends an axis.")(shapes.pad)
shape("Tensor.truncate(dim: i64, n: i64) -> Tensor", "At most the first `n` along an axis.")(shapes.truncate)
shape("Tensor.pad_to_match(dim: i64, other: Tensor) -> Tensor", "Adds zeros until the axis is as long as `other`'s.")(
    shapes.pad_to_match
)
shape("Tensor.flip(dim: i64) -> Tensor", "Reverses an axis.")(shapes.flip)
shape(
    "Tensor.roll(shifts: Ints, dims: Option<Ints> = None) -> Tensor",
    "Shifts around along axes, or along all elements as one row.",
)(shapes.roll)
shape("Tensor.tril(k: Number = 0) -> Tensor", "Zeros above diagonal `k` of the last two axes.")(shapes.tril)
shape("Tensor.triu(k: Number = 0) -> Tensor", "Zeros below diagonal `k` of the last two axes.")(shapes.triu)
shape("Tensor.diagonal(a: i64 = 0, b: i64 = 1) -> Tensor", "The diagonal of two axes, as the last.")(shapes.diagonal)
shape("Tensor.diag_embed() -> Tensor", "Matrices that have the last axis as their diagonal.")(shapes.diag_embed)
shape("Tensor.index_select(dim: i64, index: Tensor) -> Tensor", "The parts at these indices.")(indexing.index_select)
shape("Tensor.gather(dim: i64, index: Tensor) -> Tensor", "One element for each index, as in PyTorch.")(indexing.gather)
shape("Tensor.scatter_add(dim: i64, index: Tensor, values: Tensor) -> Tensor", "Adds values where `gather` reads.")(
    indexing.scatter_add
)
