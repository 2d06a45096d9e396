"""What a table gives a model besides its features `x`: ids, words, images, and columns for an argument of their own.

Numbers, dates, categories and ids all lie in one raw input, `x`, so a caller of an export fills one row. Each bag of
words and each image is a raw input of its own, under its argument's name.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tlflow.data.config import AugmentConfig
from tlflow.data.dataset import FILE_ROW, RawInput
from tlflow.data.planes import Plane
from tlflow.data.tables.bags import Bag
from tlflow.data.tables.columns import Column, Feature
from tlflow.data.tables.image_column import ImageColumn

if TYPE_CHECKING:
    from tlflow.graph import Node

# The arguments for the columns that `data.inputs` does not name.
FEATURES, IDS, WORDS, IMAGE = "x", "ids", "words", "image"


def stored_name(argument: str) -> str:
    """Of the array for a bag or an image, apart from the split's other arrays."""
    return f"input/{argument}"


@dataclass(frozen=True)
class Feeds:
    """Each mapping is by the name of an argument."""

    own: dict[str, str] = field(default_factory=dict)  # one of the raw input's columns
    bags: dict[str, Bag] = field(default_factory=dict)
    images: dict[str, ImageColumn] = field(default_factory=dict)
    gives_features: bool = True  # even where there are none

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Feeds:
        parts: dict[str, Any] = {
            "bags": {name: Bag(**bag) for name, bag in fields["bags"].items()},
            "images": {name: ImageColumn.from_json(image) for name, image in fields["images"].items()},
        }
        return cls(**fields | parts)

    @property
    def text_columns(self) -> list[str]:
        return [name for bag in self.bags.values() for name in bag.columns]

    @property
    def column_names(self) -> list[str]:
        """Of those that are not in the raw input `x`."""
        return [*self.text_columns, *(image.name for image in self.images.values())]

    def argument_of(self, column: Column) -> str:
        usual = IDS if column.kind == "embedding" else FEATURES
        return next((argument for argument, name in self.own.items() if name == column.name), usual)

    def raw_inputs(self) -> dict[str, RawInput]:
        return {name: bag.raw for name, bag in self.bags.items()} | {name: x.raw for name, x in self.images.items()}

    def placed(self, columns: Sequence[Column], argument: str) -> list[tuple[int, Column]]:
        """The columns that an argument gets, each with the first of its positions in the raw input."""
        firsts = itertools.accumulate((len(column.raw_names) for column in columns), initial=0)
        return [(first, column) for first, column in zip(firsts, columns) if self.argument_of(column) == argument]

    def features(self, columns: Sequence[Column], argument: str = FEATURES) -> list[Feature]:
        return [feature for first, column in self.placed(columns, argument) for feature in column.features(first)]

    def scale(self, columns: Sequence[Column], raw: Mapping[str, Node]) -> dict[str, Node]:
        """The model's inputs, by argument."""
        from tlflow import graph as g
        from tlflow.data import graphs
        from tlflow.data.tables import scaling

        rows = next(iter(raw.values())).shape[0]
        values = raw[FEATURES] if columns else g.constant(0.0, (rows, 0), g.DType.f32)
        inputs = {FEATURES: scaling.table_features(values, self.features(columns))} if self.gives_features else {}
        for argument in (IDS, *self.own):
            placed = self.placed(columns, argument)
            if sizes := {first: column.size for first, column in placed if column.kind == "embedding"}:
                ids = scaling.table_ids(values, sizes)
                inputs[argument] = ids if argument == IDS else g.reshape(ids, [rows])
            elif argument != IDS:
                inputs[argument] = scaling.table_features(values, self.features(columns, argument))
        inputs |= {argument: graphs.widen(raw[argument]) for argument in self.bags}
        return inputs | {name: graphs.scale_pixels(raw[name], 255, x.config) for name, x in self.images.items()}

    def gather(
        self, arrays: Mapping[str, Node], rows: Node, augment: AugmentConfig, key: Node | None
    ) -> dict[str, Node]:
        """The raw inputs besides `x`. A row's images lie at its number in the file."""
        from tlflow.data import graphs
        from tlflow.data.augmenting import Augmenter

        raw = {name: graphs.take_rows(arrays[stored_name(name)], rows) for name in self.bags}
        for name in self.images:
            raw[name] = graphs.take_rows(arrays[stored_name(name)], graphs.take_rows(arrays[FILE_ROW], rows))
            if key is not None:
                raw[name] = Augmenter(augment, rows, key).image(raw[name], Plane((1, 2)), 255)
        return raw

    def variables(self, columns: Sequence[Column]) -> dict[str, int]:
        sizes = dict.fromkeys((FEATURES, IDS, WORDS, *self.own), 0)
        for column in columns:
            sizes[self.argument_of(column)] += column.size
        sizes |= {name: bag.size for name, bag in self.bags.items()}
        sizes |= {name: image.shape[0] for name, image in self.images.items()}
        found = {"features": sizes.pop(FEATURES), "ids": sizes.pop(IDS), "words": sizes.pop(WORDS)}
        return found | {f"sizes.{name}": size for name, size in sizes.items()}

    def idf(self) -> dict[str, list[float]]:
        """`$idf` for `words`, and `$idf.NAME` for a text with an argument of its own."""
        return {"idf": []} | {"idf" if name == WORDS else f"idf.{name}": bag.idf() for name, bag in self.bags.items()}

    def summary(self) -> list[tuple[str, str]]:
        lines = [(", ".join(bag.columns), bag.describe()) for bag in self.bags.values()]
        return lines + [(image.name, image.describe()) for image in self.images.values()]
