"""Every config that ships in `configs/` is a template: it is copied with the files it needs, in the same layout."""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.base.files import explained
from tlflow.config.load import as_plain, flatten, load_config_file

_IMPORT = re.compile(r"^\s*(?:pub\s+)?(?:use|mod)\s+(\w+)", re.MULTILINE)


def templates() -> dict[str, Path]:
    folder = Path(str(resources.files("tlflow.configs")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"), key=lambda path: path.stem)}


def summary(config: Path) -> str:
    """A template's first line is a comment that says what it trains."""
    return config.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def copy_template(name: str, folder: Path) -> list[Path]:
    """The files written, the config first."""
    known = templates()
    if name not in known:
        hint = did_you_mean(name, known) or f"; the templates are {', '.join(known)}"
        raise TlflowError(f"there is no template `{name}`{hint}", notes=["usage: tlflow init [TEMPLATE] [FOLDER]"])
    root = known[name].parent.parent
    contents = {folder / path.relative_to(root): path.read_bytes() for path in _files_of(known[name], root)}
    return write_new_files(contents, folder)


def write_new_files(contents: dict[Path, bytes], folder: Path) -> list[Path]:
    """Nothing is written if one of them exists with other content."""
    with explained(f"cannot write into {folder}"):
        for target, content in contents.items():
            if target.exists() and target.read_bytes() != content:
                raise TlflowError(f"{target} already exists; name another folder to write into")
        for target, content in contents.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
    return list(contents)


def _files_of(path: Path, root: Path) -> Iterator[Path]:
    config = load_config_file(path)
    yield path
    yield from (Path(place.file).resolve() for place in config.places.values())  # its bases
    if config.model.source:
        yield from with_modules(Path(config.model.source))
    for rule, _ in config.rules.values():
        yield from with_modules(Path(rule.source)) if rule.source else ()
    for value in flatten(as_plain(config)).values():
        if isinstance(value, str) and Path(value).is_relative_to(root) and Path(value).is_file():
            yield from filter(Path.is_file, [Path(value), Path(value).with_name("README.md")])  # with its credit


def with_modules(source: Path) -> Iterator[Path]:
    yield source
    for name in _IMPORT.findall(source.read_text(encoding="utf-8")):
        if (module := source.with_name(f"{name}.tl")).is_file():
            yield from with_modules(module)
