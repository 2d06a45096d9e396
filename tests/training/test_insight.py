"""Seeing inside a step: the first NaN, `train.watch`, and `println`."""

import re
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from tests.project import SMALL
from tests.training import test_ranks
from tlflow.backends.machine import zeros
from tlflow.training import divergence

OWN = SMALL.with_name("own.tl")
ROOT_LINE = 1 + OWN.read_text().splitlines().index("        (x * self.w).sqrt()")
DIVISIONS = [[], ["train.batch_size=2", "train.accumulate=2"]]


def fragile(project, bad):
    """Row 13 is the bad one, in the fourth step."""
    x = np.ones((20, 1), np.float32)
    x[13] = bad
    np.savez("train.npz", x=x, y=x * 0 + 3)
    model, train = {"source": str(OWN), "struct": "Fragile"}, {"batch_size": 4, "shuffle": False}
    project.configure(None, model=model, loss="mse", train=train, checkpoint={"every": 2})


@pytest.mark.parametrize("division", DIVISIONS)
def test_a_nan_names_its_line_its_layer_and_its_row(project, division):
    fragile(project, -1)
    message = project.refusal("train", "c.yaml", *division)
    assert f"own.tl:{ROOT_LINE}:" in message and "at step 4" in message
    assert "`sqrt` made the first NaN, in the forward pass, in the layer `root`" in message
    assert "only row 13 is at fault" in message and "optimizer.lr" not in message


def test_a_shuffled_row_keeps_its_number(project):
    fragile(project, -1)
    assert "only row 13 is at fault" in project.refusal("train", "c.yaml", "train.shuffle=true")


def test_a_gradient_is_blamed_although_the_loss_of_its_step_is_finite(project):
    fragile(project, 0)
    message = project.refusal("train", "c.yaml", "checkpoint.every=100")
    assert f"own.tl:{ROOT_LINE}:" in message and "the gradient of `sqrt` made the first infinity" in message
    assert "backward pass of step 4" in message and "row 13" in message and "optimizer.lr" not in message


def test_a_lower_rate_is_advised_where_the_weights_grew(project):
    project.lin([5, 5])
    message = project.refusal("train", "c.yaml", "optimizer.lr=3", "train.epochs=200")
    assert "the weights have grown, `w`" in message and "lower `optimizer.lr`" in message and "at fault" not in message


@pytest.mark.parametrize("reads", ["true", "false"])
def test_a_nan_in_a_buffer_names_the_line_that_made_it(project, reads):
    fragile(project, 1)
    message = project.refusal(
        "train", "c.yaml", "model.struct=Drifter", f"model.args.reads={reads}", "checkpoint.every=9"
    )
    assert "`sqrt` made the first NaN, in the forward pass of step 2" in message and "self.level - 1.0" in message


def test_a_tables_row_is_counted_in_its_file(project):
    fragile(project, 1)
    Path("train.csv").write_text("x,y\n5,\n5,1\n5,2\n0,3\n5,4\n")  # the first row has no target, and is left out
    message = project.refusal("train", "c.yaml", "data.train=train.csv", "data.target=y")
    assert "only row 3 is at fault; rows are counted from 0 in" in message


def test_a_nan_is_reported_when_the_search_finds_no_memory(project, monkeypatch):
    fragile(project, -1)
    monkeypatch.setattr(divergence, "first_fault", lambda *_: zeros(2**60, np.uint8))
    assert project.refusal("train", "c.yaml").startswith("the loss is nan at step 4\n")


def test_an_optimisers_own_nan_names_its_line(project):
    project.lin([5, 5])
    Path("sign.tl").write_text(SMALL.with_name("sign.tl").read_text().replace("tanh", "sqrt"))
    message = project.refusal("train", "c.yaml", "optimizer.name=null", "optimizer.source=sign.tl")
    assert "sign.tl:8:" in message and "`sqrt` made the first NaN, in the optimiser's update" in message


@test_ranks.needs_mpi
def test_a_nan_on_another_rank_is_found(project):
    fragile(project, -1)
    assert test_ranks.refusal(2, "train.batch_size=2").count("only row 13 is at fault") == 1


@pytest.mark.parametrize("division", DIVISIONS)
def test_the_watch_gives_each_layers_figures(project, division):
    project.lin([1, 2, 3, 6])
    settings = ["train.batch_size=4", "train.steps=2", "train.log_every=1", "model.args.w=1", "train.watch=true"]
    project.train(*settings, *division)
    watched = {name: value for name, value in project.log()[1].items() if name.startswith(("grad", "act", "update"))}
    gradient = 2 * (3 - 1.4)
    wanted = {"grad_norm": gradient, "grad_norm/w": gradient, "update_ratio/w": 0.1 * gradient / 1.4}
    assert watched == approx(wanted | {"activation_mean/output": 1.4, "activation_std/output": 0}, abs=1e-5)


def test_watching_changes_no_bit_and_the_report_draws_it(project):
    project.cls()
    project.train("output=plain")
    project.train("train.watch=true")
    assert project.state() == project.state("plain")
    project.ok("report", "runs/c")
    page = Path("runs/c/report.html").read_text()
    figures = {re.match("<figcaption>([^<]*)", part)[1]: part for part in page.split('<figure class="chart">')[1:]}
    for title in ("activation mean", "activation std", "grad norm", "update ratio"):
        [figure] = [part for name, part in figures.items() if name.startswith(f"{title} by layer")]
        assert "hidden.0" in figure and "output" in figure


def test_the_gradient_norm_is_logged_when_it_is_clipped(project):
    project.lin([1, 5])
    project.train("optimizer.clip_norm=1")
    assert project.log()[0]["grad_norm"] == approx(6)


def test_a_model_prints_values_as_it_runs_but_its_exports_do_not(project):
    project.lin([2, 2])
    said = project.ok("train", "c.yaml", f"model.source={OWN}", "model.struct=Talker", "train.epochs=4").err
    assert [float(x) for x in re.findall(r"^w is \[([\d.]+)\] for 2 rows$", said, re.M)] == approx([0.72, 0.976])
    for kind in ("onnx", "lib"):
        project.ok("export", "--format", kind)
