"""The graph that changes a batch of images at random. A row's draws are the same for its image and for its masks."""

from __future__ import annotations

import math
from enum import IntEnum

from tlflow import graph as g
from tlflow.data.config import AugmentConfig
from tlflow.data.graphs import column, draw
from tlflow.data.pixels import LUMA
from tlflow.data.planes import Plane
from tlflow.graph import DType, Node

_WIDEST_CROP = 4 / 3  # of the image's own ratio of width to height, and as much the other way
_STEPS = 1 << 24  # of a uniform draw, which an f32 holds exactly


class _Use(IntEnum):
    """Keeps the draws from one key unrelated."""

    FLIP = 0
    SHIFT_DOWN = 2
    SHIFT_RIGHT = 3
    ANGLE = 4
    AREA = 5
    RATIO = 6
    CROP_DOWN = 7
    CROP_RIGHT = 8
    BRIGHTNESS = 9
    CONTRAST = 10
    SATURATION = 11


class Augmenter:
    def __init__(self, config: AugmentConfig, rows: Node, key: Node) -> None:
        self._config, self._rows, self._key = config, rows, key

    def image(self, images: Node, plane: Plane, white: int | None) -> Node:
        """Colours change only where `white`, the largest value of a pixel, is known."""
        if self._config.jitter and white:
            images = self._jittered(g.cast(images, DType.f32), white)
        return self._warped(self._shifted(images, plane, 0), plane, 0, blends=True)

    def mask(self, masks: Node, plane: Plane, fill: int) -> Node:
        """Its values are never blended. Beyond its edge it has `fill`."""
        return self._warped(self._shifted(masks, plane, fill), plane, fill, blends=False)

    def _shifted(self, images: Node, plane: Plane, fill: int) -> Node:
        """And mirrored."""
        reach = self._config.crop_padding
        height, width = (axis + 1 for axis in plane.axes)
        for axis, use, mirrors in ((height, _Use.SHIFT_DOWN, False), (width, _Use.SHIFT_RIGHT, self._config.flip)):
            if not reach and not mirrors:
                continue
            size = images.shape[axis]
            source = g.iota([self._rows.shape[0], size], axis=1)
            if mirrors:
                source = g.select(column(self._draw(_Use.FLIP, 2)), g.size_value(size - 1) - source, source)
            if reach:
                source = source + column(self._draw(use, 2 * reach + 1) - reach) * plane.scale
            images = g.take(images, source, axis, batch=1)
            if reach:
                inside = (source >= 0) & (source < g.size_value(size))
                images = g.select(g.broadcast(inside, images.shape, axes=(0, axis)), images, fill)
        return images

    def _warped(self, images: Node, plane: Plane, fill: int, blends: bool) -> Node:
        """The crop and the rotation are one resampling, so the image is blurred only once."""
        if not self._config.rotate and self._config.resized_crop == 1:
            return images
        axis = plane.axes[0] + 1
        height, width = g.concrete(images.shape[axis : axis + 2])
        down, right = self._sources(height, width)
        flat = g.reshape(images, (*images.shape[:axis], height * width, *images.shape[axis + 2 :]))

        def spread(x: Node) -> Node:
            return g.broadcast(x, images.shape, axes=(0, axis, axis + 1))

        def at(row: Node, place: Node) -> Node:
            index = _clamped(row, 0, height - 1) * width + _clamped(place, 0, width - 1)
            return g.take(flat, g.cast(index, DType.i32), axis, batch=1)

        if blends:
            top, left = g.floor(down), g.floor(right)
            upper, lower = (_blend(at(row, left), at(row, left + 1), spread(right - left)) for row in (top, top + 1))
            values = _blend(upper, lower, spread(down - top))
        else:
            values = at(g.floor(down + 0.5), g.floor(right + 0.5))
        inside = (down >= -0.5) & (down < height - 0.5) & (right >= -0.5) & (right < width - 0.5)
        return g.select(spread(inside), values, fill)

    def _sources(self, height: int, width: int) -> tuple[Node, Node]:
        """For each pixel of each row's result, where it lies in the original."""
        config, shape = self._config, (self._rows.shape[0], height, width)
        down, right = (g.cast(g.iota(shape, axis), DType.f32) - (shape[axis] - 1) / 2 for axis in (1, 2))  # type: ignore[operator]
        if config.rotate:
            angle = self._uniform(_Use.ANGLE, -1, 1) * math.radians(config.rotate)
            down, right = down * g.cos(angle) + right * g.sin(angle), right * g.cos(angle) - down * g.sin(angle)
        if config.resized_crop < 1:
            area = self._uniform(_Use.AREA, config.resized_crop, 1)
            ratio = g.exp(self._uniform(_Use.RATIO, -1, 1) * math.log(_WIDEST_CROP))
            tall, wide = (g.minimum(g.sqrt(share), 1) for share in (area / ratio, area * ratio))
            down = down * tall + self._uniform(_Use.CROP_DOWN, -0.5, 0.5) * (1 - tall) * height
            right = right * wide + self._uniform(_Use.CROP_RIGHT, -0.5, 0.5) * (1 - wide) * width
        return down + (height - 1) / 2, right + (width - 1) / 2

    def _jittered(self, images: Node, white: int) -> Node:
        """Brightness, contrast and saturation, in that order: each blends with black, the mean grey or the grey."""

        def moved(base: Node | float, use: _Use) -> Node:
            factor = self._uniform(use, 1 - self._config.jitter, 1 + self._config.jitter, rank=4)
            return _clamped(base + (images - base) * factor, 0, white)

        images = moved(0.0, _Use.BRIGHTNESS)
        pixels = math.prod(g.concrete(images.shape[2:]))
        images = moved(g.reduce(g.SUM, _grey(images), [2, 3], keep=True) / pixels, _Use.CONTRAST)
        return moved(_grey(images), _Use.SATURATION)

    def _draw(self, use: _Use, count: int) -> Node:
        return draw(self._key, self._rows, int(use), count)

    def _uniform(self, use: _Use, low: float, high: float, rank: int = 3) -> Node:
        unit = g.cast(self._draw(use, _STEPS), DType.f32) / _STEPS
        return g.reshape(low + unit * (high - low), (unit.shape[0], *[1] * (rank - 1)))


def _clamped(x: Node, low: int, high: int) -> Node:
    return g.minimum(g.maximum(x, low), high)


def _blend(first: Node, second: Node, share: Node) -> Node:
    first, second = g.cast(first, DType.f32), g.cast(second, DType.f32)
    return first + (second - first) * share


def _grey(images: Node) -> Node:
    [channels] = g.concrete(images.shape[1:2])
    weights = LUMA if channels == len(LUMA) else [1 / channels] * channels
    return g.reduce(g.SUM, images * g.literal([[[weight]] for weight in weights], DType.f32), [1], keep=True)
