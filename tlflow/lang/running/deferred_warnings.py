"""Valid code that loses a gradient or an update. Each warning waits until `backward` shows that it may matter."""

from __future__ import annotations

from tlflow.base.errors import TlflowError
from tlflow.lang.frames import current_place
from tlflow.lang.running.history import Link, steps_behind
from tlflow.lang.values import GradientLeaf, Tensor, source_of


def about_update(leaf: GradientLeaf, by: Tensor) -> None:
    """For a leaf that has had no gradient, unlike an optimiser's. An initialiser computes from the leaf itself."""
    if leaf.link.warning is None and not _reaches(by, leaf):
        message = "a leaf stays a leaf, so no gradient flows through this update"
        hint = "to sum losses, start from a tensor that is not tracked"
        leaf.link.warning = TlflowError(message, current_place(), [hint])


def about_displaced(leaf: GradientLeaf, name: str) -> None:
    message = f"`{name}` named another parameter, which is still in use but is no longer registered"
    hint = "register one struct that holds both models, so that their paths differ"
    leaf.link.warning = TlflowError(message, current_place(), [hint])


def _reaches(tensor: Tensor, leaf: GradientLeaf) -> bool:
    if not isinstance(last := source_of(tensor), Link):
        return last is leaf.link
    steps = steps_behind([last.step], lambda link: True)
    return any(source is leaf.link for step in steps for source in step.sources)
