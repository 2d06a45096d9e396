"""Gradients leave for the other ranks while the backward pass goes on, and that changes no bit."""

from pathlib import Path

import numpy as np
import pytest

from tests.training.test_ranks import assert_same_weights, needs_mpi, train
from tlflow.base.observer import Silent
from tlflow.config import load_config
from tlflow.training import trainer
from tlflow.training.exchange import Exchange
from tlflow.training.ranks import Ranks

PHASES = "phases=[{loss: cross_entropy, trainable: [first.*, third.*], repeat: 2}, {loss: cross_entropy}]"


def configure(project):
    """Two steps, of 8 rows and of 1."""
    np.savez("train.npz", x=np.random.default_rng(0).standard_normal((9, 512), np.float32), y=np.arange(9) % 3)
    model, optimizer = {"source": str(Path(__file__).parent / "models/layered.tl")}, {"name": "sgd", "lr": 0.1}
    project.configure(None, model=model, optimizer=optimizer, train={"epochs": 1, "batch_size": 8})


class Twins(Ranks):
    """The leader of two ranks that have the same rows. Each sum doubles the moment that it is handed over."""

    count = 2

    def __init__(self):
        self.sent = []

    def add_up(self, array):
        self.sent.append(array.tobytes())
        array *= 2

    start_adding_up = add_up


@pytest.mark.parametrize("more", [["threads=2"], ["train.batch_size=4", "train.accumulate=2"], [PHASES]])
def test_a_bucket_leaves_during_the_pass_and_only_once_it_is_complete(project, monkeypatch, more):
    configure(project)
    early, late, counts, finish = Twins(), Twins(), [], Exchange.finish

    def counting(exchange, failure):
        counts.append(len(early.sent))
        failure = finish(exchange, failure)
        counts.append(len(early.sent))
        return failure

    with monkeypatch.context() as patch:
        patch.setattr(Exchange, "finish", counting)
        trainer.train(load_config(Path("c.yaml"), [*more, "output=early"]), early, Silent(), False, False)
    monkeypatch.setattr(Exchange, "offer", lambda exchange, sums: None)
    trainer.train(load_config(Path("c.yaml"), [*more, "output=late"]), late, Silent(), False, False)
    assert early.sent == late.sent and project.state("early") == project.state("late")
    during_each_pass = np.diff([0, *counts])[::2]
    assert min(during_each_pass) >= 1 and max(during_each_pass) >= 2


@needs_mpi
@pytest.mark.parametrize(
    ("ranks", "more"),
    [(2, [PHASES]), pytest.param(3, ["train.accumulate=2", "train.batch_size=4"], marks=pytest.mark.slow)],
)
def test_ranks_with_several_buckets_agree_with_one_process(project, ranks, more):
    """In the last step only the leader has a row."""
    configure(project)
    project.train("output=alone", *more)
    train(ranks, *more)
    assert_same_weights(project, "runs/c", "alone")


@needs_mpi
@pytest.mark.slow
def test_three_ranks_repeat_to_the_bit(project):
    configure(project)
    for output in ("one", "other"):
        train(3, "train.epochs=10", f"output={output}")
    assert project.state("one") == project.state("other")
