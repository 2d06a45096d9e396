"""The graphs from a table's raw values to a model's features, and from its outputs back to the table's units."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from tlflow import graph as g
from tlflow.data.tables.columns import Feature
from tlflow.graph import DType, Node


def table_features(raw: Node, features: Sequence[Feature]) -> Node:
    """Fill, standardise and one-hot encode the last axis, all in one elementwise pass."""
    if not features:
        return g.constant(0.0, (*raw.shape[:-1], 0), DType.f32)
    sources, fills, flags, centres, spreads, _ = zip(*features)
    if list(sources) != list(range(len(features))) or raw.shape[-1] != len(features):
        raw = g.take(raw, g.literal(sources, DType.i32), axis=-1)
    values = g.select(g.not_equal(raw, raw), _floats(fills), raw)
    numbers = (values - _floats(centres)) / _floats(spreads)
    if not any(flags):
        return numbers
    return g.select(g.literal(flags), g.cast(g.equal(values, _floats(centres)), DType.f32), numbers)


def table_ids(raw: Node, sizes: Mapping[int, int]) -> Node:
    """The ids at these raw positions, as rows of one table. Each has its count of ids, and a gap takes its last."""
    counts = list(sizes.values())
    indices = g.take(raw, g.literal(list(sizes), DType.i32), axis=-1)
    indices = g.select(g.not_equal(indices, indices), _floats([count - 1 for count in counts]), indices)
    return g.cast(indices, DType.i64) + g.literal([0, *itertools.accumulate(counts[:-1])], DType.i64)


def restore_units(values: Node, targets: Sequence[Feature]) -> Node:
    """Undo the standardising of targets, whatever the shape in which a model returns each row's."""
    rows = g.reshape(values, [values.shape[0], len(targets)])
    restored = rows * _floats([target.spread for target in targets]) + _floats([target.centre for target in targets])
    return g.reshape(restored, values.shape)


def _floats(values: Sequence[float]) -> Node:
    return g.literal(values, DType.f32)
