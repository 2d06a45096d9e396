"""Discrete Fourier transforms along one axis, as contractions with small matrices of roots of unity.

A short transform is one contraction. A long one is split by Cooley and Tukey's method, and one whose length has no
small factor becomes a convolution by Bluestein's. A symbolic length has no known factors, and takes the whole matrix.
"""

from __future__ import annotations

import math

import numpy as np

from tlflow import graph as g
from tlflow.graph import Array, Dim, DType, Node
from tlflow.graph.sizes import power_of_two
from tlflow.ops.common import as_float, axis_of, error, expect_rank, require
from tlflow.ops.shapes import move_axis, pad_to, truncate

_LARGEST_RADIX = 32
_LONGEST_WHOLE, _LONGEST_WHOLE_PRIME = 64, 256  # lengths that take one matrix
_FORWARD, _INVERSE = -1, 1  # the sign of the exponent
_NORMS = ("backward", "ortho", "forward")


def fft(x: Node, length: Dim | None = None, axis: Dim = -1, norm: str = "backward") -> Node:
    return _along(x, length, axis, norm, _FORWARD)


def ifft(x: Node, length: Dim | None = None, axis: Dim = -1, norm: str = "backward") -> Node:
    return _along(x, length, axis, norm, _INVERSE)


def rfft(x: Node, length: Dim | None = None, axis: Dim = -1, norm: str = "backward") -> Node:
    """The frequencies from 0 to half the length. The others are their conjugates."""
    if x.dtype.is_complex:
        raise error(f"`rfft` takes real numbers, not {x.dtype}; `fft` takes both", x)
    spectrum = fft(x, length, axis, norm)
    along = axis_of(x, axis)
    return g.narrow(spectrum, along, 0, spectrum.shape[along] // 2 + 1)


def irfft(x: Node, length: Dim | None = None, axis: Dim = -1, norm: str = "backward") -> Node:
    """The real signal of which this is the `rfft`. Its length is even unless it is given."""
    expect_rank(x, 1, "the input of a Fourier transform")
    along = axis_of(x, axis)
    length = 2 * (x.shape[along] - 1) if length is None else length
    half = as_float(truncate(x, along, length // 2 + 1))
    # A frequency and its missing conjugate add up to twice its real part.
    frequencies = g.iota(half.shape, along)
    is_paired = (frequencies > 0) & (2 * frequencies < length)
    return g.real(ifft(g.select(is_paired, half + half, half), length, along, norm))


def _along(x: Node, length: Dim | None, axis: Dim, norm: str, sign: int) -> Node:
    expect_rank(x, 1, "the input of a Fourier transform")
    if norm not in _NORMS:
        raise error(f'`norm` must be "backward", "ortho" or "forward", but is "{norm}"')
    along, x = axis_of(x, axis), as_float(x)
    length = x.shape[along] if length is None else length
    require(g.at_most(1, length), f"a Fourier transform needs a length of 1 or more, not {length}", x)
    moved = move_axis(g.narrow(pad_to(x, along, length), along, 0, length), along, -1)
    rows = g.cast(g.reshape(moved, (g.product(moved.shape[:-1]), length)), x.dtype.complex)
    out = _transform(rows, length, sign) if isinstance(length, int) else _by_whole_matrix(rows, sign)
    count = g.size_value(length, x.dtype.real)
    if norm == "ortho":
        out = out * (1 / g.sqrt(count))
    elif (norm == "backward") == (sign == _INVERSE):
        out = out * (1 / count)
    return move_axis(g.reshape(out, moved.shape), -1, along)


def _transform(rows: Node, length: int, sign: int) -> Node:
    radix = max(factor for factor in range(1, _LARGEST_RADIX + 1) if length % factor == 0)
    if length <= (_LONGEST_WHOLE if radix > 1 else _LONGEST_WHOLE_PRIME):
        return g.contract("rj,jk->rk", rows, _roots(length, length, length, sign, rows.dtype))
    if radix == 1:
        return _by_chirps(rows, length, sign)
    count, rest = rows.shape[0], length // radix
    columns = g.reshape(rows, (count, radix, rest))
    coarse = g.contract("rjm,jk->rkm", columns, _roots(radix, radix, radix, sign, rows.dtype))
    twiddled = coarse * _roots(radix, rest, length, sign, rows.dtype)
    fine = _transform(g.reshape(twiddled, (count * radix, rest)), rest, sign)
    return g.reshape(g.transpose(g.reshape(fine, columns.shape), (0, 2, 1)), rows.shape)


def _by_chirps(rows: Node, length: int, sign: int) -> Node:
    """As `2 j k = j² + k² - (k - j)²`, the transform is a convolution between two products with a chirp."""
    padded = power_of_two(2 * length - 1)
    chirp = np.exp(sign * 1j * math.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj() / padded
    signal = pad_to(rows * _table(chirp, rows.dtype), 1, padded)
    spectrum = _transform(signal, padded, _FORWARD) * _table(np.fft.fft(kernel), rows.dtype)
    return g.narrow(_transform(spectrum, padded, _INVERSE), 1, 0, length) * _table(chirp, rows.dtype)


def _by_whole_matrix(rows: Node, sign: int) -> Node:
    length = rows.shape[1]
    angles = g.iota([length], dtype=DType.f64) * (sign * 2 * math.pi) / length
    roots = g.cast(g.from_parts(g.cos(angles), g.sin(angles)), rows.dtype)
    powers = g.iota([length, length], 0) * g.iota([length, length], 1)
    return g.contract("rj,jk->rk", rows, g.take(roots, powers - g.quotient(powers, length) * length))


def _roots(rows: int, columns: int, order: int, sign: int, dtype: DType) -> Node:
    """A root of unity to the power of each row times each column."""
    powers = np.outer(np.arange(rows), np.arange(columns)) % order
    return _table(np.exp(sign * 2j * math.pi * powers / order), dtype)


def _table(values: Array, dtype: DType) -> Node:
    return g.from_parts(g.literal(values.real, dtype.real), g.literal(values.imag, dtype.real))
