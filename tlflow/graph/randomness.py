"""Counter-based random bits: a pure function of a key and a position, so any thread or rank can make any part."""

from __future__ import annotations

from collections.abc import Sequence

from tlflow import graph as g
from tlflow.graph.context import current_stage
from tlflow.graph.dtypes import DType
from tlflow.graph.node import Node, Operand
from tlflow.graph.sizes import Dim, product


def fold_key(key: Node, number: Operand) -> Node:
    """An unrelated i64 key for each number. The constants are those of the SplitMix64 generator."""
    x = key + (g.as_node(number, DType.i64) + 1) * 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        x = (x ^ ((x >> shift) & ((1 << 64 - shift) - 1))) * factor
    return x


def draw_key() -> Node:
    """A key that no other draw of this stage has, in any turn of any loop."""
    stage = current_stage()
    assert stage.key is not None, "set the stage's key before drawing"
    stage.draws += 1
    key = fold_key(stage.key, stage.draws)
    for counter in stage.counters:
        key = fold_key(key, counter)
    return key


def random_bits(key: Node, shape: Sequence[Dim], first_row: Operand = 0) -> Node:
    """Uniform u32 elements: the rows from `first_row` on of an endless tensor."""
    offset = g.cast(g.as_node(first_row, DType.i64) * product(shape[1:]) + key, DType.u32)
    x = _scramble(g.positions(shape, DType.u32) + offset)
    return _scramble(x ^ g.cast(key >> 32, DType.u32))


def _scramble(x: Node) -> Node:
    """A bijection with full avalanche; the constants are those of MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)
