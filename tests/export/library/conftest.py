import numpy as np
import pytest

from tests.export.library.host import DIGITS, export, predict, tlflow
from tests.project import ROOT


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """A run of the shipped config."""
    run = tmp_path_factory.mktemp("digits") / "run"
    tlflow("train", ROOT / "configs/mlp.yaml", f"output={run}", "train.steps=20")
    return run


@pytest.fixture(scope="session")
def digits_library(digits):
    return export(digits, digits / "lib")


@pytest.fixture(scope="session")
def pixels():
    return np.loadtxt(DIGITS, np.float32, delimiter=",", skiprows=1)[:, :64].copy()


@pytest.fixture(scope="session")
def digits_predicted(digits):
    return predict(digits, DIGITS)
