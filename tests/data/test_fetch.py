import gzip
import hashlib
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tlflow.base.errors import TlflowError
from tlflow.data import DataConfig, fetch, load_dataset, load_preprocessing
from tlflow.data.cache import cached, file_digest

CONTENT = b"a,label\n1,x\n2,y\n"
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TLFLOW_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


PAGE = b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>"
ZIPPED = gzip.compress(CONTENT)
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def server(monkeypatch):
    """A local server that gives a list of replies in turn, and then CONTENT. It notes the paths it was asked for."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("urllib3.Retry._sleep_backoff", lambda self: None)
    replies, asked = [], []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            status, headers, body = replies.pop(0) if replies else (200, {}, CONTENT)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{running.server_port}", replies, asked
        running.shutdown()


def test_a_url_is_downloaded_once_and_again_when_damaged(server, capsys):
    address, _, asked = server
    config = DataConfig(f"{address}/my data.csv?v=1#sha256={DIGEST.upper()}", target="label")
    assert [load_dataset(config, "classes").train.rows for _ in range(2)] == [2, 2]
    assert asked == ["/my%20data.csv?v=1"]
    assert capsys.readouterr() == ("", f"Downloading {address}/my data.csv?v=1\n")
    fetch(config.train).write_text("damaged")
    assert fetch(config.train).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([(200, {"Content-Length": "16"}, CONTENT[:5])], "cut off"),
        ([(200, {"Transfer-Encoding": "chunked"}, b"5\r\na,lab\r\n")], "cut off"),
        ([(200, GZIP, ZIPPED[:-9])], "cut off"),
        ([(404, {}, CONTENT)], "404"),
        ([(202, {}, b"")], "202"),
        ([(200, {}, b"")], "empty"),
        ([(302, {"Location": "/login.html"}, b""), (200, {}, PAGE)], "a web page"),
        ([(503, {}, b"")] * 5, "503"),
        ([(302, {"Location": "/data.csv"}, b"")] * 11, "too many redirects"),
    ],
)
def test_a_failed_download_leaves_nothing_behind(server, cache, bad, message):
    address, replies, _ = server
    replies += bad
    with pytest.raises(TlflowError, match=message):
        fetch(f"{address}/data.csv")
    assert not list(cache.glob("downloads/*/*"))
    assert fetch(f"{address}/data.csv").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("path", "given", "name", "content"),
    [
        ("a.csv", [(429, {"Retry-After": "0"}, b""), (500, {}, b""), (502, {}, PAGE)], "a.csv", CONTENT),
        ("a.csv", [(200, GZIP, ZIPPED)], "a.csv", CONTENT),
        ("a.csv.gz", [(200, GZIP, ZIPPED)], "a.csv.gz", ZIPPED),
        ("a.csv.gz", [(200, GZIP, gzip.compress(ZIPPED))], "a.csv.gz", ZIPPED),
        ("a.csv", [(200, {"Content-Type": "text/html"}, CONTENT)], "a.csv", CONTENT),
        ("get.php?id=1", [(302, {"Location": "/files/b%20c.tsv?key=1"}, b"")], "b c.tsv", CONTENT),
        ("a.csv", [(302, {"Location": "/blobs/0f3a"}, b"")], "a.csv", CONTENT),
        ("7", [(200, {"Content-Disposition": 'attachment; filename="../b.csv"'}, CONTENT)], "b.csv", CONTENT),
    ],
)
def test_a_download_has_the_files_name_and_content(server, path, given, name, content):
    address, replies, _ = server
    replies += given
    for file in (fetch(f"{address}/{path}") for _ in range(2)):
        assert (file.name, file.read_bytes()) == (name, content)


def test_checksums_by_name_hold_for_downloads_alone(server, write, cache):
    settings = {"target": "label", "checksums": {"data.csv": "00"}}
    with pytest.raises(TlflowError, match=f"found +{DIGEST}"):
        load_dataset(DataConfig(f"{server[0]}/data.csv", **settings), "classes")
    assert not list(cache.glob("downloads/*/*"))
    assert not load_dataset(DataConfig(write("data.csv", CONTENT), **settings), "classes").warnings


def test_local_files_are_checked_too(write, tmp_path):
    path = write("digits.csv", CONTENT)
    assert str(fetch(f"{path}#sha256={DIGEST}")) == path
    with pytest.raises(TlflowError, match="checksum does not match"):
        fetch(f"{path}#sha256=00")
    with pytest.raises(TlflowError, match=r"no such file or folder; did you mean `digits\.csv`"):
        fetch(tmp_path / "digit.csv")
    with pytest.raises(TlflowError, match="only http://, https:// and hf://"):
        fetch(f"file://{path}")


def test_hub_names_become_the_clients_arguments(monkeypatch):
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda name, file, repo_type, revision: f"{repo_type}|{name}|{file}|{revision}",
    )
    assert str(fetch("hf://owner/name")) == "model|owner/name|model.safetensors|None"
    assert str(fetch("hf://owner/name@v2/a/b.json")) == "model|owner/name|a/b.json|v2"
    assert str(fetch("hf://datasets/owner/name@refs/pr/1/a.csv")) == "dataset|owner/name|a.csv|refs/pr/1"
    with pytest.raises(TlflowError, match="hf://owner/name"):
        fetch("hf://gpt2")


def test_the_cache_converts_once_and_again_when_damaged(cache):
    conversions = []

    def convert(writer):
        conversions.append(1)
        for block in np.arange(12).reshape(2, 3, 2):
            writer.append("x", block)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: cached("key", convert).arrays["x"].shape, range(3))) == [(6, 2)] * 3
    assert len(conversions) == 1
    damage = [
        ("*.bin", b"\0\0", b""),
        ("*.bin", b"\5", b"\6"),
        ("*.json", b"arrays", b"asrays"),
        ("*.json", b"[6", b"[5"),
    ]
    for count, (pattern, old, new) in enumerate(damage, 2):
        file = next(cache.rglob(pattern))
        file.write_bytes(file.read_bytes().replace(old, new))
        assert cached("key", convert).arrays["x"].ravel().tolist() == list(range(12)) and len(conversions) == count


def test_an_unwritable_cache_names_its_setting(cache):
    cache.write_text("a file is in the way")
    with pytest.raises(TlflowError, match="TLFLOW_CACHE"):
        cached("key", lambda writer: None)


def test_a_remembered_digest_notices_an_edit(tmp_path, monkeypatch):
    monkeypatch.setattr("tlflow.data.cache._REMEMBER_DIGEST_FROM", 0)
    for content in (CONTENT, CONTENT.upper()):
        (tmp_path / "a").write_bytes(content)
        assert file_digest(tmp_path / "a") == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize(("content", "message"), [('{"format": 99}', "newer tlflow"), ("{", "cannot read the run's")])
def test_unreadable_preprocessing_is_refused(write, tmp_path, content, message):
    write("preprocessing.json", content)
    with pytest.raises(TlflowError, match=message):
        load_preprocessing(tmp_path)
