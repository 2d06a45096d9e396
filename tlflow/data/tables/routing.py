"""Which columns are texts, ids, images and weights, and which argument of the model each one reaches.

A column is taken for one of these by itself only where the model has an argument for it. So a model that takes
nothing but features goes on getting what it always got.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tlflow.base.errors import did_you_mean
from tlflow.base.wording import first_few
from tlflow.data.config import ColumnKind, DataConfig, ImageConfig, SettingError
from tlflow.data.image_files import SUFFIXES
from tlflow.data.tables.bags import Bag
from tlflow.data.tables.columns import Column
from tlflow.data.tables.feeds import FEATURES, IDS, IMAGE, WORDS, Feeds
from tlflow.data.tables.file_cells import FileCells
from tlflow.data.tables.image_column import ImageColumn

_RESERVED = (FEATURES, IDS, WORDS, "y", "weight", "fold")
_USUAL_ARGUMENTS = {"embedding": IDS, "text": WORDS, "image": IMAGE}
_FAR_MORE = 2  # times `max_categories`
_LEAST_TEXTS = 20  # that differ
_LEAST_WORDS = 3
_LEAST_UNSPACED = 8  # characters of a script that puts no spaces between words
_FIRST_UNSPACED = "\u0e00"  # Thai; Chinese and Japanese come later


class Evidence(NamedTuple):
    """What is known of a column whose kind is not stated."""

    name: str
    sample: Counter[str]
    sampled_share: float  # of the table's rows
    plain: ColumnKind  # what it is to a model that takes only features
    is_text: bool  # and not numbers or dates
    is_named_as_id: bool


def own_arguments(cells: FileCells, config: DataConfig, targets: list[int]) -> dict[str, str]:
    """The argument for each column that `data.inputs` names."""
    arguments: dict[str, str] = {}
    for argument, name in config.inputs.items():
        key = f"data.inputs.{argument}"
        if argument in _RESERVED or not argument.isidentifier():
            raise SettingError(key, f"must be the name of an argument, other than {', '.join(_RESERVED)}")
        if config.arguments and argument not in config.arguments:
            raise SettingError(key, f"is no argument of the model{did_you_mean(argument, config.arguments)}")
        if (position := cells.find(name)) is None:
            raise SettingError(
                key, f"names `{name}`, which is not in {cells.path.name}{did_you_mean(name, cells.names)}"
            )
        if position in targets:
            raise SettingError(key, f"names `{name}`, which is a target")
        if arguments.setdefault(cells.names[position], argument) != argument:
            raise SettingError(key, f"names `{name}`, which another argument gets")
    return arguments


def own_kind(column: Evidence, config: DataConfig) -> ColumnKind:
    """Of a column with an argument of its own. There, whole numbers are ids too."""
    if column.is_text and _names_images(column.sample):
        return "image"
    if column.is_text:
        return "text" if _is_free_text(column.sample, config) else "embedding"
    are_whole = all(text.removesuffix(".0").isdigit() for text in column.sample)
    return "embedding" if are_whole else column.plain


def richer_kind(column: Evidence, config: DataConfig) -> ColumnKind | None:
    """What it is, if it holds more than features can show."""
    if column.is_text and _names_images(column.sample):
        return "image"
    if column.is_text and _is_free_text(column.sample, config):
        return "text"
    has_many = len(column.sample) > _FAR_MORE * config.max_categories
    return "embedding" if has_many and (column.is_text or column.is_named_as_id) and _values_recur(column) else None


def takes(kind: ColumnKind, config: DataConfig) -> bool:
    """Whether the model has a use for such a column. One that is given `data.image` reads images."""
    return _USUAL_ARGUMENTS[kind] in config.arguments or (kind == "image" and config.image != ImageConfig())


def untaken_warning(column: Evidence, kind: ColumnKind, config: DataConfig) -> str:
    holds = {
        "image": "names images",
        "text": "holds free text",
        "embedding": f"has over {len(column.sample) - 1:,} values",
    }
    fates = {"category": f"a category of at most {config.max_categories:,} values", "number": "a number"}
    fate = f"is read as {fates[column.plain]}" if column.plain in fates else "is left out"
    warning = f"column `{column.name}` {holds[kind]}, but {fate}, since the model takes no `{_USUAL_ARGUMENTS[kind]}`"
    return (
        f"{warning}; for a model of images, set `data.columns: {{{column.name}: image}}`"
        if kind == "image"
        else warning
    )


def weight_of(kinds: Mapping[str, ColumnKind]) -> Column | None:
    names = [name for name, kind in kinds.items() if kind == "weight"]
    if len(names) > 1:
        raise SettingError(f"data.columns.{names[1]}", f"is a second `weight`, beside `{names[0]}`")
    return Column(names[0], "number") if names else None


def routed(
    kinds: Mapping[str, ColumnKind], own: Mapping[str, str], config: DataConfig, warnings: list[str]
) -> tuple[list[Column], Feeds]:
    """The columns of the raw input `x`, and all else that the model gets. `own` is from `own_arguments`."""
    if config.time and (odd := [name for name, kind in kinds.items() if kind in (*_USUAL_ARGUMENTS, "weight")]):
        raise SettingError(f"data.columns.{odd[0]}", f"is `{kinds[odd[0]]}`, which a series cannot have")
    if idle := [name for name in own if kinds[name] in ("id", "ignore", "weight")]:
        raise SettingError(f"data.inputs.{own[idle[0]]}", f"names `{idle[0]}`, whose kind is `{kinds[idle[0]]}`")
    members: dict[str, list[str]] = {}
    for name, kind in kinds.items():
        if kind not in ("id", "ignore", "weight"):
            members.setdefault(own.get(name) or _USUAL_ARGUMENTS.get(kind, FEATURES), []).append(name)
    if len(members.get(IMAGE, ())) > 1:
        listed = first_few([f"`{name}`" for name in members[IMAGE]], 4)
        raise SettingError("data.inputs", f"must give each of {listed} an argument, since `{IMAGE}` takes one column")

    gives_features = _gives_features(members, config)
    if not gives_features and (unread := members.pop(FEATURES, None)):
        listed = first_few([f"`{name}`" for name in unread], 6)
        warnings.append(f"leaving out {listed}, since the model takes no `{FEATURES}`")
    _refuse_untaken(members, kinds, config, gives_features)

    given = {name: argument for argument, names in members.items() for name in names}
    columns = [
        Column(name, kind)
        for name, kind in kinds.items()
        if name in given and kind in ("number", "category", "date", "embedding")
    ]
    return columns, Feeds(
        own={own[column.name]: column.name for column in columns if column.name in own},
        bags={argument: Bag(names) for argument, names in members.items() if kinds[names[0]] == "text"},
        images={given[name]: ImageColumn(name, config.image) for name in given if kinds[name] == "image"},
        gives_features=gives_features,
    )


def _gives_features(members: Mapping[str, list[str]], config: DataConfig) -> bool:
    """A lone input goes to the first argument, whatever that is called. So does an image that none is named for."""
    others = members.keys() - {FEATURES}
    if not others:
        return True
    if others.isdisjoint(config.arguments):
        return FEATURES in members and others != {IMAGE}
    return FEATURES in config.arguments or (FEATURES in members and config.arguments[0] not in others)


def _refuse_untaken(
    members: Mapping[str, list[str]], kinds: Mapping[str, ColumnKind], config: DataConfig, gives_features: bool
) -> None:
    if not config.arguments or (len(members) == 1 and not gives_features):
        return
    for argument, (name, *_) in members.items():
        if argument != FEATURES and argument not in config.arguments:
            advice = "add that argument, or name another in `data.inputs`"
            if argument == WORDS:
                advice += ", or an encoder as `model.pretrained`"
            message = f"is `{kinds[name]}`, but the model takes no `{argument}`; {advice}"
            raise SettingError(f"data.columns.{name}", message)


def _names_images(sample: Counter[str]) -> bool:
    """Files on this machine, that is."""
    return all(text.lower().endswith(SUFFIXES) and "://" not in text for text in sample)


def _is_free_text(sample: Counter[str], config: DataConfig) -> bool:
    """Whether most cells have several words, and too many differ to be categories."""

    def has_words(text: str) -> bool:
        is_unspaced = len(text) >= _LEAST_UNSPACED and max(text) >= _FIRST_UNSPACED
        return is_unspaced or len(text.split(maxsplit=_LEAST_WORDS)) >= _LEAST_WORDS

    if len(sample) < _LEAST_TEXTS or len(sample) <= min(config.max_categories, sample.total() / 2):
        return False
    return 2 * sum(count for text, count in sample.items() if has_words(text)) > sample.total()


def _values_recur(column: Evidence) -> bool:
    """Whether a row shares its value with another, on average. A sample shows only its share of those others."""
    others = sum(count * (count - 1) for count in column.sample.values()) / column.sample.total()
    return others / column.sampled_share >= 1
