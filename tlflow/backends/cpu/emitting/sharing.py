"""Each thread's part of a kernel. A result never depends on who computes it, so any split gives the same bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.llvm.builder import I64, Register
from tlflow.backends.llvm.point import Sizes
from tlflow.graph import Dim

Span = tuple[Register, Register]


class Range(NamedTuple):
    """Tasks to share out."""

    tasks: Dim
    overhead: int = 0  # what a thread pays once, however few of them it takes; in tasks


def share(sizes: Sizes, ranges: Sequence[Range], part: Register, parts: Register) -> list[Span]:
    """A part of each range. The first is split as far as that is even enough, and the next by what remains."""
    b, counts, spans = sizes.builder, [each.tasks for each in ranges], []
    for position, count in enumerate(counts):
        if count == 1:
            spans.append((b.constant(0), b.constant(1)))
            continue
        total, rest, mine, along = sizes.size(count), g.product(counts[position + 1 :]), part, parts
        if rest != 1:
            overheads = (b.constant(each.overhead) for each in ranges[position : position + 2])
            along = b.call(I64, "tl.parts_along", total, sizes.size(rest), parts, *overheads)
            parts //= along
            mine, part = part // parts, part % parts
        spans.append((total * mine // along, total * (mine + 1) // along))
    if all(count == 1 for count in counts):
        b.leave_if(part > 0)
    return spans
