"""Einstein summation over any semiring, as contractions of two tensors at a time in a cheap order."""

from __future__ import annotations

import re
from collections.abc import Sequence
from string import ascii_letters
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Dim, DType, Node
from tlflow.ops.common import error, shown
from tlflow.ops.shapes import diagonal

SEMIRINGS = {
    "MaxPlus": g.MAX_PLUS,
    "MinPlus": g.MIN_PLUS,
    "MaxTimes": g.MAX_TIMES,
    "LogSumExp": g.LOG_PLUS,
    "Boolean": g.BOOLEAN,
}

_SUBSCRIPTS = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_TYPICAL_SIZE = 128  # stands for a symbolic size when the order is chosen


class _Term(NamedTuple):
    tensor: Node
    letters: str


def einsum(spec: str, operands: Sequence[Node], semiring: g.Semiring = g.ARITHMETIC) -> Node:
    """With NumPy's notation. A size of 1 stretches."""
    inputs, output = _parse(spec, operands)
    if semiring is g.BOOLEAN:
        operands = [g.cast(x, DType.bool) for x in operands]
    sizes = _sizes(spec, inputs, operands)
    terms = [_distinct(x, letters, sizes) for x, letters in zip(operands, inputs)]
    terms = [_reduced(term, _needed(output, terms[:k] + terms[k + 1 :]), semiring) for k, term in enumerate(terms)]
    for chosen in _cheap_order(terms, output, sizes):
        product, *factors = (terms[k] for k in chosen)
        terms = [term for k, term in enumerate(terms) if k not in chosen]
        while factors:
            factor, others = factors.pop(), terms + factors
            both = dict.fromkeys(product.letters + factor.letters)
            kept = "".join(c for c in both if c in _needed(output, others)) if others else output
            pair = f"{product.letters},{factor.letters}->{kept}"
            product = _Term(g.contract(pair, product.tensor, factor.tensor, semiring), kept)
        terms.append(product)
    ((result, letters),) = terms
    return g.transpose(result, [letters.index(c) for c in output])


def _needed(output: str, terms: Sequence[_Term]) -> str:
    return output + "".join(term.letters for term in terms)


def _parse(spec: str, operands: Sequence[Node]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with spare letters in place of `...`."""
    left, arrow, output = spec.replace(" ", "").partition("->")
    inputs = left.split(",")
    if not all(_SUBSCRIPTS.fullmatch(part) for part in (*inputs, output)):
        raise error(f"`{spec}` is not an einsum spec such as `ij,jk->ik`: each part has letters and at most one `...`")
    if len(inputs) != len(operands):
        raise error(f"`{spec}` names {len(inputs)} operands, but there are {len(operands)}")
    unnamed = [x.rank - len(part.replace("...", "")) for part, x in zip(inputs, operands)]
    for part, x, count in zip(inputs, operands, unnamed):
        if count < 0 or (count and "..." not in part):
            raise error(f"the subscripts `{part}` do not fit a tensor of shape {shown(x)}", x)
    spare = "".join(c for c in ascii_letters if c not in spec)[: max(unnamed)]
    if len(spare) < max(unnamed):
        raise error(f"`{spec}` has more than {len(ascii_letters)} axes")
    if not arrow:
        output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    for letter in output.replace("...", ""):
        if letter not in left or output.count(letter) > 1:
            raise error(f"in `{spec}`, the result's `{letter}` must appear there once, and in an operand")
    named = [part.replace("...", spare[len(spare) - count :]) for part, count in zip(inputs, unnamed)]
    return named, output.replace("...", spare)


def _sizes(spec: str, inputs: Sequence[str], operands: Sequence[Node]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    sources: dict[str, Node] = {}
    for letters, x in zip(inputs, operands):
        for letter, size in zip(letters, x.shape):
            if sizes.get(letter, 1) == 1:
                sizes[letter], sources[letter] = size, x
            if size != 1 or letters.count(letter) > 1:
                own = x.shape[letters.index(letter)]
                known = own if size == 1 or own == 1 else sizes[letter]
                axis = f"`{letter}`" if letter in spec else "an axis of `...`"
                message = f"in `{spec}`, {axis} is {known} in {shown(sources[letter])} but {size} in {shown(x)}"
                g.unify(known, size, message, [sources[letter], x])
    return sizes


def _distinct(x: Node, letters: str, sizes: dict[str, Dim]) -> _Term:
    """Without axes that only stretch, and with the diagonal in place of a repeated letter."""
    kept = [(c, size) for c, size in zip(letters, x.shape) if size != 1 or sizes[c] == 1]
    letters = "".join(c for c, _ in kept)
    x = g.resize(g.reshape(x, [size for _, size in kept]), [sizes[c] for c in letters])
    while repeated := next((c for c in letters if letters.count(c) > 1), ""):
        first = letters.index(repeated)
        x, letters = diagonal(x, first, letters.index(repeated, first + 1)), letters.replace(repeated, "", 2) + repeated
    return _Term(x, letters)


def _reduced(term: _Term, needed: str, semiring: g.Semiring) -> _Term:
    """Summed over the letters that nothing else has."""
    axes = [axis for axis, c in enumerate(term.letters) if c not in needed]
    if not axes:
        return term
    return _Term(g.reduce(semiring.plus, term.tensor, axes), "".join(c for c in term.letters if c in needed))


def _cheap_order(terms: Sequence[_Term], output: str, sizes: dict[str, Dim]) -> Sequence[Sequence[int]]:
    """For each step, the places of its operands in a list to whose end each result goes."""
    if len(terms) < 3:
        return [range(len(terms))]
    import opt_einsum

    def typical(size: Dim) -> int:
        low, high = g.bounds(size)
        return int(max(1, low, min(high, _TYPICAL_SIZE)))

    spec = f"{','.join(term.letters for term in terms)}->{output}"
    shapes = [tuple(typical(sizes[c]) for c in term.letters) for term in terms]
    order, _ = opt_einsum.contract_path(spec, *shapes, shapes=True)
    return [sorted(step) for step in order]
