"""Holding tensors to what their annotations state."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import Place, TlflowError
from tlflow.lang.frames import current_place
from tlflow.lang.semantics.evaluator import ValueEvaluator
from tlflow.lang.semantics.tensors import as_tensor
from tlflow.lang.syntax.notes import EACH, Claim
from tlflow.lang.values import Rows, Tensor

_LONGEST_SEARCH = 1 << 16


def _tensors(value: Any, route: Sequence[int]) -> Iterator[Tensor]:
    if not route:
        if not isinstance(value, Rows):
            yield as_tensor(value)
    else:
        for part in value if route[0] == EACH else [value[route[0]]]:
            yield from _tensors(part, route[1:])


def _blamed(claim: Claim, of_arguments: bool) -> Place | None:
    """A wrong argument is the caller's mistake."""
    place = current_place()
    if of_arguments and place and place.caller and place.file == claim.place.file and place.line <= claim.place.line:
        return place.caller
    return place


class ConstraintChecker:
    def __init__(self, evaluator: ValueEvaluator) -> None:
        self._evaluator = evaluator

    def conform(self, value: Any, claim: Claim, of_arguments: bool) -> Any:
        """The value, if its rank is right, and with the stated element type."""
        for tensor in _tensors(value, claim.route) if claim.route else (as_tensor(value),):
            if claim.rank is not None and len(tensor.shape) != claim.rank:
                self._wrong_rank(tensor, claim, of_arguments)
            if claim.element and tensor.dtype.name != claim.element:
                found, wanted = tensor.dtype, g.DType[claim.element]
                if found.is_complex and not wanted.is_complex:
                    raise self._error(
                        f"{claim.title} must hold {wanted}, but holds {found}", tensor, claim, of_arguments
                    )
                # Floats may stand for ids, and a conversion must lose nothing but precision.
                if not claim.route and (wanted.is_float or g.promote(found, wanted) is wanted):
                    return self._evaluator.cast(tensor, claim.element)
        return value

    def _wrong_rank(self, tensor: Tensor, claim: Claim, of_arguments: bool) -> None:
        message = f"{claim.title} must have rank {claim.rank}, but has shape {g.format_shape(tensor.shape)}"
        if claim.sizes is not None or self._evaluator.is_strict_about_rank:
            raise self._error(message, tensor, claim, of_arguments)
        if self._evaluator.is_new_warning(claim):
            self._evaluator.warn(self._error(message, tensor, claim, of_arguments))

    def _error(self, message: str, tensor: Tensor, claim: Claim, of_arguments: bool) -> TlflowError:
        origins = g.current_stage().error("", [tensor.value]).notes if isinstance(tensor.value, g.Node) else []
        return TlflowError(message, _blamed(claim, of_arguments), [*origins, f"its type is stated at {claim.place}"])

    def size(self, value: Any, claim: Claim, axis: int) -> g.Dim:
        return self._evaluator.size(next(_tensors(value, claim.route)).shape[axis])

    def solve(self, formula: Callable[[Any], Any], size: g.Dim) -> g.Dim:
        """The variable that makes the formula this size; where there is none, one that `expect` will refuse."""
        offset = formula(0)
        slope = formula(1) - offset
        if slope != 0 and formula(64) == offset + 64 * slope:
            return (size - offset) // slope  # type: ignore[no-any-return]
        tried = itertools.takewhile(lambda _: isinstance(size, int), range(_LONGEST_SEARCH))
        if (found := next((value for value in tried if formula(value) == size), None)) is None:
            raise TlflowError(f"cannot find a value of the size variable that makes this size {size}")
        return found

    def expect(self, value: Any, claim: Claim, sizes: Sequence[Any], of_arguments: bool) -> None:
        for tensor in _tensors(value, claim.route):
            for found, wanted in zip(tensor.shape, sizes):
                if wanted is not None and found != wanted:
                    self._unify(tensor, claim, sizes, g.same_size(found, self._evaluator.as_size(wanted)), of_arguments)

    def _unify(self, tensor: Tensor, claim: Claim, sizes: Sequence[Any], same: g.Condition, of_arguments: bool) -> None:
        wanted = f"[{', '.join('_' if size is None else str(size) for size in sizes)}]"
        message = f"{claim.title} must have shape {wanted}, but has {g.format_shape(tensor.shape)}"
        stage = g.current_stage()
        if stage.facts.decide(same) is False:
            raise self._error(message, tensor, claim, of_arguments)
        stage.place = _blamed(claim, of_arguments)
        stage.require(same, message)
