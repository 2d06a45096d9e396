"""TL programs that carry their expectations in comments, and the running of them.

//> a line of standard output
//! text that standard error holds, for a warning
//^ text of an error at the line above; further `//^` lines give more of it
//$ the command, with FILE for the program; by default `run FILE`
"""

import contextlib
import io
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from tlflow.cli import main

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def tlflow(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([*map(str, arguments)])
        except SystemExit as exit:
            code = exit.code or 0
    return Outcome(code, out.getvalue(), err.getvalue())


def marked(source, mark):
    return re.findall(rf"//{re.escape(mark)} ?(.*)", source)


def expected_errors(source):
    """Each expected piece of a message, with its line number."""
    line = 0
    for number, text in enumerate(source.split("\n"), 1):
        if text.strip().startswith("//^"):
            yield line, text.strip()[3:].strip()
        else:
            line = number


def assert_behaves_as_marked(path):
    source = path.read_text(encoding="utf-8")
    command = shlex.split(next(iter(marked(source, "$")), "run FILE"))
    code, out, err = tlflow(*(path if word == "FILE" else word for word in command))
    errors, warnings = [*expected_errors(source)], marked(source, "!")
    assert errors or marked(source, ">"), "a program must expect something"
    assert code == (1 if errors else 0), err
    if command[0] == "run":
        assert out.splitlines() == marked(source, ">"), err
    else:
        assert all(line in " ".join(out.split()) for line in marked(source, ">")), out
    reports = err.removeprefix("error: ").split("\n\n")
    for line, text in errors:
        assert any(f"{path.name}:{line}:" in report.split("\n")[0] and text in report for report in reports), err
    if errors:
        assert err.count("^\n") >= 1 and len(reports) - (len(reports) > 1) == len({line for line, _ in errors}), err
    assert all(text in err for text in warnings) and (errors or warnings or "warning" not in err), err


def sections(path):
    """The programs of a file that holds many, each under a line `//== name`."""
    parts = re.split(r"^//== (.*)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2]))
