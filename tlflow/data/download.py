"""A file from an http or https address. It is kept only if the reply is whole, and is the file itself."""

from __future__ import annotations

import gzip
import re
import shutil
import sys
import urllib.parse
import urllib.request
import zlib
from email.message import Message
from pathlib import Path, PurePosixPath

import urllib3
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from tlflow.base.errors import Place, TlflowError

_TIMEOUT_SECONDS = 30
_RETRIES = urllib3.Retry(
    total=None,
    connect=1,
    read=2,
    redirect=10,
    status=4,
    other=0,
    status_forcelist=[429, *range(500, 600)],
    backoff_factor=0.5,
    retry_after_max=60,
    raise_on_status=False,
)
_BLOCK_BYTES = 1 << 18
_LONGEST_NAME = 100
_GZIP_MAGIC = b"\x1f\x8b"
_TELLS_FORMAT = re.compile(r"\.(?!php|aspx?|jsp|cgi|bin$)[a-z]{2,11}$", re.IGNORECASE)
_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<[?!].*?>\s*)?<(!doctype html|html|head|body|meta|script|form)\b", re.I | re.S
)


def download(url: str, folder: Path) -> Path:
    """Into an empty folder, under the name that tells its format."""
    print(f"Downloading {url}", file=sys.stderr)
    try:
        with _client(url) as client, client.request("GET", url, retries=_RETRIES, preload_content=False) as reply:
            if reply.status != 200:
                raise OSError(f"the server answered {reply.status} {reply.reason}")
            path = folder / _name(url, reply)
            _receive(reply, path)
        _refuse_stand_in(path, url)
    except (OSError, EOFError, ValueError, zlib.error, urllib3.exceptions.HTTPError) as error:
        notes = ["a copy on this machine works too: give its path instead"]
        raise TlflowError(f"the download failed: {_cause(error)}", Place(url), notes) from error
    return path


def _cause(error: Exception) -> str:
    if isinstance(error, urllib3.exceptions.ProtocolError | EOFError):
        return "the reply was cut off"
    return str(getattr(error, "reason", error))


def _client(url: str) -> urllib3.PoolManager:
    address = urllib.parse.urlsplit(url)
    proxy = urllib.request.getproxies().get(address.scheme)
    if not proxy or urllib.request.proxy_bypass(address.netloc):
        return urllib3.PoolManager(timeout=_TIMEOUT_SECONDS)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib.parse.unquote(urllib3.util.parse_url(proxy).auth or "")
    headers = urllib3.make_headers(proxy_basic_auth=login or None)
    return urllib3.ProxyManager(proxy, proxy_headers=headers, timeout=_TIMEOUT_SECONDS)


def _name(url: str, reply: urllib3.BaseHTTPResponse) -> str:
    """The server's name for the file, or else the last redirect's, or else the address's. A redirect often leads to a
    blob that is named by its digest, so a name without an ending is passed over."""
    disposition = Message()
    disposition["Content-Disposition"] = reply.headers.get("Content-Disposition", "")
    redirects = [step.redirect_location for step in reply.retries.history] if reply.retries else []
    paths = [urllib.parse.unquote(urllib.parse.urlsplit(each).path) for each in (*redirects[::-1], url) if each]
    names = [PurePosixPath(path).name.strip(".")[-_LONGEST_NAME:] for path in (disposition.get_filename(""), *paths)]
    return next(filter(_TELLS_FORMAT.search, names), names[-1] or "download")


def _receive(reply: urllib3.BaseHTTPResponse, path: Path) -> None:
    # urllib3 would decode gzip too, but does not notice a stream that is cut short.
    is_gzipped = reply.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip")
    console = Console(stderr=True)
    columns = (BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    with (
        path.open("wb") as file,
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        bar = progress.add_task("", total=reply.length_remaining)
        for block in reply.stream(_BLOCK_BYTES, decode_content=not is_gzipped):
            progress.advance(bar, file.write(block))
    if is_gzipped:
        _decode(path)


def _decode(path: Path) -> None:
    """Some servers call a .gz file's own compression an encoding, and that one stays."""
    decoded = path.with_name(f".{path.name}")
    with gzip.open(path) as source, decoded.open("wb") as file:
        is_the_file = path.suffix.lower() == ".gz" and not source.peek(2).startswith(_GZIP_MAGIC)
        shutil.copyfileobj(source, file)
    if is_the_file:
        decoded.unlink()
    else:
        decoded.replace(path)


def _refuse_stand_in(path: Path, url: str) -> None:
    """The content decides, since many servers call any file `text/html`."""
    with path.open("rb") as file:
        start = file.read(4096)
    if not start:
        raise OSError("the reply is empty")
    if _WEB_PAGE.match(start) and not urllib.parse.urlsplit(url).path.endswith((".html", ".htm")):
        raise OSError("the server sent a web page, such as one to sign in, and not the file")
