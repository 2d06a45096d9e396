"""The graph that gathers and converts a batch inside the compiled step."""

from __future__ import annotations

from tlflow import graph as g
from tlflow.data.config import ImageConfig
from tlflow.data.order import PADDED_LENGTH
from tlflow.graph import DType, Node


def take_rows(array: Node, rows: Node) -> Node:
    return g.take(array, rows)


def widen(stored: Node) -> Node:
    """From a compact stored type to the one that models compute in."""
    return g.cast(stored, DType.f32 if stored.dtype.is_float else DType.i64)


def windows(array: Node, starts: Node, length: int, offset: int = 0) -> Node:
    """`length` consecutive rows from each start, as a new second axis."""
    return g.take(array, column(g.cast(starts, DType.i64)) + (g.iota([length]) + offset))


def padded(tokens: Node, starts: Node, lengths: Node, longest: int, padding: int) -> Node:
    """Runs of tokens as rows of `PADDED_LENGTH`, which the caller sets to the greatest of their lengths."""
    offsets = g.iota([g.variable(PADDED_LENGTH, 1, longest)])
    ids = widen(g.take(tokens, column(starts) + offsets))
    return g.select(offsets < column(widen(lengths)), ids, padding)


def text_starts(tokens: Node, rows: Node, context: int, key: Node | None) -> Node:
    """Windows lie end to end. In training each slides forward at random, so that any token can come at any position."""
    starts = g.cast(rows, DType.i64) * context
    if key is None:
        return starts
    return g.minimum(starts + draw(key, rows, 0, context), g.size_value(tokens.shape[0] - context - 1))


def scale_pixels(pixels: Node, white: int, image: ImageConfig) -> Node:
    scaled = g.cast(pixels, DType.f32) / white
    if set(image.mean) == {0} and set(image.std) == {1}:
        return scaled
    mean, std = (g.literal([[[value]] for value in values], DType.f32) for values in (image.mean, image.std))
    return (scaled - mean) / std


def column(vector: Node) -> Node:
    return g.reshape(vector, [vector.shape[0], 1])


def draw(key: Node, rows: Node, use: int, count: int) -> Node:
    """For each row, a whole number below `count` that depends on the row's number, not on its place in the batch."""
    bits = g.fold_key(g.fold_key(key, use), g.cast(rows, DType.i64))
    return ((bits & 0x7FFFFFFF) * count) >> 31
