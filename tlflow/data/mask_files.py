"""A mask's file as a value for each pixel, and back. A value is a grey level, an index into a palette, or a colour."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.data.pixels import opened, pillow, upright

_GREY = 0x010101  # the colour of the grey level 1


@dataclass(frozen=True)
class Legend:
    """The value that stands for each class in the training masks."""

    values: list[int] = field(default_factory=list)
    is_colour: bool = False  # then a value is 0xRRGGBB
    palette: list[int] = field(default_factory=list)  # of the first mask, if it has one

    def name(self, value: int) -> str:
        return f"#{value:06x}" if self.is_colour else str(value)

    def in_own_terms(self, values: Array, is_colour: bool) -> Array:
        """A colour file that happens to hold only greys reads as grey levels."""
        return values * _GREY if self.is_colour and not is_colour else values

    def png(self, labels: Array, size: tuple[int, int]) -> bytes:
        """A map of class numbers, stretched to a height and a width."""
        values = resized(np.array(self.values)[np.maximum(labels, 0)], size)
        if self.is_colour:
            image = pillow().Image.fromarray((values[..., None] >> [16, 8, 0]).astype(np.uint8))
        else:
            image = pillow().Image.fromarray(values.astype(np.uint8 if max(self.values) < 256 else np.uint16))
        if self.palette:
            image.putpalette(self.palette)
        image.save(file := io.BytesIO(), "PNG")
        return file.getvalue()


def read_mask(file: Path) -> tuple[Array, Legend]:
    """Its values, and a legend that lists none."""
    with opened(file) as stored:
        if stored.format == "JPEG":
            raise TlflowError("JPEG blurs a mask's values into others; save the masks as PNG", Place(str(file)))
        image = upright(stored)
        if image.mode == "P":
            return np.asarray(image, np.int32), Legend(palette=image.getpalette() or [])
        if image.mode == "F":
            raise TlflowError("a mask holds whole numbers, and this one holds floats", Place(str(file)))
        if image.mode.startswith("I"):
            return np.asarray(image, np.int32), Legend()
        if image.has_transparency_data:  # what was left unpainted is the background
            image = pillow().Image.alpha_composite(
                pillow().Image.new("RGBA", image.size, "black"), image.convert("RGBA")
            )
        colours = np.asarray(image.convert("RGB"), np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    levels = colours & 0xFF
    return (levels, Legend()) if np.array_equal(colours, levels * _GREY) else (colours, Legend(is_colour=True))


def resized(values: Array, size: tuple[int, int]) -> Array:
    """Each pixel takes the value under its centre."""
    down, right = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(values.shape, size))
    return np.asarray(values[down[:, None], right])
