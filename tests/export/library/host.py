"""Trains and exports as a person would, and then uses the library from C or through ctypes."""

import csv
import ctypes
import io
import json
import shutil
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.project import ROOT
from tlflow.cli import main

HERE = Path(__file__).parent
DIGITS = ROOT / "configs/digits.csv"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
OK, BAD_SIZE, BAD_VALUE, BAD_ARGUMENT, BAD_WORKSPACE, BAD_CPU = range(6)

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def tlflow(*arguments, code=0):
    """What the command writes: to standard output, or to standard error if it is to fail."""
    with (
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as exit,
    ):
        main([str(argument) for argument in arguments])
    assert (exit.value.code or 0) == code, err.getvalue()
    return (err if code else out).getvalue()


def train(folder, model, data, *overrides, **sections):
    """A run of two steps, unless the sections or overrides say otherwise. `data` may be a dict of arrays."""
    folder.mkdir(exist_ok=True)
    if "train" not in data:
        np.savez(folder / "train.npz", **data)
        data = {"train": "train.npz"}
    model = model | {"source": str(ROOT / "models" / model.get("source", HERE / "models.tl"))}
    config = {"model": model, "data": data, "train": {"steps": 2, "batch_size": 4}, **sections}
    (folder / "c.yaml").write_text(yaml.safe_dump(config))
    tlflow("train", folder / "c.yaml", f"output={folder / 'run'}", *overrides)
    return folder / "run"


def export(run, folder, *options):
    return Path(json.loads(tlflow("export", run, "--format", "lib", "-o", folder, *options, "--json"))["library"])


def predict(run, data):
    tlflow("predict", run, "--data", data, "-o", run / "predicted.csv")
    with (run / "predicted.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def build(source, *libraries, cc=("cc", "-std=c99"), flags=()):
    program = libraries[0].with_name(Path(source).stem)
    folders = [flag for library in libraries for flag in (f"-I{library.parent}", f"-Wl,-rpath,{library.parent}")]
    subprocess.run([*cc, *STRICT, *flags, source, *folders, *libraries, "-lm", "-pthread", "-o", program], check=True)
    return program


def run_example(library, rows, cc=("cc", "-std=c99"), launcher=()):
    lines = "".join(",".join(map(str, np.ravel(row).tolist())) + "\n" for row in rows)
    command = [*launcher, build(library.with_name("example.c"), library, cc=cc)]
    return subprocess.run(command, input=lines, capture_output=True, encoding="utf-8", check=False)


def answers(done):
    assert done.returncode == 0, done.stderr
    return [line.split("\t") for line in done.stdout.splitlines()]


def assert_same_answers(got, wanted, labels=1):
    assert [row[:labels] for row in got] == [row[:labels] for row in wanted]
    got, wanted = (np.array([row[labels:] for row in rows], float) for rows in (got, wanted))
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=2e-6)


class Workspace(ctypes.Structure):
    _fields_ = (
        ("memory", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("team", ctypes.c_void_p),
        ("message", ctypes.c_char * 512),
    )


class Failure(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Library:
    def __init__(self, path):
        self._library, self._name = ctypes.CDLL(str(path)), path.stem.removeprefix("lib")
        self.header = path.with_name(f"{self._name}.h").read_text()

    def bytes(self, function, *sizes):
        count = self._library[f"{self._name}_{function}_bytes"]
        count.restype = ctypes.c_size_t
        return count(*map(_passed, sizes))

    def __call__(self, function, *arguments, room=1 << 23):
        """The workspace starts at an odd address, is full of NaN, and has a fence that must survive."""
        memory = np.full(1 + room + 64, 0xFF, np.uint8)
        workspace = Workspace(memory[1:].ctypes.data, room, None, b"stale")
        status = self._library[f"{self._name}_{function}"](ctypes.byref(workspace), *map(_passed, arguments))
        assert (memory[1 + room :] == 0xFF).all() and bool(status) == bool(workspace.message)
        if status:
            raise Failure(status, workspace.message.decode())

    def output(self, function, sizes, inputs, shape, dtype=np.float32):
        output = np.full(shape, 99, dtype)
        self(function, *sizes, *inputs, output, room=self.bytes(function, *sizes, 1))
        return output

    def failure(self, *arguments, **options):
        with pytest.raises(Failure) as caught:
            self(*arguments, **options)
        return caught.value.status, str(caught.value)

    def state(self):
        state = np.zeros(self.bytes("state"), np.uint8)
        self("state_init", state, state.nbytes)
        return state

    def read(self, state, name, like):
        values = np.zeros_like(like)
        self("state_read", state, name.encode(), values, values.nbytes)
        return values


def _passed(value):
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return value.ctypes
    return {int: ctypes.c_int64, float: ctypes.c_float}.get(type(value), lambda same: same)(value)
