"""One image file as an array: upright, opaque, resized and channels first."""

from __future__ import annotations

import contextlib
import struct
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError, install_advice
from tlflow.data.cache import reading
from tlflow.data.config import ImageConfig

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B")
_DAMAGE = (ValueError, TypeError, SyntaxError, EOFError, struct.error)
_MOST_ELONGATED = 500
_WHITE = 65535
_LUMA = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow's conversion to grey
_ORIENTATION_TAG = 0x0112
_TO_UPRIGHT = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
# Pillow keeps the high byte of a 16-bit colour. Told the opposite byte order, it keeps the low one.
_LOW_BYTES = {
    f"{mode};16{order}": f"{mode};16{opposite}"
    for mode in ("RGB", "RGBA", "RGBX")
    for order, opposite in {"B": "L", "L": "B", "N": "B"}.items()
} | {"LA;16B": "RGBA"}  # which gives all four bytes


def describe(file: Path) -> tuple[bool, bool]:
    """Whether an image is grey, and whether it has 16 bits a channel."""
    with _open(file) as image:
        return image.mode in _GREY_MODES or _raw_mode(image) == "LA;16B", _is_deep(image)


def read_pixels(file: Path, config: ImageConfig, channels: int, deep: bool) -> Array:
    """As u8; or if `deep` as f32, from 0 to 65,535."""
    with _open(file) as opened, reading(file, *_DAMAGE, what="this image"):
        if opened.mode in ("I", "F") and not _is_deep(opened):
            raise ValueError("its pixels have no fixed range; save it with 8 or 16 bits a channel")
        if not _is_deep(opened):
            pixels = _shallow(_upright(opened), config, channels)
            return pixels * np.float32(_WHITE / 255) if deep else pixels
        samples = _deep_samples(opened, file)
        if deep:
            return _deep(samples, config, channels)
        high_bytes = (samples >> 8).astype(np.uint8)
        return _shallow(
            _pillow().Image.fromarray(high_bytes[..., 0] if samples.shape[2] == 1 else high_bytes), config, channels
        )


def _pillow() -> ModuleType:
    try:
        import PIL.Image
        import PIL.ImageOps
    except ImportError:
        raise TlflowError(f"reading images needs Pillow; {install_advice('images')}") from None
    return PIL


def _open(file: Path) -> ImageFile:
    pillow = _pillow()
    with reading(file, *_DAMAGE, pillow.Image.DecompressionBombError, what="this image"):
        image: ImageFile = pillow.Image.open(file, formats=_FORMATS)
    return image


def _upright(image: Image) -> Image:
    """Like a viewer, this ignores damaged EXIF. Pillow's `exif_transpose` would fail on any mistyped tag."""
    image.load()  # a TIFF turns itself, and drops its tag
    turn = None
    with contextlib.suppress(*_DAMAGE):
        turn = _TO_UPRIGHT.get(image.getexif().get(_ORIENTATION_TAG, 1))
    return image.transpose(_pillow().Image.Transpose[turn]) if turn else image


def _shallow(image: Image, config: ImageConfig, channels: int) -> Array:
    pillow = _pillow()
    if image.has_transparency_data:  # as a viewer shows it; the colour under a clear pixel is arbitrary
        image = pillow.Image.alpha_composite(pillow.Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = _sized(image.convert("L" if channels == 1 else "RGB"), config)
    return np.ascontiguousarray(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1))


def _raw_mode(image: ImageFile) -> str:
    """Pillow's name for the layout of the pixels in the file. It is known until they are loaded."""
    arguments = image.tile[0].args if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _is_deep(image: ImageFile) -> bool:
    return image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM") or _raw_mode(image) in _LOW_BYTES


def _deep_samples(image: ImageFile, file: Path) -> Array:
    """Channels last, of which a second or a fourth is the opacity."""
    raw_mode = _raw_mode(image)
    if raw_mode not in _LOW_BYTES:
        return np.atleast_3d(np.asarray(_upright(image)))
    with _open(file) as again:
        other = _LOW_BYTES[raw_mode]
        again.tile = [x._replace(args=(other, *x.args[1:]) if isinstance(x.args, tuple) else other) for x in again.tile]
        low = np.asarray(_upright(again))
    return low.view(">u2") if raw_mode == "LA;16B" else np.asarray(_upright(image), np.uint16) << 8 | low


def _deep(samples: Array, config: ImageConfig, channels: int) -> Array:
    """Pillow has no mode for colours of over 8 bits, so each channel is resized as an image of floats."""
    planes = samples.transpose(2, 0, 1).astype(np.float32)
    if len(planes) in (2, 4):
        opacity = planes[-1] / _WHITE
        planes = planes[:-1] * opacity + _WHITE * (1 - opacity)
    if len(planes) > channels:
        planes = np.tensordot(np.array(_LUMA, np.float32), planes, 1)[None]
    sized = np.stack([np.asarray(_sized(_pillow().Image.fromarray(plane), config)) for plane in planes])
    return np.repeat(sized.clip(0, _WHITE), channels // len(planes), axis=0)


def _sized(image: Image, config: ImageConfig) -> Image:
    if not (size := config.size):
        return image
    pillow = _pillow()
    resampling = pillow.Image.Resampling[config.filter.upper()]
    if config.resize == "stretch":
        return image.resize((size, size), resampling)
    if config.resize == "middle":
        middle: Image = pillow.ImageOps.fit(image, (size, size), resampling)
        return middle
    if max(image.size) > _MOST_ELONGATED * min(image.size):  # all of it is resized, which could fill the memory
        raise ValueError(f"one side is over {_MOST_ELONGATED} times as long as the other")
    width, height = (int(size / config.crop) * side // min(image.size) for side in image.size)
    # The libraries round an odd margin differently, and a shift of one pixel shows in a model's scores.
    left, top = (
        round(margin / 2) if config.resize == "timm" else margin // 2 for margin in (width - size, height - size)
    )
    return image.resize((width, height), resampling).crop((left, top, left + size, top + size))
