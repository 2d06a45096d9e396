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


@pytest.fixture
def server(monkeypatch):
    """A local server, as its address and the paths that it was asked for."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response({"/absent.csv": 404, "/moved.csv": 302}.get(self.path, 200))
            self.send_header("Location", "/data.csv")
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(CONTENT[:5] if self.path == "/flaky.csv" and len(asked) == 1 else CONTENT)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{running.server_port}", asked
        running.shutdown()


def test_a_url_is_downloaded_once(server, capsys):
    address, asked = server
    config = DataConfig(f"{address}/my data.csv?v=1#sha256={DIGEST.upper()}", target="label")
    assert [load_dataset(config, "classes").train.rows for _ in range(2)] == [2, 2]
    assert asked == ["/my%20data.csv?v=1"]
    assert capsys.readouterr() == ("", f"Downloading {address}/my data.csv?v=1\n")
    assert fetch(f"{address}/moved.csv").read_bytes() == CONTENT


def test_a_failed_download_leaves_nothing_behind(server, cache):
    address, _ = server
    failures = {
        "flaky.csv": "closed after 5 of 16 bytes",
        "absent.csv": "404",
        "data.csv#sha256=00": f"found +{DIGEST}",
    }
    for name, message in failures.items():
        with pytest.raises(TlflowError, match=message):
            fetch(f"{address}/{name}")
    assert not list(cache.rglob("*.csv"))
    assert fetch(f"{address}/flaky.csv").read_bytes() == CONTENT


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


def test_the_cache_converts_once_and_again_when_cut_short(cache):
    conversions = []

    def convert(writer):
        conversions.append(1)
        for block in np.arange(12).reshape(2, 3, 2):
            writer.append("x", block)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: cached("key", convert).arrays["x"].shape, range(3))) == [(6, 2)] * 3
    assert len(conversions) == 1
    next(cache.rglob("*.bin")).write_bytes(b"short")
    assert cached("key", convert).arrays["x"].ravel().tolist() == list(range(12)) and len(conversions) == 2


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
