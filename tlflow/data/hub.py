"""Downloads from the Hugging Face Hub, at addresses such as `hf://datasets/owner/name@revision/file`."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tlflow.base.errors import Place, TlflowError, install_advice
from tlflow.data.cache import ArrayWriter, cached

if TYPE_CHECKING:
    from huggingface_hub import HfUri

SCHEME = "hf://"

_COMMIT = re.compile(r"@[0-9a-f]{40}(/|$)")
_SECONDS_REMEMBERED = 3600
_CLIENT_SETTINGS = ("HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE")


class Snapshot(NamedTuple):
    folder: Path
    address: str  # with the commit as its revision


class NoSuchFile(TlflowError):
    """The repository exists, and lacks this file."""


def download_file(address: str, default_file: str = "") -> Path:
    uri = _parsed(address)
    from huggingface_hub import hf_hub_download

    file = uri.path_in_repo or default_file
    with _explained(address, file):
        return Path(hf_hub_download(uri.id, file, repo_type=uri.type, revision=uri.revision))


def download_folder(address: str, patterns: Sequence[str]) -> Snapshot:
    """Those small files of a repository, or of a folder in one, that match a pattern. No progress is shown.

    To import the client and ask the Hub takes longer than the rest of a warm start, so the answer is remembered: for
    good if the address names a commit, and else for at most an hour.
    """

    def ask(_: ArrayWriter) -> tuple[str, str, list[str]]:
        folder, pinned = _download_folder(address, patterns)
        return str(folder), pinned, [str(file) for pattern in patterns for file in folder.glob(pattern)]

    period = None if _COMMIT.search(address) else time.time() // _SECONDS_REMEMBERED
    settings = [os.environ.get(name) for name in _CLIENT_SETTINGS]
    folder, pinned, files = cached(["hub", address, patterns, period, settings], ask).facts
    if files and all(map(os.path.isfile, files)):
        return Snapshot(Path(folder), pinned)
    return _download_folder(address, patterns)


def _download_folder(address: str, patterns: Sequence[str]) -> Snapshot:
    uri = _parsed(address)
    from huggingface_hub import errors, hf_hub_download, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    wanted = [str(Path(uri.path_in_repo, pattern)) for pattern in patterns]
    with _explained(address, "this repository"), disable_progress_bars():
        # A file settles the commit, since a mirror's API may name a later one than it has the files of.
        revision = uri.revision
        with suppress(errors.EntryNotFoundError):
            first = Path(hf_hub_download(uri.id, wanted[0], repo_type=uri.type, revision=revision))
            revision = first.parents[wanted[0].count("/")].name
        root = Path(snapshot_download(uri.id, repo_type=uri.type, revision=revision, allow_patterns=wanted))
    pinned = replace(uri, revision=root.name).to_uri()
    return Snapshot(root / uri.path_in_repo, pinned.replace(f"{SCHEME}models/", SCHEME))


def _parsed(address: str) -> HfUri:
    try:
        from huggingface_hub import parse_hf_uri
    except ImportError:
        raise TlflowError(f"this needs huggingface_hub 2.4 or later; {install_advice('hub')}", Place(address)) from None
    try:
        return parse_hf_uri(address.rstrip("/"))
    except ValueError:
        message = "write a model on the Hugging Face Hub as hf://owner/name"
        notes = ["the whole form is hf://[datasets/]owner/name[@revision][/path]"]
        raise TlflowError(message, Place(address), notes) from None


@contextmanager
def _explained(address: str, what: str) -> Iterator[None]:
    from huggingface_hub import errors

    place, log_in = Place(address), "log in with `hf auth login`, or set HF_TOKEN"
    try:
        yield
    except errors.GatedRepoError as error:
        notes = ["accept its terms on its page on the Hugging Face Hub", f"then {log_in}"]
        raise TlflowError("this repository is gated", place, notes) from error
    except errors.RepositoryNotFoundError as error:
        raise TlflowError("the Hub has no such repository", place, [f"if it is private, {log_in}"]) from error
    except errors.RevisionNotFoundError as error:
        raise TlflowError("the repository has no such branch, tag or commit", place) from error
    except errors.RemoteEntryNotFoundError as error:
        raise NoSuchFile(f"the repository has no {what}", place) from error
    except Exception as error:  # the client raises its HTTP library's errors, whichever library that is
        cause = str(error).strip().partition("\n")[0]
        raise TlflowError(f"cannot fetch {what}: {cause}", place) from error
