"""Symbolic sizes: canonical polynomials over bounded variables, with floor division, min and max as atoms.

A constant is a plain `int`, and every other size is interned, so `==` is equality of canonical forms.
The same algebra serves for the indices of kernels.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import TypeAlias, TypeVar
from weakref import WeakValueDictionary

from tlflow.base.errors import TlflowError

Dim: TypeAlias = "int | Size"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"
Interval = tuple[float, float]
D = TypeVar("D", bound=Dim)

REMEMBERED_SIZES = 1 << 14  # by each function of them that is cached


@dataclass(frozen=True, eq=False)
class Atom:
    """A factor that the polynomials treat as a whole."""

    kind: str  # "variable", "floor", "min" or "max"
    operands: tuple[Dim, ...]  # of a variable: its lower bound, then its upper bound if it has one
    text: str
    bounds: Interval

    @cached_property
    def order(self) -> tuple[str, Interval, str]:
        return self.text, self.bounds, str(self.operands)

    @cached_property
    def size(self) -> Size:
        return _interned((((self,), 1),))


class Size:
    """A sum of terms, highest degree first. Build one from `variable` with arithmetic."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other) if isinstance(other, int | Size) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, int | Size) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, -other) if isinstance(other, int | Size) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        """Python syntax, which a manifest can evaluate without this module."""
        text = ""
        for monomial, factor in sorted(self.terms, key=lambda term: term[1] < 0):
            alone = len(self.terms) == len(monomial) == factor == 1
            names = [f"({a.text})" if a.kind == "floor" and not alone else a.text for a in monomial]
            term = " * ".join(names if names and abs(factor) == 1 else [str(abs(factor)), *names])
            text += f" - {term}" if factor < 0 else f" + {term}"
        return text.removeprefix(" + ") if text.startswith(" + ") else "-" + text.removeprefix(" - ")

    @cached_property
    def atom(self) -> Atom | None:
        """The one atom that this size is, if it is no more than that."""
        (monomial, factor), *others = self.terms
        return monomial[0] if not others and factor == 1 and len(monomial) == 1 else None

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for monomial, _ in self.terms for atom in monomial))

    @cached_property
    def variables(self) -> frozenset[Size]:
        nested = (variables(operand) for a in self.atoms if a.kind != "variable" for operand in a.operands)
        return frozenset(a.size for a in self.atoms if a.kind == "variable").union(*nested)

    @cached_property
    def bounds(self) -> Interval:
        parts = [reduce(_times, [bounds(factor), *(a.bounds for a in monomial)]) for monomial, factor in self.terms]
        return sum(low for low, _ in parts), sum(high for _, high in parts)


# Sizes and atoms stay interned for as long as anything holds them.
_sizes: WeakValueDictionary[Hashable, Size] = WeakValueDictionary()
_atoms: WeakValueDictionary[Hashable, Atom] = WeakValueDictionary()


def _interned(terms: Terms) -> Size:
    """The key holds the atoms' ids, since an atom would keep its own size alive."""
    key = tuple([(factor, *map(id, monomial)) for monomial, factor in terms])
    return _sizes.setdefault(key, Size(terms))


def _atom(kind: str, operands: tuple[Dim, ...], text: str, bounds: Interval) -> Atom:
    return _atoms.setdefault((text, operands), Atom(kind, operands, text, bounds))


@lru_cache(REMEMBERED_SIZES)
def variable(name: str, low: int = 1, high: Dim | None = None) -> Size:
    """A named size in `low..=high`."""
    if high is None:
        return _atom("variable", (low,), name, (low, math.inf)).size
    return _atom("variable", (low, high), name, (low, bounds(high)[1])).size


def terms(size: Dim) -> Terms:
    return size.terms if isinstance(size, Size) else (((), size),) if size else ()


def bounds(size: Dim) -> Interval:
    return size.bounds if isinstance(size, Size) else (size, size)


def variables(*sizes: Dim) -> frozenset[Size]:
    found: frozenset[Size] = frozenset()
    for size in sizes:
        if isinstance(size, Size):
            found |= size.variables
    return found


def product(sizes: Iterable[Dim]) -> Dim:
    """The count of a shape's elements."""
    count: Dim = 1
    for size in sizes:
        count = count * size
    return count


def ceil_div(size: D, step: int) -> D:
    return (size + step - 1) // step  # type: ignore[return-value]


def power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def from_terms(parts: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, factor in parts:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = sorted((term for term in sums.items() if term[1]), key=lambda t: (-len(t[0]), [a.order for a in t[0]]))
    if not kept or not kept[0][0]:
        return sums.get((), 0)
    return _interned(tuple(kept))


@lru_cache(REMEMBERED_SIZES)
def _add(a: Size, b: Dim) -> Dim:
    return from_terms(a.terms + terms(b))


@lru_cache(REMEMBERED_SIZES)
def _multiply(a: Size, b: Dim) -> Dim:
    return from_terms((tuple(sorted(m + n, key=lambda x: x.order)), p * q) for m, p in a.terms for n, q in terms(b))


def _times(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


@lru_cache(REMEMBERED_SIZES)
def _divide(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise TlflowError(f"the size {a} is divided by zero")
    if terms(b)[0][1] < 0:
        return -a // -b
    quotient, rest = _long_division(a, b)
    if rest == 0 or (is_nonnegative(rest) and is_nonnegative(b - 1 - rest)):
        return quotient
    return quotient + (_floor_by_constant(rest, b) if isinstance(b, int) else _floor(rest, b).size)


def _long_division(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Quotient and rest, with as much in the quotient as the divisor's leading term allows."""
    lead, scale = terms(b)[0]
    quotient: Dim = 0
    while True:
        for monomial, factor in terms(a):
            left = list(monomial)
            if factor // scale and all(monomial.count(atom) >= lead.count(atom) for atom in lead):
                for atom in lead:
                    left.remove(atom)
                step = from_terms([(tuple(left), factor // scale)])
                quotient, a = quotient + step, a - step * b
                break
        else:
            return quotient, a


def _floor_by_constant(a: Dim, b: int) -> Dim:
    low, high = bounds(a)
    if math.isfinite(high - low) and low // b == high // b:
        return int(low // b)
    for common in sorted({math.gcd(factor, b) for _, factor in terms(a)} - {1}, reverse=True):
        coarse, fine = _long_division(a, common)
        if bounds(fine)[0] >= 0 and bounds(fine)[1] < common:
            return coarse // (b // common)
    for monomial, factor in terms(a):
        if factor == 1 and len(monomial) == 1 and monomial[0].kind == "floor":
            numerator, divisor = monomial[0].operands
            if isinstance(divisor, int):
                return (numerator + (a - monomial[0].size) * divisor) // (divisor * b)
    return _floor(a, b).size


@lru_cache(REMEMBERED_SIZES)
def _floor(a: Dim, b: Dim) -> Atom:
    (low, high), (least, most) = bounds(a), bounds(b)
    if least >= 0:
        least = max(least, 1)
        low = 0 if low >= 0 and math.isinf(most) else _floor_bound(low, most if low >= 0 else least)
        high = -1 if high < 0 and math.isinf(most) else _floor_bound(high, least if high >= 0 else most)
    else:
        low, high = -max(-low, high), max(-low, high)
    text = " // ".join(str(x) if str(x).isalnum() else f"({x})" for x in (a, b))
    return _atom("floor", (a, b), text, (low, high))


def _floor_bound(a: float, b: float) -> float:
    return a // b if math.isfinite(a) else a


def smallest(*sizes: Dim) -> Dim:
    return _extreme("min", sizes)


def largest(*sizes: Dim) -> Dim:
    return _extreme("max", sizes)


def _extreme(kind: str, sizes: tuple[Dim, ...]) -> Dim:
    sign = 1 if kind == "min" else -1
    flat = {
        x for s in sizes for x in (s.atom.operands if isinstance(s, Size) and s.atom and s.atom.kind == kind else (s,))
    }
    kept: list[Dim] = []
    for size in sorted(flat, key=str):
        if not any(is_nonnegative(sign * (size - other)) for other in kept):
            kept = [other for other in kept if not is_nonnegative(sign * (other - size))] + [size]
    return kept[0] if len(kept) == 1 else _extreme_atom(kind, tuple(kept)).size


@lru_cache(REMEMBERED_SIZES)
def _extreme_atom(kind: str, operands: tuple[Dim, ...]) -> Atom:
    pick = min if kind == "min" else max
    lows, highs = zip(*map(bounds, operands))
    return _atom(kind, operands, f"{kind}({', '.join(map(str, operands))})", (pick(lows), pick(highs)))


def substitute(size: Dim, values: Mapping[Size, Dim]) -> Dim:
    """The size with some variables replaced; an `int` once all are."""
    if isinstance(size, int):
        return size
    return _substitute(size, frozenset((name, values[name]) for name in size.variables if name in values))


@lru_cache(REMEMBERED_SIZES)
def _substitute(size: Size, pairs: frozenset[tuple[Size, Dim]]) -> Dim:
    values = dict(pairs)

    def replaced(atom: Atom) -> Dim:
        if atom.kind == "variable":
            return values.get(atom.size, atom.size)
        operands = tuple(substitute(operand, values) for operand in atom.operands)
        if atom.kind == "floor":
            # A divisor of zero comes with an empty tensor or a failed requirement, so any value serves.
            return operands[0] // operands[1] if operands[1] != 0 else 0
        return _extreme(atom.kind, operands)

    return sum((factor * product(map(replaced, monomial)) for monomial, factor in size.terms), 0) if pairs else size


def bind(known: Iterable[Size], values: Mapping[str, int]) -> dict[Size, Dim]:
    """Give variables their values by name, within their bounds. Other names are ignored."""
    bound: dict[Size, Dim] = {}
    for size in known:
        if (value := values.get(str(size))) is not None:
            low, high = size.bounds
            if not low <= value <= high:
                allowed = f"at least {low}" if math.isinf(high) else f"from {low} to {high}"
                raise TlflowError(f"the size {size} must be {allowed}, but is {value}")
            bound[size] = value
    return bound


@lru_cache(REMEMBERED_SIZES)
def linear_in(size: Dim, unknown: Size) -> tuple[Dim, Dim] | None:
    """Slope and rest, where `size == slope * unknown + rest` and neither depends on `unknown`."""
    atom = unknown.atom
    slope = from_terms((tuple(a for a in m if a is not atom), f) for m, f in terms(size) if atom and m.count(atom) == 1)
    rest = size - slope * unknown
    if unknown in variables(slope, rest) or (isinstance(rest, Size) and atom in rest.atoms):
        return None
    return slope, rest


@lru_cache(REMEMBERED_SIZES)
def is_nonnegative(size: Dim) -> bool:
    """Whether that is proven. Atoms are eliminated one at a time, each by the bound that is worst."""
    low, high = bounds(size)
    if low >= 0 or high < 0 or isinstance(size, int):
        return low >= 0
    # Compound atoms and variables with symbolic bounds go first, as their bounds mention the others.
    for atom in sorted(size.atoms, key=lambda a: (a.kind == "variable", not variables(*a.operands))):
        if (parts := linear_in(size, atom.size)) is not None:
            slope, rest = parts
            rising = is_nonnegative(slope)
            if (rising or is_nonnegative(-slope)) and _holds_at_worst(atom, slope, rest, rising):
                return True
    return False


def _holds_at_worst(atom: Atom, slope: Dim, rest: Dim, rising: bool) -> bool:
    if atom.kind == "variable":
        worst = atom.operands[:1] if rising else atom.operands[1:]
        return any(is_nonnegative(slope * value + rest) for value in worst)
    if atom.kind == "floor":
        a, b = atom.operands
        return is_nonnegative(b - 1) and is_nonnegative(slope * (a - b + 1 if rising else a) + b * rest + b - 1)
    need = all if rising == (atom.kind == "min") else any
    return need(is_nonnegative(slope * value + rest) for value in atom.operands)


def format_shape(shape: Iterable[Dim]) -> str:
    return f"[{', '.join(map(str, shape))}]"
