"""Slips that new users make get a message that says what to write."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tlflow
from tlflow.config import load_config
from tlflow.data import DataConfig, load_dataset

MODEL = """
struct M { hidden: Linear, more: Vec<Linear> }
impl M {
    fn new() -> M { M(Linear::new(1, 1), Vec::new()) }
    fn forward(self, x: Tensor) -> Tensor { BODY }
}
"""


@pytest.mark.parametrize(
    ("head", "body", "hint"),
    [
        ("use nn::*;", "self.hidden(x)", "write `hidden.forward(...)`"),
        ("use nn::*;", "self.more[0](x)", "write `.forward(...)`"),
        ("use nn::*;", "x.ReLU()", "did you mean `relu`?"),
        ("use nn::*;", "x.LeakyReLU()", "did you mean `leaky_relu`?"),
        ("", "x", "unknown type `Linear`; add `use nn::*;` at the top"),
        ("", "x", "unknown name `Linear`; add `use nn::*;` at the top"),
    ],
)
def test_in_a_model(head, body, hint):
    with pytest.raises(tlflow.TlflowError) as error:
        tlflow.compile(head + MODEL.replace("BODY", body))
    assert hint in str(error.value)


@pytest.mark.parametrize(
    ("setting", "hint"),
    [
        ("optimizer.learning_rate=1", "`lr`"),
        ("learning_rate=1", "`optimizer.lr`"),
        ("train.learning_rate=1", "`optimizer.lr`"),
        ("data.batch_size=1", "`train.batch_size`"),
        ("checkpoint.monitor=auc", "`val_auc`"),
    ],
)
def test_in_a_config(project, setting, hint):
    project.cls()
    assert f"did you mean {hint}?" in project.refusal("train", setting)


def test_what_is_plainly_meant_works(project):
    project.cls()
    config = load_config(Path("c.yaml"), ["data.val=12.5%", "checkpoint.monitor=val_auc", "model.args.title=5%"])
    assert (config.data.val, config.metric_names, config.model.args["title"]) == (0.125, ("accuracy", "auc"), "5%")


def test_the_line_for_many_numbers_counts_their_gaps(project):
    values = np.random.default_rng(0).random((30, 14))
    values[:5, 3] = values[:2, 7] = np.nan
    pd.DataFrame(values).add_prefix("v").to_csv("t.csv", index=False)
    summary = load_dataset(DataConfig("t.csv", target="v13"), "numbers").preprocessing.summary()
    assert summary[0] == ("v0 ... v12", "13 numbers, standardised; 7 missing in 2 columns, most in v3 (5)")
