"""Valid code that loses a gradient or an update. Each warning waits until `backward` shows that it may matter."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from tlflow.errors import TlflowError
from tlflow.lang.running import autograd
from tlflow.lang.translation.frames import current_place
from tlflow.lang.values import Leaf, Tensor

if TYPE_CHECKING:
    from tlflow.lang.running.runner import Runner

ELEMENT_HINT = "`t[i]` is a plain number; `t.select(0, i)` keeps the gradient"
_MOST_ELEMENTS = 64


class Doubts:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.elements: dict[int, Any] = {}  # lately read from tracked tensors, by identity
        self._of_element: TlflowError | None = None
        self._of_leaves: weakref.WeakKeyDictionary[Leaf, TlflowError] = weakref.WeakKeyDictionary()

    def element_read(self, number: Any) -> None:
        if len(self.elements) == _MOST_ELEMENTS:
            self.elements.clear()
        self.elements[id(number)] = number

    def element_used(self) -> None:
        if self._of_element is None:
            message = "this uses an element of a tracked tensor, and no gradient flows back to it"
            self._of_element = TlflowError(message, current_place(), [ELEMENT_HINT])

    def leaf_updated(self, leaf: Leaf, by: Tensor) -> None:
        """An optimiser updates a leaf that has had a gradient, and an initialiser computes from the leaf itself."""
        if leaf not in self._runner.leaves and leaf not in self._of_leaves and not autograd.reaches(by, leaf):
            message = "a leaf stays a leaf, so no gradient flows through this update"
            hint = "to sum losses, start from a tensor that is not tracked"
            self._of_leaves[leaf] = TlflowError(message, current_place(), [hint])

    def leaf_displaced(self, leaf: Leaf, name: str) -> None:
        message = f"`{name}` named another parameter, which is still in use but is no longer registered"
        hint = "register one struct that holds both models, so that their paths differ"
        self._of_leaves[leaf] = TlflowError(message, current_place(), [hint])

    def leaf_registered(self, leaf: Leaf) -> None:
        self._of_leaves.pop(leaf, None)

    def at_gradient(self, leaf: Leaf) -> None:
        if self._of_leaves:
            self._warn(self._of_leaves.pop(leaf, None))

    def at_backward(self) -> None:
        self._warn(self._of_element)
        self._of_element = None

    def _warn(self, doubt: TlflowError | None) -> None:
        if doubt:
            self._runner.warn_once(doubt)
