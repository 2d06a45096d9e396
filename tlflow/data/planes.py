"""Where the height and the width lie in a row of an array, so that a mask can be moved with its image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_MOST_CHANNELS = 4
_LEAST_COARSE_SIDE = 8  # a smaller matrix is hardly a map of the image


class Plane(NamedTuple):
    axes: tuple[int, int]  # of the height and the width
    scale: int = 1  # its pixels across one of the image's; 0 if it is coarser than the image


def plane_of_image(shape: Sequence[int], is_channels_first: bool) -> Plane:
    """Images of floats reach the model as they are stored, which may be channels last."""
    return Plane((0, 1) if not is_channels_first and shape[2] <= _MOST_CHANNELS < shape[0] else (1, 2))


def plane_of_map(shape: Sequence[int], size: Sequence[int]) -> Plane | None:
    """Two axes in a row that have an image's size, or failing that a multiple or a fraction of it."""
    pairs = {(axis, axis + 1): list(shape[axis : axis + 2]) for axis in reversed(range(len(shape) - 1))}
    for axes, sides in pairs.items():
        if sides == list(size):
            return Plane(axes)
    for axes, (height, width) in pairs.items():
        if height * size[1] == width * size[0]:
            if height % size[0] == 0:
                return Plane(axes, height // size[0])
            if size[0] % height == 0 and height >= _LEAST_COARSE_SIDE:
                return Plane(axes, 0)
    return None
