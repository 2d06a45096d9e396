"""A `while` on tensor data trains, and means the same behind every door."""

import numpy as np
import onnxruntime
from pytest import approx, raises

import tlflow
from tests.export.library.host import Library, export
from tests.project import SMALL

SQUARES = np.float32([[0.25], [2], [9], [4000]])


def solver(project):
    np.savez("train.npz", x=SQUARES, y=np.sqrt(3 * SQUARES))
    model = {"source": str(SMALL.with_name("own.tl")), "struct": "Solver"}
    project.configure(None, model=model, loss="mse", optimizer={"name": "sgd", "lr": 1e-3}, train={"steps": 1})


def test_a_solver_has_the_gradient_and_the_values_of_its_solution(project):
    solver(project)
    project.train()
    scale = 1 + 1e-3 * (3**0.5 - 1) * SQUARES.mean()
    assert project.weights()["scale"].item() == approx(scale, rel=1e-5)
    project.ok("export", "-o", "solver.onnx")
    for roots in (
        tlflow.load("runs/c")(SQUARES),
        onnxruntime.InferenceSession("solver.onnx").run(None, {"x": SQUARES})[0],
        Library(export("runs/c", "lib")).output("forward", [4], [SQUARES], (4, 1)),
    ):
        np.testing.assert_allclose(roots, np.sqrt(scale * SQUARES), rtol=1e-5)


def test_a_loop_whose_limit_moves_is_not_cut_short():
    function = tlflow.compile("""fn f(x: Tensor) -> Tensor {
        let (mut i, mut limit) = (0, 2);
        let extend = || { limit = 4; };
        while x.sum() > 0.0 && i < limit { x = x * 0.5; extend(); i += 1; }
        x
    }""")
    with raises(tlflow.TlflowError, match=r":4:\d+: this `while` has not ended within the bound of its counter"):
        function([1.0])
