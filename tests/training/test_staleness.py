"""Whatever a graph rests on, a change of it is never answered with the program from before."""

from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import tlflow

SCALED = """
struct Scaled {{ w: Tensor }}
impl Scaled {{
    fn new() -> Scaled {{ Scaled(Tensor::full([1], {start}).detach(true)) }}
    fn forward(self, x: Tensor) -> Tensor {{ x * self.w }}
}}
"""

GUESSER = """
struct Guesser { w: Tensor }
impl Guesser {
    fn new() -> Guesser { Guesser(Tensor::ones([5], true)) }
    fn forward(self, x: Tensor) -> Tensor { (x * self.w).argmax(1) }
    fn loss(self, x: Tensor, y: Tensor) -> Tensor { (x * self.w).cross_entropy(y) }
}
"""


def first_weight(config="c.yaml"):
    return tlflow.load(tlflow.train(config, {"train.steps": 0})).weights()["w"].item()


def use(project, source):
    project.lin([1])
    Path("m.tl").write_text(source)
    project.configure(None, model={"source": "m.tl"}, loss="mse")


def test_more_classes_get_a_program_of_their_own(project):
    Path("m.tl").write_text(GUESSER)
    project.configure(None, model={"source": "m.tl"}, loss="model", metrics=["accuracy"], train={"steps": 1})
    for classes in (3, 5):
        y = np.arange(30) % classes
        np.savez("train.npz", x=np.eye(5, dtype=np.float32)[y], y=y)
        project.train()
        evaluated = project.json("eval", "--split", "train")
        assert (evaluated["accuracy"], len(evaluated["confusion"])) == (1, classes)


def test_a_new_module_hides_the_standard_one(project):
    use(project, "use nn::*;" + SCALED.format(start="Dropout::new().p"))
    assert first_weight() == 0.5
    Path("nn.tl").write_text("struct Dropout { p: f32 }\nimpl Dropout { fn new() -> Dropout { Dropout(0.25) } }")
    assert first_weight() == 0.25


def test_a_relative_path_leads_to_another_file_from_another_folder(project, monkeypatch):
    use(project, SCALED.format(start='File::read("start.txt").len() as f32'))
    for text in ("one", "three"):
        (folder := project.folder / text).mkdir()
        (folder / "start.txt").write_text(text)
        monkeypatch.chdir(folder)
        assert first_weight("../c.yaml") == len(text)


def test_a_source_that_is_edited_after_it_was_parsed(project):
    use(project, SCALED.format(start="2.0"))
    run = tlflow.train("c.yaml", {"train.steps": 0})
    early, source = tlflow.load(run), Path(run, "sources/m.tl")
    assert early([[1.0]]).item() == 2
    source.write_text(source.read_text().replace("x * self.w", "x * self.w * 3.0"))
    assert early.evaluate(split="train").figures["loss"] == approx((2 - 1) ** 2)
    assert tlflow.load(run).evaluate(split="train").figures["loss"] == approx((6 - 1) ** 2)


def test_a_cached_step_does_not_skip_the_check_of_logged_names(project):
    use(project, SCALED.format(start="2.0").replace("x * self.w", 'Param::log("mae", x); x * self.w'))
    project.train()
    with pytest.raises(tlflow.TlflowError, match="cannot use the name `mae`"):
        tlflow.train("c.yaml", {"metrics": ["mae"]})
