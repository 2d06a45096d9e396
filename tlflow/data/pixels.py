"""One image file as an array: upright, opaque, resized and channels first."""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError, install_advice
from tlflow.data.cache import reading
from tlflow.data.config import ImageConfig

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

ImageSource: TypeAlias = Path | io.BytesIO

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B")
_DAMAGE = (ValueError, TypeError, SyntaxError, EOFError, struct.error)
_MOST_ELONGATED = 500
_WHITE = 65535
LUMA = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow's conversion to grey
_ORIENTATION_TAG = 0x0112
_SIDEWAYS = (5, 6, 7, 8)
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


def describe(file: ImageSource) -> tuple[bool, bool]:
    """Whether an image is grey, and whether it has 16 bits a channel."""
    with opened(file) as image:
        return image.mode in _GREY_MODES or _raw_mode(image) == "LA;16B", _is_deep(image)


def read_pixels(file: ImageSource, config: ImageConfig, channels: int, deep: bool) -> Array:
    """As u8; or if `deep` as f32, from 0 to 65,535."""
    with opened(file) as image:
        if image.mode in ("I", "F") and not _is_deep(image):
            raise ValueError("its pixels have no fixed range; save it with 8 or 16 bits a channel")
        if not _is_deep(image):
            pixels = _shallow(upright(image), config, channels)
            return pixels * np.float32(_WHITE / 255) if deep else pixels
        samples = _deep_samples(image, file)
        if deep:
            return _deep(samples, config, channels)
        high_bytes = (samples >> 8).astype(np.uint8)
        return _shallow(
            pillow().Image.fromarray(high_bytes[..., 0] if samples.shape[2] == 1 else high_bytes), config, channels
        )


def pillow() -> ModuleType:
    try:
        import PIL.Image
        import PIL.ImageOps
    except ImportError:
        raise TlflowError(f"reading images needs Pillow; {install_advice('images')}") from None
    return PIL


@contextlib.contextmanager
def opened(file: ImageSource) -> Iterator[ImageFile]:
    """Pillow reads the pixels late, so damage may show anywhere in the block."""
    pil = pillow()
    with reading(_path_of(file), *_DAMAGE, pil.Image.DecompressionBombError, what="this image"):
        try:
            image = pil.Image.open(file, formats=_FORMATS)
        except pil.UnidentifiedImageError:
            raise ValueError(f"it is none of {', '.join(_FORMATS)}") from None
        with image:
            yield image


def _path_of(file: ImageSource) -> Path:
    return file if isinstance(file, Path) else Path("an image in memory")


def upright_size(file: ImageSource) -> tuple[int, int]:
    """The height and the width. Only a PNG that has EXIF is decoded for them."""
    with opened(file) as image:
        width, height = image.size
        may_turn = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
        with contextlib.suppress(*_DAMAGE):
            if may_turn and image.getexif().get(_ORIENTATION_TAG) in _SIDEWAYS:
                return width, height
        return height, width


def require_shape(pixels: Array, shape: Sequence[int], file: ImageSource) -> None:
    if list(pixels.shape) != list(shape):
        found, usual = (f"{width} by {height}" for _, height, width in (pixels.shape, shape))
        raise TlflowError(f"this image is {found}, but those of training were {usual}", Place(str(_path_of(file))))


def upright(image: Image) -> Image:
    """Like a viewer, this ignores damaged EXIF. Pillow's `exif_transpose` would fail on any mistyped tag."""
    image.load()  # a TIFF turns itself, and drops its tag
    turn = None
    with contextlib.suppress(*_DAMAGE):
        turn = _TO_UPRIGHT.get(image.getexif().get(_ORIENTATION_TAG, 1))
    return image.transpose(pillow().Image.Transpose[turn]) if turn else image


def _shallow(image: Image, config: ImageConfig, channels: int) -> Array:
    pil = pillow()
    if image.has_transparency_data:  # as a viewer shows it; the colour under a clear pixel is arbitrary
        image = pil.Image.alpha_composite(pil.Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = _sized(image.convert("L" if channels == 1 else "RGB"), config)
    return np.ascontiguousarray(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1))


def _raw_mode(image: ImageFile) -> str:
    """Pillow's name for the layout of the pixels in the file. It is known until they are loaded."""
    arguments = image.tile[0].args if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _is_deep(image: ImageFile) -> bool:
    return image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM") or _raw_mode(image) in _LOW_BYTES


def _deep_samples(image: ImageFile, file: ImageSource) -> Array:
    """Channels last, of which a second or a fourth is the opacity."""
    raw_mode = _raw_mode(image)
    if raw_mode not in _LOW_BYTES:
        return np.atleast_3d(np.asarray(upright(image)))
    with opened(file) as again:
        other = _LOW_BYTES[raw_mode]
        again.tile = [x._replace(args=(other, *x.args[1:]) if isinstance(x.args, tuple) else other) for x in again.tile]
        low = np.asarray(upright(again))
    return low.view(">u2") if raw_mode == "LA;16B" else np.asarray(upright(image), np.uint16) << 8 | low


def _deep(samples: Array, config: ImageConfig, channels: int) -> Array:
    """Pillow has no mode for colours of over 8 bits, so each channel is resized as an image of floats."""
    planes = samples.transpose(2, 0, 1).astype(np.float32)
    if len(planes) in (2, 4):
        opacity = planes[-1] / _WHITE
        planes = planes[:-1] * opacity + _WHITE * (1 - opacity)
    if len(planes) > channels:
        planes = np.tensordot(np.array(LUMA, np.float32), planes, 1)[None]
    sized = np.stack([np.asarray(_sized(pillow().Image.fromarray(plane), config)) for plane in planes])
    return np.repeat(sized.clip(0, _WHITE), channels // len(planes), axis=0)


def _sized(image: Image, config: ImageConfig) -> Image:
    if not config.sides:
        return image
    pil, size = pillow(), config.sides[::-1]  # Pillow has the width first
    resampling = pil.Image.Resampling[config.filter.upper()]
    if config.resize == "stretch":
        return image.resize(size, resampling)
    if config.resize == "middle":
        middle: Image = pil.ImageOps.fit(image, size, resampling)
        return middle
    wanted, held = max(zip(size, image.size), key=lambda sides: sides[0] / sides[1])  # the side that fits tightly
    width, height = (int(wanted / config.crop) * side // held for side in image.size)
    if width * height * config.crop**2 > _MOST_ELONGATED * size[0] * size[1]:  # resizing it could fill the memory
        raise ValueError(f"one side is over {_MOST_ELONGATED} times as long as the other")
    # The libraries round an odd margin differently, and a shift of one pixel shows in a model's scores.
    margins = width - size[0], height - size[1]
    left, top = (round(margin / 2) if config.resize == "timm" else margin // 2 for margin in margins)
    return image.resize((width, height), resampling).crop((left, top, left + size[0], top + size[1]))
