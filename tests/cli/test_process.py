"""The command as a process: its streams, and Ctrl-C."""

import json
import os
import subprocess
import sys

import pytest


def shell(line, **options):
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    command = ["sh", "-c", f'"$0" -m tlflow {line}', sys.executable]
    return subprocess.run(command, env=buffered, text=True, **{"stderr": subprocess.PIPE, **options})


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_a_closed_output_discards_the_result():
    result = shell("init --list >&-")
    assert (result.returncode, result.stderr) == (0, "")


def test_closed_progress_stays_out_of_the_result(project):
    project.lin([1])
    assert json.loads(shell("train --json 2>&-", stdout=subprocess.PIPE).stdout)["status"] == "finished"


def test_a_reader_that_has_gone_is_no_news(project, unread_pipe):
    result = shell("--version", stdout=unread_pipe)
    assert (result.returncode, result.stderr) == (1, "")
    project.lin([1])
    assert shell("train", stderr=unread_pipe).returncode == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_result_that_cannot_be_written_is_an_error():
    result = shell("--version >/dev/full")
    assert (result.returncode, result.stderr) == (1, "error: [Errno 28] No space left on device\n")


@pytest.mark.parametrize("module", ["typer", "tlflow.base.errors", "numpy.linalg"])
def test_ctrl_c_while_starting_exits_quietly(project, module):
    project.lin([1])
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, what: event == "import" and what[0] == {module!r} and signal.raise_signal(signal.SIGINT))
from tlflow.cli import main
main(["train", "c.yaml"])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr.strip()) == (130, "")


def test_parser_tables_go_to_the_cache_and_not_into_the_package(tmp_path, monkeypatch):
    monkeypatch.setenv("TLFLOW_CACHE", str(tmp_path / "cache"))
    (tmp_path / "empty.tl").write_text("fn main() {}")
    assert shell("run empty.tl", cwd=tmp_path).returncode == 0
    assert (tmp_path / "cache/grammar.tables").exists()


@pytest.mark.parametrize(
    ("use", "start"),
    [
        ("from tlflow.cli import main; main(['train'])", "error: "),
        ("try: tlflow.train\nexcept tlflow.TlflowError as error: sys.exit(str(error))", ""),
    ],
)
def test_windows_gets_one_line_that_names_wsl(use, start):
    windows = "import sys; sys.platform = 'win32'; sys.modules.update(fcntl=None, resource=None); import tlflow"
    result = subprocess.run([sys.executable, "-c", f"{windows}\n{use}"], capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith(f"{start}tlflow runs on") and "WSL" in line
