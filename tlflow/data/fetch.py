"""From a path, a URL or `hf://owner/name` to a file on this machine."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from tlflow.base.errors import Place, TlflowError, did_you_mean
from tlflow.compiler import cache_folder
from tlflow.data.cache import build_folder, digest_of, file_digest, reading
from tlflow.data.config import Source
from tlflow.data.hub import SCHEME, download_file, download_folder

CHECKSUM = "#sha256="


def fetch(location: str | Path, hub_file: str = "model.safetensors") -> Path:
    """The local file or folder for a location, downloaded if this is its first use.

    A location that ends in `#sha256=DIGEST` is checked. `hf://owner/name[@revision][/file]` defaults to `hub_file`.
    """
    address, _, checksum = str(location).partition(CHECKSUM)
    scheme, is_remote, _ = address.partition("://")
    if not is_remote:
        path = _existing(Path(address))
    elif scheme in ("http", "https"):
        return _download(address, checksum)
    elif scheme == "hf":
        path = download_file(address, hub_file)
    else:
        raise TlflowError("only http://, https:// and hf:// addresses can be downloaded", Place(address))
    _verify(path, checksum, address)
    return path


def fetch_beside(location: str, file: Path, names: Sequence[str]) -> Path:
    """The folder of a fetched file. If that came from the Hub, it gains those of these files that lie beside it."""
    if not location.startswith(SCHEME):
        return file.parent
    return download_folder(location.partition(CHECKSUM)[0].removesuffix(f"/{file.name}"), names).folder


def fetch_all(source: Source) -> dict[str, Path]:
    """Each file of a source by its array's name; a lone file's name is empty."""
    return {name: fetch(file) for name, file in (source if isinstance(source, Mapping) else {"": source}).items()}


def fetch_one(source: Source, what: str) -> Path:
    if isinstance(source, Mapping):
        raise TlflowError(f"the training data is {what}, so this split must be one too, not a set of arrays")
    return fetch(source)


def suffix_of(path: Path) -> str:
    """The ending that tells a file's format, under any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_unzipped(path: Path, mode: str, **options: Any) -> IO[Any]:
    """As `open`, through any `.gz`."""
    import gzip

    opener: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    file: IO[Any] = opener(path, mode, **options)
    return file


def _existing(path: Path) -> Path:
    with reading(path):
        if path.is_file() or path.is_dir():
            return path
        if path.exists():
            raise TlflowError("data must be a regular file or a folder, since it is read twice", Place(str(path)))
        neighbours = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    raise TlflowError(f"there is no such file or folder{did_you_mean(path.name, neighbours)}", Place(str(path)))


def _verify(path: Path, checksum: str, address: str) -> None:
    if checksum:
        require_checksum(file_digest(path), checksum, address)


def require_checksum(found: str, checksum: str, address: str) -> None:
    if found != checksum.lower():
        raise TlflowError("the checksum does not match", Place(address), [f"expected {checksum}", f"found    {found}"])


def _download(url: str, checksum: str) -> Path:
    folder = cache_folder() / "downloads" / digest_of([url, checksum.lower()])

    def kept() -> Path | None:
        files = (file for file in folder.glob("[!.]*") if not checksum or file_digest(file) == checksum.lower())
        return next(files, None)

    def fill(scratch: Path) -> None:
        from tlflow.data.download import download

        _verify(download(url, scratch), checksum, url)

    if (path := kept()) is None:
        build_folder(folder, fill, is_whole=lambda: kept() is not None)
        path = next(folder.iterdir())
    return path
