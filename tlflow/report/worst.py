"""The rows or the pictures that a model got most wrong."""

from __future__ import annotations

import base64
import colorsys
import io
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.wording import first_few
from tlflow.data import Split
from tlflow.data.arrays import Arrays
from tlflow.data.dataset import FILE_ROW
from tlflow.data.pixels import pillow
from tlflow.data.tables.feeds import stored_name
from tlflow.data.tables.sentences import Sentences
from tlflow.data.tables.series import Series
from tlflow.data.tables.table import Table
from tlflow.infer.forecasts import History
from tlflow.model.curves import probability
from tlflow.report.answers import Miss
from tlflow.report.markup import Markup, tag
from tlflow.report.parts import note, number, row, table
from tlflow.report.values import spelt_time

_MOST_COLUMNS, _LONGEST_CELL, _LONGEST_TEXT = 16, 40, 300
_LARGEST_PICTURE = (200, 200)
_GOLDEN_RATIO = 0.618034  # its multiples, as hues, keep any number of classes apart


def worst_section(split: Split, misses: Sequence[Miss], names: Sequence[str]) -> Iterator[Markup]:
    """`names` are those of the classes or the labels."""
    if not misses:
        return
    pictures = [_picture(split, miss.row) for miss in misses] if find_spec("PIL") else [None]
    yield tag("h2", "Worst rows" if pictures[0] is None else "Worst pictures")
    if pictures[0] is None:
        header, cells = _described(split, [miss.row for miss in misses])
        rows = [[*_verdict(miss, names), *own] for miss, own in zip(misses, cells)]
        yield table(
            ["true", "predicted", *header], rows, "text" if isinstance(split.preprocessing, Sentences) else "numbers"
        )
    elif split.preprocessing.kind == "masks":
        yield note("Each image, its true mask and the predicted one. Unlabelled pixels are grey.")
        keys = (tag("span", tag("span", "■ ", style=f"color: {_css(k)}"), name) for k, name in enumerate(names))
        yield row(*keys)
        yield row(*(_with_masks(split, miss, pixels) for miss, pixels in zip(misses, pictures) if pixels is not None))
    else:
        captions = ("{}, taken for {}".format(*_verdict(miss, names)) for miss in misses)
        yield row(
            *(_figure(split, miss, [x], text) for miss, x, text in zip(misses, pictures, captions) if x is not None)
        )


def _verdict(miss: Miss, names: Sequence[str]) -> tuple[str, str]:
    """The truth and the prediction, in words."""
    found = miss.outputs
    if "target" in found:
        true, predicted = (first_few([*map(number, found[x].ravel().tolist())], 3) for x in ("target", "prediction"))
    elif "labels" in found:
        true, predicted = (
            first_few([names[k] for k in np.flatnonzero(found[x][0] > 0).tolist()], 4) for x in ("labels", "logits")
        )
    else:
        known = dict(enumerate(names))
        true, predicted = (
            first_few([known.get(k, str(k)) for k in found[x].tolist()], 4) for x in ("label", "predicted")
        )
        if "scores" in found and len(found["scores"]) == 1:
            predicted += f" ({probability(found['scores']).max():.0%})"
    return true or "none", predicted or "none"


def _described(split: Split, rows: Sequence[int]) -> tuple[list[str], list[list[str]]]:
    """The headings, and each row's cells."""
    fitted, positions = split.preprocessing, [*map(split.position, rows)]
    if isinstance(fitted, Series):
        history = History(fitted, split)
        origins = history.origins[rows].tolist()
        groups = [[history.names[history.groups[at]]] if fitted.group else [] for at in origins]
        cells = [[*group, spelt_time(history, at)] for group, at in zip(groups, origins)]
        return [*filter(None, [fitted.group]), "made at"], cells
    if isinstance(fitted, Sentences):
        return [fitted.text], [[fitted.text_at(split, at)[:_LONGEST_TEXT]] for at in positions]
    if not isinstance(fitted, Table):
        return ["row"], [[str(at)] for at in positions]
    header = [*fitted.ids, *fitted.input_names()][:_MOST_COLUMNS]
    numbers = split.arrays[FILE_ROW][split.arrays["index"][rows] if "index" in split.arrays else rows].tolist()
    with fitted.open(Path(split.source), header) as values:
        found = {name: at for name in header if (at := values.cells.find(name)) is not None}
        whole = [values.cells.row(number) for number in numbers]
    cells = [
        [str(number), *((own[at] or "")[:_LONGEST_CELL] for at in found.values())]
        for number, own in zip(numbers, whole)
    ]
    return ["row", *found], cells


def _picture(split: Split, at: int) -> Array | None:
    """As [height, width, 3] bytes, if the row has an image."""
    fitted = split.preprocessing
    if isinstance(fitted, Arrays) and (images := [name for name, field in fitted.inputs.items() if field.white]):
        pixels = split.arrays[f"x.{images[0]}"][split.position(at)] / (fitted.inputs[images[0]].white or 1) * 255
    elif isinstance(fitted, Table) and fitted.feeds.images and "index" not in split.arrays:
        pixels = split.arrays[stored_name(next(iter(fitted.feeds.images)))][split.position(at)]
    else:
        return None
    return np.asarray(pixels[[0, 1, 2] if len(pixels) > 2 else [0, 0, 0]].transpose(1, 2, 0).round(), np.uint8)


def _with_masks(split: Split, miss: Miss, pixels: Array) -> Markup:
    maps = [miss.outputs[name].reshape(pixels.shape[:2]) for name in ("label", "predicted")]
    colours = np.array([*map(_colour, range(max(int(x.max()) for x in maps) + 1)), (128, 128, 128)], np.uint8)
    return _figure(split, miss, [pixels, *(colours[x] for x in maps)], f"{miss.badness:.1%} of the pixels are wrong")


def _colour(label: int) -> tuple[int, ...]:
    """The first class is mostly the background, and so is black."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.75, 0.95 * (label > 0)))


def _css(label: int) -> str:
    return "#" + bytes(_colour(label)).hex()


def _figure(split: Split, miss: Miss, pictures: Sequence[Array], caption: str) -> Markup:
    name = (
        str(split.aside["files"][split.position(miss.row)])
        if "files" in split.aside
        else f"row {split.position(miss.row)}"
    )
    images = (tag("img", src=_data_url(pixels), alt=name) for pixels in pictures)
    return tag("figure", *images, tag("figcaption", tag("div", name[-_LONGEST_CELL:]), caption), class_="picture")


def _data_url(pixels: Array) -> str:
    image = pillow().Image.fromarray(pixels)
    image.thumbnail(_LARGEST_PICTURE)
    image.save(file := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
