"""Each thread's part of a kernel. A result never depends on who computes it, so any split gives the same bits."""

from __future__ import annotations

from tlflow.backends.ir import I64, Builder, Register

Span = tuple[Register, Register]


def share(count: Register, part: Register, parts: Register) -> Span:
    return count * part // parts, count * (part + 1) // parts


def share_grid(b: Builder, first: Register, second: Register, part: Register, parts: Register) -> tuple[Span, Span]:
    """Parts of two ranges. The first is split as far as that is even enough, and the second by what remains."""
    along = b.call(I64, "tl.parts_along", first, parts)
    across = parts // along
    return share(first, part // across, along), share(second, part % across, across)
