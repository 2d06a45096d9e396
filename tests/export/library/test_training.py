"""A library that was exported with `--train` goes on as `tlflow train` would."""

import json
import re
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.export.library.host import (
    BAD_ARGUMENT,
    BAD_SIZE,
    BAD_VALUE,
    HERE,
    Library,
    build,
    export,
    needs_cc,
    train,
)
from tests.project import ROOT
from tlflow import load

X = np.random.default_rng(0).standard_normal((21, 4), np.float32)
Y = np.arange(21) % 3


def checkpoint(run, step):
    return run / f"checkpoints/step-{step:08d}.safetensors"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Three epochs of batches of 8, 8 and 5, with most of what a step can hold."""
    return train(
        tmp_path_factory.mktemp("normed"),
        {"struct": "Normed", "args": {"inputs": 4, "outputs": 3}, "freeze": ["first.bias"]},
        {"x": X, "y": Y},
        loss={"name": "cross_entropy", "class_weights": [1, 2, 3]},
        optimizer={"lr": 0.01, "weight_decay": 0.1, "clip_norm": 0.5, "groups": [{"match": "last.*", "lr": 0.003}]},
        schedule={"name": "cosine"},
        train={"epochs": 3, "batch_size": 8, "shuffle": False, "log_every": 1, "ema": 0.5, "seed": 7},
        checkpoint={"every": 3},
    )


@pytest.fixture(scope="module")
def path(run):
    return export(run, run / "lib", "--train", "--checkpoint", checkpoint(run, 3))


def assert_trains_as_the_run_did(run, path, cc=("cc", "-std=c99"), launcher=()):
    log = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    log = [line for line in log if "lr" in line and line["step"] > 3]
    batches = [range(21)[first : first + 8] for first in (0, 8, 16)] * 2
    lines = [
        f"{line['lr']} {len(rows)} " + " ".join(f"{' '.join(map(str, X[row]))} {Y[row]}" for row in rows)
        for line, rows in zip(log, batches, strict=True)
    ]
    command = [*launcher, build(HERE / "learn.c", path, cc=cc), path.with_name("state")]
    losses = subprocess.check_output(command, input="\n".join(lines), text=True).split()
    np.testing.assert_allclose(np.array(losses, float), [line["train_loss"] for line in log], rtol=1e-5)

    wanted = {re.sub("^(weight|buffer)/", "", name): x for name, x in load_file(checkpoint(run, 9)).items()}
    wanted |= {"first.bias": load(run).weights()["first.bias"], "train/step": np.int64(9), "train/seed": np.int64(7)}
    del wanted["checksum"]
    names = re.findall(r'\{"(.*?)", "', path.with_name("normed.h").read_text())
    assert sorted(names) == sorted(wanted)
    with path.with_name("state").open("rb") as file:
        for name in names:
            got = np.fromfile(file, wanted[name].dtype, wanted[name].size)
            np.testing.assert_allclose(got, wanted[name].ravel(), 1e-5, 1e-5 * abs(wanted[name]).max(), err_msg=name)


@needs_cc
def test_a_c_program_trains_as_tlflow_does(run, path):
    assert_trains_as_the_run_did(run, path)


def test_a_state_predicts_with_its_own_parameters(run, path):
    library, got = Library(path), np.zeros((21, 3), np.float32)
    state, exported = library.state(), library.output("forward", [21], [X], (21, 3))
    np.testing.assert_allclose(exported, load(run, checkpoint=str(checkpoint(run, 3)))(X), atol=1e-6)
    bias = library.read(state, "average/last.bias", got[0]) + np.float32([1, 2, 3])
    library("state_write", state, b"average/last.bias", bias, bias.nbytes)
    library("forward_with", state, 21, X, got)
    np.testing.assert_allclose(got, exported + np.array([1, 2, 3]), atol=1e-6)
    np.testing.assert_array_equal(library.output("forward", [21], [X], (21, 3)), exported)


@pytest.mark.parametrize(
    ("rate", "x", "y", "message"),
    [
        (0.1, X, np.where(np.arange(21) == 4, 3, Y), "3 in row 4 is outside 0..3"),
        (0.1, np.where(X > 1, np.float32("nan"), X), Y, "the loss is -?nan"),
        (float("inf"), X, Y, "the learning rate cannot be inf"),
        (-0.5, X, Y, "the learning rate cannot be -0.5"),
    ],
    ids=["label", "nan", "infinite rate", "negative rate"],
)
def test_a_failed_step_changes_nothing(path, rate, x, y, message):
    library = Library(path)
    state = library.state()
    status, said = library.failure("train", state, 21, rate, x, y, np.zeros((), np.float32))
    assert status == BAD_VALUE and re.search(message, said)
    np.testing.assert_array_equal(state, library.state())


def test_wrong_states_and_names_are_refused(path):
    library, values = Library(path), np.zeros(3, np.float32)
    state = library.state()
    assert library.failure("state_read", state, b"last.%s", values, 12) == (
        BAD_ARGUMENT,
        "there is no tensor `last.%s`",
    )
    assert library.failure("state_write", state, b"last.bias", values, 8) == (
        BAD_SIZE,
        "`last.bias` has 12 bytes, not 8",
    )
    assert library.failure("state_init", state, state.nbytes - 1)[0] == BAD_ARGUMENT
    wanted = BAD_ARGUMENT, "`state` was not made by this model's normed_state_init"
    assert library.failure("train", np.zeros_like(state), 21, 0.1, X, Y, values) == wanted


def test_targets_are_given_in_the_datas_own_units(tmp_path):
    table = np.array([[k, k * k % 7, 900 + 50 * k] for k in range(8)], np.float32)
    np.savetxt(tmp_path / "t.csv", table, "%d", ",", header="u,v,price", comments="")
    run = train(
        tmp_path,
        {"source": "mlp.tl", "args": {"inputs": 2, "hidden": 4, "outputs": 1}},
        {"train": "t.csv", "target": "price"},
        loss="mse",
        optimizer={"name": "sgd", "lr": 0.1, "momentum": 0.9},
        train={"steps": 2, "batch_size": 8},
        checkpoint={"every": 1},
    )
    assert_takes_the_second_step(run, 8, 0.1, table[:, :2].copy(), table[:, 2].copy())


def test_16_bit_weights_learn_through_master_copies_and_can_be_written(tmp_path):
    """The stored run has no master copies, so they start from its weights."""
    library = Library(export(ROOT / "tests/runs/format1-half/run", tmp_path, "--train"))
    state, x, loss = library.state(), np.ones((2, 2), np.float32), np.zeros((), np.float32)

    def read(name, dtype):
        return library.read(state, name, np.zeros(1, dtype)).item()

    start = read("half", np.float16)
    assert read("master/half", np.float32) == start
    library("state_write", state, b"velocity/half", np.float32([2 * start]), 4)  # where momentum settles
    for _ in range(100):
        library("train", state, 2, 1e-5, x, 0 * x, loss)
    assert read("master/half", np.float32) == pytest.approx(start * (1 - 2e-5) ** 100, rel=1e-5)
    assert read("half", np.float16) == np.float16(read("master/half", np.float32)) < start

    library("state_write", state, b"half", np.float16([3]), 2)
    library("train", state, 2, 0.0, x, 0 * x, loss)
    assert read("half", np.float16) == read("master/half", np.float32) == 3


@pytest.mark.slow
def test_a_transformer_trains_at_a_length_given_in_the_call(tmp_path):
    x, y = np.random.default_rng(0).integers(11, size=(2, 4, 6))
    args = {"vocab": 11, "context": 9, "width": 16, "heads": 2, "layers": 1, "dropout": 0.1}
    settings = {"optimizer": {"name": "sgd", "lr": 0.1}, "checkpoint": {"every": 1}}
    run = train(tmp_path, {"source": "gpt.tl", "args": args}, {"x": x, "y": y}, "train.shuffle=false", **settings)
    assert_takes_the_second_step(run, 4, 6, 0.1, x, y)


def assert_takes_the_second_step(run, *arguments):
    library = Library(export(run, run / "lib", "--train", "--checkpoint", checkpoint(run, 1)))
    state = library.state()
    library("train", state, *arguments, np.zeros((), np.float32))
    for name, wanted in load(run).weights().items():
        np.testing.assert_allclose(library.read(state, name, wanted), wanted, atol=1e-6, err_msg=name)
