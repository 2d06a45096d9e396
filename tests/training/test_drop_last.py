import numpy as np
import pytest

from tlflow.data.order import row_order

TARGETS = np.array([1.0, 2, 4, 8, 16])


@pytest.mark.parametrize("shuffle", [True, False])
def test_each_epoch_leaves_out_the_end_of_its_own_order(project, shuffle):
    project.lin(TARGETS)
    assert project.train("train.drop_last=true", "train.epochs=3", f"train.shuffle={shuffle}")["steps"] == 6
    w = 0.0
    for rows in row_order(5, 0, 0, 15, shuffle).reshape(3, 5)[:, :4].reshape(6, 2):
        w -= 0.1 * 2 * (w - TARGETS[rows].mean())
    assert project.w() == pytest.approx(w, rel=1e-5)
