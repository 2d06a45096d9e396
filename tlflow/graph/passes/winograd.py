"""3×3 convolutions and their gradients by Winograd's minimal filtering (Lavin and Gray, 2016).

F(m×m, 3×3) evaluates a square of the image and the filter at (m + 2)² points, multiplies there, and interpolates m×m
results. F(4×4) takes 36 multiplications where the plain way takes 144, and F(2×2) 16 for 36. Each transform is a small
contraction with a constant matrix, once down and once across, so it needs no kernel of its own kind.

Rows of squares come in bands, on a first axis. Row fusion then takes a band through all steps while it is in the cache.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tlflow import graph as g
from tlflow.graph.node import Node
from tlflow.graph.passes.rewriting import rule
from tlflow.graph.sizes import Dim, Shape, ceil_div

# Beside infinity, by the side of a square of results. A half and its opposite's inverse round less than 2 and -2 do.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}

_LEAST_CHANNELS = 32  # with fewer, the products are too short to run well
_SQUARES_IN_A_BAND = 48  # at least, since each band reads all the weights
_FEWEST_BANDS = 8

# Costs, in multiplications of a large product.
_TRANSFORMING_COST = 1.5  # of each multiplication, as the sums are so short
_WEIGHT_COST = 70  # of making a transformed weight, and of its way through memory
_WORTHWHILE_SHARE = 0.85  # of the plain way's cost


@dataclass(frozen=True)
class Winograd:
    side: int
    shape: Shape  # of the result: batch, channels, height and width

    @staticmethod
    def best(shape: Shape, inputs: Dim, weight_cost: float = _WEIGHT_COST) -> Winograd | None:
        """For the least batch that may come. None if the plain way is about as good."""
        if not all(isinstance(size, int) for size in (inputs, *shape[1:])):
            return None
        batch, (inputs, outputs, height, width) = max(1, g.bounds(shape[0])[0]), g.concrete((inputs, *shape[1:]))

        def cost(side: int) -> float:
            points, squares = (side + 2) ** 2, batch * ceil_div(height, side) * ceil_div(width, side)
            transforms = _TRANSFORMING_COST * 2 * (side + 2) * squares * (inputs + outputs)
            return points * ((squares + weight_cost) * inputs * outputs + transforms)

        side, plain = min(_POINTS, key=cost), 9 * batch * height * width * inputs * outputs
        is_worthwhile = min(inputs, outputs) >= _LEAST_CHANNELS and cost(side) < _WORTHWHILE_SHARE * plain
        return Winograd(side, shape) if is_worthwhile else None

    def weights(self, weight: Node) -> Node:
        """From `[outputs, inputs, 3, 3]` to `[points, points, inputs, outputs]`."""
        return g.contract("ijuv,ocuv->ijco", self._of_weights, weight)

    def convolve(self, padded: Node, weights: Node) -> Node:
        products = g.contract("bijsxc,ijco->bijsxo", self._of_images(padded), weights)
        half = g.contract("pi,bijsxo->bspjxo", self._powers(self.side), products)
        squares = g.contract("qj,bspjxo->bspxqo", self._powers(self.side), half)
        batch, outputs, height, width = self.shape
        images = g.reshape(squares, (batch, self._down * self.side, self._across * self.side, outputs))
        return g.transpose(g.narrow(g.narrow(images, 1, 0, height), 2, 0, width), (0, 3, 1, 2))

    def weight_gradient(self, padded: Node, grad: Node) -> Node:
        """The images are transformed again, since keeping that would take twice their memory or more."""
        images = self._of_images(padded, after=grad)
        grad = g.transpose(self._filled(grad, 0), (0, 2, 3, 1))
        squares = g.reshape(grad, (*self._bands, self.side, self._across, self.side, grad.shape[-1]))
        half = g.contract("pi,bspxqo->bisxqo", self._powers(self.side), squares)
        products = g.contract("qj,bisxqo->bijsxo", self._powers(self.side), half)
        found = g.contract("ijuv,oijc->ocuv", self._of_weights, g.contract("bijsxo,bijsxc->oijc", products, images))
        # In any layout but the weight's own, the update would step through its tensors nine elements at a time.
        return g.reshape(g.stored(g.reshape(found, [found.count])), found.shape)

    def _of_images(self, padded: Node, after: Node | None = None) -> Node:
        """By band, point down, point across, row of squares, square and channel."""
        points, images = self.side + 2, self._filled(padded, 2)
        images = g.windows(images if after is None else g.After()(images, after), 2, points, self.side)
        rows = g.transpose(images, (0, 2, 4, 3, 1))
        matrix = g.literal(np.linalg.inv(self._vandermonde(points)).round(12), g.DType.f32)
        half = g.contract("ai,bsawc->biswc", matrix, g.reshape(rows, (*self._bands, *rows.shape[2:])))
        return g.contract("ej,bisxce->bijsxc", matrix, g.windows(half, 3, points, self.side))

    def _filled(self, x: Node, margin: int) -> Node:
        """With zeros up to whole squares."""
        for axis, squares in ((2, self._down), (3, self._across)):
            if missing := squares * self.side + margin - x.shape[axis]:
                x = g.pad(x, axis, 0, missing)
        return x

    def _vandermonde(self, terms: int) -> g.Array:
        """The powers of each point. At infinity only the highest counts."""
        return np.vstack([np.vander(_POINTS[self.side], terms, increasing=True), np.eye(terms)[-1]])

    def _powers(self, terms: int) -> Node:
        return g.literal(self._vandermonde(terms).T, g.DType.f32)

    @property
    def _of_weights(self) -> Node:
        return g.literal(np.einsum("iu,jv->ijuv", self._vandermonde(3), self._vandermonde(3)), g.DType.f32)

    @property
    def _down(self) -> int:
        return ceil_div(g.concrete(self.shape[2:])[0], self.side)

    @property
    def _across(self) -> int:
        return ceil_div(g.concrete(self.shape[2:])[1], self.side)

    @cached_property
    def _bands(self) -> tuple[Dim, Dim]:
        """How many there are, and the rows of squares in each. A band is a part of an image, or some whole images."""
        batch, down = self.shape[0], self._down
        heights = [rows for rows in range(1, down + 1) if down % rows == 0]
        if isinstance(batch, int):
            heights += [down * images for images in range(2, batch // _FEWEST_BANDS + 1) if batch % images == 0]
        least = max(_SQUARES_IN_A_BAND, g.bounds(self.shape[1])[0] / 2)
        rows = next((rows for rows in heights if rows * self._across >= least), None)
        return (batch * down // rows, rows) if rows else (1, batch * down)


@rule(g.Contract)
def fast_convolution(node: Node, op: g.Contract, users: Counter[Node]) -> Node | None:
    """A contraction with the 3×3 windows of images: over the taps in a convolution, over the places in its gradient."""
    (windows, other), (letters, others) = node.inputs, (op.left, op.right)
    if (padded := _windowed(windows)) is None or op.semiring is not g.ARITHMETIC or node.dtype is not g.DType.f32:
        return None
    n, c, x, y, u, v = list(letters)
    o = "".join(set(others) - set(letters))
    if len(o) != 1:
        return None
    plan = Winograd.best(tuple(op.extents(windows, other)[k] for k in n + o + x + y), padded.shape[1])
    if plan and set(op.summed) == {c, u, v} and other.rank == node.rank == 4:
        weights = plan.weights(_ordered(other, others, o + c + u + v))
        return _ordered(plan.convolve(padded, weights), n + o + x + y, op.out)
    if plan and set(op.summed) == {n, x, y} and other.rank == node.rank == 4:
        return _ordered(plan.weight_gradient(padded, _ordered(other, others, n + o + x + y)), o + c + u + v, op.out)
    return None


def _windowed(x: Node) -> Node | None:
    for axis in (3, 2):
        if x.op != g.Windows(axis, 3, 1, 1):
            return None
        x = x.inputs[0]
    return x if x.rank == 4 else None


def _ordered(x: Node, letters: str, wanted: Sequence[str]) -> Node:
    return g.transpose(x, [letters.index(letter) for letter in wanted])
